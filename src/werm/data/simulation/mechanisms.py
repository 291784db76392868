"""Which positives get a label: at random, or depending on the features, as in PU-Bench."""

import warnings
from typing import Literal

import numpy as np
from scipy.special import expit

from werm.data.dataset import Dataset
from werm.errors import WermError
from werm.preprocessing.labels.meaning import POSITIVE
from werm.utils.random import create_generator

Mechanism = Literal["scar", "confident", "boundary", "pusb"]

# PU-Bench's constants, which follow the code of Gong et al. 2022.
_EXPONENT = 10
_BOUNDARY_OFFSET = 2.5
_UNIFORM_PROPORTION = 0.1
_MAX_PIXEL_VALUES = 3 * 64 * 64

_log_odds_cache: dict[str, np.ndarray] = {}


def order_positives(
    dataset: Dataset, positives: np.ndarray, mechanism: Mechanism, seed: int
) -> np.ndarray:
    """Order positives so that any prefix is a sample without replacement under `mechanism`.

    With p from a logistic regression on the true labels, `confident` selects in proportion to p¹⁰
    (mixed with 10% of uniform draws), `boundary` in proportion to (2.5 − p)¹⁰, and `pusb` takes
    the largest p.

    Args:
        dataset: A data set of two classes.
        positives: Indices of positive training rows, in random order. `scar` keeps that order.
        mechanism: The labelling mechanism.
        seed: The run's seed.
    """
    if mechanism == "scar":
        return positives
    log_odds = _fit_log_odds(dataset)[positives]
    if mechanism == "pusb":
        return positives[np.argsort(-log_odds, kind="stable")]
    if mechanism == "boundary":
        weights = (_BOUNDARY_OFFSET - expit(log_odds)) ** _EXPONENT
    else:
        weights = expit(log_odds) ** _EXPONENT
        weights = (1 - _UNIFORM_PROPORTION) * weights + _UNIFORM_PROPORTION * weights.mean()
    # The order of exponential arrival times equals that of successive weighted draws.
    arrivals = create_generator(seed, "mechanism").exponential(size=len(positives)) / weights
    return positives[np.argsort(arrivals)]


def _fit_log_odds(dataset: Dataset) -> np.ndarray:
    """Return each training row's log-odds of being positive, fitted once for all seeds."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if dataset.fingerprint not in _log_odds_cache:
        features = _read_features(dataset)
        # PU-Bench stops at scikit-learn's default of 100 iterations too.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression().fit(features, dataset.train.labels == POSITIVE)
        _log_odds_cache[dataset.fingerprint] = model.decision_function(features).astype(float)
    return _log_odds_cache[dataset.fingerprint]


def _read_features(dataset: Dataset) -> np.ndarray:
    """Return the training split's columns, or its pixels divided by 255, as (rows, values)."""
    inputs = dataset.train.inputs
    if not isinstance(inputs, np.ndarray):
        images = []
        for row in range(len(inputs)):
            images.append(inputs.read_pixels(row))
            if images[-1].shape != images[0].shape or images[-1].size > _MAX_PIXEL_VALUES:
                raise WermError(
                    "supervision.mechanism fits a model to the pixels, so it needs images of one "
                    f"size, up to 64×64, but {inputs.get_path(row)} has shape {images[-1].shape}."
                )
        inputs = np.stack(images)
    return inputs.reshape(len(inputs), -1) / np.float32(1 if dataset.is_table else 255)
