"""Weighted empirical risk minimisation (ERM) from the target's known proportions."""

from dataclasses import replace
from typing import Literal

import numpy as np

from werm.errors import WermError
from werm.risk.observed import Observed
from werm.risk.rewrite import Rewrite
from werm.risk.weighting import compute_weight_factors, divide_weights
from werm.stats.proportions import compute_proportion_ratios
from werm.stats.weights import cap_weights, effective_sample_size
from werm.utils.messages import format_items


def build_uniform_rewrite(observed: Observed) -> Rewrite:
    """Build unweighted ERM on the labelled rows, for classes or for a real target."""
    if not observed.class_names:
        return Rewrite.of_groups([observed.labelled], [1], targets=observed.labels)
    counts = observed.count_labels()
    return Rewrite(observed.labelled, observed.labels, counts / counts.sum())


def build_class_shift_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Weight each class by its target proportion, assuming that P(x | y) is unchanged.

    Args:
        observed: Labelled rows, with known `class_shares`.
        cap: The maximum importance weight, or None for no limit.

    Returns:
        M = diag(target proportions) and w = 1.

    References:
        Vogel et al. 2020, arXiv:2002.05145.
    """
    ratios = compute_class_ratios(observed, observed.count_labels())
    uniform, is_known = build_uniform_rewrite(observed), observed.is_random_sample
    rewrite = replace(uniform, mixing=uniform.mixing * ratios, known_weights=is_known)
    return apply_cap(rewrite, cap, observed)


def build_strata_shift_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Weight each stratum s to its target proportion, assuming that P(x, y | s) is unchanged.

    Args:
        observed: Labelled rows, with known `stratum_shares`.
        cap: The maximum importance weight, or None for no limit.

    Returns:
        M = diag(observed class proportions) and w = p_s / p′_s.

    References:
        Vogel et al. 2020, arXiv:2002.05145.
    """
    uniform, is_known = build_uniform_rewrite(observed), observed.is_random_sample
    weights = compute_labelled_stratum_ratios(observed)[observed.strata]
    return apply_cap(replace(uniform, weights=weights, known_weights=is_known), cap, observed)


def build_logit_adjusted_rewrite(
    observed: Observed, *, shares: Literal["class", "strata"] = "class"
) -> Rewrite:
    """Correct class shift by adding log(p′_y / p_y) to the logits in training, without weights.

    The shift multiplies P(y | x) by p′_y / p_y. The offsets account for that factor, so the model
    learns the target's logits.

    Args:
        observed: Labelled rows, with known target proportions.
        shares: Which proportions to use. "strata" requires each class to lie in one stratum.

    Returns:
        Unweighted ERM with `offsets`.

    References:
        Menon et al. 2021, Long-Tail Learning via Logit Adjustment.
    """
    counts = observed.count_labels()
    if shares == "class":
        ratios = compute_class_ratios(observed, counts)
    else:
        class_strata = np.zeros(len(counts), dtype=int)
        class_strata[observed.labels] = observed.strata
        if (class_strata[observed.labels] != observed.strata).any():
            raise WermError(
                "estimator=adjusted needs strata that are a function of the class, and a class "
                "here has several. Use estimator=strata, or estimator.shares=class."
            )
        stratum_ratios = compute_labelled_stratum_ratios(observed)
        ratios = np.where(counts, stratum_ratios[class_strata], 1)
    if absent := np.flatnonzero(ratios == 0).tolist():
        raise WermError(
            f"The target proportion of {format_items(observed.class_names[k] for k in absent)} is "
            "0, so its offset would be infinite. Use estimator=class or estimator=strata."
        )
    return replace(build_uniform_rewrite(observed), offsets=-np.log(ratios), needs_loss="log_odds")


def compute_class_ratios(
    observed: Observed, counts: np.ndarray, split: str = "training"
) -> np.ndarray:
    """Return p_y / p′_y, shape (classes,), from the class `counts` of the split named `split`."""
    if not observed.has_class_shares:
        raise WermError(
            "The estimator needs each class's proportion of the population. Give a table of them "
            "as dataset.target, without dataset.strata."
        )
    names = observed.class_names
    return compute_proportion_ratios(counts, observed.class_shares, names, "class", split)


def weight_to_strata(observed: Observed) -> Observed:
    """Return the sample with row weights that give its labelled rows any known `stratum_shares`."""
    if not observed.has_stratum_shares:
        return observed
    rows, given = observed.labelled, observed.get_weights(observed.labelled)
    ratios = compute_labelled_stratum_ratios(observed)[observed.strata]
    weights = np.bincount(rows, ratios if given is None else ratios * given)
    return replace(observed, row_weights=weights)


def compute_labelled_stratum_ratios(observed: Observed) -> np.ndarray:
    """Return p_s / p′_s, shape (strata,), with p′ counted on the labelled rows."""
    weights = observed.get_weights(observed.labelled)
    return compute_stratum_ratios(observed, observed.strata, weights=weights)


def compute_stratum_ratios(
    observed: Observed,
    strata: np.ndarray,
    split: str = "training",
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return p_s / p′_s, shape (strata,), from the `strata` and `weights` of a split's rows."""
    names = observed.stratum_names
    if len(names) < 2:
        raise WermError("The estimator weights strata, and there are none. Give dataset.strata.")
    if not observed.has_stratum_shares:
        raise WermError(
            "The estimator needs each stratum's proportion of the population. Give a table of them "
            "as dataset.target, or a sample of the population as dataset.test_path."
        )
    counts = np.bincount(strata, weights, minlength=len(names))
    return compute_proportion_ratios(counts, observed.stratum_shares, names, "stratum", split)


def apply_cap(rewrite: Rewrite, cap: float | None, observed: Observed) -> Rewrite:
    """Apply `cap_weights` to the importance weights of a diagonal rewrite, unless `cap` is None.

    The cap applies to their product with `observed.row_weights`.

    It adds two metrics. `cap_bias` is the proportion of the total weight that moved, which bounds
    the change in any error rate on this sample. `uncapped_effective_sample_size` is for comparison
    with the run's `effective_sample_size`.
    """
    if cap is None:
        return rewrite
    factors = compute_weight_factors(rewrite, observed)
    weights = rewrite.compute_importance_weights() * factors
    capped = cap_weights(weights, cap)
    metrics = {
        "cap_bias": float(np.abs(capped - weights).sum() / (2 * weights.sum())),
        "uncapped_effective_sample_size": effective_sample_size(weights),
    }
    return replace(
        rewrite,
        mixing=rewrite.sizes / len(weights),
        weights=divide_weights(capped, factors),
        known_weights=rewrite.known_weights and bool(weights.max() <= cap),
        metrics={**rewrite.metrics, **metrics},
    )
