"""A bounded loss starts as the logistic loss, which keeps the model from saturating."""

import pytest

pytestmark = pytest.mark.slow

RARE_POSITIVES = (
    "dataset=digits_even_odd dataset.prior=0.1 supervision=pu supervision.positives=40 "
    "model=mlp fit.steps=200"
)


@pytest.mark.parametrize("loss", ["sigmoid", "ramp"])
def test_bounded_loss_learns_rare_positives(run_train, loss):
    results = run_train(f"{RARE_POSITIVES} loss={loss} estimator=upu,nnpu seed=range(3)").results
    assert not results.is_constant.any()
    assert results.test_auc.min() > 0.8


def test_model_is_constant_without_logistic_steps(run_train):
    result = run_train(f"{RARE_POSITIVES} loss=sigmoid estimator=nnpu fit.logistic_steps=0")
    assert result.results.is_constant.all()


@pytest.mark.parametrize(
    "overrides", ["fit=kiryo estimator=nnpu", "estimator=nnpu loss=squared", "estimator=pu_auc"]
)
def test_other_runs_have_no_logistic_steps(run_train, overrides):
    results = run_train(f"PU {overrides} fit.steps=8 fit.logistic_steps=auto,0").results
    assert results.test_loss.tolist() == [results.test_loss[0]] * 2
