"""Missing-value markers and letter case."""

import pytest

from werm import WermError
from werm.preprocessing.normalization import is_missing, require_unambiguous_case


@pytest.mark.parametrize(
    ("text", "missing_values", "expected"),
    [
        (" NA ", None, True),
        ("None", None, False),
        ("NA", (), False),
        (" ", (), True),
        ("-999.0", ("-999",), True),
        ("Unknown", ("unknown",), True),
    ],
)
def test_missing_value_markers(text, missing_values, expected):
    assert is_missing(text, missing_values) == expected


@pytest.mark.parametrize(
    "counts",
    [{"CC": 5000, "Cc": 10}, {"CC": 4, "cc": 2}, {"T": 20, "t": 20, "A": 20}],
)
def test_common_case_variants_are_rejected(counts):
    first, second, *_ = counts
    with pytest.raises(WermError, match=f"'{first}' .* '{second}' .*case_sensitive=true"):
        require_unambiguous_case(counts, "genotype", "case_sensitive")


@pytest.mark.parametrize(
    "counts",
    [
        {"North": 100, "north": 9},
        {"North": 50, "North. ": 50},
        {"Yes": 50, "yes": 50, "maybe": 50},
        {"T": 50, "t": 50, "F": 50, "NA": 50, "na": 50},
    ],
)
def test_rare_variants_and_flags_are_accepted(counts):
    assert require_unambiguous_case(counts, "answer", "case_sensitive") is None
