import numpy as np
import pytest

from werm.experiments.results import is_constant_classifier


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [([0, 0, 0, 0], True), ([2, 2, 2, 2], True), ([0, 1, 2, 2], False), ([0, 0, 0, 2], False)],
)
def test_constant_predictions_are_detected(predictions, expected):
    labels = np.array([0, 1, 2, 2])
    assert is_constant_classifier((labels != predictions).astype(float), labels) == expected


@pytest.mark.slow
def test_results_flag_constant_classifier(run_train):
    line = "dataset=digits_even_odd estimator=pn estimator.prior=0.0001,0.5 fit.steps=50"
    results = run_train(line).results.set_index("estimator.prior")
    assert results.is_constant.to_dict() == {0.0001: 1, 0.5: 0}
