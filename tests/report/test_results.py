import csv

from werm.report.build import write_results


def read_results(fake_store):
    write_results(fake_store.store)
    with (fake_store.store.root / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_rows_are_stored_runs_sorted_by_settings(fake_store):
    fake_store.add_runs([0.25, "failed", "missing"], {"fit.lr": 10}, metrics={"auc": 0.75})
    fake_store.add_runs([0.5], {"fit.lr": 2})
    fake_store.save_sweep(axes=["dataset.path", "fit.lr", "seed"])
    rows = read_results(fake_store)
    assert list(rows[0]) == ["run", "status", "estimator", "seed", "fit.lr", "test_error", "auc"]
    assert [list(row.values())[1:] for row in rows] == [
        ["finished", "uniform", "0", "2", "0.5", ""],
        ["finished", "uniform", "0", "10", "0.25", "0.75"],
        ["failed", "uniform", "1", "10", "", ""],
    ]


def test_error_column_exists_without_finished_runs(fake_store):
    fake_store.add_runs(["interrupted"])
    fake_store.save_sweep()
    assert read_results(fake_store)[0]["test_error"] == ""


def test_varying_keys_are_columns_unless_their_option_determines_them(fake_store):
    fake_store.add_runs([0.1], {"estimator": "nnpu", "estimator.beta": 0.0})
    fake_store.add_runs([0.1], {"fit.lr": 0.5})
    fake_store.save_sweep()
    columns = set(read_results(fake_store)[0])
    assert "fit.lr" in columns
    assert not columns & {"estimator.beta", "model", "code", "data"}


def test_code_change_adds_a_column(fake_store):
    fake_store.add_runs([0.1], code="old")
    fake_store.add_runs([0.2], code="new", first_seed=1)
    fake_store.save_sweep()
    assert [(row["code"], "data" in row) for row in read_results(fake_store)] == [
        ("old", False),
        ("new", False),
    ]


def test_formulas_are_escaped_and_numbers_are_not(fake_store):
    fake_store.add_runs([0.1], {"estimator": " =1+1", "fit.lr": -1}, metrics={"@risk": -0.5})
    fake_store.save_sweep(axes=["fit.lr"])
    (row,) = read_results(fake_store)
    assert (row["estimator"], row["fit.lr"], row["'@risk"]) == ("' =1+1", "-1", "-0.5")
