"""Linear discriminant analysis: the solver, and `estimator=lda` through the command."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from werm.cli import main
from werm.errors import WermError
from werm.risk.rewrite import Discriminant, Rewrite
from werm.training.solvers import discriminant
from werm.training.solvers.discriminant import fit_discriminant

X, Y = load_wine(return_X_y=True)
X = scale(X)
COUNTS = np.bincount(Y)
REWRITE = Rewrite(np.arange(len(Y)), Y, COUNTS / len(Y))


def compute_logits(rewrite, shrinkage=0.1, pooled=False, features=X, new_rows=X, calibrated=False):
    coefficients, biases = fit_discriminant(
        features.__getitem__, rewrite, Discriminant(shrinkage, pooled, calibrated)
    )
    return new_rows @ coefficients.T + biases


@pytest.mark.parametrize("shrinkage", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("priors", [COUNTS / len(Y), np.array([0.7, 0.2, 0.1])])
def test_unpooled_fit_equals_scikit_learn(shrinkage, priors, monkeypatch):
    monkeypatch.setattr(discriminant, "_CHUNK_ROWS", 50)
    model = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(X, Y)
    # Its covariance divides by the number of rows, and not by the degrees of freedom.
    log_likelihoods = (model.decision_function(X) - np.log(model.priors_)) * (1 - 3 / len(Y))
    expected = softmax(log_likelihoods + np.log(priors), axis=1)
    logits = compute_logits(replace(REWRITE, mixing=priors), shrinkage)
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-9)


def test_row_weights_give_class_means_and_priors():
    weights = np.random.default_rng(0).uniform(0.1, 3, len(Y))
    means = np.stack([np.average(X[k == Y], 0, weights[k == Y]) for k in (0, 1)])
    [logits] = compute_logits(replace(REWRITE, weights=weights), new_rows=means.mean(0)[None])
    assert logits[0] - logits[1] == pytest.approx(
        np.log(weights[Y == 0].sum() / weights[Y == 1].sum())
    )


def test_pooling_lowers_error_of_rare_classes():
    generator = np.random.default_rng(0)
    means = 0.25 * generator.normal(size=(20, 100))
    labels = np.repeat(np.arange(20), [3, 100] * 10)
    new_labels = np.repeat(np.arange(20), 100)
    features, new_rows = (
        means[y] + generator.normal(size=(len(y), 100)) for y in (labels, new_labels)
    )
    rewrite = Rewrite(np.arange(len(labels)), labels, np.full(20, 1 / 20))
    plain, pooled = (
        compute_logits(rewrite, 0.5, pooled, features, new_rows).argmax(1) != new_labels
        for pooled in (False, True)
    )
    is_rare = new_labels % 2 == 0
    assert pooled[is_rare].mean() < plain[is_rare].mean() - 0.05
    assert pooled.mean() < plain.mean()


def test_calibration_lowers_log_loss_and_keeps_predictions():
    generator = np.random.default_rng(0)
    labels = np.tile(np.arange(3), 100)
    means = 0.15 * generator.normal(size=(3, 150))
    train, test = means[labels] + generator.normal(size=(2, 300, 150))
    rewrite = Rewrite(np.arange(300), labels, np.full(3, 1 / 3))
    plain, calibrated = (
        compute_logits(rewrite, features=train, new_rows=test, calibrated=is_calibrated)
        for is_calibrated in (False, True)
    )
    assert (plain.argmax(1) == calibrated.argmax(1)).all()
    losses = [log_loss(labels, softmax(logits, axis=1)) for logits in (plain, calibrated)]
    assert losses[1] < 0.85 * losses[0]


def test_pooling_vanishes_in_large_sample():
    rewrite = Rewrite(np.tile(REWRITE.rows, 100), np.tile(Y, 100), REWRITE.mixing)
    plain, pooled = (softmax(compute_logits(rewrite, pooled=p), axis=1) for p in (False, True))
    np.testing.assert_allclose(pooled, plain, atol=0.005)


@pytest.mark.parametrize("pooled", [False, True])
def test_class_without_weight_is_never_predicted(pooled):
    rewrite = replace(REWRITE, mixing=np.array([0.5, 0, 0.5]))
    logits = compute_logits(rewrite, pooled=pooled, new_rows=np.vstack([X, 100 * X, 0 * X]))
    assert np.isfinite(logits).all()
    assert softmax(logits, axis=1)[:, 1].max() < 1e-12


@pytest.mark.parametrize(
    ("features", "message"),
    [(X * (np.arange(13) > 0), "Increase estimator.shrinkage"), (0 * X, "vary within a class")],
)
def test_singular_covariance_error_names_cause(features, message):
    with pytest.raises(WermError, match=message):
        compute_logits(REWRITE, 0.0, features=features)


def read_results(result):
    assert result.status == 0, result.err
    return result.results


@pytest.mark.slow
def test_lda_beats_plain_erm_under_shift_in_one_sweep(run_train):
    line = "dataset=digits bias=geometric bias.gamma=0.02 fit.steps=100 fit.rademacher_draws=0"
    results = read_results(run_train(f"{line} estimator=uniform,lda"))
    results = results.set_index("estimator")
    assert results.test_error.lda < results.test_error.uniform
    assert results.step.to_dict() == {"uniform": 100, "lda": 1}


@pytest.mark.slow
def test_single_score_and_normalised_model_are_supported(run_train):
    line = "dataset=digits_even_odd estimator=lda model=normalised_linear"
    errors = read_results(run_train(f"{line} loss=logistic,cross_entropy")).test_error
    assert errors[0] == errors[1] < 0.15


@pytest.mark.slow
def test_cross_validated_run_predicts_table(run_train, tmp_path):
    path, output = tmp_path / "wine.csv", tmp_path / "predictions.csv"
    labels = np.array(["a", "b", "c"])[Y]
    pd.DataFrame(X).add_prefix("x").assign(cultivar=labels).to_csv(path, index=False)
    line = f"dataset=table dataset.path={path} dataset.label=cultivar estimator=lda model=linear"
    result = run_train(line)
    assert read_results(result).validation_error[0] < 0.05
    assert main(["predict", str(result.store.root), str(path), "-o", str(output)]) == 0
    assert np.mean(pd.read_csv(output).prediction != labels) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dataset=digits model=mlp", "estimator=lda needs a model without a hidden layer"),
        ("dataset=digits augment=digits", "estimator=lda supports no regulariser"),
        ("dataset=digits_even_odd loss=sigmoid", "reads scores as log-odds"),
        ("dataset=digits_even_odd supervision=pu", "estimator=nnpu"),
    ],
)
def test_unsupported_setting_is_rejected(run_train, line, message):
    result = run_train(f"{line} estimator=lda")
    assert result.status != 0
    assert message in " ".join(result.err.split())
