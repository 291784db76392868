"""Present reasons with the rows' original values: as text for a file, or as a data frame."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from werm.explanation.columns import Column
from werm.explanation.reasons import Reasons

# Receives the indices of the rows to read for each column, and returns those cells as written.
CellReader = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]


def format_reasons(
    reasons: Reasons,
    columns: Sequence[Column],
    read_cells: CellReader,
    rows: np.ndarray | None = None,
) -> dict[str, pd.Categorical]:
    """Return the output columns `reason_1`, `reason_2` and so on, such as "age = 31 (+0.8)".

    Args:
        reasons: The result of `find_reasons`.
        columns: The model's columns.
        read_cells: Reads the table that the rows are from.
        rows: The index in that table of each row of `reasons`. None is all rows in order.
    """
    rows = np.arange(len(reasons.effects)) if rows is None else rows
    indices = np.unique(reasons.column_indices[reasons.column_indices >= 0])
    masks = {str(columns[index].name): reasons.column_indices == index for index in indices}
    cells = read_cells({name: rows[mask.nonzero()[0]] for name, mask in masks.items()})
    texts = np.full(reasons.effects.shape, "", object)
    for index, (name, mask) in zip(indices, masks.items(), strict=True):
        values = zip(cells[name], reasons.terms[mask], reasons.effects[mask], strict=True)
        texts[mask] = [_format_reason(columns[index], *each) for each in values]
    return {
        f"reason_{rank}": pd.Categorical.from_codes(*pd.factorize(column))
        for rank, column in enumerate(texts.T, 1)
    }


def tabulate_reasons(
    reasons: Reasons, columns: Sequence[Column], table: Any, names: Sequence[Hashable] = ()
) -> pd.DataFrame:
    """Return a data frame with a row for each reason, under the index of the row that it explains.

    Args:
        reasons: The result of `find_reasons`.
        columns: The model's columns.
        table: The explained rows, as a data frame, an array or a sparse matrix.
        names: The names of all training columns, which `table` has by position if not by name.

    Returns:
        The columns `rank`, `column`, `value`, `effect` and `terms`.
    """
    rows, ranks = np.nonzero(reasons.column_indices >= 0)
    indices = reasons.column_indices[rows, ranks]
    labels, values = np.empty((2, len(rows)), object)
    if columns[0].column_type == "sparse":
        labels, index = np.asarray(columns[0].terms)[indices], pd.Index(rows)
        values = csr_array(table)[rows, labels] if len(rows) else values
    else:
        frame = pd.DataFrame(table)
        if not all(column.name in frame.columns for column in columns):
            frame = frame.set_axis(pd.Index(names, tupleize_cols=False), axis=1)
        index = frame.index[rows]
        for column_index in np.unique(indices):
            mask, name = indices == column_index, columns[column_index].name
            labels[mask] = np.fromiter([name], object)  # a tuple is one name
            values[mask] = frame[name].iloc[rows[mask]].to_numpy(object)
    cells = {
        "rank": ranks + 1,
        "column": labels,
        "value": values,
        "effect": reasons.effects[rows, ranks],
        "terms": reasons.terms[rows, ranks],
    }
    return pd.DataFrame(cells, index)


def _format_reason(column: Column, cell: str, terms: Sequence[Hashable], effect: float) -> str:
    if not cell.strip():
        value = " is blank"
    elif column.column_type != "text":
        value = f" = {cell.strip()}"
    else:
        value = " has " * bool(terms) + ", ".join(map(repr, terms))
    size = np.format_float_positional(effect, 2, fractional=False, trim="-", sign=True)
    return f"{column.name}{value} ({size})"
