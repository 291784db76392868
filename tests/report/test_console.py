import pytest

from werm.report.aggregation import group_experiments
from werm.report.console import format_sweep_summary
from werm.report.page import render_page


def test_summary_covers_only_the_given_sweep(fake_store):
    fake_store.add_runs([0.9], {"estimator": "earlier"})
    fake_store.add_runs([0.9], first_seed=7)
    fake_store.save_sweep()
    fake_store.add_runs([0.1, 0.2, 0.3])
    fake_store.add_runs(["failed", "missing"], {"estimator": "class"}, error="It \x1b[2Jdiverged.")
    manifest = fake_store.save_sweep(
        findings=[{"claim": "Low.", "of": {"estimator": "uniform"}, "below": 1}]
    )
    summary = " ".join(format_sweep_summary(fake_store.store, manifest).split())
    for text in ("trial: 3 of 5 runs", "uniform 3 20.00 ± 24.84", "holds Low.", "1 missing"):
        assert text in summary
    assert "failed class, seed=0" in summary
    assert "It [2Jdiverged." in summary
    assert "earlier" not in summary


def test_wide_table_fits_a_narrow_terminal(fake_store, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    for value in (1, 2):
        fake_store.add_runs([0.1, 0.2], {f"fit.a_long_name_{i}": value for i in range(8)})
    summary = format_sweep_summary(fake_store.store, fake_store.save_sweep())
    assert max(map(len, summary.splitlines())) <= 60
    assert "a_long_name_7=2" in summary
    assert summary.count("15.00 ± 63.53") == 2


@pytest.mark.slow
def test_constant_classifiers_are_listed_in_summary_and_page(fake_store):
    fake_store.add_runs([0.1], metrics={"is_constant": 0})
    fake_store.add_runs([0.5, 0.5], first_seed=1, metrics={"is_constant": 1})
    summary = " ".join(
        format_sweep_summary(fake_store.store, manifest := fake_store.save_sweep()).split()
    )
    page, _ = render_page(
        group_experiments([manifest], fake_store.store.read_records()), fake_store.store
    )
    for text in (summary, page):
        assert "uniform, seed=1, 2: the classifier is constant" in text


def test_config_with_methods_prints_only_the_comparison(fake_store):
    for estimator, error in [("uniform", 0.2), ("class", 0.1)]:
        fake_store.add_runs([error], {"estimator": estimator, "augment": "none"})
    summary = format_sweep_summary(fake_store.store, fake_store.save_sweep(methods=["augment"]))
    assert "Method" in summary
    assert summary.count("20.00") == 1
