import pytest
import yaml

from werm.cli import main
from werm.experiments.pipeline import Pipeline
from werm.report.build import write_results
from werm.runs.store import RunStore
from werm.runs.tensor_files import load_weights

pytestmark = pytest.mark.slow


def test_cfg_job_prints_the_config(capsys):
    assert main(["train", "experiment=pu_mnist", "--cfg", "job", "estimator=nnpu"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["estimator"]["name"], config["fit"]["batch_size"]) == ("nnpu", 30000)
    assert config["sweep"][0]["seed"] == list(range(10))


def test_sweep_writes_results_and_weights(run_train, load_member_state):
    result = run_train(
        "-m bias=power_law bias.gamma=0.6,1,1.0 estimator=uniform,class fit.steps=100",
        with_report=True,
    )
    assert result.status == 0
    assert list(result.results.columns[:4]) == ["run", "status", "estimator", "seed"]
    assert result.results.status.tolist() == ["finished"] * 4
    error = result.results.set_index(["bias.gamma", "estimator"]).test_error
    assert error[1, "uniform"] < error[0.6, "class"] < error[0.6, "uniform"] < 0.5
    assert "class" in result.out
    assert (result.store.root / "report.html").exists()

    # The run's directory holds the model whose error is reported.
    row, pipeline = result.results.iloc[0], Pipeline()
    config = yaml.safe_load((result.store.get_run_directory(row.run) / "config.yaml").read_text())
    module = pipeline.build_module([config | {"fit": config["fit"] | {"stack_size": 1}}])
    load_member_state(module, load_weights(result.store.get_run_directory(row.run)))
    assert module.get_evaluation().errors.mean().item() == pytest.approx(row.test_error, abs=0.002)


def test_results_are_reproducible(run_train):
    line = "PU estimator=upu,nnpu model=mlp6 seed=0,1 fit.steps=10"
    first, second = run_train(line, output_name="first"), run_train(line, output_name="second")
    assert first.results.equals(second.results)
    assert first.results.test_loss.nunique() > 1


def test_class_and_strata_weights_change_the_results(run_train):
    # The strata are the ten digits, and the classes even and odd.
    line = "dataset=digits_even_odd bias=power_law bias.gamma=0.5 estimator=uniform,class,strata"
    results = run_train(f"{line} fit.steps=100").results.set_index("estimator")
    assert results.test_loss.nunique() == 3
    assert results.test_error.idxmin() == "strata"
    assert results.largest_weight["uniform"] == pytest.approx(1)
    assert results.effective_sample_size["strata"] < results.rows["strata"] / 2


def test_upu_goes_negative_and_overfits_where_nnpu_does_not(run_train):
    result = run_train(
        "PU supervision.positives=50 supervision.negatives=20 estimator=pn,upu,nnpu model=mlp "
        "model.width=100 fit.steps=500 fit.weight_decay=0 fit.evaluations=5 seed=0,1,2"
    )
    results = result.results.groupby("estimator").mean(numeric_only=True)
    assert results.train_risk["upu"] < -0.05 < -0.02 < results.train_uncorrected_risk["nnpu"]
    assert results.test_error["upu"] > results.test_error["nnpu"] + 0.05
    assert results.rows["pn"] == 70


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bias=power_law bias.gama=0.5", "Did you mean bias.gamma"),
        ("bias=power_law bias.gamma=0.8,0", "above 0 and at most 1"),
        ("bias=geometric bias.gamma=0.8,1.5", "above 0 and at most 1"),
        ("bias=power_law bias.gamma=0.8,0.1", "leaves no rows in the stratum"),
        ("bias=power_law bias.gamma=high", "should be a valid number"),
        ("PU estimator=nnpu estimator.prior=0.5,30", "write 0.3"),
        ("PU estimator=upu estimator.prior=0.5,0.01", "already labelled positive"),
        ("PU estimator=nnpu estimator.discount=2", "from 0 to 1"),
        ("PU estimator=nnpu,pn", "supervision.negatives"),
        ("PU estimator=nnpu,uniform", "labels only 'positive' rows"),
        ("PU estimator=nnpu supervision.positives=5000", "Ask for fewer"),
        ("PU estimator=nnpu fit.batch_size=4", "at least 8"),
        ("PU estimator=nnpu loss=zero_one", "no gradient"),
        ("estimator=uniform,nnpu", "supervision=pu"),
        ("estimator=pn", "two classes"),
        ("supervision=pu", "two classes"),
        ("estimator=class loss=sigmoid", "loss=cross_entropy"),
        ("estimator=class fit.steps=5 fit.epochs=5", "fit.epochs or fit.steps"),
        ("estimator=class fit.lr=0", "greater than 0"),
        ("estimator=class fit.precision=16", "'auto', 'bf16' or 32"),
        ("estimator=class fit.device=cpu fit.cuda_graph=true", "needs a GPU"),
        ("dataset=digits bias.gamma=0.5", "bias=geometric, power_law"),
        ("estimator=class data_dir=null", "data_dir is None"),
        ("estimator=class model=mlp6 fit.batch_size=1", "BatchNorm needs"),
        ("estimator=class seed=-1", "seed is -1"),
        ("estimator=class +model.depth=3", "does not apply to model=linear"),
    ],
)
def test_bad_input_stops_the_sweep_before_any_run(run_train, line, message):
    result = run_train(line)
    assert result.status == 2
    assert message in result.err
    assert len(result.err) < 450
    assert not result.store.root.exists()


def test_reproduce_lists_skipped_experiments(small_mnist, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("werm.cli.train.PAPER_EXPERIMENTS", ("shift_imagenet", "pu_mnist"))
    monkeypatch.setattr("werm.report.build.build_report", write_results)
    assert main(["reproduce", "seed=0", "fit.steps=1", small_mnist, f"output_dir={tmp_path}"]) == 0
    summary, skip_message = capsys.readouterr().out.split("shift_imagenet: not run.")
    assert "nnpu" in summary
    assert "dataset.path" in skip_message
    assert {record.settings["dataset"] for record in RunStore(tmp_path).read_records()} == {
        "mnist_even_odd"
    }


def test_reproduce_rejects_invalid_imagenet_path_before_training(
    small_mnist, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("werm.cli.train.PAPER_EXPERIMENTS", ("pu_mnist", "shift_imagenet"))
    arguments = [
        small_mnist,
        f"output_dir={tmp_path / 'out'}",
        "--imagenet",
        str(tmp_path / "typo"),
    ]
    assert main(["reproduce", "seed=0", *arguments]) == 2
    assert "typo" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_mistyped_report_setting_gets_a_suggestion(run_train):
    result = run_train("estimator=class fit.steps=1 report.metric=test_eror report.x=fit.lrr")
    assert "no run has test_eror. Did you mean test_error" in result.out
    assert "no run has fit.lrr. Did you mean fit.lr" in result.out
