"""`werm weights --target-sample`: weight a table to another table's rows."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from werm.data.tables.margins import Weighting
from werm.data.tables.reader import open_table
from werm.data.tables.schema import read_frame
from werm.data.tables.table import Table
from werm.data.tables.target_sample import validate_target_table
from werm.data.tables.targets import reject_total_row
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.type_inference import infer_column_types, match_column_types
from werm.stats.reweighter import Reweighter
from werm.stats.sample_margins import match_target_sample
from werm.utils.logs import log_warnings
from werm.utils.messages import format_items


def weight_to_sample(
    table: Table, options: Namespace, read_options: ReadOptions, base_weight: np.ndarray | None
) -> Weighting:
    """Weight on `--by`, or on the shared columns, and compare all shared columns."""
    path = options.target_sample
    with open_table(path, options.by or (), read_options) as target:
        log_warnings(target.notes)
        reject_total_row(table)
        validate_target_table(target, table, filter(None, [options.base_weight]))
        design_names = _get_header_names(table, [options.base_weight, options.group])
        shared = [
            name
            for name in dict.fromkeys(table.header)
            if name.strip() and target.has_column(name) and name not in design_names
        ]
        outcomes = _get_header_names(table, options.estimate or [])
        names = _get_header_names(table, options.by or [n for n in shared if n not in outcomes])
        if not names:
            raise WermError(
                f"{table.path} and {path} share no column to weight on. Give both the same names."
            )
        if not options.by:
            log_warnings([f"Weighting on {format_items(names, 30)}. To choose, set --by."])
        frame, target_frame = _read_frames(table, target, names)
        case_sensitive = table.options.case_sensitive
        reweighter = Reweighter(options.bounds, case_sensitive=case_sensitive)
        with _log_python_warnings():
            reweighter.fit(frame, target_frame, base_weight)

        # The warnings would be about columns that the weights do not use, or would be repeated.
        with warnings.catch_warnings(action="ignore"):
            compared = match_target_sample(frame, target_frame, case_sensitive)
            if others := [name for name in shared if name not in names]:
                try:
                    compared += match_target_sample(
                        *_read_frames(table, target, others), case_sensitive
                    )
                except WermError as error:
                    log_warnings([f"The balance of {format_items(others)} is not shown. {error}"])
    if not options.estimate:
        return Weighting(reweighter.weights_, [], compared)
    margins, target_margins = map(reweighter.encode_margins, (frame, target_frame))
    return Weighting(reweighter.weights_, margins, compared, target_margins)


def _get_header_names(table: Table, names: list[str]) -> list[str]:
    return [table.header[table.get_column_index(name)] for name in names if name]


def _read_frames(
    table: Table, target: Table, names: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Parse columns of both tables, with the types that they have in `table`."""
    specs = infer_column_types(table, names, categories=())
    target_specs = match_column_types(target, specs, table.separator)
    return read_frame(table, specs), read_frame(target, target_specs)


@contextmanager
def _log_python_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            yield
        finally:
            log_warnings(str(warning.message) for warning in caught)
