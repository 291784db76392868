import re
import shutil

import pytest

from werm.errors import WermError
from werm.report.build import build_report
from werm.runs.store import RunStore

SPECIAL_TEXT = "../<script>$\\frac{$ _日本"


def read_outputs(root):
    paths = [*root.glob("tables/*"), *root.glob("figures/*"), *root.glob("*.*")]
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in paths if p.name[0] != "."}


@pytest.mark.slow
def test_report_has_all_files_and_is_reproducible(fake_store):
    fake_store.add_runs([0.125], environment={"hardware": "An abacus"})
    fake_store.save_sweep(notes="A note.")
    page = build_report(fake_store.store).read_text(encoding="utf-8")
    first = read_outputs(fake_store.store.root)
    links = set(re.findall(r'(?:href|src)="(?!data:)([^"]*)"', page))
    assert links == first.keys() - {"report.html"}
    assert first["figures/trial-curves.png"].startswith(b"\x89PNG")
    assert first["figures/trial-curves.pdf"].startswith(b"%PDF")
    assert b"| uniform | 1 | 12.50 |" in first["tables/trial.md"]
    for text in ("12.50", "An abacus", "A note.", "werm train experiment=trial", "data:image/png"):
        assert text in page
    build_report(fake_store.store)
    assert read_outputs(fake_store.store.root) == first


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_user_text_is_escaped(fake_store, tmp_path):
    strata = {"name": [SPECIAL_TEXT, "b"], "target_share": [0.5, 0.5], "sample_share": [0.9, 0.1]}
    strata |= {"weight": [None, None], "test_error": [0.1, None]}
    fake_store.add_runs(
        [0.1, 0.2, "failed"],
        fake_store.build_bias_settings(0.5, SPECIAL_TEXT, SPECIAL_TEXT),
        strata=strata,
        error=SPECIAL_TEXT,
    )
    fake_store.save_sweep(
        SPECIAL_TEXT,
        findings=[{"claim": SPECIAL_TEXT, "of": {"estimator": SPECIAL_TEXT}, "below": 1}],
    )
    page = build_report(fake_store.store).read_text(encoding="utf-8")
    assert "<script" not in page
    assert "../&lt;script&gt;$\\frac{$ _日本" in page
    assert "figures/script-frac-_-shares.pdf" in read_outputs(fake_store.store.root)
    assert list(tmp_path.iterdir()) == [fake_store.store.root]


def test_each_experiment_and_unlisted_runs_get_separate_sections(fake_store):
    for seed, name in enumerate(["a b", "a/b"]):
        fake_store.add_runs(["failed"], first_seed=seed)
        fake_store.save_sweep(name)
    fake_store.add_runs(["interrupted"], first_seed=2)
    page = build_report(fake_store.store).read_text(encoding="utf-8")
    assert re.findall("<h1>(.*)</h1>", page) == ["a b", "a/b", "Runs without an experiment"]
    assert len(list(fake_store.store.root.glob("tables/*.md"))) == 3


@pytest.mark.slow
def test_stale_outputs_are_deleted_and_user_files_are_kept(fake_store):
    root = fake_store.store.root
    fake_store.add_runs([0.1])
    fake_store.save_sweep("before")
    build_report(fake_store.store)
    (root / "figures/mine.png").write_text("mine")
    (root / "tables/before.tex").write_text("edited")
    shutil.rmtree(root / "sweeps")
    shutil.rmtree(root / "runs")
    fake_store.add_runs(["missing"])
    fake_store.save_sweep("after")
    build_report(fake_store.store)
    assert {name for name in read_outputs(root) if "/" in name} == {
        "figures/mine.png",
        "tables/before.tex",
        "tables/after.md",
        "tables/after.tex",
    }


def test_directory_without_runs_is_rejected_and_unchanged(tmp_path):
    with pytest.raises(WermError, match="holds no runs"):
        build_report(RunStore(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_each_table_uses_the_metric_of_its_own_sweep(fake_store):
    fake_store.add_runs([0.5], {"dataset": "table"}, metrics={"validation_error": 0.125})
    fake_store.save_sweep(metric="validation_error", columns=[])
    fake_store.add_runs([0.25])
    fake_store.save_sweep()
    build_report(fake_store.store)
    files = read_outputs(fake_store.store.root)
    assert b"| uniform | 1 | 12.50 |\n" in files["tables/trial-table-full.md"]
    assert b"| uniform | 1 | 25.00 |\n" in files["tables/trial-digits-full.md"]
