"""The training loop: a Lightning trainer that prints nothing and leaves the process unchanged."""

import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import cast

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException

from werm.errors import WermError
from werm.training.module import BaseStackModule
from werm.utils.device import use_deterministic_kernels


def train_module(
    module: BaseStackModule,
    after_block: Callable[[], bool] = lambda: True,
    callbacks: Sequence[pl.Callback] = (),
) -> None:
    """Train until `module.done`, or until SIGTERM arrives.

    Args:
        module: A new or restored stack.
        after_block: Called after each block of steps. Training stops if it returns False.
        callbacks: A user's callbacks, for which a batch is one block. They precede `after_block`.
    """
    if module.done:
        return

    def on_train_batch_end(trainer: pl.Trainer, *_: object) -> None:
        if not after_block():
            trainer.should_stop = True

    device = module.inputs.device
    gpus = [device.index] if device.type == "cuda" else []
    with (
        _silence_lightning(),
        _restore_environment_variable("CUDA_DEVICE_ORDER"),
        use_deterministic_kernels(),
        # On SIGTERM, Lightning would exit with status 0.
        suppress(SIGTERMException),
        torch.random.fork_rng([0], device_type="mps")
        if device.type == "mps"
        else torch.random.fork_rng(gpus),
        # Lightning makes its GPU the current device, and does not undo that.
        torch.cuda.device(device.index if gpus else -1),
    ):
        trainer = _BlockTrainer(
            accelerator=device.type,
            devices=gpus or 1,
            strategy=_ResidentStrategy(device),
            max_epochs=1,
            barebones=True,
            callbacks=[*callbacks, LambdaCallback(on_train_batch_end=on_train_batch_end)],
            # Under Slurm, Lightning would treat the job's tasks as one run, and requeue it.
            plugins=[LightningEnvironment()],
        )
        trainer.fit(module)


def train_to_completion(module: BaseStackModule) -> None:
    """Train inside a library call, where there is no checkpoint and the caller handles signals.

    Raises:
        KeyboardInterrupt: On Ctrl-C.
        WermError: If SIGTERM stopped the training, and the caller's handler returned.
    """
    try:
        with torch.enable_grad():
            train_module(module)
    except SystemExit as error:
        # On Ctrl-C, Lightning would exit the caller's program, or a notebook's kernel.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    if not module.done:
        signal.raise_signal(signal.SIGTERM)
        raise WermError("Training was interrupted by SIGTERM. Repeat the call.")


class _BlockTrainer(pl.Trainer):
    """A trainer whose batches are blocks of optimiser steps, which Lightning does not count."""

    @property
    def global_step(self) -> int:
        """The number of completed optimiser steps, including those before a checkpoint."""
        return cast(BaseStackModule, self.lightning_module).step


class _ResidentStrategy(SingleDeviceStrategy):
    """Leaves the module on its device after training, where its inputs are."""

    def teardown(self) -> None:
        pass


@contextmanager
def _restore_environment_variable(name: str) -> Iterator[None]:
    """Undo Lightning's change to an environment variable, which child processes would inherit."""
    previous = os.environ.get(name)
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = previous


@contextmanager
def _silence_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            # A CUDA graph's first steps are eager on purpose.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            # fit.precision=32 means full precision.
            warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
