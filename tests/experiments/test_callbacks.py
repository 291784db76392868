"""A user's Lightning callbacks."""

import sys

import pytest

pytestmark = pytest.mark.slow

SOURCE = """
from pytorch_lightning import Callback

calls = []

class Recorder(Callback):
    def __init__(self, label="default", stop_step=None):
        self.label, self.stop_step = label, stop_step
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        calls.append((self.label, trainer.global_step, len(module.members)))
        assert not trainer.callback_metrics
        if trainer.global_step == self.stop_step:
            trainer.should_stop = True

class Logging(Callback):
    def on_train_batch_end(self, *_):
        self.log("norm", 1.0)

class Validating(Callback):
    def on_validation_end(self, *_):
        pass

class Stepping(Callback):
    def on_before_optimizer_step(self, *_):
        pass
"""
CONFIG = "recorder: {_target_: hooks.Recorder, label: a}"
RUN = "dataset=digits fit.steps=4 fit.evaluations=4"


@pytest.fixture
def arguments(write_plugin):
    return write_plugin({"hooks.py": SOURCE, "callbacks/custom.yaml": CONFIG})


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_hook_sees_the_stack_and_changes_no_result(run_train, arguments, device):
    line = f"{RUN} seed=0,1 fit.device={device}"
    expected = run_train(line, output_name="plain").results
    result = run_train(f"{line} callbacks=custom callbacks.recorder.label=b,c", *arguments)
    assert sys.modules["hooks"].calls == [(x, step, 2) for x in "bc" for step in (1, 2, 3, 4)]
    assert sorted(result.results.test_loss) == sorted(expected.test_loss.tolist() * 2)


def test_callback_code_is_part_of_the_run_id(run_train, arguments, write_plugin):
    line = f"{RUN} +callbacks.mine._target_=hooks.Recorder"
    assert [len(run_train(each).results) for each in (RUN, line, line)] == [1, 2, 2]
    write_plugin({"hooks.py": SOURCE + "\nversion = 2"})
    assert len(run_train(line).results) == 3


def test_null_disables_a_callback(run_train, arguments):
    assert run_train(f"{RUN} callbacks=custom callbacks.recorder=null", *arguments).status == 0
    assert "hooks" not in sys.modules


def test_stopping_interrupts_the_run_and_selects_no_weights(run_train, arguments):
    line = f"{RUN} callbacks=custom +callbacks.recorder.stop_step=2"
    stopped = run_train(line, *arguments)
    assert (stopped.status, stopped.results.status.item()) == (1, "interrupted")
    assert "A callback stopped training at step 2 of 4" in stopped.err
    assert run_train(line, *arguments).results.step.item() == 4
    assert [step for _, step, _ in sys.modules["hooks"].calls] == [1, 2, 3, 4]


def test_logged_metric_is_not_silently_discarded(run_train, arguments):
    result = run_train(f"{RUN} +callbacks.a._target_=hooks.Logging")
    assert result.status == 1
    assert "log('norm')" in result.store.read_records()[0].error


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{_target_:pytorch_lightning.callbacks.EarlyStopping}", "validation.patience"),
        ("{_target_:pytorch_lightning.callbacks.ModelCheckpoint}", "fit.checkpoint_seconds"),
        ("{_target_:pytorch_lightning.callbacks.StochasticWeightAveraging}", "fit.teacher"),
        ("{_target_:hooks.Validating}", "defines on_validation_end"),
        ("{_target_:hooks.Stepping}", "fit.gradient_clip_val"),
        ("{_target_:hooks.Recorder,typo:1}", "Cannot build callbacks.a"),
        ("{_target_:hooks.Missing}", "Cannot import hooks.Missing"),
        ("{_target_:collections.Counter}", "not a subclass of pytorch_lightning.Callback"),
        ("{label:b}", "has no _target_"),
    ],
)
def test_unusable_callback_is_rejected_before_training(run_train, arguments, entry, message):
    result = run_train(f"{RUN} +callbacks.a={entry}")
    assert (result.status, result.results) == (2, None)
    assert message in result.err
