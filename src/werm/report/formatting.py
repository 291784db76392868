"""Formatting metrics and tables as text. A user's text is escaped, and never becomes markup."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

from werm.report.statistics import Estimate

_METRIC_NAMES = {
    "test_top5_error": "top-5 error",
    "train_risk": "training risk",
    "train_uncorrected_risk": "uncorrected training risk",
    "train_zero_one_risk": "training 0-1 risk",
    "train_objective": "training objective",
    "test_worst_stratum_error": "worst-stratum error",
    "rows": "rows kept",
    "rademacher_average": "Rademacher average",
    "excess_risk_bound": "bound on excess risk",
}
_ACRONYMS = ("auc", "f1", "mae", "pu", "rmse", "smi")
_MAXIMISED_SUFFIXES = ("auc", "f1", "smi", "accuracy", "precision", "recall", "sample_size")
_COUNT_METRICS = ("rows", "effective_sample_size", "uncapped_effective_sample_size", "step")
_NON_RATE_SUFFIXES = ("squared_error", "absolute_error", "standard_error")

_GREEK_LETTERS = "αβγδεζηθικμνξπρστυφχψω"
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # After a row's \\, these would be parsed as its arguments.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "≈": r"$\approx$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "–": "--",
        "×": r"$\times$",
        "√": r"$\surd$",
        "λ": r"$\lambda$",
        "Λ": r"$\Lambda$",
    }
    # Unicode's names of these letters are LaTeX's.
    | {char: f"$\\{unicodedata.name(char).split()[-1].lower()}$" for char in _GREEK_LETTERS}
    | {char: f"$\\{unicodedata.name(char).split()[-1].title()}$" for char in "ΓΔΘΞΠΣΦΨΩ"}
)
# An underscore inside a word is not markup.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Table:
    """A table of plain text.

    Attributes:
        numeric_columns: the right-aligned columns.
        column_groups: if not empty, a heading above each column. Equal neighbours are merged.
        bold_cells: (row, column) indices into `rows`.
        footer_row_count: the number of final rows that are set apart by a rule.
    """

    header: list[str]
    rows: list[list[str]]
    numeric_columns: range = range(0)
    caption: str = ""
    column_groups: list[str] = field(default_factory=list)
    bold_cells: frozenset[tuple[int, int]] = frozenset()
    footer_row_count: int = 0

    @property
    def flat_header(self) -> list[str]:
        """Each column's heading preceded by its group's, for formats with one header row."""
        pairs = itertools.zip_longest(self.column_groups, self.header)
        return [f"{group}: {name}" if group else name for group, name in pairs]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The heading and the number of columns of each column group."""
        return [(name, len(list(run))) for name, run in itertools.groupby(self.column_groups)]

    @property
    def footer_start(self) -> int | None:
        """The index of the row that follows the rule, if there is one."""
        count = self.footer_row_count
        return len(self.rows) - count if 0 < count < len(self.rows) else None


def get_display_scale(metric: str) -> int:
    """Return 100 for an error rate, which is stored as a fraction and shown in percent, else 1."""
    return 100 if metric.endswith("_error") and not metric.endswith(_NON_RATE_SUFFIXES) else 1


def is_higher_better(metric: str) -> bool:
    """Return whether the metric is a score, and not an error or a loss."""
    return metric.endswith(_MAXIMISED_SUFFIXES)


def format_metric_name(metric: str) -> str:
    """Return a metric's heading with its unit, such as `test error (%)`."""
    words = (word.upper() if word in _ACRONYMS else word for word in metric.split("_"))
    name = _METRIC_NAMES.get(metric, " ".join(words))
    return f"{name} (%)" if get_display_scale(metric) == 100 else name


def format_estimate(estimate: Estimate, metric: str, signed: bool = False) -> str:
    """Format an estimate of `metric` in its display unit, such as `7.41 ± 0.86`.

    The interval is omitted if there is one sample or all are equal. No samples give an empty
    string. With `signed`, a positive mean gets a plus sign.
    """
    if not estimate.count:
        return ""
    if math.isnan(estimate.mean):
        return "not finite"
    scale = get_display_scale(metric)
    mean, half_width = estimate.mean * scale, estimate.half_width * scale
    magnitude = max(abs(mean), half_width)
    if metric in _COUNT_METRICS:
        number_format = ",.0f"
    elif scale == 100 or 1 <= magnitude < 1e6:
        number_format = ".2f"
    elif 1e-5 <= magnitude < 1:
        number_format = f".{2 - math.floor(math.log10(magnitude))}f"
    else:
        number_format = ".2g" if magnitude else ".3f"
    text = format(mean, f"+{number_format}" if signed and mean else number_format)
    text += f" ± {half_width:{number_format}}" if half_width > 1e-9 * magnitude else ""
    return text.replace("-", "−")


def to_single_line(text: str) -> str:
    """Replace line breaks and terminal control characters with spaces."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def slugify(text: str) -> str:
    """Return a string that is safe in a file name on any platform, and as an HTML id."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:60].strip("-") or "unnamed"


def format_markdown(table: Table) -> str:
    """Format a table as GitHub-flavoured Markdown, followed by its caption."""

    def escape(text: str) -> str:
        return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", to_single_line(text))

    rule = ["--:" if i in table.numeric_columns else "---" for i in range(len(table.header))]
    header, rows = list(map(escape, table.flat_header)), _format_rows(table, escape, "**%s**")
    lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
    return "\n".join(lines + (["", escape(table.caption)] if table.caption else [])) + "\n"


def format_latex(table: Table) -> str:
    """Format a table as a `tabular` for the booktabs package, with its caption as a comment."""

    def escape(text: str) -> str:
        return to_single_line(text).translate(_LATEX_ESCAPES)

    def join_cells(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    group_cells, rules, stop = [], [], 0
    for name, width in table.spans:
        start, stop = stop + 1, stop + width
        group_cells.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(name)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{stop}}}"] if name else []
    header = [join_cells(group_cells), " ".join(rules)] if rules else []
    header.append(join_cells(list(map(escape, table.header))))
    rows = list(map(join_cells, _format_rows(table, escape, r"\textbf{%s}")))
    if table.footer_start:
        rows.insert(table.footer_start, r"\midrule")
    columns = "".join("r" if i in table.numeric_columns else "l" for i in range(len(table.header)))
    comment = [f"% {to_single_line(table.caption)}"] if table.caption else []
    body = [r"\toprule", *header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*comment, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])


def _format_rows(table: Table, escape: Callable[[str], str], bold_format: str) -> list[list[str]]:
    return [
        [
            bold_format % escape(cell) if (row, column) in table.bold_cells else escape(cell)
            for column, cell in enumerate(cells)
        ]
        for row, cells in enumerate(table.rows)
    ]
