"""The estimators read `y` and strata by the command's rules."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from werm import PUClassifier, ShiftClassifier, WermError

RNG = np.random.default_rng(0)
INDICES = RNG.integers(3, size=300)
X = np.eye(3)[INDICES] + RNG.normal(0, 0.1, (300, 3))
FLAGS = (INDICES == 0) & (RNG.random(300) < 0.5)


def build_pu(**parameters):
    return PUClassifier(0.35, learner=LogisticRegression(), folds=2, **parameters)


def build_shift(target=None, **parameters):
    return ShiftClassifier(target, learner=LogisticRegression(), folds=2, **parameters)


def build_labels(*names):
    return np.array(names, object)[INDICES]


@pytest.mark.parametrize("names", [("fraud", "unknown"), ("unknown", "fraud"), (1, 2), ("M", "F")])
def test_positive_label_is_required_for_two_arbitrary_labels(names):
    y = np.where(FLAGS, *names)
    with pytest.raises(WermError, match=r"needs a positive class.*with positive"):
        build_pu().fit(X, y)
    model = build_pu(positive=names[0]).fit(X, y)
    assert np.mean((model.predict(X) == names[0]) == (INDICES == 0)) > 0.95


def test_frequent_label_beside_no_is_positive():
    y = np.where(INDICES > 0, "fraud", "no")
    assert build_pu().set_params(prior=0.8).fit(X, y).positive_ == "fraud"


def test_missing_values_marks_unlabelled_rows_beside_confirmed_negatives():
    y = np.select([FLAGS, (INDICES > 0) & (np.arange(300) < 60)], [1, 0], -1)
    with pytest.raises(WermError, match="missing_values=-1"):
        build_pu().fit(X, y)
    model = build_pu(missing_values=-1).fit(X, y)
    assert model.classes_.tolist() == [0, 1]
    assert sorted(model.ranking_.index) == np.flatnonzero(y == -1).tolist()
    assert model.score(X, y) > 0.8


def test_minus_one_is_a_class_of_true_labels():
    assert build_shift().fit(X, INDICES - 1).score(X, INDICES - 1) == 1


def test_class_named_na_is_kept_with_a_warning_or_left_out():
    y = build_labels("NA", "EU", "APAC")
    with pytest.warns(UserWarning, match="'NA'.*missing_values") as caught:
        assert build_shift().fit(X, y).predict(X).tolist() == y.tolist()
    assert caught[0].filename == __file__
    model = build_shift({"EU": 1, "APAC": 3}, missing_values="NA").fit(X, y)
    assert model.classes_.tolist() == ["APAC", "EU"]
    assert ((model.weights_ == 0) == (y == "NA")).all()
    assert model.score(X, y) == 1
    with pytest.raises(WermError, match=r"'NA'.*missing_values"):
        build_pu(positive="EU").fit(X, y)


def test_common_case_variants_need_case_sensitive():
    y = build_labels("CC", "cc", "other")
    with pytest.raises(WermError, match="case_sensitive=true"):
        build_shift().fit(X, y)
    assert build_shift(case_sensitive=True).fit(X, y).predict(X).tolist() == y.tolist()
    merged = build_shift({"Cc": 1, "other": 1}, case_sensitive=False).fit(X, y)
    assert (len(merged.classes_), merged.score(X, y)) == (2, 1)


def test_spellings_of_flags_are_one_class():
    y = build_labels("Yes", "yes", "no")
    model = build_shift({"yes": 1, "no": 1}).fit(X, y)
    assert (len(model.classes_), model.score(X, y)) == (2, 1)
    flags = np.where(FLAGS, np.where(np.arange(300) % 3, "Yes", "yes"), "no")
    model = build_pu().fit(X, flags)
    assert model.score(X, np.where(FLAGS, "yes", "no")) == model.score(X, flags) > 0.8


def test_strata_follow_the_case_rule():
    strata = build_labels("A", "a", "b")
    with pytest.raises(WermError, match="case_sensitive=true"):
        build_shift({"a": 1, "b": 1}).fit(X, INDICES, strata)
    with pytest.raises(WermError, match="no proportion for the stratum 'A'"):
        build_shift({"a": 1, "b": 1}, case_sensitive=True).fit(X, INDICES, strata)
    for model, expected in [
        (build_shift({"a": 1, "b": 1}, case_sensitive=False), 0.5),
        (build_shift({"A": 1, "a": 1, "b": 2}), 0.5),
    ]:
        weights = model.fit(X, INDICES, strata).weights_
        assert np.average(strata == "b", weights=weights) == pytest.approx(expected)


def test_typo_is_a_warning_in_a_class_name_and_an_error_among_flags():
    y = build_labels("MRSA", "MRSA", "other")
    y[:2] = "MSSA"
    with pytest.warns(UserWarning, match=r"'MSSA' \(2 rows\) beside 'MRSA'"):
        assert build_shift().fit(X, y).classes_.tolist() == ["MRSA", "MSSA", "other"]
    y = build_labels("yes", "no", "no")
    y[0] = "yse"
    for model in (build_shift(), build_pu()):
        with pytest.raises(WermError, match=r"'yse' \(1 row\), which looks mistyped"):
            model.fit(X, y)


def test_continuous_integers_are_rejected_unless_categorical():
    income = 1000 * (20 + np.arange(300) % 30)
    with pytest.raises(WermError, match="regression"):
        build_shift().fit(X, income)
    assert len(build_shift().fit(X, pd.Categorical(income)).classes_) == 30


def test_identifier_is_dropped_with_a_warning_unless_included():
    table = pd.DataFrame(X).add_prefix("x").assign(order_id=np.arange(300))
    with pytest.warns(UserWarning, match="'order_id'.*include"):
        assert "order_id" not in build_shift().fit(table, INDICES).preprocessor_.columns
    assert "order_id" in build_shift(include="order_id").fit(table, INDICES).preprocessor_.columns
