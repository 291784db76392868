"""The files and the column roles that `dataset=table` is given."""

from dataclasses import dataclass, field

import numpy as np

from werm.data.tables.table import Table


@dataclass(frozen=True)
class ColumnRoles:
    """The column names that each `dataset.*` key lists. `text` is None to detect them."""

    label: list[str]
    strata: list[str]
    ignore: list[str]
    include: list[str]
    categories: list[str]
    group: list[str]
    time: list[str]
    weight: list[str]
    event: list[str]
    text: list[str] | None = field(kw_only=True)

    def find_categorical_columns(self, sample: Table) -> set[str]:
        """Return the columns that are declared categorical, as the header spells them."""
        return {sample.header[sample.get_column_index(n)] for n in self.strata + self.categories}


@dataclass(frozen=True)
class InputTables:
    """The open tables of `dataset.path`, `dataset.positives_path` and `dataset.test_path`.

    The training rows are those of `sample`, followed by the rows of `positives` that it lacks.

    Attributes:
        header_names: the columns by which the header of `sample` was located.
        sample_indices: for each row of `positives`, the equal row of `sample`, or -1.
    """

    sample: Table
    positives: Table | None
    test: Table | None
    header_names: list[str]
    sample_indices: np.ndarray

    @property
    def is_appended(self) -> np.ndarray:
        """Whether each row of `positives` is a further training row."""
        return self.sample_indices < 0

    def list_tables(self) -> list[Table]:
        """Return the tables that are given, in the order of the attributes."""
        return [table for table in (self.sample, self.positives, self.test) if table]
