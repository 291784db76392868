"""`werm train` and `werm predict` on a table whose prior cannot be estimated."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import werm
from werm.cli import main
from werm.runs.selection import select_final_run

pytestmark = pytest.mark.slow
ROWS = np.arange(600)
IS_POSITIVE = ROWS < 120
VALUES = np.random.default_rng(0).normal(size=(600, 3)) + 2 * IS_POSITIVE[:, None]
TABLE = pd.DataFrame(VALUES.round(4), columns=["rain", "slope", "depth"])


@pytest.fixture
def train_sites(run_train, tmp_path):
    def run(line, is_case_control=False, **options):
        paths = f"dataset.path={tmp_path}/sites.csv"
        if is_case_control:
            TABLE[:9].to_csv(tmp_path / "present.csv", index=False)
            TABLE[9:].to_csv(tmp_path / "sites.csv", index=False)
            paths += f" dataset.positives_path={tmp_path}/present.csv"
        else:
            TABLE.assign(seen=np.where(ROWS < 9, "yes", "")).to_csv(
                tmp_path / "sites.csv", index=False
            )
            paths += " dataset.label=seen"
        return run_train(f"dataset=table {paths} fit.steps=60 {line}", **options)

    return run


@pytest.mark.parametrize("is_case_control", [False, True])
def test_run_ranks_rows_and_withholds_the_other_results(train_sites, tmp_path, is_case_control):
    result = train_sites("", is_case_control, with_report=True)
    assert result.status == 0, result.err
    summary = " ".join(result.out.split())
    assert "give estimator.prior" in summary
    assert "no run has" not in summary
    assert "AUC of labelled against unlabelled rows" in summary
    assert not {"prior", "validation_error", "validation_auc"} & set(result.results)
    assert result.results.validation_pu_auc[0] > 0.75

    directory = result.store.get_run_directory(select_final_run(result.store))
    ranking = pd.read_csv(directory / "ranking.csv")
    assert not {"probability", "expected_finds"} & set(ranking)
    assert ranking.rain[:50].isin(TABLE.rain[IS_POSITIVE]).mean() > 0.8

    TABLE.to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", str(directory), f"{tmp_path}/new.csv", "-o", f"{tmp_path}/o.csv"]) == 0
    predicted = pd.read_csv(tmp_path / "o.csv")
    assert not {"probability", "prediction"} & set(predicted)
    assert roc_auc_score(IS_POSITIVE, predicted.score) > 0.9

    model = werm.load_model(directory)
    np.testing.assert_allclose(model.decision_function(TABLE), predicted.score, atol=1e-4)
    for method in (model.predict, model.predict_proba):
        with pytest.raises(werm.WermError, match="only ranks rows"):
            method(TABLE)


@pytest.mark.parametrize(
    ("option", "metric"), [("", "test_pu_auc"), ("dataset.test_labels=classes", "test_auc")]
)
def test_test_rows_give_only_an_auc(train_sites, tmp_path, option, metric):
    TABLE.add(0.01).assign(seen=np.where(IS_POSITIVE, "yes", "no")).to_csv(
        tmp_path / "test.csv", index=False
    )
    results = train_sites(f"dataset.test_path={tmp_path}/test.csv {option}").results
    reported = results.filter(regex="^test_").dropna(axis=1)
    assert set(reported) == {metric, f"{metric}_low", f"{metric}_high"}
    assert results[metric][0] > 0.9


def test_case_control_run_without_validation_needs_the_prior(run_train):
    result = run_train(
        "dataset=digits_even_odd supervision=pu supervision.positives=5 estimator=nnpu "
        "supervision.disjoint=true estimator.prior=auto"
    )
    assert result.status != 0
    assert "Give estimator.prior, or use validation=folds" in result.err
