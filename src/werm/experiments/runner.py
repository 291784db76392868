"""Train one worker's shard of a sweep, stack by stack, and store the results."""

import gc
import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import torch

from werm.errors import WermError
from werm.experiments import results
from werm.experiments.callbacks import build_callbacks
from werm.experiments.final_model import build_final_model
from werm.experiments.loggers import RunLogger
from werm.experiments.pipeline import Pipeline
from werm.experiments.planner import PlannedRun, group_into_stacks
from werm.runs.checkpoints import list_checkpoints, remove_finished_checkpoints, save_checkpoint
from werm.runs.store import RunRecord, RunStore
from werm.runs.tensor_files import save_blend, save_weights
from werm.training import rademacher
from werm.training.cross_validation import BaseCrossValidationModule
from werm.training.snapshot import get_member_weights, restore_snapshots, take_snapshot
from werm.training.trainer import train_module
from werm.utils.config import bind_target
from werm.utils.progress import ProgressBar
from werm.utils.signals import defer_signals

logger = logging.getLogger(__name__)

# PyTorch's CPU allocator and cuBLAS raise a plain RuntimeError when an allocation fails.
_POSSIBLE_MEMORY_ERRORS = (MemoryError, RuntimeError)


def train_shard(
    shard: Sequence[PlannedRun], store: RunStore, sweep_name: str, pipeline: Pipeline
) -> None:
    """Train the runs of `shard`. A failed run is recorded, and the other runs continue.

    Raises:
        SignalInterrupt: on a termination signal, after the current stack has been saved.
        OSError: if a file cannot be written.
    """
    stacks = group_into_stacks(shard, pipeline)
    logged_errors: set[str] = set()
    with ProgressBar(
        desc=f"{len(shard)} runs in {len(stacks)} stacks",
        total=sum(item.signature.step_count for item in shard),
        initial=sum(item.checkpoint_step for item in shard),
        unit="step",
    ) as bar:
        while stacks:
            stack = stacks.pop(0)
            run_ids = [item.run.id for item in stack]
            with store.acquire_locks(run_ids, "Waiting for another sweep's runs."):
                pending = []
                for item in stack:
                    # Another sweep, or this job before it was requeued, may have finished it.
                    if store.is_finished(item.run.id):
                        bar.update(item.signature.step_count - item.checkpoint_step)
                    else:
                        pending.append(item)
                if (
                    pending
                    and not _StackRunner(
                        pending, store, sweep_name, pipeline, bar, logged_errors
                    ).try_train()
                ):
                    half = len(pending) // 2
                    stacks[:0] = [pending[:half], pending[half:]]
            # A module and its trainer form a reference cycle, which would delay freeing memory.
            gc.collect()
            torch.cuda.empty_cache()
            remove_finished_checkpoints(store)


class _StackRunner:
    """One attempt to train a stack. The caller holds the locks of its runs.

    Args:
        logged_errors: the messages of errors that have been logged, which are not logged again.
    """

    def __init__(
        self,
        stack: list[PlannedRun],
        store: RunStore,
        sweep_name: str,
        pipeline: Pipeline,
        bar: ProgressBar,
        logged_errors: set[str],
    ) -> None:
        self.runs = [item.run for item in stack]
        self.run_ids = [run.id for run in self.runs]
        self.store, self.sweep_name, self.pipeline = store, sweep_name, pipeline
        self.bar, self.logged_errors = bar, logged_errors
        self.records = [results.build_pending_record(run) for run in self.runs]
        self.run_loggers: list[RunLogger] = []
        self.logged_point_counts = [0] * len(stack)
        self.reported_step = stack[0].checkpoint_step
        self.last_save_time = time.monotonic()

    def try_train(self) -> bool:
        """Train the stack. Return False if it may have run out of memory, and can be split."""
        with defer_signals() as signals:
            try:
                self._start()
                callbacks = build_callbacks(self.runs[0].config["callbacks"])
                train_module(self.module, lambda: self._handle_block_end(signals), callbacks)
                if callbacks and not (self.module.done or signals):
                    logger.warning(
                        "A callback stopped training at step %d of %d. Run the same command to "
                        "resume. For early stopping, use validation=folds.",
                        self.module.step,
                        self.module.total_steps,
                    )
                while self.module.done and (draws := self._list_pending_draws()) and not signals:
                    self._train_rademacher_draw(draws[0], signals)
                    self._handle_block_end(signals)
                self._finish()
            except OSError:
                raise
            except Exception as error:
                if isinstance(error, _POSSIBLE_MEMORY_ERRORS) and len(self.runs) > 1:
                    logger.info(
                        "Splitting a stack of %d runs after %s.",
                        len(self.runs),
                        type(error).__name__,
                    )
                    return False
                self._record_failure(error)
            finally:
                for run_logger, record in zip(self.run_loggers, self.records, strict=False):
                    run_logger.close(record)
        return True

    def _start(self) -> None:
        """Build the module, restore any checkpoint, and store each run's config and record."""
        self.module = self.pipeline.build_module([run.config for run in self.runs])
        self.dataset = self.pipeline.load_dataset(self.runs[0].config)
        for checkpoint in list_checkpoints(self.store):
            if set(self.run_ids) <= set(checkpoint.members):
                restore_snapshots(self.module, checkpoint.load(self.run_ids))
                break
        for index, run in enumerate(self.runs):
            self.store.save_config(run.id, {k: v for k, v in run.config.items() if k != "report"})
            record = results.build_initial_record(
                run, self.module, index, self.dataset, self.run_ids
            )
            self._save_record(index, record)
            build_logger = bind_target("logger", run.config["logger"])
            self.run_loggers.append(build_logger(record, self.sweep_name, self.store.root))

    def _handle_block_end(self, signals: list[int]) -> bool:
        """Report progress, save a checkpoint if one is due, and return whether to continue."""
        self._report_progress()
        if time.monotonic() - self.last_save_time >= self.module.fit.checkpoint_seconds:
            self._save_progress()
        return not signals

    def _report_progress(self) -> None:
        step = self.module.total_steps if self.module.done else self.module.step
        self.bar.update((step - self.reported_step) * len(self.runs))
        self.reported_step = step
        for index, run_logger in enumerate(self.run_loggers):
            curve = self.module.members[index].curve
            for metrics in curve[self.logged_point_counts[index] :]:
                run_logger.log_metrics(metrics)
            self.logged_point_counts[index] = len(curve)

    def _save_progress(self) -> None:
        # A trained stack is saved too: if the process is killed between two members' results, the
        # second must not train again without the first, which would change its rounding.
        if not self.module.done or len(self.runs) > 1 or self._list_pending_draws():
            snapshots = {run.id: take_snapshot(self.module, i) for i, run in enumerate(self.runs)}
            save_checkpoint(self.store, snapshots)
        for run_id, member in zip(self.run_ids, self.module.members, strict=False):
            self.store.save_curve(run_id, member.curve)
        self.last_save_time = time.monotonic()

    def _list_pending_draws(self) -> list[int]:
        """Return the Rademacher draws that have no supremum yet."""
        is_pending = self.module.suprema[rademacher.list_bounded_members(self.module)] < 0
        return is_pending.any(0).nonzero().flatten().tolist()

    def _train_rademacher_draw(self, draw: int, signals: list[int]) -> None:
        """Fit one draw of random signs. An interrupted draw restarts when the run resumes."""
        indices = rademacher.list_bounded_members(self.module)
        configs = [self.runs[index].config for index in indices]
        rewrites = [rademacher.build_signed_rewrite(self.module.members[i], draw) for i in indices]
        module = self.pipeline.build_module(configs, rewrites)
        train_module(module, lambda: not signals)
        if module.done:
            self.module.suprema[indices, draw] = rademacher.compute_suprema(module)

    def _finish(self) -> None:
        """Save the progress and, if training is complete, each run's weights and final record."""
        self._report_progress()
        self._save_progress()
        if not self.module.done or self._list_pending_draws():
            return
        for index, run in enumerate(self.runs):
            record, directory = self.records[index], self.store.get_run_directory(run.id)
            if self.module.members[index].diverged:
                self._save_record(index, results.build_diverged_record(record, self.module, index))
                continue
            if save_features := getattr(self.pipeline.build_features(run.config), "save", None):
                save_features(directory)
            if isinstance(self.module, BaseCrossValidationModule):
                model = build_final_model(self.module, self.pipeline, run.config)
                record = results.build_cross_validated_record(
                    record, self.module, model, self.dataset, directory
                )
                weights = {k: v.contiguous() for k, v in model.ensemble.state_dict().items()}
                if model.blend:
                    save_blend(directory, model.blend)
            else:
                record = results.build_final_record(record, self.module, index, self.dataset)
                weights = get_member_weights(self.module, index)
            save_weights(directory, weights)
            self._save_record(index, record)

    def _record_failure(self, error: Exception) -> None:
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            message = "The run does not fit in memory, even alone. Try a lower fit.batch_size."
        elif isinstance(error, WermError):
            message = str(error)
        else:
            if message not in self.logged_errors:
                self.logged_errors.add(message)
                logger.error("Run %s failed with %s", self.run_ids[0], message, exc_info=error)
            if isinstance(error, RuntimeError):
                message += " (If it ran out of memory, try a lower fit.batch_size.)"
        for index, record in enumerate(self.records):
            if record.status == "interrupted":
                self._save_record(index, replace(record, status="failed", error=message))

    def _save_record(self, index: int, record: RunRecord) -> None:
        self.store.save_record(record)
        self.records[index] = record
