"""logger=tensorboard, read back with TensorBoard's own reader."""

import signal

import pytest

from werm.training.module import StackModule

event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
pytestmark = pytest.mark.slow


def test_resumed_runs_log_each_point_once(run_train, monkeypatch):
    line = "dataset=digits seed=0,1 fit.steps=4 fit.evaluations=4 logger=tensorboard"
    run_step = StackModule.run_optimizer_step

    def interrupt_second_step(module, batch):
        if module.step == 1:
            signal.raise_signal(signal.SIGINT)
        return run_step(module, batch)

    monkeypatch.setattr(StackModule, "run_optimizer_step", interrupt_second_step)
    assert run_train(line).status == 130
    store = run_train(line).store
    assert len(list(store.root.glob("tensorboard/*/*"))) == 2 * 2
    for record in store.read_records():
        directory = store.root / f"tensorboard/uniform,seed={record.settings['seed']}-{record.run}"
        events = event_accumulator.EventAccumulator(str(directory)).Reload()
        points = events.Scalars("test_loss")
        assert [point.step for point in points] == [1, 2, 3, 4]
        expected = [point["test_loss"] for point in store.read_curve(record.run)]
        assert [point.value for point in points] == pytest.approx(expected)
        [final] = events.Scalars("final/test_error")
        assert final.value == pytest.approx(record.metrics["test_error"])
        hyperparameters = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
        assert b"fit.lr" in hyperparameters
        assert b"finished" in hyperparameters
