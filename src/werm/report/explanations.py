"""Select the plots of a run's stored explanations, and write their captions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from werm.report.formatting import Table
from werm.report.plots.held_out import draw_calibration, draw_gain, draw_importance
from werm.report.plots.render import truncate_label
from werm.report.plots.responses import MAX_CLASS_COUNT, draw_responses
from werm.runs.store import RunRecord

_MAX_PLOTTED_COLUMNS = 20
# The name of each criterion's change, and the factor with which it is shown.
_CRITERIA = {
    "auc": ("decrease in AUC (percentage points)", 100),
    "error": ("increase in error (percentage points)", 100),
    "log_loss": ("increase in log loss", 1),
    "rmse": ("increase in RMSE", 1),
}

Explanation = dict[str, Any]


class Plot(NamedTuple):
    """A figure that is not a `Chart`.

    Attributes:
        name: the suffix of its file name.
        draw: the argument of `render_figure`.
    """

    name: str
    caption: str
    draw: Callable[[], Figure]


class ExplanationContent(NamedTuple):
    """What the page shows of a run's explanations.

    Attributes:
        table: the importance of every measured column.
        notes: sentences on why a plot is withheld.
    """

    plots: list[Plot]
    table: Table
    notes: list[str]


def build_explanation_content(explanation: Explanation, record: RunRecord) -> ExplanationContent:
    """Build the content from the result of `read_explanation` for the run of `record`."""
    plot, table = _build_importance(explanation)
    plots, notes = [plot], []
    if explanation["gain"]:
        plots.append(_build_gain_plot(explanation, record))
    if explanation["calibration"]:
        plots.append(_build_calibration_plot(explanation, record))
    elif record.metrics.get("scar_rejected"):
        notes.append("There is no calibration plot, because the labelling is biased.")
    else:
        notes.append(
            "There is no calibration plot, because the data do not identify the prior. Give "
            "estimator.prior if you know it."
        )
    if explanation["responses"]:
        plots.append(_build_response_plot(explanation, record))
    return ExplanationContent(plots, table, notes)


def _build_importance(explanation: Explanation) -> tuple[Plot, Table]:
    importance, (label, factor) = explanation["importance"], _CRITERIA[explanation["criterion"]]
    names, column_count = importance["column"], explanation["column_count"]
    values = factor * np.array([importance[key] for key in ("importance", "low", "high")]).T
    # Three significant digits of the largest value.
    decimals = max(0, 2 - math.floor(math.log10(np.abs(values[:, 0]).max() or 1)))
    rows = [
        [name, *(f"{value:z,.{decimals}f}" for value in row)]
        for name, row in zip(names, values, strict=True)
    ]
    caption = (
        "Permutation importance: how much worse the held-out rows are predicted when a column's "
        "values are shuffled, with 95% intervals. A bar is grey if its interval reaches 0. "
        "Columns that carry the same information can each appear less important."
    )
    if explanation["is_pu"] and explanation["criterion"] == "auc":
        caption += " The AUC is that of the labelled positives against the other rows."
    table_caption = f"The {label} when a column is shuffled, with its 95% interval."
    if len(names) < column_count:
        table_caption += f" Only the {len(names)} columns that move the scores most were measured."
    if (count := min(len(names), _MAX_PLOTTED_COLUMNS)) < column_count:
        caption += f" These are the first {count} of {column_count:,} columns."
    draw = partial(draw_importance, names[:count], values[:count], label)
    table = Table(["column", "importance", "low", "high"], rows, range(1, 4), table_caption)
    return Plot("importance", caption, draw), table


def _build_gain_plot(explanation: Explanation, record: RunRecord) -> Plot:
    rows, positives = "rows", f"rows of class {_quote(record.classes[1])}"
    caption = "Gain curve: what is found by inspecting the rows in the order of their scores, "
    caption += f"with a 95% band.{_describe_rows(explanation)}"
    if explanation["is_pu"] and record.metrics.get("scar_rejected"):
        rows, positives = "unlabelled rows", "labelled positives"
        caption += " The labelling is biased, so fewer of the unlabelled positives may be found."
    elif explanation["is_pu"]:
        rows, positives = "unlabelled rows", "positives"
        caption += (
            " It assumes that unlabelled positives rank as labelled ones do, and needs no prior."
        )
    labels = f"top {rows} inspected (%)", f"{positives} found (%)"
    return Plot("gain", caption, partial(draw_gain, explanation["gain"], *labels))


def _build_calibration_plot(explanation: Explanation, record: RunRecord) -> Plot:
    caption = "Calibration: each point is a bin of rows with similar predictions, with a 95% "
    caption += f"interval. Correct predictions lie on the diagonal.{_describe_rows(explanation)}"
    if not record.classes:
        labels = "mean prediction", f"mean of {_get_label_name(record)}"
    elif len(record.classes) > 2:
        labels = "probability of the predicted class (%)", "accuracy (%)"
    elif explanation["is_pu"]:
        labels = "probability of an unlabelled row (%)", "estimated positives among them (%)"
        caption += (
            " The proportions follow from the labelled positives and the prior, so the plot "
            "cannot reveal a wrong prior."
        )
    else:
        name = _quote(record.classes[1])
        labels = f"probability of class {name} (%)", "observed proportion (%)"
    factor = 100 if record.classes else 1
    curve = {key: factor * np.array(values) for key, values in explanation["calibration"].items()}
    return Plot("calibration", caption, partial(draw_calibration, curve, *labels))


def _build_response_plot(explanation: Explanation, record: RunRecord) -> Plot:
    label, factor = {
        "prediction": (f"predicted {_get_label_name(record)}", 1),
        "probability": ("probability (%)", 100),
        "score": ("score (standard deviations)", 1),
    }[explanation["response_name"]]
    caption = (
        "Response curves: the mean held-out prediction if every row had this value, with its "
        "other columns unchanged. They describe the model, and not causes."
    )
    classes = record.classes if len(record.classes) > 2 else []
    if not classes:
        caption += " The dotted line is the mean of the unchanged rows."
    elif len(classes) > MAX_CLASS_COUNT:
        caption += f" The {MAX_CLASS_COUNT} classes that vary most are shown."
    if len(record.classes) == 2:
        caption += f" Higher values favour the class {_quote(record.classes[1])}."
    draw = partial(draw_responses, explanation["responses"], classes, label, factor)
    return Plot("responses", caption, draw)


def _describe_rows(explanation: Explanation) -> str:
    return " Each row is scored by a model of earlier rows." if explanation["is_forward"] else ""


def _get_label_name(record: RunRecord) -> str:
    return truncate_label(str(record.settings.get("dataset.label")), 24)


def _quote(name: str) -> str:
    return f"“{truncate_label(name, 20)}”"
