import pytest

from werm.report.findings import Verdict, check_findings

HOLDS, FAILS, INCONCLUSIVE = Verdict.HOLDS, Verdict.FAILS, Verdict.INCONCLUSIVE
CLASS, UNIFORM = {"estimator": "class"}, {"estimator": "uniform"}


def check_finding(fake_store, **finding):
    fake_store.save_sweep(findings=[{"claim": "A claim.", "of": CLASS} | finding])
    (result,) = check_findings(fake_store.experiment, fake_store.store)
    return result


@pytest.mark.parametrize(
    ("errors", "relation", "verdict"),
    [
        # Much smaller than the variation between seeds, so only a paired test detects it.
        ([0.09, 0.289, 0.491], {"below": UNIFORM}, HOLDS),
        ([0.09, 0.289, 0.491], {"above": UNIFORM}, FAILS),
        ([0.09, 0.289, 0.491], {"near": UNIFORM, "margin": 0.02}, HOLDS),
        ([0.09, 0.289, 0.491], {"near": UNIFORM, "margin": 0.005}, FAILS),
        # No evidence of a difference is not evidence of equivalence.
        ([0.0, 0.3, 0.6], {"near": UNIFORM, "margin": 0.02}, INCONCLUSIVE),
        ([0.09, 0.29, 0.4], {"below": UNIFORM}, INCONCLUSIVE),
        ([0.1, 0.3, 0.5], {"below": UNIFORM}, FAILS),
        ([0.0, 0.2], {"below": UNIFORM}, INCONCLUSIVE),
        ([0.0, 0.2, 0.4, "failed"], {"below": UNIFORM}, INCONCLUSIVE),
        ([0.10, 0.11, 0.12], {"below": 0.2}, HOLDS),
        ([0.10, 0.11, 0.12], {"below": 0}, FAILS),
        ([0.10, 0.11, 0.12], {"below": 0.2, "metric": "absent"}, INCONCLUSIVE),
        ([0.10, 0.11, 0.12], {"below": {"estimator": "absent"}}, INCONCLUSIVE),
        ([0.10, 0.11, 0.12], {"below": 0.2, "of": {"estimator": "absent"}}, INCONCLUSIVE),
    ],
)
def test_verdicts(fake_store, errors, relation, verdict):
    fake_store.add_runs([0.1, 0.3, 0.5])
    fake_store.add_runs(errors, CLASS)
    assert check_finding(fake_store, **relation).verdict is verdict


def test_each_bias_is_compared_with_its_own_unbiased_model(fake_store):
    for model, level in [("linear", 0.2), ("mlp", 0.1)]:
        fake_store.add_runs([level] * 3, {"model": model})
        for gamma, error in [(0.2, 0.4), (0.5, 0.15), (0.9, 0.0)]:
            fake_store.add_runs(
                [error] * 3, fake_store.build_bias_settings(gamma) | {"model": model}
            )
    result = check_finding(fake_store, of={"bias.gamma": {"max": 0.5}}, above={"bias": "none"})
    assert [case.estimate.mean for case in result.cases] == pytest.approx([0.2, -0.05, 0.3, 0.05])
    assert (result.verdict, result.format_case_count()) == (FAILS, "shown in 3 of 4 cases")


def test_missing_runs_make_the_claim_inconclusive(fake_store):
    fake_store.add_runs([0.1] * 3, fake_store.build_bias_settings(0.2, "class"))
    fake_store.add_runs(["missing"] * 3, fake_store.build_bias_settings(0.5, "class"))
    assert check_finding(fake_store, below=0.5).verdict is INCONCLUSIVE


@pytest.mark.parametrize(("others", "verdict"), [(0, FAILS), (4, INCONCLUSIVE)])
def test_refutation_uses_the_bonferroni_correction(fake_store, others, verdict):
    # t = 5.2, between the critical values 4.3 for one case and 9.9 for five.
    fake_store.add_runs([0.52, 0.53, 0.54], CLASS)
    for lr in range(others):
        fake_store.add_runs([0.1] * 3, CLASS | {"fit.lr": lr})
    assert check_finding(fake_store, below=0.5).verdict is verdict


def test_since_measures_the_change_from_a_fixed_point(fake_store):
    fake_store.add_runs([0.3] * 3, CLASS, curve=[0.5, 0.2, 0.1])
    (case,) = check_finding(fake_store, since=0.5, above=0).cases
    assert (case.estimate.mean, case.verdict) == (pytest.approx(0.1), HOLDS)


def test_superseded_runs_are_ignored(fake_store):
    fake_store.add_runs([0.9] * 3, CLASS, code="old")
    fake_store.save_sweep()
    fake_store.add_runs([0.1] * 3, CLASS, code="new")
    assert [case.verdict for case in check_finding(fake_store, below=0.5).cases] == [HOLDS]
