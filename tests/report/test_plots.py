import numpy as np
import pytest

from werm.report.page import build_charts
from werm.report.plots.render import draw_figure, render_figure
from werm.report.plots.responses import draw_responses


def get_charts(fake_store):
    experiment = fake_store.experiment
    return {chart.name: chart for chart in build_charts(experiment.parts[0], fake_store.store)}


def get_y_values(panel):
    return {series.label: list(np.round(series.y, 6)) for series in panel.series}


def test_gamma_trend_has_a_panel_per_bias_with_reference_and_control(fake_store):
    fake_store.add_runs([0.1])
    for bias in ("power_law", "geometric"):
        for gamma, error in [(0.8, 0.2), (0.4, 0.5)]:
            fake_store.add_runs([error], fake_store.build_bias_settings(gamma, bias=bias))
            fake_store.add_runs(
                [error / 2], fake_store.build_bias_settings(gamma, bias=bias, size_matched=True)
            )
            fake_store.add_runs([0.15], fake_store.build_bias_settings(gamma, "class", bias))
    fake_store.save_sweep()
    panels = get_charts(fake_store)["trend"].panels
    assert [panel.title for panel in panels] == ["power_law", "geometric"]
    assert get_y_values(panels[1]) == {
        "uniform": [50, 20],
        "class": [15, 15],
        "uniform, size_matched": [25, 10],
        "uniform, no bias": [10],
    }


@pytest.mark.parametrize(("x", "expected"), [(None, "fit.lr"), ("size", "size")])
def test_x_axis_is_the_configured_key_or_first_swept_number(fake_store, x, expected):
    for lr in (0.1, 0.2):
        for size in (10, 20):
            fake_store.add_runs([lr], {"fit.lr": lr, "size": size})
    fake_store.save_sweep(x=x)
    assert get_charts(fake_store)["trend"].panels[0].xlabel == expected


def test_pu_curves_show_risk_and_error_by_epoch(fake_store):
    fake_store.add_runs([0.1, 0.2, 0.3], {"supervision": "pu", "estimator": "upu", "fit.epochs": 2})
    fake_store.save_sweep()
    risk, error = get_charts(fake_store)["curves"].panels
    assert (risk.xlabel, risk.has_zero_line, get_y_values(risk)) == (
        "epoch",
        True,
        {"upu": [0.3, 0]},
    )
    assert get_y_values(error) == {"upu": [50, 20]}
    assert error.series[0].half_width == pytest.approx([0, 24.84], abs=0.01)


def test_strata_are_averaged_by_rank(fake_store):
    for seed, step in enumerate([1, -1]):
        strata = {
            "name": ["a", "b"],
            "target_share": [0.5, 0.5],
            "sample_share": [0.8, 0.2][::step],
            "weight": [0.625, 2.5][::step],
            "test_error": [0.1, 0.4][::step],
        }
        fake_store.add_runs(
            [0.25], fake_store.build_bias_settings(0.25, "strata"), first_seed=seed, strata=strata
        )
    fake_store.save_sweep()
    charts = get_charts(fake_store)
    assert get_y_values(charts["shares"].panels[0]) == {
        "target": [50, 50],
        "biased sample": [80, 20],
    }
    assert [get_y_values(panel) for panel in charts["strata"].panels] == [
        {"strata": [2.5, 0.625]},
        {"strata": [40, 10]},
    ]


def test_large_sweep_is_subsampled_with_a_caption_note(fake_store):
    for gamma in range(1, 19):
        for estimator in "abcdefghijk":
            fake_store.add_runs([0.1], fake_store.build_bias_settings(gamma / 20, estimator))
    fake_store.save_sweep()
    chart = get_charts(fake_store)["curves"]
    assert [len(panel.series) for panel in chart.panels] == [10] * 16
    assert "160 of the 198 run groups are plotted" in chart.caption


def test_setting_that_accompanies_an_estimator_gets_no_panel(fake_store):
    fake_store.add_runs([0.1], {"estimator": "nnpu", "loss": "sigmoid"})
    fake_store.add_runs([0.1], {"estimator": "vpu", "loss": "logistic"})
    fake_store.save_sweep()
    (panel,) = get_charts(fake_store)["curves"].panels
    assert list(get_y_values(panel)) == ["nnpu", "vpu"]


def test_lines_differ_in_marker_and_colour(fake_store):
    for estimator in ["nnpu", "class", "uniform", *"abcdefg"]:
        fake_store.add_runs([0.1], {"estimator": estimator})
    fake_store.save_sweep()
    lines = draw_figure(get_charts(fake_store)["curves"]).axes[0].lines
    assert len({line.get_marker() for line in lines} - {"None"}) == 10
    assert len({line.get_color() for line in lines}) == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "dates",
    [["2020-01-01", "2021-06-01", "9999-12-31"], ["0001-01-01", "2020-01-01", "2021-06-01"]],
)
def test_response_over_time_shows_a_sentinel_date(dates):
    seconds = np.array(dates, "datetime64[s]").astype(float).tolist()
    response = {"column": "end", "unit": "", "view": "time", "values": [*seconds, None]}
    response |= {"response": [[0.1], [0.2], [0.6], [0.3]], "mean": [0.3]}
    figure = draw_responses([response], [], "probability (%)", 100)
    assert render_figure(lambda: figure)["png"]
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == dates
