"""Balance: how closely a sample matches its target, before and after weighting.

pandas is imported inside the functions that need it, because `werm weights` uses this module.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from werm.stats.design_matrix import MEAN_LEVEL, Margin
from werm.stats.raking import parse_base_weight
from werm.stats.weights import effective_sample_size
from werm.utils.messages import format_items

if TYPE_CHECKING:
    import pandas as pd

# The customary limit of a negligible standardised difference.
MAX_BALANCED_DIFFERENCE = 0.1
BALANCE_HEADER = (
    "Variable",
    "Level",
    "Sample",
    "Weighted",
    "Target",
    "SMD before",
    "SMD after",
)

_QUANTILES = {"min": 0, "5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95, "max": 1}
_HISTOGRAM_BIN_COUNT = 30
_MAX_PRINTED_ROWS = 60


class BalanceRow(NamedTuple):
    """The proportion of one level, or the mean of a numeric variable. See `compute_balance`."""

    variable: str
    level: str
    sample: float
    weighted: float
    target: float
    difference_before: float
    difference_after: float

    def format_cells(self) -> list[str]:
        """Return the text of each column of `BALANCE_HEADER`."""
        pattern = ",.6g" if self.level == MEAN_LEVEL else ".1%"
        statistics = (format(value, pattern) for value in (self.sample, self.weighted, self.target))
        differences = (f"{value:z.3f}" for value in (self.difference_before, self.difference_after))
        return [self.variable, self.level, *statistics, *differences]


class Balance(NamedTuple):
    """The balance of every level, and a summary of the weights, scaled to mean 1.

    Attributes:
        design_effect: Kish's, which is `row_count` over the effective sample size.
        weight_quantiles: By name, from "min" to "max".
        weight_histogram: The row counts of equal bins from 0 to the largest weight.
    """

    rows: list[BalanceRow]
    row_count: int
    design_effect: float
    weight_quantiles: dict[str, float]
    weight_histogram: list[int]

    def to_frame(self) -> "pd.DataFrame":
        """Return the data frame that `compute_balance` describes."""
        import pandas as pd

        frame = pd.DataFrame(self.rows)
        frame.attrs = {
            "design_effect": self.design_effect,
            "effective_sample_size": self.row_count / self.design_effect,
            "weight_quantiles": self.weight_quantiles,
        }
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes in a form that JSON can store."""
        return self._asdict() | {"rows": [row._asdict() for row in self.rows]}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Balance":
        """Invert `to_dict`."""
        return cls(**{**content, "rows": [BalanceRow(**row) for row in content["rows"]]})

    def select_rows(self, max_count: int) -> list[BalanceRow]:
        """Return the rows that differ most after weighting, and then before, in their order."""
        sizes = np.abs([(row.difference_before, row.difference_after) for row in self.rows])
        order = np.lexsort(-np.nan_to_num(sizes).round(3).T)
        return [self.rows[index] for index in sorted(order[:max_count])]

    def format_warning(self) -> str:
        """Name the variables that still differ from the target after weighting, if any do."""
        rows = (row for row in self.rows if abs(row.difference_after) > MAX_BALANCED_DIFFERENCE)
        if not (names := list(dict.fromkeys(row.variable for row in rows))):
            return ""
        return (
            f"The weighted sample differs from the target by over {MAX_BALANCED_DIFFERENCE} "
            f"standard deviations in {format_items(names)}."
        )

    def format_weight_lines(self) -> list[str]:
        """Describe the design effect and the weights' distribution."""
        quantiles = ", ".join(f"{name} {q:,.3f}" for name, q in self.weight_quantiles.items())
        return [f"Design effect: {self.design_effect:,.2f}", f"Weights: {quantiles}"]

    def format_lines(self) -> list[str]:
        """Return `format_weight_lines` and the table, for a terminal."""
        rows = self.select_rows(_MAX_PRINTED_ROWS)
        table = format_text_table(BALANCE_HEADER, [row.format_cells() for row in rows])
        lines = [*self.format_weight_lines(), "", *table.splitlines()]
        if omitted_count := len(self.rows) - len(rows):
            lines.append(f"{omitted_count:,} levels with smaller differences are not shown.")
        return lines


def format_text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align a table that has a variable, a level and then numbers, for a terminal."""
    from tabulate import tabulate

    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    alignments = ["left", "left", *["right"] * (len(header) - 2)]
    return tabulate(cells, header, disable_numparse=True, colalign=alignments)


def compute_balance(X: Any, weights: Any, target: Any, base_weight: Any = None) -> "pd.DataFrame":
    """Compare a sample with its target population, before and after weighting.

    Args:
        X: The sample, as a data frame or an array of shape (rows, columns).
        weights: The weights to assess, at any scale, shape (rows,).
        target: Margins as for `calibrate_weights`, or a data frame or an array of target rows. It
            can have variables that were not weighted on. Of two data frames, the columns that both
            have are compared.
        base_weight: The weights that apply before weighting, shape (rows,). None gives equal ones.

    Returns:
        A data frame with a row for each `variable` and `level`, which is "mean" for a numeric
        variable. `sample`, `weighted` and `target` are proportions or means. `difference_before`
        and `difference_after` are the first two minus `target`, in standard deviations: pooled over
        the sample and the target for a level, and the sample's for a mean. `attrs` holds Kish's
        `design_effect`, the `effective_sample_size`, and the `weight_quantiles` at mean 1.
    """
    return measure_balance(match_target(X, target), weights, base_weight).to_frame()


def match_target(X: Any, target: Any) -> list[Margin]:
    """Return the variables that `compute_balance` compares."""
    if isinstance(target, Mapping):
        from werm.stats.margins import match_margins

        return match_margins(X, target)
    from werm.stats.sample_margins import match_target_sample

    return match_target_sample(X, target)


def measure_balance(margins: Sequence[Margin], weights: Any, base_weight: Any = None) -> Balance:
    """Compute the statistics of `compute_balance` for variables that are matched to the rows."""
    row_count = len(margins[0].values)
    weights = parse_base_weight(weights, row_count, "weights")
    base = None if base_weight is None else parse_base_weight(base_weight, row_count)
    rows = []
    for margin in margins:
        sample, weighted = margin.compute_statistics(base), margin.compute_statistics(weights)
        target = margin.target
        if margin.is_numeric:
            squares = Margin("", margin.levels, np.square(margin.values - sample), target)
            variances = squares.compute_statistics(base)
        else:
            variances = (sample * (1 - sample) + target * (1 - target)) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            differences = [
                np.where(
                    np.isclose(values, target, 1e-12, 0), 0, (values - target) / variances**0.5
                )
                for values in (sample, weighted)
            ]
        statistics = np.column_stack([sample, weighted, target, *differences]).tolist()
        pairs = zip(margin.levels, statistics, strict=True)
        rows += [BalanceRow(margin.name, level, *values) for level, values in pairs]
    quantiles = np.quantile(weights, list(_QUANTILES.values())).tolist()
    return Balance(
        rows,
        row_count,
        design_effect=row_count / effective_sample_size(weights),
        weight_quantiles=dict(zip(_QUANTILES, quantiles, strict=True)),
        weight_histogram=np.histogram(weights, _HISTOGRAM_BIN_COUNT, (0, quantiles[-1]))[
            0
        ].tolist(),
    )
