"""Validate a file of rows from the target population."""

from collections.abc import Iterable

import pandas as pd

from werm.data.tables.table import MAX_CATEGORY_COUNT, Table
from werm.data.tables.targets import reject_total_row
from werm.stats.target_sample import validate_target_sample


def validate_target_table(target: Table, sample: Table, weight_columns: Iterable[str]) -> None:
    """Apply `validate_target_sample` to `target`, given the `weight_columns` of `sample`."""
    reject_total_row(target)
    names = [name for name in target.header if name.strip() and target.header.count(name) == 1]
    shared = list(filter(sample.has_column, names))
    weights = {
        name: target.read_numbers(name) for name in filter(target.has_column, weight_columns)
    }
    columns = {}
    # A table of proportions has at most MAX_CATEGORY_COUNT rows.
    if len(shared) < len(names) and target.row_count <= MAX_CATEGORY_COUNT:
        target.load_columns(names)
        for name in names:
            cells, codes = target.read_categories(name)
            columns[name] = pd.Index(cells).take(codes)
    frame = pd.DataFrame(columns | weights)
    validate_target_sample(frame, [*shared, *weights], list(weights), str(target.path))
