import math

import pytest

from werm.report import tables
from werm.report.formatting import Table, format_estimate, format_latex, format_markdown
from werm.report.statistics import Estimate


def read_result_rows(fake_store):
    experiment = fake_store.experiment
    (part,) = experiment.parts
    table = tables.build_results_table(part, part.config.columns)
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def test_means_intervals_and_differences_have_known_values(fake_store):
    # t(0.975, 2) = 4.3027, and the standard deviations are 10, 9 and 1 points.
    fake_store.add_runs([0.10, 0.20, 0.30], metrics={"rows": 1200})
    fake_store.add_runs([0.09, 0.18, 0.27], {"estimator": "class"}, metrics={"rows": 1200})
    fake_store.save_sweep()
    assert [list(row.items()) for row in read_result_rows(fake_store)] == [
        [
            ("estimator", name),
            ("seeds", "3"),
            ("test error (%)", error),
            ("Δ from uniform", difference),
            ("rows kept", "1,200"),
        ]
        for name, error, difference in [
            ("uniform", "20.00 ± 24.84", ""),
            ("class", "18.00 ± 22.36", "−2.00 ± 2.48"),
        ]
    ]


def test_differences_use_only_common_seeds(fake_store):
    fake_store.add_runs(["failed", 0.2, 0.3])
    fake_store.add_runs([0.9, 0.1, 0.2], {"estimator": "class"})
    fake_store.save_sweep()
    uniform, weighted = read_result_rows(fake_store)
    assert (uniform["seeds"], weighted["Δ from uniform"]) == ("2 of 3", "−10.00 (n=2)")


def test_sweeps_pool_their_seeds_without_duplicates(fake_store):
    fake_store.add_runs([0.1, 0.2])
    fake_store.save_sweep()
    fake_store.add_runs([0.2, 0.3], first_seed=1)
    fake_store.save_sweep()
    assert [(row["seeds"], row["test error (%)"]) for row in read_result_rows(fake_store)] == [
        ("3", "20.00 ± 24.84")
    ]


@pytest.mark.parametrize("fingerprint", ["code", "data"])
def test_changed_code_or_data_is_neither_pooled_nor_paired(fake_store, fingerprint):
    fake_store.add_runs([0.1], **{fingerprint: "old"})
    fake_store.add_runs([0.3], {"estimator": "class"}, **{fingerprint: "old"})
    fake_store.save_sweep()
    fake_store.add_runs([0.5], {"estimator": "class"}, **{fingerprint: "new"})
    fake_store.save_sweep()
    assert [
        (r[fingerprint], r["test error (%)"], r["Δ from uniform"])
        for r in read_result_rows(fake_store)
    ] == [
        ("old", "10.00", ""),
        ("old", "30.00", "+20.00"),
        ("new", "50.00", ""),
    ]


def test_estimators_from_different_modules_are_paired_within_a_sweep(fake_store):
    fake_store.add_runs([0.1], code="built-in")
    fake_store.add_runs([0.3], {"estimator": "mine"}, code="mine")
    fake_store.save_sweep()
    mine = read_result_rows(fake_store)[1]
    assert mine["Δ from uniform"] == "+20.00"
    assert "code" not in mine


@pytest.mark.parametrize("other", [{"fit.lr": 0.5}, {"model.extra": 1}, {"model": "mlp"}])
def test_groups_that_differ_in_another_setting_are_not_paired(fake_store, other):
    fake_store.add_runs([0.1])
    fake_store.add_runs([0.3], {"estimator": "class"} | other)
    fake_store.save_sweep()
    assert "Δ from uniform" not in read_result_rows(fake_store)[0]


def test_swept_prior_is_paired_with_the_same_prior(fake_store):
    for prior, error in [(0.3, 0.1), (0.5, 0.2)]:
        fake_store.add_runs([error], {"estimator": "upu", "estimator.prior": prior})
        fake_store.add_runs(
            [0.05], {"estimator": "nnpu", "estimator.prior": prior, "estimator.beta": 0}
        )
    fake_store.save_sweep()
    differences = {
        r["estimator.prior"]: r["Δ from upu"]
        for r in read_result_rows(fake_store)
        if r["Δ from upu"]
    }
    assert differences == {"0.3": "−5.00", "0.5": "−15.00"}


def test_config_selects_the_metric_and_baseline(fake_store):
    fake_store.add_runs([0.1], metrics={"test_auc": 0.75})
    fake_store.add_runs([0.1], {"estimator": "mine"}, metrics={"test_auc": 0.5})
    fake_store.save_sweep(metric="test_auc", baseline="mine")
    row = read_result_rows(fake_store)[0]
    assert (row["test AUC"], row["Δ from mine"]) == ("0.750", "+0.250")


def test_failed_interrupted_and_missing_runs_are_listed(fake_store):
    fake_store.add_runs([0.1, "missing", "interrupted", "failed"])
    fake_store.save_sweep()
    rows = tables.build_unfinished_table(fake_store.experiment).rows
    assert [(status, seed, reason) for status, _, seed, _, reason in rows] == [
        ("failed", "3", "It diverged."),
        ("interrupted", "2", ""),
        ("missing", "1", ""),
    ]


def test_published_results_are_matched_to_runs(fake_store):
    fake_store.add_runs([0.25])
    published = [{"of": {"estimator": e}, "value": 20, "source": "A"} for e in ("uniform", "pn")]
    fake_store.save_sweep(published=published)
    rows = tables.build_published_table(fake_store.experiment).rows
    assert [row[2:] for row in rows] == [["25.00", "20", "A"], ["not run", "20", "A"]]


@pytest.mark.parametrize(
    ("samples", "metric", "text"),
    [
        ([], "test_error", ""),
        ([0.1, math.inf], "test_loss", "not finite"),
        ([0.0004], "test_loss", "0.000400"),
        ([0.0558, 0.0559, 0.056], "test_loss", "0.0559 ± 0.0002"),
        ([0.00019, 0.00021, 0.00023], "test_loss", "0.000210 ± 0.000050"),
        ([0.5], "test_mean_squared_error", "0.500"),
        ([1281167, 1281167], "rows", "1,281,167"),
    ],
)
def test_estimate_formatting(samples, metric, text):
    assert format_estimate(Estimate.from_samples(samples), metric) == text


def test_markdown_and_latex_escape_special_characters():
    table = Table(["a_b", "Δ (%)"], [["[x] | <b>\n_$\\y&", "−1 ± 2"]], range(1, 2))
    assert format_markdown(table).splitlines() == [
        "| a_b | Δ (%) |",
        "| --- | --: |",
        r"| \[x\] \| \<b\> \_\$\\y\& | −1 ± 2 |",
    ]
    assert format_latex(table).splitlines()[:5] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & $\Delta$ (\%) \\",
        r"\midrule",
        r"{[}x{]} \textbar{} \textless{}b\textgreater{} \_\$\textbackslash{}y\& & $-$1 $\pm$ 2 \\",
    ]
