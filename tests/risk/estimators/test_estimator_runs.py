"""Training runs of the weak-supervision estimators and the PU variants."""

import pytest
from sklearn.metrics import roc_auc_score

from werm.training.trainer import train_module

pytestmark = pytest.mark.slow

BINARY = "dataset=digits_even_odd loss=sigmoid"
FLEXIBLE_MODEL = "model=mlp model.width=100 fit.steps=200 fit.weight_decay=0 fit.evaluations=1"


@pytest.mark.parametrize(
    "line",
    [
        f"{BINARY} supervision=pu supervision.negatives=30 estimator=pnu estimator.mix=-1",
        f"{BINARY} supervision=uu supervision.priors=[0.2,0.8] estimator=uu loss=logistic",
        f"{BINARY} dataset.prior=0.8 supervision=su supervision.pairs=200 estimator=su"
        " loss=logistic",
        "supervision=complementary estimator=complementary",
    ],
)
def test_correction_limits_negative_risk_and_model_learns(run_train, line):
    results = run_train(f"{line} {FLEXIBLE_MODEL} estimator.nonnegative=true,false").results
    results = results.set_index("estimator.nonnegative")
    risk = results.train_uncorrected_risk
    assert risk[False] < min(0, risk[True])
    assert results.test_error[True] < (0.7 if "complementary" in line else 0.18)


@pytest.mark.parametrize(
    "line",
    [
        f"{BINARY} supervision=uu estimator=uu_balanced",
        "PU estimator=plug_in loss=logistic",
        "PU estimator=plug_in loss=cross_entropy",
        "PU estimator=pu_auc",
        "PU estimator=pu_auc dataset.prior=0.2 supervision.positives=50",
    ],
)
def test_other_estimators_learn(run_train, line):
    [run] = run_train(f"{line} fit.steps=200 fit.lr=0.03 fit.evaluations=1").results.itertuples()
    assert run.test_auc > 0.9
    assert run.test_error < 0.17


@pytest.mark.parametrize("loss", ["squared", "sigmoid"])
def test_pu_auc_predicts_prior_proportion_as_positive(build_stack, loss):
    module = build_stack(
        f"PU dataset.prior=0.1 supervision.positives=30 estimator=pu_auc loss={loss}"
    )
    train_module(module)
    assert (module.compute_sample_scores()[0, 30:] > 0).float().mean() == pytest.approx(
        0.1, abs=0.03
    )


@pytest.mark.parametrize(
    "line",
    [
        "dataset=digits_even_odd supervision=semi estimator=class",
        "dataset=survival_toy features=columns supervision.size=200 estimator=class",
    ],
)
def test_bound_is_omitted_if_assumptions_fail(run_train, line):
    results = run_train(f"{line} loss=sigmoid fit.steps=1").results
    assert results.status[0] == "finished"
    assert "excess_risk_bound" not in results


def test_estimated_prior_is_equal_across_estimators(run_train):
    line = "PU supervision.negatives=20 estimator=pn,pnu,nnpu estimator.prior=auto fit.steps=1"
    [prior] = run_train(line).results.prior.unique()
    assert prior == pytest.approx(0.5, abs=0.1)


def test_refits_change_plug_in_weights(build_stack):
    module = build_stack("PU estimator=plug_in loss=logistic fit.steps=100 fit.lr=0.03")
    [before] = module.batches.get_batches(range(1))
    train_module(module)
    [after] = module.batches.get_batches(range(1))
    assert (after.rows == before.rows).all()
    assert len(before.factors[0, :, 0].unique()) == 2 < len(after.factors[0, :, 0].unique())


def test_reported_auc_matches_scikit_learn(build_stack):
    module = build_stack("PU estimator=nnpu fit.steps=5 fit.precision=32 fit.device=cpu")
    # Coarse weights give tied scores.
    weight, index = module.stack.get_tensor_slices(0)["1.weight"]
    weight = weight.detach()[index]
    weight[:, 3:] = 0
    expected = roc_auc_score(module.inputs.test_labels, module.inputs.test.flatten(1) @ weight.T)
    assert module.get_evaluation().means["test_auc"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "line",
    [
        "estimator.shares=class",
        "estimator.shares=strata",
        "dataset=digits_even_odd dataset.strata=[[0,2,4,6,8],[1,3,5,7,9]] loss=logistic",
    ],
)
def test_logit_adjustment_corrects_shift(run_train, line):
    line += " bias=geometric bias.gamma=0.01 estimator=uniform,adjusted fit.steps=150"
    error = run_train(f"{line} fit.weight_decay=0.01").results.set_index("estimator").test_error
    assert error["adjusted"] < error["uniform"] - 0.03


def test_strata_weights_apply_to_pu(run_train):
    results = run_train(
        "PU dataset.strata=[[0,1,2],[3,4,5],[6,7,8,9]] bias=geometric bias.gamma=0.05 "
        "supervision.strata=true supervision.positives=60 estimator=nnpu "
        "estimator.strata=false,true fit.steps=5"
    ).results
    assert results.test_loss.nunique() == 2
    weighted = results[results["estimator.strata"]].iloc[0]
    assert weighted.effective_sample_size < 60 < 60 * weighted.largest_weight


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{BINARY} supervision=su estimator=su", "undefined at a prior of ½"),
        (f"{BINARY} supervision=uu supervision.priors=[0.4,0.4] estimator=uu", "equal proportions"),
        (f"{BINARY} supervision=uu supervision.priors=[90,10] estimator=uu", "less than or equal"),
        (f"{BINARY} supervision=uu supervision.size=1000 estimator=uu", "allow only"),
        (f"{BINARY} supervision=uu estimator=uu_balanced loss=logistic", "loss=sigmoid"),
        (f"{BINARY} supervision=uu estimator=uniform", "labels no rows"),
        (f"{BINARY} supervision=su estimator=nnpu", "supervision=pu"),
        (f"{BINARY} estimator=uu", "supervision=uu"),
        (f"{BINARY} estimator=su", "supervision=su"),
        (f"{BINARY} estimator=adjusted", "log-odds"),
        ("dataset=digits_even_odd estimator=adjusted estimator.shares=strata", "function of the"),
        ("estimator=complementary", "supervision=complementary"),
        ("PU estimator=pnu", "supervision.negatives"),
        ("PU supervision.negatives=9 estimator=pnu estimator.mix=2", "−1 (NU) to 1 (PU)"),
        (
            "PU supervision.negatives=9 estimator=pnu estimator.nonnegative=false estimator.beta=1",
            "apply only",
        ),
        ("PU supervision.negatives=9 estimator=pnu estimator.prior=0.01", "already labelled"),
        ("dataset=toy features=columns supervision=target_sample", "class proportions differ"),
        ("dataset=survival_toy features=columns supervision=semi", "labels are censored"),
        ("PU estimator=plug_in", "log-odds"),
        ("PU estimator=nnpu estimator.strata=true", "supervision.strata=true"),
        ("PU estimator=nnpu supervision.strata=true", "would reveal the labels"),
        ("dataset=digits dataset.prior=0.7", "needs dataset.positive"),
        ("dataset=digits dataset.strata=[[0,1],[2]]", "each of the classes once"),
    ],
)
def test_undefined_case_error_names_cause(run_train, line, message):
    result = run_train(line)
    assert result.status == 2
    assert message in result.err
