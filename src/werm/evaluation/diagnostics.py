"""Notes for the user on a run's assumptions, and on evidence that the data violate them."""

from collections.abc import Sequence

import numpy as np

from werm.errors import UNKNOWN_PRIOR_MESSAGE
from werm.evaluation.balance import describe_weights
from werm.evaluation.problem import Problem
from werm.evaluation.result import CrossValidationResult
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.labels.meaning import LabelType
from werm.risk.observed import NEGATIVE, POSITIVE
from werm.risk.rewrite import PriorInterval, Rewrite
from werm.utils.messages import format_items

_SCAR_NOTE = (
    "The labelled positives are assumed to be a random sample of all positives (SCAR). If only the "
    "obvious ones are labelled, the others are missed, and the estimates are optimistic."
)
# No test exists: any labelled probability e(x)·P(positive | x) is also that of SCAR, with the
# largest e(x) as the label frequency and a lower prior.
_ESTIMATED_PRIOR_NOTE = (
    "The metrics and their intervals hold only if the estimated prior is right. If one kind of "
    "positive is rarely or never labelled, the estimate omits it, and the error is higher by up to "
    "its proportion of all rows. The data cannot reveal this. Testing SCAR needs a known prior: "
    "give estimator.prior (prior in Python)."
)


def describe_assumptions(problem: Problem) -> list[str]:
    """Return sentences on how the labels, the prior, the weights and the groups were used."""
    if problem.prior is None:
        notes = [_describe_class_labels(problem)]
    else:
        prior_note = _describe_prior(problem.prior, problem.rewrite.prior_interval)
        notes = [_describe_pu_labels(problem), _SCAR_NOTE, prior_note]
    return notes + describe_weights(problem) + _describe_grouping(problem.observed.grouping)


def describe_selection_bias(result: CrossValidationResult) -> list[str]:
    """Return sentences on the test of SCAR, and on the error if the labelling is biased."""
    if (test := result.scar_test) is None:
        return []
    if test.is_rejected:
        p_value = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
        return [
            f"The data contradict SCAR ({p_value}): rows like the labelled positives make up at "
            f"most about {_format_percentage(test.max_prior)} of the population, which is less "
            "than the prior. The labelling depends on the features, or the prior is too high, or a "
            "column is known only after the label. The metrics are therefore bounds, which assume "
            "only that the model scores the other positives no lower than the negatives. The "
            "probabilities are unreliable. To measure the error, label a random sample of rows."
        ]
    verdict = (
        "The data do not contradict SCAR, but cannot confirm it."
        if result.problem.rewrite.prior_interval is None
        else _ESTIMATED_PRIOR_NOTE
    )
    ranges = [
        f"{100 * low:.1f}% to {100 * high:.1f}% for Γ = {ratio}"
        for ratio, low, high in zip(*result.bias_sensitivity.values(), strict=True)
    ]
    return [
        f"{verdict} If some positives are up to Γ times as likely to be labelled as others, the "
        f"error is {'; '.join(ranges)}."
    ]


def describe_leaking_columns(names: Sequence[str]) -> list[str]:
    """Return a warning if there are `names` of columns that alone separate the positive rows."""
    if not names:
        return []
    return [
        f"The column {format_items(map(repr, names))} alone separates most positive rows from all "
        "the others. If it is known only after the label, the estimates are far too optimistic: "
        "name it in dataset.ignore."
    ]


def _describe_class_labels(problem: Problem) -> str:
    observed = problem.observed
    note = f"The labels of {len(observed.labelled):,} rows are assumed to be correct."
    if missing_count := len(np.setdiff1d(observed.unlabelled, observed.labelled)):
        note += (
            f" The {missing_count:,} rows without one are left out, and assumed to be missing at "
            "random."
        )
    meaning, names = observed.label_meaning, observed.class_names
    has_target = observed.has_stratum_shares or observed.has_class_shares
    if meaning.label_type is LabelType.CLASSES_OR_FLAGS and not has_target:
        note += (
            f" If {names[NEGATIVE]!r} only means unlabelled, set estimator=nnpu."
            if meaning.has_positive
            else f" If {names[0]!r} or {names[1]!r} only means unlabelled, set estimator=nnpu and "
            "name the other as dataset.positive."
        )
    return note


def _describe_pu_labels(problem: Problem) -> str:
    observed = problem.observed
    positives, row_count = observed.of_class(POSITIVE), len(observed.unlabelled)
    name = repr(observed.class_names[POSITIVE])
    if included_count := np.isin(positives, observed.unlabelled).sum():
        note = f"One sample: {included_count:,} of its {row_count:,} rows are labelled {name}"
        if separate_count := len(positives) - included_count:
            note += f", beside {separate_count:,} separate positives"
    else:
        note = f"Case-control: {len(positives):,} rows of {name}, beside a sample of {row_count:,}"
    negatives = observed.of_class(NEGATIVE)
    if not len(negatives):
        return f"{note}. Every other row is unlabelled, and may be positive or negative."
    if _has_dedicated_group(problem.rewrite, negatives):
        return (
            f"{note}, and {len(negatives):,} are confirmed negatives (PNU), assumed to be a random "
            "sample of all negatives. The rest are unlabelled."
        )
    return f"{note}. The {len(negatives):,} confirmed negatives count as unlabelled, like the rest."


def _has_dedicated_group(rewrite: Rewrite, rows: np.ndarray) -> bool:
    """Return whether some group of `rewrite` consists only of `rows`."""
    mask = np.isin(rewrite.rows, rows)
    return not np.isin(rewrite.groups[mask], rewrite.groups[~mask]).all()


def _describe_prior(prior: float, interval: PriorInterval | None) -> str:
    value = _format_percentage(prior)
    note = f"The prior, the proportion of positives in the population, is {value}"
    if interval is None:
        return f"{note}, as given. The metrics depend on it; the ranking hardly does."
    if interval.is_unknown:
        return f"The prior could not be estimated. {UNKNOWN_PRIOR_MESSAGE}"
    limits = f"{_format_percentage(interval.low)} to {_format_percentage(interval.high)}"
    if not interval.is_upper_bound:
        return f"{note}, as estimated (95% interval {limits})."
    return (
        f"The data do not identify the prior: any value from {limits} fits. The run used {value}. "
        "The ranking and the recall hold for any prior; the other metrics and the probabilities do "
        "not. Give estimator.prior if you know it."
    )


def _describe_grouping(grouping: Grouping) -> list[str]:
    if grouping.times is None:
        return list(grouping.notes)
    return [
        *grouping.notes,
        "The estimates are for the later half of the rows, scored by models trained on earlier "
        "rows only. The final model is trained on all periods.",
    ]


def _format_percentage(proportion: float) -> str:
    return f"{100 * proportion:.3g}%"
