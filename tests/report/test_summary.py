import numpy as np
import pandas as pd
import pytest

from werm.report.summary import summarize_run
from werm.runs.selection import Selection


@pytest.mark.parametrize(
    ("is_rejected", "expected"), [(0, "20.0 (10.0 to 30.0)"), (1, "10.0 to 30.0")]
)
def test_point_estimate_is_omitted_if_scar_is_rejected(fake_store, is_rejected, expected):
    metrics = {"validation_error": 0.2, "validation_error_low": 0.1, "validation_error_high": 0.3}
    metrics |= {"test_error_low": 0, "test_error_high": 1, "scar_rejected": is_rejected}
    fake_store.add_runs([0.5], metrics=metrics)
    (record,) = fake_store.store.read_records()
    (table,) = summarize_run(Selection(record, 1), fake_store.store).tables
    assert table.rows == [["error", expected, "50.0 (0.0 to 100.0)"]]


@pytest.mark.slow
def test_reweighted_regression_shows_rmse_and_balance(run_train, tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"x": x, "region": ["north"] * 150 + ["south"] * 50, "y": 3 * x})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    result = run_train(
        f"dataset=table dataset.path={tmp_path}/rows.csv dataset.label=y dataset.task=regression "
        "dataset.strata=region dataset.target={north:1,south:1} fit.steps=5 fit.evaluations=1 "
        "fit.lr=0.01,0.1 validation.folds=2 dataset.include=[x]",
        with_report=True,
    )
    assert result.status == 0, result.err
    page = (result.store.root / "report.html").read_text(encoding="utf-8")
    for text in (" ".join(result.out.split()), page):
        assert "Of 2 settings it has the lowest held-out RMSE" in text
        assert "south" in text
    assert "Validation RMSE, for one seed." in page
