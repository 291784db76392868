"""Match a sweep's runs to those that an earlier release stored in the same output directory.

A run's id includes a fingerprint of werm's source, so an upgrade changes every id. A run that
differs from a stored one only in that fingerprint and its seed adopts the stored identity. It then
finds its results or its checkpoint, and the report pools it with the other seeds.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from werm import migrations
from werm.experiments.identity import RESULT_GROUPS, Run
from werm.experiments.pipeline import Pipeline
from werm.runs.store import RunRecord, RunStore, Settings
from werm.utils.config import Config
from werm.utils.io import compute_fingerprint

logger = logging.getLogger(__name__)


def adopt_released_runs(runs: Sequence[Run], store: RunStore, pipeline: Pipeline) -> list[Run]:
    """Return `runs`, with the identity of an earlier release wherever `store` has a match.

    Runs with custom code are never matched: a record does not show whether that code has changed.
    """
    new_ids = {run.id for run in runs if not store.get_run_directory(run.id).exists()}
    released = [
        (release, record)
        for record in (store.read_records() if new_ids else [])
        if (release := migrations.find_release(record.environment))
    ]
    if not released:
        return list(runs)

    # If several releases have a setting, the latest takes precedence.
    released.sort(key=lambda item: item[0])
    matches = {_compute_key(r.settings, r.data): (release, r) for release, r in released}
    adopted: dict[str, Run] = {}
    for run in runs:
        match = matches.get(_compute_key(run.settings, run.data)) if run.id in new_ids else None
        result = _adopt_identity(run, *match, store, pipeline) if match else run
        adopted.setdefault(result.id, result)
    counts = Counter(run.release for run in adopted.values() if run.release)
    for release, count in counts.items():
        logger.warning(
            "Continuing %d of the %d runs from werm %s, with that release's settings. To train "
            "them again with this release, use another output_dir.",
            count,
            len(adopted),
            release,
        )
    return list(adopted.values())


def _adopt_identity(
    run: Run, release: str, record: RunRecord, store: RunStore, pipeline: Pipeline
) -> Run:
    """Return `run` as a replicate of `record`, or unchanged if it cannot be one."""
    if _list_targets(store.read_config(record.run)) != _list_targets(run.config):
        return run
    settings = record.settings | {"seed": run.settings["seed"]}
    adopted = replace(run, settings=settings, code=record.code, release=release)
    # Earlier releases did not encode a table's free text, or the calendar parts of its dates.
    has_same_inputs = (
        list(pipeline.build_features(run.config).shape) == record.input_shape
        and pipeline.load_dataset(run.config).train.sparse is None
    )
    if has_same_inputs and (config := migrations.build_resume_config(run.config, release)):
        return replace(adopted, config=config)
    return adopted if store.is_finished(adopted.id) else run


def _compute_key(settings: Settings, data: str) -> str:
    return compute_fingerprint(migrations.normalize_settings(settings) | {"seed": None}, data)


def _list_targets(config: Config) -> list[str]:
    nodes = (config.get(group, {}) for group in RESULT_GROUPS)
    return [migrations.resolve_name(node.get("_target_", "")) for node in nodes]
