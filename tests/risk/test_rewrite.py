import numpy as np
import pandas as pd
import pytest

from werm import Rewrite, WermError

MASK = np.array([True, False, False, True])


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_groups_weights_and_targets_can_be_any_container(container):
    rewrite = Rewrite.of_groups(
        [container([3, 0])], [1], weights=container([1, 3]), targets=container([5, 7])
    )
    targets, factors = rewrite.compute_row_terms()
    assert rewrite.rows.tolist() == [3, 0]
    assert (targets.tolist(), factors.tolist()) == ([[5], [7]], [[0.5], [1.5]])


def test_mask_is_converted_to_indices():
    rewrite = Rewrite.of_groups([MASK, pd.Series(~MASK), []], [0.5, 0.5, 0])
    assert (rewrite.rows.tolist(), rewrite.groups.tolist()) == ([0, 3, 1, 2], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"groups": [MASK.astype(int)]}, "Group 0 looks like labels"),
        ({"groups": [2 * MASK - 1]}, "looks like labels"),
        ({"groups": [MASK.astype(float)]}, "holds float64"),
        ({"groups": [[-1, 2]]}, "negative index -1"),
        ({"groups": [0, 3]}, r"shape \(\)"),
        ({"groups": []}, "no groups"),
        ({"groups": [MASK, MASK[:3]], "mixing": [1, 1]}, "masks differ in length"),
        ({"mixing": [[1, 0], [1]]}, "array of numbers"),
        ({"mixing": 1}, "or its diagonal"),
        ({"targets": [1, np.nan]}, "targets is not finite, at position 1"),
        ({"targets": [1, 2, 3]}, r"targets have shape \(3,\), and its groups hold 2 rows"),
        ({"weights": [1]}, "weights have shape"),
        ({"weights": ["a", "b"]}, "weights must be an array of numbers"),
    ],
)
def test_invalid_input_error_names_cause(overrides, message):
    with pytest.raises(WermError, match=message):
        Rewrite.of_groups(**{"groups": [MASK], "mixing": [1]} | overrides)
