import shutil
import subprocess

import pytest

from werm.errors import WermError
from werm.report.build import build_report
from werm.report.comparison import build_comparison
from werm.report.comparison_tables import (
    build_comparison_table,
    build_selection_table,
    describe_unselected_keys,
)
from werm.report.config import validate_report_config
from werm.report.console import format_sweep_summary
from werm.report.formatting import Table, format_latex, format_markdown
from werm.runs.selection import select_final_run

NNPU = {"supervision": "pu", "estimator": "nnpu"}
UPU = NNPU | {"estimator": "upu"}
FOLDS = {"validation": "folds", "validation.rule": "error"}


def add_validated_runs(fake_store, errors, criteria, settings):
    for seed, (error, criterion) in enumerate(zip(errors, criteria, strict=True)):
        metrics = {"validation_criterion": criterion, "test_error_low": 0, "test_error_high": 1}
        fake_store.add_runs([error], FOLDS | settings, first_seed=seed, metrics=metrics)


def build_table(fake_store, **report):
    fake_store.save_sweep(**report)
    return build_comparison_table(build_comparison(fake_store.experiment))


def read_lines(fake_store, **report):
    """Return the Markdown table's header and rows, without the outer bars."""
    header, _, *rows = format_markdown(build_table(fake_store, **report)).splitlines()[:-2]
    return [line[2:-2] for line in [header, *rows]]


def test_validation_selects_per_method_and_condition_and_ignores_test_error(fake_store):
    for dataset, best_lr in [("digits", 0.1), ("mnist", 0.5)]:
        for method, error in [(NNPU, 0.2), (UPU, 0.3)]:
            for lr in (0.1, 0.5):
                is_selected = (lr == best_lr) == (method is NNPU)
                results = ([error], [0.1]) if is_selected else ([0.01], [0.9])
                add_validated_runs(
                    fake_store, *results, method | {"dataset": dataset, "fit.lr": lr}
                )
    assert read_lines(fake_store) == [
        "Method | Digits | MNIST",
        "nnPU | **20.00** | **20.00**",
        "uPU | 30.00 | 30.00",
    ]
    assert build_selection_table(build_comparison(fake_store.experiment)).rows == [
        ["nnPU", "Digits", "learning rate = 0.1", "2"],
        ["nnPU", "MNIST", "learning rate = 0.5", "2"],
        ["uPU", "Digits", "learning rate = 0.5", "2"],
        ["uPU", "MNIST", "learning rate = 0.1", "2"],
    ]
    summary = format_sweep_summary(fake_store.store, fake_store.store.read_manifests()[0])
    assert "uPU MNIST learning rate = 0.1 2" in " ".join(summary.split())


@pytest.mark.parametrize(
    ("errors", "criteria"),
    [([0.1, "failed"], [0.0, 0.0]), ([0.1, "missing"], [0.3, 0.0])],
    ids=["a failed seed", "only the seed with the lower criteria"],
)
def test_incomplete_setting_does_not_win(fake_store, errors, criteria):
    add_validated_runs(fake_store, errors, criteria, {"fit.lr": 1})
    add_validated_runs(fake_store, [0.2, 0.2], [0.2, 0.8], {"fit.lr": 0.1})
    assert read_lines(fake_store)[1:] == ["ERM | 20.00"]


def test_prediction_uses_the_setting_that_the_table_shows(fake_store):
    add_validated_runs(fake_store, [0.1, "failed"], [0.0, 0.0], {"fit.lr": 1})
    add_validated_runs(fake_store, [0.2, 0.2], [0.2, 0.8], {"fit.lr": 0.1})
    fake_store.save_sweep()
    record = fake_store.store.find_record(select_final_run(fake_store.store))
    assert record.settings["fit.lr"] == 0.1


def test_settings_without_validation_get_rows_and_a_note(fake_store):
    fake_store.add_runs([0.2], NNPU | {"fit.lr": 0.1})
    fake_store.add_runs([0.1], NNPU | {"fit.lr": 0.5})
    fake_store.add_runs([0.3], UPU | {"loss": "sigmoid"})
    assert read_lines(fake_store)[1:] == [
        "nnPU, learning rate = 0.1 | 20.00",
        "nnPU, learning rate = 0.5 | **10.00**",
        "uPU | 30.00",
    ]
    note = describe_unselected_keys(build_comparison(fake_store.experiment))
    assert note.startswith("Each value of fit.lr has its own row")


def test_prior_is_never_tuned(fake_store):
    for prior, criterion in [(0.3, 0.1), ("auto", 0.2)]:
        add_validated_runs(fake_store, [0.1], [criterion], NNPU | {"estimator.prior": prior})
    assert read_lines(fake_store)[1:] == [
        "nnPU, estimated prior | **10.00**",
        "nnPU, prior = 0.3 | **10.00**",
    ]


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({}, ["Method | Digits", "ERM | 20.00"]),
        ({"methods": "model"}, ["Method | Digits", "ERM, linear | 20.00", "ERM, MLP | **10.00**"]),
        ({"conditions": "model"}, ["Method | Linear | MLP", "ERM | 20.00 | 10.00"]),
    ],
)
def test_config_sets_the_role_of_a_key(fake_store, report, expected):
    add_validated_runs(fake_store, [0.2], [0.1], {"model": "linear"})
    add_validated_runs(fake_store, [0.1], [0.2], {"model": "mlp"})
    assert read_lines(fake_store, **report) == expected


@pytest.mark.parametrize(
    ("report", "message"),
    [({"methods": "fit", "conditions": "fit"}, "not in both"), ({"methods": "seed"}, "seed")],
)
def test_invalid_roles_are_rejected(report, message):
    with pytest.raises(WermError, match=message):
        validate_report_config(report)


def test_values_with_equal_labels_share_a_row(fake_store):
    for dataset, augment in [("mnist", "digits"), ("cifar10", "photos")]:
        fake_store.add_runs([0.2], NNPU | {"dataset": dataset, "augment": "none"})
        fake_store.add_runs([0.1], NNPU | {"dataset": dataset, "augment": augment})
    labels = {"augment": {"digits": "augmented", "photos": "augmented"}}
    assert read_lines(fake_store, methods="augment", labels=labels)[1:] == [
        "nnPU | 20.00 | 20.00",
        "nnPU, augmented | **10.00** | **10.00**",
    ]


def test_full_supervision_is_shown_in_each_column_and_does_not_compete(fake_store):
    fake_store.add_runs([0.01])
    for count in (100, 10):
        fake_store.add_runs([0.1], NNPU | {"supervision.positives": count})
        fake_store.add_runs([0.2], UPU | {"supervision.positives": count})
    assert read_lines(fake_store) == [
        "Method | Positives = 10 | Positives = 100",
        "nnPU | **10.00** | **10.00**",
        "uPU | 20.00 | 20.00",
        "ERM, all labels | 1.00 | 1.00",
    ]


def test_bias_defines_column_groups_and_the_size_matched_control_does_not_compete(fake_store):
    fake_store.add_runs([0.05])
    fake_store.add_runs([0.3], fake_store.build_bias_settings(0.5))
    fake_store.add_runs([0.1], fake_store.build_bias_settings(0.5, size_matched=True))
    fake_store.add_runs([0.2], fake_store.build_bias_settings(0.5, "class"))
    fake_store.add_runs([0.1], fake_store.build_bias_settings(0.8))
    assert read_lines(fake_store) == [
        "Method | No bias | Power law: γ = 0.5 | Power law: γ = 0.8",
        "ERM | 5.00 | 30.00 | 10.00",
        "Class weights | – | **20.00** | –",
        "ERM, size-matched | – | 10.00 | –",
    ]


def test_key_that_an_earlier_release_lacks_adds_no_column(fake_store):
    fake_store.add_runs([0.1], NNPU)
    fake_store.add_runs([0.2], UPU | {"dataset.group": None})
    assert read_lines(fake_store) == ["Method | Digits", "nnPU | **10.00**", "uPU | 20.00"]


def test_runs_on_different_data_are_never_tuned_together(fake_store):
    for data, lr in [("first", 0.1), ("second", 0.5)]:
        settings, metrics = FOLDS | {"fit.lr": lr}, {"validation_criterion": lr}
        fake_store.add_runs([lr], settings, metrics=metrics, data=data)
    assert read_lines(fake_store) == [
        "Method | Data = first | Data = second",
        "ERM | 10.00 | 50.00",
    ]


@pytest.mark.parametrize(
    ("report", "best_row"),
    [
        ({"metric": "test_f1"}, 1),
        ({"metric": "gain"}, 0),
        ({"metric": "gain", "maximise": True}, 1),
    ],
)
def test_best_entry_follows_the_direction_of_the_metric(fake_store, report, best_row):
    for method, value in [(NNPU, 0.5), (UPU, 0.9)]:
        fake_store.add_runs([0.1], method, metrics={"test_f1": value, "gain": value})
    assert build_table(fake_store, **report).bold_cells == {(best_row, 1)}


def test_unfinished_entries_are_marked_and_one_with_failures_is_not_best(fake_store):
    results = {"a": [0.1, "failed"], "b": [0.2, "missing"], "c": [0.3], "d": ["failed"]}
    for name, errors in results.items():
        fake_store.add_runs(errors, {"estimator": name})
    assert read_lines(fake_store)[1:] == [
        "a | 10.00 (1 of 2)",
        "b | **20.00 (1 of 2)**",
        "c | 30.00",
        "d | failed",
    ]


def test_published_results_are_beside_the_measured_ones(fake_store):
    fake_store.add_runs([0.1, 0.2, 0.3], NNPU)
    fake_store.add_runs([0.3], UPU)
    table = build_table(fake_store, published=[{"of": UPU, "value": "≈ 5", "source": "A paper."}])
    assert format_latex(table).splitlines()[3:9] == [
        r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{Digits} \\",
        r"\cmidrule(lr){2-3}",
        r"Method & Measured & Published \\",
        r"\midrule",
        r"nnPU & \textbf{20.00 $\pm$ 24.84} & -- \\",
        r"uPU & 30.00 & $\approx$ 5 \\",
    ]
    assert "over 1 to 3 seeds" in table.caption
    assert table.caption.endswith("Published: A paper.")


@pytest.mark.slow
def test_page_opens_with_the_escaped_comparison(fake_store):
    fake_store.add_runs([0.1], NNPU)
    fake_store.add_runs([0.2], UPU)
    fake_store.save_sweep(labels={"estimator": {"nnpu": "<b>A & B"}})
    page = build_report(fake_store.store).read_text(encoding="utf-8")
    first_table = page[: page.index("</table>")]
    assert '<td>&lt;b&gt;A &amp; B</td><td class="number"><strong>10.00</strong>' in first_table
    assert r"A \& B" in (fake_store.store.root / "tables/trial-comparison.tex").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX compiler")
def test_latex_compiles_with_special_characters(tmp_path):
    text = r"[x] * 5% a_b #1 {$} ~^ \input <|> & – ± − ≈ ≤ × √ αβγδεζηθικλμνξπρστυφχψω ΓΔΘΛΞΠΣΦΨΩ"
    table = Table(
        [text, text],
        [[text, text]] * 2,
        caption=f"{text}\n{text}",
        column_groups=["", text],
        bold_cells=frozenset({(0, 1)}),
        footer_row_count=1,
    )
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    document = "\n".join([preamble, format_latex(table), r"\end{document}"])
    (tmp_path / "table.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "table.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout


def test_run_that_rejected_scar_shows_its_bounds_and_cannot_win(fake_store):
    for settings, error, is_rejected in [(NNPU, 0.1, 1), (UPU, 0.3, 0)]:
        metrics = {"validation_criterion": 0.1, "validation_error": error}
        metrics |= {"validation_error_low": 0.02, "validation_error_high": 0.4}
        fake_store.add_runs(
            [0.2], FOLDS | settings, metrics=metrics | {"scar_rejected": is_rejected}
        )
    text = "\n".join(read_lines(fake_store, metric="validation_error"))
    assert "2.00–40.00" in text
    assert "**" not in text
