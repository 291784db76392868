"""Decide which runs need training, on which worker, and in which stacks."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import batched, chain

from tqdm import tqdm

from werm.errors import WermError
from werm.experiments.cache import compute_config_key
from werm.experiments.identity import Run
from werm.experiments.pipeline import Pipeline, compute_sample_key
from werm.experiments.validator import StackSignature, validate_run
from werm.runs.checkpoints import list_checkpoints
from werm.runs.store import RunStore

# All members of a stack have equal values in these config groups.
_STACK_GROUPS = (
    "dataset",
    "features",
    "loss",
    "model",
    "augment",
    "regulariser",
    "fit",
    "validation",
    "callbacks",
)
_MIN_SAMPLES_PER_WORKER = 4


@dataclass(frozen=True)
class PlannedRun:
    """A validated run that has not finished.

    Attributes:
        checkpoint_members: the run ids in its checkpoint, if it has one.
        checkpoint_step: the step of that checkpoint.
    """

    run: Run
    signature: StackSignature
    checkpoint_members: tuple[str, ...] = ()
    checkpoint_step: int = 0


def plan_runs(
    runs: Sequence[Run], axes: Sequence[str], pipeline: Pipeline, store: RunStore
) -> list[PlannedRun]:
    """Validate the runs that have not finished in `store`, and return them in order.

    Raises:
        WermError: for the first invalid run. The message gives its values of the keys `axes`.
    """
    latest_checkpoints = {
        run_id: checkpoint
        for checkpoint in reversed(list_checkpoints(store))
        for run_id in checkpoint.members
    }
    unfinished = [run for run in runs if not store.is_finished(run.id)]
    # Only one sample is cached, so the runs of each sample are validated consecutively.
    by_sample = sorted(unfinished, key=lambda run: compute_sample_key(run.config))
    planned = {}
    for run in tqdm(by_sample, "Checking", unit="run", delay=2, disable=None):
        try:
            signature = validate_run(pipeline, run.config)
        except WermError as error:
            keys = dict.fromkeys(["dataset", "supervision", "estimator", *axes, "seed"])
            values = " ".join(f"{key}={run.settings[key]}" for key in keys if key in run.settings)
            raise type(error)(f"{error}\nThe run: {values}") from None
        if checkpoint := latest_checkpoints.get(run.id):
            planned[run.id] = PlannedRun(run, signature, checkpoint.members, checkpoint.step)
        else:
            planned[run.id] = PlannedRun(run, signature)
    return [planned[run.id] for run in unfinished]


def partition_runs(
    planned: Sequence[PlannedRun], runs: Sequence[Run], worker_count: int
) -> list[list[PlannedRun]]:
    """Assign runs to workers by index modulo `worker_count`, which is stable across restarts.

    With enough samples to balance the workers, the index is the sample's, since its runs share
    batches. The members of a checkpoint go to the same worker.

    Args:
        planned: the runs to assign.
        runs: all of the sweep's runs, including finished ones, which define the indices.
        worker_count: the maximum number of shards.

    Returns:
        The shards that are not empty.
    """
    keys = [compute_sample_key(run.config) for run in runs]
    sample_indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    by_sample = len(sample_indices) >= _MIN_SAMPLES_PER_WORKER * worker_count
    indices = {run.id: sample_indices[keys[i]] if by_sample else i for i, run in enumerate(runs)}
    shards = defaultdict(list)
    for item in planned:
        run_ids = (item.run.id, *item.checkpoint_members)
        index = min(indices[run_id] for run_id in run_ids if run_id in indices)
        shards[index % worker_count].append(item)
    return list(shards.values())


def group_into_stacks(shard: Sequence[PlannedRun], pipeline: Pipeline) -> list[list[PlannedRun]]:
    """Group compatible runs into stacks that fit in memory. A resumed stack keeps its members."""
    compatible: dict[Hashable, list[PlannedRun]] = defaultdict(list)
    for item in shard:
        config_key = compute_config_key(item.run.config, _STACK_GROUPS)
        compatible[config_key, item.signature, item.checkpoint_members].append(item)
    return [stack for items in compatible.values() for stack in _split_runs(items, pipeline)]


def _split_runs(items: list[PlannedRun], pipeline: Pipeline) -> list[list[PlannedRun]]:
    """Split compatible runs into stacks in which runs with one sample are adjacent.

    Such runs draw the same batches, which a stack exploits if all its samples have equally many.
    Stacks are filled in order, so a restart forms the same ones from the runs that remain.
    """
    first, config = items[0], items[0].run.config
    profile = pipeline.profile_model(config)
    requested_size = pipeline.build_training_config(config).stack_size
    # With validation=folds, a run's folds are the stack.
    if profile.must_train_alone or pipeline.build_validation_config(config):
        return [[item] for item in items]
    if members := first.checkpoint_members:
        items = sorted(items, key=lambda item: members.index(item.run.id))
        return _split_list(items, requested_size or len(members))

    by_sample: dict[str, list[PlannedRun]] = defaultdict(list)
    for item in items:
        by_sample[compute_sample_key(item.run.config)].append(item)
    if requested_size:
        return _split_list(list(chain(*by_sample.values())), requested_size)
    device, dtype = pipeline.resolve_device(config), pipeline.resolve_dtype(config)
    capacity = profile.compute_stack_size(first.signature.batch_size, device, dtype)
    by_run_count: dict[int, list[list[PlannedRun]]] = defaultdict(list)
    for sample_runs in by_sample.values():
        for part in _split_list(sample_runs, capacity):
            by_run_count[len(part)].append(part)
    return [
        list(chain(*stack))
        for run_count, parts in by_run_count.items()
        for stack in _split_list(parts, capacity // run_count)
    ]


def _split_list[T](items: list[T], size: int) -> list[list[T]]:
    return [list(part) for part in batched(items, size)]
