import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from werm.evaluation.auc import compute_auc, estimate_auc


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.floats(0.1, 10)), max_size=30))
def test_weighted_auc_with_ties_matches_scikit_learn(rows):
    columns = zip((2, False, 1.0), (1, True, 1.0), *rows, strict=True)
    scores, is_positive, weights = map(np.array, columns)
    expected = roc_auc_score(is_positive, scores, sample_weight=weights)
    assert estimate_auc(scores, is_positive, weights).value == pytest.approx(expected)
    stacked = compute_auc(*map(torch.tensor, (np.stack([scores, -scores]), is_positive, weights)))
    assert stacked.tolist() == pytest.approx([expected, 1 - expected])


@pytest.mark.parametrize("label", [False, True])
def test_auc_of_single_class_is_zero(label):
    assert compute_auc(torch.arange(3.0), torch.full((3,), label), torch.ones(3).double()) == 0


@pytest.mark.cuda
def test_gpu_auc_matches_cpu():
    scores = torch.randn(3, 500, generator=torch.Generator().manual_seed(0)).round(decimals=1)
    tensors = scores, torch.arange(500) % 3 == 0, torch.linspace(1, 2, 500).double()
    actual = compute_auc(*(tensor.cuda() for tensor in tensors))
    torch.testing.assert_close(actual.cpu(), compute_auc(*tensors))
