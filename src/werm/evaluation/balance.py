"""How a problem's rows are weighted: its balance table, and sentences for the user."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from werm.evaluation import BALANCE_FILE
from werm.evaluation.problem import Problem
from werm.risk.observed import Observed
from werm.stats.balance import Balance, measure_balance
from werm.stats.design_matrix import MEAN_LEVEL, Margin
from werm.stats.weights import effective_sample_size
from werm.utils.io import write_atomic


def measure_training_balance(problem: Problem) -> Balance | None:
    """Compare the rows with the target, before and after the estimator's weights.

    Returns:
        The balance of the target's variables, or of the label if only row weights are given. None
        if there are neither weights nor a target.
    """
    observed, rewrite, rows = problem.observed, problem.rewrite, problem.evaluation_set.rows
    if rewrite.is_diagonal:
        weights = rewrite.compute_importance_weights()
    else:
        # The largest group of a PU risk is the sample of the population.
        weights = rewrite.row_weights * (rewrite.groups == rewrite.sizes.argmax())
        rows = observed.unlabelled if problem.prior else rows
    weights = np.bincount(rewrite.rows, weights, rows.max() + 1)[rows]
    if margins := _list_target_margins(observed, rows, problem.prior is not None):
        return measure_balance(margins, weights, observed.get_weights(rows))
    if (given := observed.get_weights(rows)) is None or observed.follow_up:
        return None
    labels = problem.evaluation_set.labels[problem.evaluation_set.rows.searchsorted(rows)]
    levels = list(observed.class_names) or [MEAN_LEVEL]
    if problem.prior:
        levels[0] = "unlabelled"
    margin = Margin("label", levels, labels, np.zeros(len(levels)))
    # Without a target, the given weights define the population.
    return measure_balance([replace(margin, target=margin.compute_statistics(given))], weights)


def save_balance(problem: Problem, directory: Path) -> None:
    """Write `measure_training_balance`'s result, if there is one, to a run's directory."""
    if balance := measure_training_balance(problem):
        write_atomic(directory / BALANCE_FILE, json.dumps(balance.to_dict(), indent=1) + "\n")


def describe_weights(problem: Problem) -> list[str]:
    """Return sentences on the population that the estimates are for, and on their precision."""
    observed, weights = problem.observed, problem.evaluation_set.weights
    if np.ptp(weights) < 1e-9:
        note = "The rows are assumed to be a random sample of the population."
        return [] if problem.prior else [note]
    sentences = [_describe_population(observed, problem.rewrite.prior is not None)]
    if observed.follow_up:
        sentences.append(
            "The complete rows are weighted to represent the censored ones, which assumes that "
            "censoring is independent of the outcome."
        )
    sentences.append(
        f"The weights leave an effective sample size of {effective_sample_size(weights):,.0f}, and "
        f"the largest is {weights.max() / weights.mean():.3g}."
    )
    return [" ".join(filter(None, sentences))]


def _describe_population(observed: Observed, has_prior: bool) -> str:
    start = "The estimates are for the target population"
    given = "" if observed.row_weights is None else " They start from the given weights."
    if population := observed.population:
        source = "sample" if population.is_sample else "margins"
        return (
            f"{start}, assuming that the variables of its {source} explain how the rows were "
            f"selected.{given}"
        )
    has_class_target = observed.has_class_shares or (has_prior and not given)
    if observed.has_stratum_shares or (has_class_target and not observed.follow_up):
        noun = "stratum" if observed.has_stratum_shares else "class"
        return (
            f"{start}, in which each {noun} is assumed to be distributed like its rows here.{given}"
        )
    return given and "The estimates are for the population that the given weights represent."


def _list_target_margins(observed: Observed, rows: np.ndarray, is_pu: bool) -> list[Margin]:
    """`rows` are the unlabelled sample if `is_pu`, and otherwise the labelled rows."""
    if observed.population:
        return [margin.select_rows(rows) for margin in observed.population.margins]
    strata = observed.unlabelled_strata if is_pu else observed.strata
    if observed.has_stratum_shares and strata is not None:
        return [Margin("stratum", list(observed.stratum_names), strata, observed.stratum_shares)]
    if observed.has_class_shares and not is_pu and not observed.follow_up:
        return [Margin("class", list(observed.class_names), observed.labels, observed.class_shares)]
    return []
