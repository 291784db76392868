"""The mixing matrix M of each weak-supervision method.

M has a row for each observed group and a column for each class. With two classes, the columns are
(negative, positive). `RewrittenLoss` and `Rewrite.of_groups` accept these matrices.
"""

import numpy as np
from numpy.typing import ArrayLike

from werm.errors import WermError
from werm.stats.proportions import validate_prior

# UU and SU divide by a difference of proportions. Below this, their variance is prohibitive.
_MIN_DIFFERENCE = 0.01


def pn(prior: float) -> np.ndarray:
    """Build M for the supervised risk π·E_p ℓ(g) + (1 − π)·E_n ℓ(−g).

    Args:
        prior: π, the proportion of positives in the target population.

    Returns:
        Shape (2, 2), for the groups (positive, negative).
    """
    return np.array([[0, validate_prior(prior)], [1 - prior, 0]])


def pu(prior: float) -> np.ndarray:
    """Build M for the unbiased PU risk π·E_p ℓ(g) − π·E_p ℓ(−g) + E_u ℓ(−g).

    Args:
        prior: π, the proportion of positives in the population that the unlabelled rows sample.

    Returns:
        Shape (2, 2), for the groups (positive, unlabelled).

    References:
        du Plessis et al. 2014, Analysis of Learning from Positive and Unlabeled Data.
    """
    return np.array([[-validate_prior(prior), prior], [1, 0]])


def pnu(prior: float, mix: float) -> np.ndarray:
    """Build M for the PNU risk: (1 − a)·PN + a·PU if a ≥ 0, and (1 + a)·PN − a·NU if a < 0.

    Args:
        prior: The proportion of positives in the population that the unlabelled rows sample.
        mix: a, from −1 (NU) through 0 (PN) to 1 (PU).

    Returns:
        Shape (3, 2), for the groups (positive, negative, unlabelled).

    References:
        Sakai et al. 2017, Semi-Supervised Classification Based on Classification from Positive and
        Unlabeled Data.
    """
    if not -1 <= mix <= 1:
        raise WermError(f"mix is {mix:g}. Give −1 (NU) to 1 (PU); 0 is PN.")
    mixing = np.zeros((3, 2))
    mixing[:2] = (1 - abs(mix)) * pn(prior)
    if mix >= 0:
        mixing[[0, 2]] += mix * pu(prior)
    else:
        mixing[[1, 2]] -= mix * np.fliplr(pu(1 - prior))
    return mixing


def uu(prior: float, first: float, second: float) -> np.ndarray:
    """Build M for two unlabelled samples with known proportions of positives (UU).

    Args:
        prior: The proportion of positives in the target population.
        first: The proportion of positives in the first sample.
        second: That in the second sample. It must differ from `first` by at least 0.01.

    Returns:
        Shape (2, 2), for the groups (first sample, second sample).

    References:
        Lu et al. 2019, On the Minimal Supervision for Training Any Binary Classifier from Only
        Unlabeled Data.
    """
    if not (0 <= first <= 1 and 0 <= second <= 1):
        raise WermError(
            f"The samples' proportions of positives are {first} and {second}. Each must be 0 to 1."
        )
    if abs(first - second) < _MIN_DIFFERENCE:
        raise WermError(
            "UU is undefined for samples with equal proportions of positives, and these have "
            f"{first:.3g} and {second:.3g}. Give supervision.priors that differ."
        )
    inverse = np.array([[-second, 1 - second], [first, first - 1]]) / (first - second)
    return inverse * [1 - validate_prior(prior), prior]


def su(prior: float) -> np.ndarray:
    """Build M for pairs of rows that share a class, and unlabelled rows (SU).

    Args:
        prior: The proportion of positives in the population. It must differ from ½ by at least
            0.01.

    Returns:
        Shape (2, 2), for the groups (both members of each similar pair, unlabelled).

    References:
        Bao et al. 2018, Classification from Pairwise Similarity and Unlabeled Data.
    """
    if abs(validate_prior(prior) - 0.5) < _MIN_DIFFERENCE:
        raise WermError(
            f"SU is undefined at a prior of ½, and the prior is {prior:.3g}: similar pairs then "
            "have the same distribution as unlabelled rows. Resample, as with dataset.prior=0.7."
        )
    similar = prior**2 + (1 - prior) ** 2
    return np.array([[-similar, similar], [prior, prior - 1]]) / (2 * prior - 1)


def complementary(counts: ArrayLike) -> np.ndarray:
    """Build M for complementary labels, each drawn uniformly from a row's wrong classes.

    Args:
        counts: The number of rows labelled "not class j" for each class j, shape (classes,).

    Returns:
        Shape (classes, classes), for the groups "not class j".

    References:
        Ishida et al. 2019, Complementary-Label Learning for Arbitrary Losses and Models.
    """
    proportions = np.divide(counts, np.asarray(counts).sum())
    return proportions[:, None] * (1 - (len(proportions) - 1) * np.eye(len(proportions)))
