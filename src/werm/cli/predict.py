"""`werm predict`: apply a stored run to a table or a directory of images, and write a table."""

__lazy_modules__ = [
    "werm.data.images.directories",
    "werm.explanation.output",
    "werm.explanation.reasons",
]

import logging
import tempfile
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from werm.data.images.directories import (
    find_image_directories,
    index_user_images,
    write_image_table,
)
from werm.data.paths import list_data_paths
from werm.data.tables.reader import open_table
from werm.data.tables.table import Table
from werm.data.tables.targets import reject_total_row
from werm.data.tables.writer import find_unused_name, validate_output_path, write_table
from werm.errors import UNKNOWN_PRIOR_MESSAGE, WermError
from werm.explanation.output import format_reasons
from werm.explanation.reasons import DEFAULT_REASON_COUNT, Explainer, Reasons
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.drift import DriftMonitor
from werm.preprocessing.encoder import EncodedRows
from werm.runs.predictor import Predictor, find_run_directory
from werm.runs.store import BLEND_FILE
from werm.utils.logs import log_warnings
from werm.utils.process import preload_module

logger = logging.getLogger(__name__)

# Less than the reader's default, because importing torch can take 800 MB.
_TABLE_MEMORY_MEGABYTES = 300
_BLOCK_VALUE_COUNT = 10_000_000
# Reasons are slow, and the progress bar advances once for each block.
_EXPLAINED_BLOCK_SIZE = 1000


def run_predict(options: Namespace) -> int:
    """Run the subcommand with the parsed command line, and return the exit status."""
    # tqdm's default lock would start a multiprocessing helper process.
    tqdm.set_lock(RLock())
    directory = find_run_directory(options.run)
    if not (directory / BLEND_FILE).exists():
        preload_module("werm.runs.network")
    predictor = Predictor(directory, options.config_dir, options.device)
    training_paths = list_data_paths(predictor.config["dataset"])
    inputs = [options.input, *predictor.directory.iterdir(), *training_paths]
    validate_output_path(options.output, inputs)
    predict = _predict_table if predictor.get_input_type() == "table" else _predict_images
    _print_summary(predictor, predict(predictor, options))
    print(f"Written to {options.output}")
    return 0


def _predict_table(predictor: Predictor, options: Namespace) -> dict[str, Any]:
    """Write the output, and return its columns of predictions."""
    encoder = predictor.load_table_encoder()
    preprocessor, monitor = encoder.preprocessor, DriftMonitor(encoder.preprocessor)
    block_size = max(1, _BLOCK_VALUE_COUNT // preprocessor.width)
    explainer, reasons = None, []
    if options.reasons:
        explainer = Explainer.load(predictor.directory, predictor.compute_scores, preprocessor)
        block_size = min(block_size, _EXPLAINED_BLOCK_SIZE)

    def encode_block(frame: pd.DataFrame) -> EncodedRows:
        rows = monitor.encode_batch(frame)
        if explainer:
            reasons.append(explainer.find_reasons(rows, DEFAULT_REASON_COUNT))
        return rows

    read_options = ReadOptions(
        options.encoding, options.decimal, missing_values=preprocessor.missing_values
    )
    with open_table(options.input, list(encoder.columns), read_options) as table:
        table.limit_memory(_TABLE_MEMORY_MEGABYTES)
        log_warnings(table.notes)
        reject_total_row(table)
        blocks = (
            encode_block(frame[start : start + block_size])
            for frame in encoder.iterate_frames(table)
            for start in range(0, len(frame), block_size)
        )
        predictions = _rename_columns(table, _predict_blocks(predictor, blocks, table.row_count))
        added = {}
        if explainer:
            columns = explainer.model.columns
            added = format_reasons(Reasons.concatenate(reasons), columns, table.read_cells)
        write_table(table, predictions | _rename_columns(table, added), options.output)
    log_warnings(monitor.format_messages())
    return predictions


def _rename_columns(table: Table, columns: dict[str, Any]) -> dict[str, Any]:
    """Return `columns` under names that `table` does not have, and warn about each change."""
    renamed = {}
    for name, values in columns.items():
        if (new_name := find_unused_name(table, name)) != name:
            logger.warning(
                "%s already has a column %r, so the new one is %r.", table.path, name, new_name
            )
        renamed[new_name] = values
    return renamed


def _predict_images(predictor: Predictor, options: Namespace) -> dict[str, Any]:
    """Write the output, and return its new columns."""
    if options.encoding or options.decimal:
        raise WermError("--encoding and --decimal apply to tables, and this run takes images.")
    if options.reasons:
        raise WermError("--reasons applies to tables, and this run takes images.")
    notes: list[str] = []
    with tempfile.TemporaryDirectory(prefix="werm-") as cache_directory:
        directories = find_image_directories(options.input, notes)
        images = index_user_images(directories, Path(cache_directory))
    blocks = (EncodedRows(block, None) for block in predictor.iterate_image_features(images))
    columns = _predict_blocks(predictor, blocks, len(images))
    write_image_table(images, options.input, columns, options.output)
    log_warnings(notes)
    return columns


def _predict_blocks(
    predictor: Predictor, blocks: Iterable[EncodedRows], row_count: int
) -> dict[str, Any]:
    """Return the column `prediction`, and for classes the column `probability` or `score`."""
    classes = predictor.record.classes
    labels, values = np.empty(row_count, np.int32), np.empty(row_count, np.float32)
    start = 0
    with tqdm(desc="Predicting", total=row_count, unit="row", delay=2, disable=None) as progress:
        for block in blocks:
            stop = start + len(block.features)
            scores = predictor.compute_scores(*block)
            if classes:
                labels[start:stop], values[start:stop] = predictor.classify_scores(scores)
            else:
                values[start:stop] = scores[:, 0]
            progress.update(stop - start)
            start = stop
    if not classes:
        return {"prediction": values}
    if predictor.record.is_prior_unknown:
        return {"score": values}
    return {
        "prediction": pd.Categorical.from_codes(labels, classes),
        "probability" if predictor.has_probabilities else "score": values,
    }


def _print_summary(predictor: Predictor, columns: dict[str, Any]) -> None:
    record, value_column = predictor.record, list(columns)[-1]
    predictions = next(iter(columns.values()))
    print(f"Run: {predictor.directory}")
    if path := predictor.config["dataset"].get("path"):
        print(f"Trained on: {path}")
    print(f"Rows: {len(predictions):,}")
    if not record.classes:
        if (horizon := record.settings.get("dataset.horizon")) is not None:
            print(f"The column {value_column} is the expected time, truncated at {horizon:g}.")
        return
    if record.is_prior_unknown:
        print(f"A higher {value_column} means that {record.classes[1]!r} is more probable.")
        print(UNKNOWN_PRIOR_MESSAGE)
        return
    if len(record.classes) == 2:
        print(f"Predicted {record.classes[1]!r}: {np.count_nonzero(predictions.codes):,}")
        print(f"The column {value_column} is that of the class {record.classes[1]!r}.")
    else:
        print(f"The column {value_column} is that of the predicted class.")
    if not predictor.has_probabilities:
        print(f"It is not a probability, because loss={record.settings['loss']} gives none.")
    if record.metrics.get("prior_is_upper_bound"):
        print(
            "Trust only its order: the predictions and probabilities depend on the class prior, "
            "which the data did not identify. Train with estimator.prior if you know it."
        )
