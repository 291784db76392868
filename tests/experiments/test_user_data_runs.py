"""`werm train` on a user's table."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from werm import PUClassifier
from werm.cli import main
from werm.data.features import Pixels
from werm.errors import WermError
from werm.experiments import pipeline
from werm.runs.selection import select_final_run

pytestmark = pytest.mark.slow

PRIOR = 0.2


def generate_orders(seed, row_count=1500):
    rng = np.random.default_rng(seed)
    is_positive, is_south = rng.random(row_count) < PRIOR, rng.random(row_count) < 0.3
    table = pd.DataFrame(
        {
            "order_id": [f"{number:06}" for number in range(row_count)],
            "amount": (rng.normal(size=row_count) + 3 * is_positive).round(3),
            "hour": rng.integers(24, size=row_count),
            "region": np.where(is_south, "south", "north"),
        }
    )
    return table, is_positive, is_positive & (rng.random(row_count) < 0.3)


TABLE, IS_POSITIVE, IS_LABELLED = generate_orders(0)


@pytest.fixture
def train_table(run_train, tmp_path):
    def run(labels, line, table=TABLE, steps="fit.steps=40", **options):
        table.assign(fraud=labels).to_csv(tmp_path / "orders.csv", index=False)
        base = f"dataset=table dataset.path={tmp_path}/orders.csv dataset.label=fraud"
        result = run_train(f"{base} {steps} {line}", **options)
        result.summary = " ".join(result.out.split())
        return result

    return run


def read_ranking(result):
    return pd.read_csv(
        result.store.get_run_directory(select_final_run(result.store)) / "ranking.csv", dtype=str
    )


def test_pu_labels_give_ranking_and_predictions(train_table, tmp_path):
    result = train_table(
        np.where(IS_LABELLED, "yes", ""),
        f"estimator=nnpu estimator.prior={PRIOR}",
        with_report=True,
    )
    assert "One sample" in result.summary
    assert "a random sample of all positives" in result.summary
    assert "a random sample of all positives" in (result.store.root / "report.html").read_text()

    ranking = read_ranking(result)
    assert sorted(ranking.order_id) == TABLE.order_id[~IS_LABELLED].tolist()
    positive_count = IS_POSITIVE[ranking.order_id.astype(int)][:200].sum()
    assert positive_count == pytest.approx(float(ranking.expected_finds[199]), rel=0.15)

    new_rows, is_positive, _ = generate_orders(1, 20_000)
    new_rows.to_csv(tmp_path / "new.csv", index=False)
    output = tmp_path / "predicted.csv"
    assert main(["predict", str(result.store.root), f"{tmp_path}/new.csv", "-o", str(output)]) == 0
    predicted, [run] = pd.read_csv(output), result.results.itertuples()
    error = np.mean((predicted.prediction == "yes") != is_positive)
    assert run.validation_error_low < error < run.validation_error_high

    # PUClassifier shares the command's code and defaults.
    model = PUClassifier(PRIOR, max_steps=40).fit(TABLE, IS_LABELLED)
    assert model.predict_proba(new_rows)[:, 1] == pytest.approx(predicted.probability, abs=1e-4)


def test_zeros_are_unlabelled_only_for_pu_estimators(train_table):
    line = f"estimator.prior={PRIOR}"
    blank = train_table(np.where(IS_LABELLED, "1", ""), line, output_name="blank")
    zeros = train_table(IS_LABELLED * 1, line, output_name="zeros")
    assert read_ranking(zeros).probability.equals(read_ranking(blank).probability)
    plain = train_table(IS_LABELLED * 1, "", output_name="plain")
    assert "If '0' only means unlabelled" in plain.summary
    assert "prior" not in plain.results


def test_labelled_negatives_select_pnu_but_few_missing_labels_do_not(train_table):
    negatives = ~IS_POSITIVE & (np.arange(len(IS_POSITIVE)) % 5 == 0)
    result = train_table(
        np.select([IS_LABELLED, negatives], ["1", "0"], ""), f"estimator.prior={PRIOR}"
    )
    assert "confirmed negatives (PNU)" in result.summary
    assert len(read_ranking(result)) == (~IS_LABELLED & ~negatives).sum()
    missing = train_table(
        np.where(np.arange(len(IS_POSITIVE)) < 40, "", IS_POSITIVE * 1), "", output_name="missing"
    )
    assert "The 40 rows without one are left out" in missing.summary


def test_separate_positives_file_is_case_control(train_table, tmp_path):
    other, is_positive, _ = generate_orders(2, 500)
    other[is_positive].to_csv(tmp_path / "known.csv", index=False)
    result = train_table(0, f"estimator.prior={PRIOR} dataset.positives_path={tmp_path}/known.csv")
    assert "Case-control" in result.summary
    assert float(read_ranking(result).expected_finds.iloc[-1]) == pytest.approx(PRIOR * len(TABLE))


def test_estimated_prior_gives_sensitivity_analysis(train_table):
    result = train_table(IS_LABELLED * 1, "estimator=nnpu")
    [record] = result.store.read_records()
    low, used, high = record.sensitivity["prior"]
    assert low < PRIOR < high
    assert record.sensitivity["hidden"][1] == pytest.approx(used * len(TABLE) - IS_LABELLED.sum())
    assert record.metrics["validation_error_high"] > max(record.sensitivity["error"])
    assert "either end of its interval" in result.summary


@pytest.mark.parametrize("label_type", ["true", "flags"])
def test_test_rows_are_scored_by_label_type_and_never_select_runs(
    train_table, tmp_path, label_type
):
    new_rows, is_positive, is_labelled = generate_orders(3, 6000)
    new_rows.assign(fraud=(is_positive if label_type == "true" else is_labelled) * 1).to_csv(
        tmp_path / "t.csv"
    )
    line = f"estimator.prior={PRIOR} dataset.ignore=[],[amount]"
    label_override = "dataset.test_labels=flags" * (label_type == "flags")
    result = train_table(
        IS_LABELLED * 1, f"{line} dataset.test_path={tmp_path}/t.csv {label_override}"
    )
    assert (
        "read as true classes" if label_type == "true" else "read as PU labels"
    ) in result.summary
    assert "Of 2 settings it has the highest held-out AUC" in result.summary
    selected = result.store.find_record(select_final_run(result.store))
    assert selected.settings["dataset.ignore"] == []
    assert selected.metrics["test_error"] == pytest.approx(0.06, abs=0.025)
    assert read_ranking(train_table(IS_LABELLED * 1, line, output_name="untested")).equals(
        read_ranking(result)
    )


def test_runs_with_different_priors_are_not_compared(train_table):
    result = train_table(IS_LABELLED * 1, "estimator.prior=0.2,0.3")
    with pytest.raises(WermError, match="No rule chooses"):
        select_final_run(result.store)


def test_stratified_sample_is_evaluated_on_target_population(train_table):
    rng = np.random.default_rng(9)
    labels = rng.random(len(TABLE)) < np.where(TABLE.region == "south", 0.9, 0.1)
    target = "dataset.strata=region dataset.target={north:20,south:80} dataset.ignore=region"
    result = train_table(labels * 1, f"{target} estimator=uniform,strata,auto")
    errors = result.results.set_index("estimator").validation_error.to_dict()
    assert errors == pytest.approx({"uniform": 0.74, "strata": 0.26, "auto": 0.26}, abs=0.04)
    assert "effective sample size" in result.summary
    assert (
        result.store.find_record(select_final_run(result.store)).settings["estimator"] != "uniform"
    )


@pytest.mark.parametrize(
    ("labels", "line", "message"),
    [
        (IS_LABELLED * 1, "estimator.prior=0.01", "already labelled positive"),
        (IS_LABELLED * 1, "estimator=class", "dataset.target"),
        (IS_LABELLED * 1, "estimator=strata dataset.strata=region", "dataset.target"),
        (IS_LABELLED * 1, "validation=none", "needs test rows"),
        (IS_LABELLED * 1, "dataset.strata=region", "corrects nothing"),
        (IS_LABELLED * 1, "bias=power_law", "this data set has one stratum"),
        (IS_LABELLED * 1, "prior=0.2", "Did you mean estimator.prior?"),
        (IS_LABELLED * 1, "dataset.prior=0.2", "did you mean estimator.prior?"),
        (np.where(IS_LABELLED, "1", ""), "supervision=full", "supervision=given"),
        (np.where(IS_LABELLED, "1", ""), "estimator=uniform", "estimator=nnpu"),
        (
            np.where(IS_LABELLED, "fraud", "open"),
            "estimator=nnpu estimator.prior=0.2",
            "positive class",
        ),
        ((np.arange(len(TABLE)) == 0) * 1, "estimator.prior=0.2", "can be held out"),
    ],
)
def test_invalid_settings_are_rejected_before_training(train_table, labels, line, message):
    result = train_table(labels, line)
    assert (result.status, result.results) == (2, None)
    assert message in result.err


@pytest.mark.parametrize("value", ["2024-03-01", "12.5", "Ann"])
def test_leaking_column_is_rejected(train_table, value):
    table = TABLE.assign(**{"checked é": np.where(IS_LABELLED & (TABLE.hour > 6), value, "")})
    result = train_table(IS_LABELLED * 1, f"estimator.prior={PRIOR}", table=table)
    assert (result.status, result.results) == (2, None)
    assert "'checked é' leaks the label" in result.err


def test_validation_groups_duplicate_rows_as_training_does(train_table):
    negatives = np.flatnonzero(~IS_POSITIVE)[:8]
    table, labels = TABLE.copy(), np.where(IS_LABELLED, "1", "")
    table.iloc[negatives], labels[negatives] = TABLE.iloc[[negatives[0]] * len(negatives)], "0"
    result = train_table(
        labels, f"estimator=pnu estimator.prior={PRIOR} dataset.ignore=order_id", table
    )
    assert (result.status, result.results) == (2, None)
    assert "too few rows to hold some out" in result.err


def test_sweep_searches_for_duplicates_once(train_table, monkeypatch):
    monkeypatch.setattr(pipeline, "find_duplicates", search := Mock(wraps=pipeline.find_duplicates))
    assert len(train_table(IS_LABELLED * 1, "seed=0,1", steps="fit.steps=1").results) == 2
    search.assert_called_once()


def test_rejected_sweep_reads_no_images(run_train, monkeypatch):
    monkeypatch.setattr(Pixels, "load", load := Mock())
    result = run_train("dataset=digits_even_odd validation=folds fit.batch_size=64,2")
    assert (result.status, load.called) == (2, False)
    assert "every batch needs" in result.err


@pytest.mark.parametrize(("flag", "typo", "rest"), [("yes", "yse", ""), ("yes", "yse", "no")])
def test_mistyped_pu_label_error_includes_value_and_line(train_table, flag, typo, rest):
    labels = np.where(IS_LABELLED, flag, rest)
    labels[700] = typo
    for line in ("", f"estimator.prior={PRIOR} dataset.categories=fraud"):
        result = train_table(labels, line)
        assert (result.status, result.results) == (2, None)
        assert f"orders.csv, line 702: fraud is '{typo}'" in result.err


def test_possible_typo_in_class_name_is_reported_with_counts(train_table):
    labels = np.where(IS_LABELLED, "fraud", "ok")
    labels[700] = "fruad"
    result = train_table(labels, "")
    assert result.store.read_records()[0].classes == ["fraud", "fruad", "ok"]
    assert f"'fruad' (1 row) beside 'fraud' ({np.sum(labels == 'fraud')} rows)" in result.summary
    assert (
        "orders.csv, line 702: fraud is 'fruad'"
        in train_table(labels, f"estimator.prior={PRIOR}").err
    )


def test_true_test_labels_below_the_prior_are_not_scored_as_flags(train_table, tmp_path):
    new_rows, is_positive, is_labelled = generate_orders(3, 6000)
    is_kept = ~is_positive | is_labelled
    new_rows.assign(fraud=is_positive * 1)[is_kept].to_csv(tmp_path / "t.csv", index=False)
    line = f"estimator.prior={PRIOR} dataset.test_path={tmp_path}/t.csv"
    for validation in ("folds", "none"):
        rejected = train_table(IS_LABELLED * 1, f"{line} validation={validation}")
        assert (rejected.status, rejected.results) == (2, None)
        assert "dataset.test_labels=classes" in rejected.err

    result = train_table(IS_LABELLED * 1, f"{line} dataset.test_labels=classes")
    output = tmp_path / "predicted.csv"
    assert main(["predict", str(result.store.root), f"{tmp_path}/t.csv", "-o", str(output)]) == 0
    precision = pd.read_csv(output).query("prediction == 1").fraud.mean()
    assert result.results.test_precision.item() == pytest.approx(precision, abs=0.01)


def test_third_label_is_a_class_without_prior(train_table):
    result = train_table(np.select([IS_LABELLED, IS_POSITIVE], ["yes", "maybe"], "no"), "")
    assert result.store.read_records()[0].classes == ["maybe", "no", "yes"]


def test_solver_error_suggests_working_estimator(train_table):
    line = f"estimator.prior={PRIOR} fit=solver model=linear loss=squared"
    assert "estimator=upu in place of auto" in train_table(IS_LABELLED * 1, line, steps="").err
    assert train_table(IS_LABELLED * 1, f"{line} estimator=upu", steps="").status == 0


def test_deleted_ranking_is_reported_and_can_be_rebuilt(train_table):
    result = train_table(IS_LABELLED * 1, line := f"estimator.prior={PRIOR}")
    before, directory = (
        read_ranking(result),
        result.store.get_run_directory(select_final_run(result.store)),
    )
    assert "is gone" not in result.summary
    (directory / "ranking.csv").unlink()
    assert (
        "ranking.csv is gone. For a new one, delete run.json"
        in train_table(IS_LABELLED * 1, line).summary
    )
    (directory / "run.json").unlink()
    assert read_ranking(train_table(IS_LABELLED * 1, line)).equals(before)


def test_comma_separated_columns_are_a_list_not_a_sweep(train_table):
    table = TABLE.assign(reçu=IS_LABELLED * 1)
    result = train_table(
        IS_LABELLED * 1, f"estimator.prior={PRIOR} dataset.ignore=reçu,hour", table=table
    )
    [record] = result.store.read_records()
    assert record.settings["dataset.ignore"] == ["reçu", "hour"]
    assert "The data contradict SCAR" not in result.summary
    assert (
        "'reçu' alone separates most positive"
        in train_table(IS_LABELLED * 1, "", table=table, output_name="true").summary
    )


def test_auc_inconsistent_with_prior_is_reported(train_table):
    assert "The data contradict SCAR" in train_table(IS_LABELLED * 1, "estimator.prior=0.6").summary


def test_positives_duplicated_in_sample_are_not_ranked(train_table, tmp_path):
    TABLE[IS_LABELLED].to_csv(tmp_path / "known.csv", index=False)
    line = f"estimator.prior={PRIOR} dataset.test_path={tmp_path}/orders.csv"
    line += " dataset.test_labels=flags"
    flagged = train_table(IS_LABELLED * 1, line, output_name="flagged")
    assert "test rows repeat training rows" in flagged.summary
    result = train_table(0, f"estimator.prior={PRIOR} dataset.positives_path={tmp_path}/known.csv")
    assert "One sample" in result.summary
    assert not IS_LABELLED[read_ranking(result).order_id.astype(int)].any()
    assert read_ranking(result).order_id[:50].equals(read_ranking(flagged).order_id[:50])


def test_unlabelled_test_rows_give_target_proportions(train_table, tmp_path):
    generate_orders(4)[0].sort_values("region")[800:].to_csv(tmp_path / "t.csv", index=False)
    labels = np.where(IS_POSITIVE, "fraud", "open")
    result = train_table(labels, f"dataset.strata=region dataset.test_path={tmp_path}/t.csv")
    assert "for the target population" in result.summary
    plain = train_table(labels, "", output_name="plain").summary
    assert "If 'fraud' or 'open' only means unlabelled, set estimator=nnpu and name" in plain


def test_results_never_overwrite_the_table(tmp_path, capsys):
    TABLE.assign(fraud=IS_LABELLED).to_csv(path := tmp_path / "results.csv", index=False)
    before = path.read_bytes()
    line = f"train dataset=table dataset.path={path} dataset.label=fraud output_dir={tmp_path}"
    assert main(line.split()) == 2
    assert "over or into your data" in capsys.readouterr().err
    assert path.read_bytes() == before
