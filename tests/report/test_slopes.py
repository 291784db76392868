"""Slopes, differences between metrics, and the plot that shows them."""

import numpy as np
import pytest

from werm.errors import WermError
from werm.report.config import validate_report_config
from werm.report.findings import Verdict, check_findings
from werm.report.page import build_charts
from werm.report.plots.render import render_chart
from werm.report.statistics import Estimate, compute_log_slopes
from werm.report.tables import build_cases_table

SIZE = "supervision.size"
BOTH_ESTIMATORS = {"estimator": ["class", "uniform"]}


def build_size_sweep(fake_store, **report):
    for size in (100, 400, 1600):
        errors = np.array([0.9, 1, 1.1]) * 0.2
        settings = {SIZE: size, "estimator": "class"}
        fake_store.add_runs((errors * 100 / size).tolist(), settings, metrics={"limit": 0.1})
        fake_store.add_runs(errors.tolist(), {SIZE: size})
    fake_store.save_sweep(**report)
    return fake_store.experiment


def check_finding(fake_store, **finding):
    (result,) = check_findings(
        build_size_sweep(fake_store, findings=[{"claim": "A claim."} | finding]), fake_store.store
    )
    return result


def test_slope_has_a_case_for_each_line(fake_store):
    result = check_finding(fake_store, of=BOTH_ESTIMATORS, slope=SIZE, below=-0.5)
    assert [(case.label, case.verdict) for case in result.cases] == [
        ("class", Verdict.HOLDS),
        ("uniform", Verdict.FAILS),
    ]
    assert build_cases_table(result).rows[0][2].startswith("−1.00")
    assert result.format_hypothesis().endswith("is below -0.5.")


def test_slope_of_one_point_is_inconclusive(fake_store):
    assert (
        check_finding(fake_store, of={SIZE: 100}, slope=SIZE, below=0).verdict
        is Verdict.INCONCLUSIVE
    )


def test_slope_interval_has_nominal_coverage():
    sizes, covered = np.array([10, 100, 1000]), 0
    for table in np.random.default_rng(0).exponential(size=(300, 3, 50)) / sizes[:, None] ** 0.5:
        estimate = Estimate.from_samples(
            compute_log_slopes(sizes, [dict(enumerate(row)) for row in table])
        )
        covered += estimate.low < -0.5 < estimate.high
    assert 0.91 < covered / 300 < 0.98


def test_minus_subtracts_another_metric(fake_store):
    cases = check_finding(fake_store, of=BOTH_ESTIMATORS, minus="limit", below=0).cases
    means = [case.estimate.mean for case in cases if "class" in case.label]
    assert means == pytest.approx([0.1, -0.05, -0.0875])
    assert all("no limit" in case.reason for case in cases if "uniform" in case.label)


def test_slope_reference_must_be_a_number():
    with pytest.raises(WermError, match="slope with a number"):
        validate_report_config(
            {
                "findings": [
                    {
                        "claim": "A claim.",
                        "of": BOTH_ESTIMATORS,
                        "slope": SIZE,
                        "below": BOTH_ESTIMATORS,
                    }
                ]
            }
        )


@pytest.mark.slow
def test_secondary_metric_is_plotted_where_present(fake_store):
    experiment = build_size_sweep(fake_store, log_y=True, beside="limit")
    trend = build_charts(experiment.parts[0], fake_store.store)[0]
    (panel,) = trend.panels
    assert panel.log_y
    assert [series.label for series in panel.series] == ["class", "uniform", "class: limit"]
    assert render_chart(trend)["png"].startswith(b"\x89PNG")


def test_number_determined_by_the_model_gets_no_trend(fake_store):
    for model, lr in [("linear", 0.1), ("mlp", 0.01)]:
        fake_store.add_runs([0.1, 0.2], {"model": model, "fit.lr": lr})
    fake_store.save_sweep()
    charts = build_charts(fake_store.experiment.parts[0], fake_store.store)
    assert [chart.name for chart in charts] == ["curves"]
