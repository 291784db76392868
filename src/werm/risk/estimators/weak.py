"""Weak supervision beyond PU learning: PNU, UU, SU and complementary labels.

Each method is a matrix from `werm.risk.mixing`. With `nonnegative`, an estimator applies
`Correction(beta, discount)`. Without it, the risk is unbiased.
"""

import numpy as np

from werm.errors import WermError
from werm.risk import mixing
from werm.risk.correction import build_correction
from werm.risk.estimators.pu import Prior, resolve_prior
from werm.risk.observed import NEGATIVE, POSITIVE, Mixture, Observed
from werm.risk.priors import known_prior
from werm.risk.rewrite import Rewrite


def build_pnu_rewrite(
    observed: Observed,
    *,
    mix: float = 0.5,
    prior: Prior = None,
    nonnegative: bool = True,
    beta: float = 0.0,
    discount: float = 1.0,
) -> Rewrite:
    """Build the PNU risk: (1 − a)·PN + a·PU if a ≥ 0, and (1 + a)·PN − a·NU if a < 0.

    Args:
        observed: Labelled positives, labelled negatives and unlabelled rows.
        mix: a, from −1 (NU) through 0 (PN) to 1 (PU).
        prior: The target's proportion of positives, or how to obtain it.
        nonnegative: Whether to apply the correction.
        beta: The tolerance for a negative partial risk.
        discount: The factor on a correcting step.

    Returns:
        The groups (positive, negative, unlabelled) with M = `mixing.pnu`.

    References:
        Sakai et al. 2017, Semi-Supervised Classification Based on Classification from Positive and
        Unlabeled Data.
    """
    fields = resolve_prior(observed, prior)
    groups = [observed.of_class(POSITIVE), observed.of_class(NEGATIVE), observed.unlabelled]
    if not all(map(len, groups)):
        raise WermError(
            "The estimator needs positive, negative and unlabelled rows. Use supervision=pu with "
            "supervision.negatives=100, or supervision=semi."
        )
    correction = build_correction(nonnegative, beta, discount)
    matrix = mixing.pnu(fields["prior"], mix)
    return Rewrite.of_groups(groups, matrix, correction=correction, **fields)


def build_uu_rewrite(
    observed: Observed,
    *,
    prior: float | None = None,
    nonnegative: bool = True,
    beta: float = 0.0,
    discount: float = 1.0,
) -> Rewrite:
    """Build the risk of two unlabelled samples with known proportions of positives (UU).

    Args:
        observed: Two `mixtures`.
        prior: The target's proportion of positives, or None for the data set's.
        nonnegative: Whether to apply the correction.
        beta: The tolerance for a negative partial risk.
        discount: The factor on a correcting step.

    Returns:
        The two samples, by increasing proportion of positives, with M = `mixing.uu`.

    References:
        Lu et al. 2019, On the Minimal Supervision for Training Any Binary Classifier from Only
        Unlabeled Data.
    """
    low, high = _get_sorted_mixtures(observed)
    matrix = mixing.uu(known_prior(observed, prior), low.prior, high.prior)
    correction = build_correction(nonnegative, beta, discount)
    return Rewrite.of_groups([low.rows, high.rows], matrix, correction=correction)


def build_balanced_uu_rewrite(observed: Observed) -> Rewrite:
    """Build the UU risk for the balanced error, which needs only the order of the two samples.

    It treats the samples, with proportions of positives θ > θ′, as the two classes. Under a
    symmetric loss, the risk is then (θ − θ′)·(balanced risk) + (1 − θ + θ′)/2.

    Args:
        observed: Two `mixtures`.

    Returns:
        The two samples, by increasing proportion of positives, with M = I/2.

    References:
        du Plessis et al. 2013. Menon et al. 2015.
    """
    low, high = _get_sorted_mixtures(observed)
    mixing.uu(0.5, low.prior, high.prior)  # raises if the proportions are equal
    return Rewrite.of_groups([low.rows, high.rows], np.eye(2) / 2, needs_loss="symmetric")


def build_su_rewrite(
    observed: Observed,
    *,
    prior: float | None = None,
    nonnegative: bool = True,
    beta: float = 0.0,
    discount: float = 1.0,
) -> Rewrite:
    """Build the risk of pairs of rows that share a class, and unlabelled rows (SU).

    Args:
        observed: `similar` pairs and unlabelled rows.
        prior: The target's proportion of positives, or None for the data set's. It must not be ½.
        nonnegative: Whether to apply the correction.
        beta: The tolerance for a negative partial risk.
        discount: The factor on a correcting step.

    Returns:
        The groups (both members of each pair, unlabelled) with M = `mixing.su`.

    References:
        Bao et al. 2018, Classification from Pairwise Similarity and Unlabeled Data.
    """
    if observed.similar is None:
        raise WermError("The estimator needs similar pairs. Use supervision=su.")
    matrix = mixing.su(known_prior(observed, prior))
    groups = [observed.similar.ravel(), observed.unlabelled]
    correction = build_correction(nonnegative, beta, discount)
    return Rewrite.of_groups(groups, matrix, correction=correction)


def build_complementary_rewrite(
    observed: Observed, *, nonnegative: bool = True, beta: float = 0.0, discount: float = 1.0
) -> Rewrite:
    """Build the risk of complementary labels, each drawn uniformly from a row's wrong classes.

    Args:
        observed: `complementary` labels.
        nonnegative: Whether to apply the correction.
        beta: The tolerance for a negative partial risk.
        discount: The factor on a correcting step.

    Returns:
        The groups "not class j" with M = `mixing.complementary`.

    References:
        Ishida et al. 2019, Complementary-Label Learning for Arbitrary Losses and Models.
    """
    if not (groups := observed.complementary):
        raise WermError("The estimator needs complementary labels. Use supervision=complementary.")
    matrix = mixing.complementary([len(rows) for rows in groups])
    correction = build_correction(nonnegative, beta, discount)
    return Rewrite.of_groups(groups, matrix, correction=correction)


def _get_sorted_mixtures(observed: Observed) -> tuple[Mixture, Mixture]:
    if len(observed.mixtures) != 2:
        raise WermError("The estimator needs two unlabelled samples. Use supervision=uu.")
    low, high = sorted(observed.mixtures, key=lambda mixture: mixture.prior)
    return low, high
