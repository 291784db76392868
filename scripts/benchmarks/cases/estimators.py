"""What is fitted to a table: the solvers, the PU statistics and the scikit-learn classifiers."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from pu_toolbox import NonNegativePUClassifier
from pu_toolbox.estimators.risk.upu import UPUClassifier
from pu_toolbox.prior import ClassPriorEstimator, KernelMeanPriorEstimator
from pywsl.pul.pu_mr import PU_SL
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from timing import call_peer

import werm
from cases import register_case

PRIOR, WEIGHT_DECAY, TEST_ROWS = 0.3, 0.01, 5000


def simulate_table(row_count, column_count=20):
    """Return X, the classes, and PU labels that are 1 for a quarter of the positives."""
    options = {"n_informative": 6, "class_sep": 2, "flip_y": 0, "random_state": 0}
    X, y = make_classification(row_count, column_count, weights=[1 - PRIOR], **options)
    return X, y, y * (np.random.default_rng(0).random(row_count) < 0.25)


def build_solver_calls(row_count, column_count, loss):
    """Every solver gets the positives and then all rows, and minimises the same objective."""
    X, _, labels = simulate_table(row_count, column_count)
    X, labels = np.r_[X[labels == 1], X], np.repeat([1, 0], [labels.sum(), row_count])

    def solve_with_werm():
        rewrite = werm.Rewrite.of_groups([labels == 1, labels == 0], werm.mixing.pu(PRIOR))
        return werm.solve(X, rewrite, loss, weight_decay=WEIGHT_DECAY)

    def solve_with_pu_toolbox():
        return UPUClassifier(PRIOR, loss=loss, reg_lambda=WEIGHT_DECAY).fit(X, labels)

    return {
        "werm": solve_with_werm,
        "pu-toolbox": solve_with_pu_toolbox,
        "pywsl": lambda: PU_SL(PRIOR, lam=2 * WEIGHT_DECAY, basis="lm").fit(X, labels),
    }


@register_case("`solve`, squared", "{:,} rows, 100 columns", 1000, 200_000)
def prepare_solve_squared(row_count, _):
    return build_solver_calls(row_count, 100, "squared")


@register_case("`solve`, double hinge", "{:,} rows, 20 columns", 200, 10_000)
def prepare_solve_double_hinge(row_count, _):
    calls = build_solver_calls(row_count, 20, "double_hinge")
    # pu-toolbox's time is cubic in the rows.
    names = ["werm", "pu-toolbox"] if row_count < 1000 else ["werm"]
    return {name: calls[name] for name in names}


@register_case("`solve`, ramp", "{:,} rows, 20 columns", 200, 5000)
def prepare_solve_ramp(row_count, _):
    return {"werm": build_solver_calls(row_count, 20, "ramp")["werm"]}


@register_case("`estimate_prior`", "{:,} rows, 20 columns", 1000, 100_000)
def prepare_estimate_prior(row_count, _):
    X, y, labels = simulate_table(row_count)

    def estimate_with_pu_toolbox(estimator):
        # It estimates the proportion of positives among the unlabelled rows only.
        return labels.mean() + (1 - labels.mean()) * estimator.fit(X, labels).estimate()

    # Its memory is quadratic in the rows.
    kernel_mean = KernelMeanPriorEstimator(max_samples_per_group=1000)
    return {
        "werm": lambda: float(werm.estimate_prior(X, labels)),
        "pulearn histogram": partial(call_peer, "estimate_pulearn_prior", "histogram", X, labels),
        "pulearn EM": partial(call_peer, "estimate_pulearn_prior", "EM", X, labels),
        "pu-toolbox penL1": partial(estimate_with_pu_toolbox, ClassPriorEstimator()),
        "pu-toolbox KM": partial(estimate_with_pu_toolbox, kernel_mean),
        "error": lambda estimate: abs(estimate - y.mean()),
    }


@register_case("`estimate_class_shares`", "{:,} rows, 20 columns", 1000, 100_000)
def prepare_estimate_class_shares(row_count, _):
    X, y, _ = simulate_table(2 * row_count)
    X, X_target = np.split(X, 2)
    return {"werm": partial(werm.estimate_class_shares, X, y[:row_count], X_target)}


@register_case("`pu_smi`", "{:,} rows, 20 columns", 1000, 50_000)
def prepare_pu_smi(row_count, _):
    X, _, labels = simulate_table(row_count)
    return {"werm": partial(werm.pu_smi, X, labels, prior=PRIOR)}


@register_case("`pu_independence_test`", "{:,} rows, 20 columns", 1000, 50_000)
def prepare_pu_independence_test(row_count, _):
    X, _, labels = simulate_table(row_count)
    return {"werm": partial(werm.pu_independence_test, X, labels)}


@register_case("`pu_smi_projection`", "{:,} rows, 20 columns", 1000, 50_000)
def prepare_pu_smi_projection(row_count, _):
    X, _, labels = simulate_table(row_count)
    return {"werm": partial(werm.pu_smi_projection, X, labels, prior=PRIOR)}


@register_case("`PUClassifier.fit`", "{:,} rows, 20 columns", 1000, 100_000)
def prepare_pu_classifier(row_count, _):
    X, y, labels = simulate_table(row_count + TEST_ROWS)
    X, labels, X_test, y_test = X[:row_count], labels[:row_count], X[row_count:], y[row_count:]

    def fit_pulearn():
        probabilities = call_peer("predict_pulearn", PRIOR, X, labels, X_test)
        return SimpleNamespace(predict=lambda _: probabilities > 0.5)

    calls = {
        "werm": lambda: werm.PUClassifier(PRIOR).fit(X, labels),
        "pulearn": fit_pulearn,
        "error": lambda model: np.mean((model.predict(X_test) > 0) != y_test),
    }
    if row_count <= 1000:  # It trains for 200 epochs at any size.
        calls["pu-toolbox"] = lambda: NonNegativePUClassifier(class_prior=PRIOR).fit(X, labels)
    return calls


@register_case("`ShiftClassifier.fit`", "{:,} rows, 20 columns", 1000, 100_000)
def prepare_shift_classifier(row_count, _):
    X, y, _ = simulate_table(row_count + TEST_ROWS)
    X, y, X_test, y_test = X[:row_count], y[:row_count], X[row_count:], y[row_count:]
    target = {0: 1, 1: 1}
    weights, test_weights = (werm.class_weights(labels, target) for labels in (y, y_test))
    return {
        "werm": lambda: werm.ShiftClassifier(target).fit(X, y),
        "one fit of boosted trees": lambda: HistGradientBoostingClassifier().fit(X, y, weights),
        "error": lambda model: np.average(model.predict(X_test) != y_test, weights=test_weights),
    }


@register_case("`predict_proba`", "{:,} rows, 20 columns", 1, 1_000_000)
def prepare_predict_proba(row_count, _):
    X, y, labels = simulate_table(1000)
    classifier = werm.PUClassifier(PRIOR).fit(X, labels)
    trees = HistGradientBoostingClassifier().fit(X, y)
    X_new = np.resize(X, (row_count, X.shape[1]))
    return {
        "werm": lambda: classifier.predict_proba(X_new),
        "boosted trees": lambda: trees.predict_proba(X_new),
    }
