"""Learning from positive and unlabelled rows (PU learning), and its baselines.

P is the labelled positives, which must be a random sample of all positives. U is a sample of the
whole population. Every estimator here takes the parameter `prior`, of type `Prior`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypedDict

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from werm.errors import NoUnlabelledError, WermError
from werm.risk import mixing
from werm.risk.correction import Correction, build_correction
from werm.risk.estimators.shift import build_class_shift_rewrite, compute_stratum_ratios
from werm.risk.losses import LossFunction
from werm.risk.observed import NEGATIVE, POSITIVE, Observed
from werm.risk.priors import estimate_prior_metrics, known_prior
from werm.risk.rewrite import PriorInterval, Refresh, Rewrite, compute_pairwise_risk
from werm.stats.calibration import plug_in_weights
from werm.stats.scores import compute_binary_scores

# The target's proportion of positives π: a number, or "auto" to estimate it. None uses the data
# set's if that is known, and otherwise estimates it.
Prior = float | Literal["auto"] | None


class PriorFields(TypedDict):
    """The keyword arguments of `Rewrite` that describe the prior."""

    prior: float
    prior_interval: PriorInterval | None
    metrics: Mapping[str, float]


def build_upu_rewrite(observed: Observed, *, prior: Prior = None, strata: bool = False) -> Rewrite:
    """Build the unbiased PU risk (uPU), π·E_p ℓ(g) − π·E_p ℓ(−g) + E_u ℓ(−g).

    Args:
        observed: Labelled positives and unlabelled rows.
        prior: π, or how to obtain it.
        strata: Whether to weight P and U to the target's strata. The sample's stratum proportions
            are counted on U, and the weights have mean 1 within P and within U.

    Returns:
        The groups (P, U) with M = [[−π, π], [1, 0]].

    Raises:
        NoUnlabelledError: If there are no unlabelled rows or no labelled rows.

    References:
        du Plessis et al. 2014, Analysis of Learning from Positive and Unlabeled Data.
    """
    if not len(observed.unlabelled) or not len(observed.labelled):
        raise NoUnlabelledError(
            "The estimator needs positive and unlabelled rows, and the supervision does not give "
            "both. Use supervision=pu on a data set of two classes, such as "
            "dataset=digits_even_odd, or use another estimator."
        )
    observed.require_two_classes()
    positives, unlabelled = observed.of_class(POSITIVE), observed.unlabelled
    if not len(positives):
        raise WermError("No row is labelled positive. Label the known ones with 1, yes or true.")
    p_weights, u_weights = np.ones(len(positives)), np.ones(len(unlabelled))
    # `Problem` multiplies the given weights in, so they enter only the means here.
    p_given, u_given = observed.get_weights(positives), observed.get_weights(unlabelled)
    if p_given is not None and not p_given.any():
        raise WermError("Every labelled positive has the weight 0. Give some a positive weight.")
    if u_given is not None and not u_given[~np.isin(unlabelled, positives)].any():
        raise WermError("Every unlabelled row has the weight 0, so there is only one class.")
    if strata:
        if observed.unlabelled_strata is None:
            raise WermError(
                "estimator.strata needs the unlabelled rows' strata: set supervision.strata=true."
            )
        ratios = compute_stratum_ratios(observed, observed.unlabelled_strata, weights=u_given)
        p_weights = ratios[observed.strata[observed.labels == POSITIVE]]
        u_weights = ratios[observed.unlabelled_strata]

    p_mean = float(np.average(p_weights, weights=p_given))
    min_prior = float(np.average(u_weights * np.isin(unlabelled, positives), weights=u_given))
    metrics: dict[str, float] = {}
    interval = None
    if prior == "auto" or (prior is None and not observed.has_class_shares):
        # The estimate is of the training rows' prior π′, and π = π′·E_p[w].
        metrics = estimate_prior_metrics(observed, scale=p_mean, min_prior=min_prior)
        prior = metrics.pop("prior")
        interval = PriorInterval(
            metrics["prior_low"],
            metrics["prior_high"],
            is_upper_bound=bool(metrics.get("prior_is_upper_bound")),
            is_unknown="prior_is_unknown" in metrics,
        )
    prior = known_prior(observed, prior, min_prior)
    if not observed.drawn_by_label:
        is_negative = np.isin(unlabelled, observed.of_class(NEGATIVE))
        _validate_negative_proportion(
            prior, float(np.average(u_weights * is_negative, weights=u_given))
        )
    return Rewrite.of_groups(
        [positives, unlabelled],
        mixing.pu(prior),
        weights=np.concatenate([p_weights / p_mean, u_weights]),
        prior=prior,
        prior_interval=interval,
        metrics=metrics,
    )


def build_nnpu_rewrite(
    observed: Observed,
    *,
    prior: Prior = None,
    strata: bool = False,
    beta: float = 0.0,
    discount: float = 1.0,
) -> Rewrite:
    """Build the non-negative PU risk (nnPU), which keeps a flexible model from overfitting uPU.

    Args:
        observed: Labelled positives and unlabelled rows.
        prior: π, or how to obtain it.
        strata: Whether to weight P and U to the target's strata.
        beta: The tolerance for a negative partial risk.
        discount: The factor on a correcting step.

    Returns:
        The rewrite of `build_upu_rewrite`, with `Correction(beta, discount)`.

    References:
        Kiryo et al. 2017, arXiv:1703.00593.
    """
    correction = Correction(beta, discount)
    return replace(build_upu_rewrite(observed, prior=prior, strata=strata), correction=correction)


def build_naive_pu_rewrite(
    observed: Observed, *, prior: Prior = None, strata: bool = False
) -> Rewrite:
    """Build a biased baseline that treats U as negative: π·E_p ℓ(g) + (1 − π)·E_u ℓ(−g).

    The arguments are those of `build_upu_rewrite`.
    """
    rewrite = build_upu_rewrite(observed, prior=prior, strata=strata)
    return replace(rewrite, mixing=mixing.pn(rewrite.get_prior()))


def build_pn_rewrite(observed: Observed, *, prior: Prior = None) -> Rewrite:
    """Build the supervised baseline with labelled negatives: π·E_p ℓ(g) + (1 − π)·E_n ℓ(−g).

    Args:
        observed: Labelled positives and labelled negatives.
        prior: π, the target's proportion of positives, or how to obtain it.
    """
    fields = resolve_prior(observed, prior)
    proportions = np.array([1 - fields["prior"], fields["prior"]])
    rewrite = build_class_shift_rewrite(replace(observed, class_shares=proportions))
    # The prior may be a guess, so the excess-risk bound does not apply.
    return replace(rewrite, known_weights=False, **fields)


def build_plug_in_rewrite(
    observed: Observed, *, prior: Prior = None, refits: PositiveInt = 4
) -> Rewrite:
    """Build the plug-in PU risk π·E_p ℓ(g) + E_u[(1 − η(x))·ℓ(−g)], where η(x) = P(positive | x).

    η starts as the constant π. At each refit it becomes the model's probability, shifted to mean π
    over U, and training continues from the current parameters.

    Args:
        observed: Labelled positives and unlabelled rows.
        prior: π, or how to obtain it.
        refits: The number of evenly spaced updates of η.

    Returns:
        The groups (P, U) with M = [[0, π], [1, 0]], w = 1 − η on U, and a `refresh`.

    References:
        Vogel et al. 2020, arXiv:2002.05145.
    """
    upu = build_upu_rewrite(observed, prior=prior)
    prior, is_unlabelled = upu.get_prior(), upu.groups == 1

    def apply_weights(u_weights: np.ndarray | float) -> Rewrite:
        weights = np.ones(len(upu.rows))
        weights[is_unlabelled] = u_weights
        matrix = np.array([[0, prior], [1, 0]])
        return replace(upu, mixing=matrix, weights=weights, needs_loss="log_odds")

    def refit_weights(_: float, scores: np.ndarray) -> Rewrite:
        log_odds, given = compute_binary_scores(scores), observed.get_weights(observed.unlabelled)
        return apply_weights(plug_in_weights(log_odds[is_unlabelled], prior, sample_weight=given))

    times = tuple(index / (refits + 1) for index in range(1, refits + 1))
    return replace(apply_weights(1 - prior), refresh=Refresh(times, refit_weights))


def build_pu_auc_rewrite(observed: Observed, *, prior: Prior = None) -> Rewrite:
    """Build the pairwise risk that maximises the AUC, over the pairs within each batch.

    Args:
        observed: Labelled positives and unlabelled rows.
        prior: π, or how to obtain it.

    Returns:
        The groups (P, U) with M = 0, and `compute_pairwise_risk` as the `term`.

    References:
        Sakai et al. 2018, Semi-Supervised AUC Optimization Based on Positive-Unlabeled Learning.
    """
    rewrite = build_upu_rewrite(observed, prior=prior)
    term = partial(_compute_centred_pairwise_risk, prior=rewrite.get_prior())
    return replace(rewrite, mixing=np.zeros((2, 2)), term=term)


def build_pu_smi_rewrite(
    observed: Observed,
    *,
    prior: Prior = None,
    nonnegative: bool = True,
    beta: float = 0.0,
    discount: float = 1.0,
) -> Rewrite:
    """Build the risk that maximises PU-SMI, which `werm.stats.smi` defines.

    If the score g is read as the density ratio w = (g + 1)/2π, uPU's risk with the squared loss is
    R = π + 2π²·J. The lower bound π/(1 − π)·(−J − ½) on the SMI is then ½ − R/(2π(1 − π)).

    Args:
        observed: Labelled positives and unlabelled rows.
        prior: π, or how to obtain it.
        nonnegative: Whether to apply `Correction(beta, discount)`.
        beta: The tolerance for a negative partial risk.
        discount: The factor on a correcting step.

    Returns:
        uPU for the squared loss. It derives the metric `test_smi`, a lower bound on the SMI between
        the class and any layer's output.

    References:
        Sakai et al. 2018, Information-Theoretic Representation Learning for PU Classification.
    """
    return replace(
        build_upu_rewrite(observed, prior=prior),
        correction=build_correction(nonnegative, beta, discount),
        needs_loss="squared",
        derived=partial(_derive_test_smi, float(observed.class_shares[POSITIVE])),
    )


def resolve_prior(observed: Observed, prior: Prior) -> PriorFields:
    """Validate or estimate `prior`, for an estimator that does not require unlabelled rows."""
    if prior == "auto" or (len(observed.unlabelled) and len(observed.labelled)):
        upu = build_upu_rewrite(observed, prior=prior)
        return PriorFields(
            prior=upu.get_prior(), prior_interval=upu.prior_interval, metrics=upu.metrics
        )
    return PriorFields(prior=known_prior(observed, prior), prior_interval=None, metrics={})


def _validate_negative_proportion(prior: float, negative_proportion: float) -> None:
    if prior > (1 - negative_proportion) * (1 + 1e-9):
        raise WermError(
            f"The prior is {prior:g}, but {negative_proportion:.3g} of the rows are labelled "
            "negative. Give a lower one, or leave the label blank in the rows that were never "
            "checked."
        )


def _compute_centred_pairwise_risk(
    loss: LossFunction, scores: Sequence[Tensor], rows: Sequence[Tensor], prior: float
) -> Tensor:
    # Score differences leave the threshold undetermined. The centring term has the value 0, and its
    # gradient shifts the scores until a proportion π of U is positive. Its factor is small, so that
    # it mostly moves the intercept and preserves the ranking.
    u_scores = compute_binary_scores(scores[1])
    centring = 0.1 * ((u_scores > 0).float().mean() - prior) * u_scores.mean()
    return compute_pairwise_risk(loss, scores, rows, prior) + (centring - centring.detach())


def _derive_test_smi(prior: float, metrics: Mapping[str, float]) -> dict[str, float]:
    return {"test_smi": 0.5 - metrics["test_loss"] / (2 * prior * (1 - prior))}
