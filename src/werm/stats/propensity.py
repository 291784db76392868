"""The propensity e(x) = P(labelled | positive, x), for labels that depend on the features."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# The precision of a Gaussian prior on the coefficients of standardised features.
_RIDGE_PENALTY = 1.0
_MIN_PROBABILITY = 1e-9


def fit_propensity(
    features: np.ndarray,
    is_labelled: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Fit a logistic model of e(x) by maximum likelihood, given the classifier.

    A row is labelled with probability P(positive | x)·e(x) (Bekker et al. 2019).

    Args:
        features: (n, d) standardised features of a single sample.
        is_labelled: (n,) whether each row is a labelled positive.
        probabilities: (n,) the classifier's P(positive | x).
        weights: (n,) row weights, or None for equal ones.

    Returns:
        (n,) propensities.
    """
    design = np.column_stack([np.ones(len(features)), features])
    masses = np.ones(len(design)) if weights is None else weights / weights.mean()
    penalties = np.r_[0, np.full(features.shape[1], _RIDGE_PENALTY)]

    def compute_objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        propensities = expit(design @ coefficients)
        likelihoods = np.where(is_labelled, propensities, 1 - probabilities * propensities)
        posteriors = compute_posteriors(probabilities, propensities, is_labelled)
        value = (
            penalties @ coefficients**2 / 2
            - (masses * np.log(likelihoods.clip(_MIN_PROBABILITY))).sum()
        )
        gradient = (
            penalties * coefficients - (masses * (is_labelled - posteriors * propensities)) @ design
        )
        return value / len(design), gradient / len(design)

    result = minimize(compute_objective, np.zeros(len(penalties)), jac=True, method="L-BFGS-B")
    return expit(design @ result.x)


def compute_posteriors(
    probabilities: np.ndarray, propensities: np.ndarray | float, is_labelled: np.ndarray
) -> np.ndarray:
    """Return P(positive | x, whether x is labelled), by Bayes' rule.

    Args:
        probabilities: (n,) P(positive | x).
        propensities: (n,) e(x), or one label frequency for all rows.
        is_labelled: (n,) whether each row is a labelled positive.
    """
    unlabelled_probabilities = (1 - probabilities * propensities).clip(_MIN_PROBABILITY)
    return np.where(is_labelled, 1, probabilities * (1 - propensities) / unlabelled_probabilities)
