"""Squared-loss mutual information (SMI) from labelled positives and unlabelled rows.

For any function w of the features, SMI ≥ π/(1 − π)·(−J − ½), where J = ½·E_u[w²] − E_p[w], with
equality at w = p(x | positive)/p(x) (Sakai et al. 2018). Here w is 1 plus a sum of centred Gaussian
kernels, so J with a ridge penalty has a closed-form minimum.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np
from scipy.sparse import csc_array

from werm.errors import WermError
from werm.preprocessing.encoder import fit_distance_encoder
from werm.preprocessing.samples import read_pu_sample, require_min_pu_rows
from werm.stats.kernels import generate_gaussian_bases, reduce_dimension
from werm.stats.proportions import parse_prior
from werm.stats.sampling import assign_round_robin_folds
from werm.utils.random import create_generator

_WIDTHS = (0.125, 0.25, 0.5, 1.0, 2.0)
_PENALTIES = np.logspace(-4, 0, 5)  # relative to the total variance of the basis
_FOLD_COUNT = 5


@dataclass(frozen=True)
class IndependenceTest:
    """The result of `pu_independence_test`.

    Attributes:
        statistic: The maximum PU-SMI over the kernel widths and penalties, in standard deviations
            above its mean under permutation.
        p_value: The permutation p-value, at least 1/(permutations + 1).
    """

    statistic: float
    p_value: float


def pu_smi(
    X: Any, labeled: Any = None, *, prior: SupportsFloat, positives: Any = None, seed: int = 0
) -> float:
    """Estimate the squared-loss mutual information between the features and the true class.

    The estimate is cross-validated, so it is noisy but not inflated by overfitting.

    Args:
        X: An array or a data frame of shape (rows, columns).
        labeled: Whether each row is a labelled positive, shape (rows,), as 1/0, 1/−1, true/false or
            yes/no.
        prior: The proportion of positives among all rows of `X`.
        positives: In place of `labeled`, a separate sample of positives with the columns of `X`.
        seed: The seed of the kernel centres and the folds.

    Returns:
        A value from 0, if the features are independent of the class, to ½, if they determine it.

    References:
        Sakai et al. 2018, Information-Theoretic Representation Learning for PU Classification.
    """
    points, is_labelled = _encode_sample(X, labeled, positives, seed)
    is_unlabelled = np.ones_like(is_labelled) if positives is None else ~is_labelled
    class_prior = parse_prior(prior, is_labelled[is_unlabelled].mean())
    folds = assign_round_robin_folds(len(points), _FOLD_COUNT, is_labelled)

    def generate_gains(basis: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each fold's held-out −J − ½, shape (penalties,)."""
        blocks = [basis[is_unlabelled & (folds == fold)] for fold in range(_FOLD_COUNT)]
        grams = [block.T @ block for block in blocks]
        for fold, held_out in enumerate(blocks):
            in_p, in_u = is_labelled & (folds != fold), is_unlabelled & (folds != fold)
            means = in_u @ basis / in_u.sum()
            moments = (sum(grams) - grams[fold]) / in_u.sum()
            axes, precisions = _invert_with_ridge(moments - np.outer(means, means))
            coefficients = axes @ (precisions * ((basis[in_p].mean(axis=0) - means) @ axes)).T
            w_p, w_u = ((x - means) @ coefficients for x in (basis[is_labelled & ~in_p], held_out))
            yield w_p.mean(axis=0) - (w_u + w_u**2 / 2).mean(axis=0)

    gains = np.hstack([list(generate_gains(basis)) for basis in _generate_centred_bases(points)])
    # Each fold uses the width and the penalty that are best on the other folds.
    best = (gains.sum(axis=0) - gains).argmax(axis=1)
    gain = gains[np.arange(_FOLD_COUNT), best].mean()
    return float(np.clip(class_prior / (1 - class_prior) * gain, 0, 0.5))


def pu_independence_test(
    X: Any, labeled: Any = None, *, positives: Any = None, permutations: int = 999, seed: int = 0
) -> IndependenceTest:
    """Test whether the features are independent of the true class. No prior is needed.

    Under independence, the labelled positives are exchangeable with the other rows. The kernel
    width and the penalty are selected in the same way for every permutation, so the test is exact.

    Args:
        X: An array or a data frame of shape (rows, columns).
        labeled: Whether each row is a labelled positive, shape (rows,), as 1/0, 1/−1, true/false or
            yes/no.
        positives: In place of `labeled`, a separate sample of positives with the columns of `X`.
        permutations: The number of permutations of the labels, at least 19.
        seed: The seed of the kernel centres and the permutations.

    Returns:
        An object with the attributes `statistic` and `p_value`.

    References:
        Sakai et al. 2018, Information-Theoretic Representation Learning for PU Classification.
    """
    if not isinstance(permutations, int | np.integer) or permutations < 19:
        raise WermError(
            f"permutations is {permutations!r}. Give an integer of at least 19, or no p-value can "
            "reach 0.05."
        )
    points, is_labelled = _encode_sample(X, labeled, positives, seed)
    rng, labelled = create_generator(seed, "permutations"), np.flatnonzero(is_labelled)
    draws = [labelled]
    draws += [rng.choice(len(points), len(labelled), replace=False) for _ in range(permutations)]
    # In CSC format, a product reads each row of a basis once for all the draws.
    cells = np.repeat(np.arange(len(draws)), len(labelled)), np.concatenate(draws)
    indicators = csc_array((np.ones(len(cells[0])), cells), (len(draws), len(points)))
    blocks = []
    for basis in _generate_centred_bases(points):
        axes, precisions = _invert_with_ridge(basis.T @ basis / len(basis))
        blocks.append(np.square(indicators @ basis / len(labelled) @ axes) @ precisions.T)
    gains = np.hstack(blocks)
    statistics = ((gains - gains.mean(axis=0)) / gains.std(axis=0).clip(1e-300)).max(axis=1)
    # The tolerance keeps rounding from breaking the ties that discrete features produce.
    p_value = np.mean(statistics >= statistics[0] - 1e-9)
    return IndependenceTest(float(statistics[0]), float(p_value))


def _encode_sample(
    X: Any, labeled: Any, positives: Any, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the encoded rows and the mask of labelled positives, in random order."""
    table, is_labelled = read_pu_sample(X, labeled, positives)
    require_min_pu_rows(is_labelled)
    order = create_generator(seed, "smi").permutation(len(table))
    points = fit_distance_encoder(table, order)(table.iloc[order])
    return reduce_dimension(points).astype(float), is_labelled[order]


def _generate_centred_bases(points: np.ndarray) -> Iterator[np.ndarray]:
    for basis in generate_gaussian_bases(points, _WIDTHS):
        basis -= basis.mean(axis=0)
        yield basis


def _invert_with_ridge(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvectors, and 1/(eigenvalue + penalty) with shape (penalties, eigenvalues)."""
    variances, axes = np.linalg.eigh(covariance)
    return axes, 1 / (variances + _PENALTIES[:, None] * max(variances.sum(), 1e-12))
