"""`dataset=toy`: class shift on [0, 1], where the exact risk is known (Vogel et al. 2020).

The positives have the density (1 + α)·x^α, and the negatives (1 + β)·(1 − x)^β.
"""

from pathlib import Path

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.optimize import brentq

from werm.data.dataset import Dataset, build_table_split, from_table
from werm.utils.types import OpenProportion


def generate_toy(
    data_dir: Path,
    *,
    alpha: PositiveFloat,
    beta: PositiveFloat,
    prior: OpenProportion,
    train_prior: OpenProportion,
    pool: PositiveInt,
    cells: PositiveInt,
) -> Dataset:
    """Generate both splits deterministically, so that they add no sampling error to all seeds.

    Args:
        alpha, beta: the exponents of the two densities.
        prior, train_prior: the proportion of positives in the target and in the training split.
        pool: the number of training rows, which are evenly spaced quantiles of each class.
        cells: the number of equal intervals of [0, 1]. The test split has each one's midpoint once
            for each class, weighted by its probability.
    """

    def compute_risk(threshold: float) -> float:
        return prior * threshold ** (1 + alpha) + (1 - prior) * (1 - threshold) ** (1 + beta)

    def compute_risk_derivative(x: float) -> float:
        return prior * (1 + alpha) * x**alpha - (1 - prior) * (1 + beta) * (1 - x) ** beta

    positive_count = round(pool * train_prior)
    class_sizes = [pool - positive_count, positive_count]
    negative_quantiles, positive_quantiles = ((np.arange(n) + 0.5) / n for n in class_sizes)
    x = np.append(
        1 - negative_quantiles ** (1 / (1 + beta)), positive_quantiles ** (1 / (1 + alpha))
    )
    train = build_table_split(x[:, None], np.repeat([0, 1], class_sizes))

    edges = np.linspace(0, 1, cells + 1)
    midpoints = (edges[:-1] + edges[1:]) / 2
    masses = (prior - 1) * np.diff((1 - edges) ** (1 + beta)), prior * np.diff(edges ** (1 + alpha))
    test = build_table_split(
        np.tile(midpoints, 2)[:, None], np.repeat([0, 1], cells), np.concatenate(masses)
    )
    proportions = {"negative": 1 - prior, "positive": prior}
    return from_table(
        train, test, proportions, bayes_error=compute_risk(brentq(compute_risk_derivative, 0, 1))
    )
