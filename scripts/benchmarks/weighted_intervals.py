"""Measure how often the held-out intervals cover the population's error, in biased samples.

Each sample is drawn from California's schools (`apipop` of R's survey package, as a CSV file), with
a probability that rises with the proportion of subsidised meals and is higher for high schools. The
true value is the fitted model's error on the whole population.

    python scripts/benchmarks/weighted_intervals.py apipop.csv --samples 200
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from werm import ShiftClassifier, ShiftRegressor

FEATURES = ["stype", "meals", "ell", "avg.ed", "full", "enroll"]
SAMPLE_SIZE = 300
HIGH_SCORE = 700


def measure_errors(model: Any, X: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    """Return the true value of each metric."""
    if y.dtype == bool:
        return {"error": np.mean(model.predict(X) != y)}
    errors = np.abs(model.predict(X) - y)
    return {"rmse": np.sqrt(np.mean(errors**2)), "mae": errors.mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("population", type=Path)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--network", action="store_true", help="in place of linear learners")
    options = parser.parse_args()

    schools = pd.read_csv(options.population).dropna(subset=FEATURES)
    X, scores = schools[FEATURES], schools["api00"]
    propensities = (np.exp(0.025 * X["meals"]) * np.where(X["stype"] == "H", 3, 1)).to_numpy()
    probabilities = propensities * SAMPLE_SIZE / propensities.sum()
    margins = {"stype": X["stype"].value_counts().to_dict(), "meals": X["meals"].mean()}
    tasks = [
        (ShiftRegressor, Ridge(), scores),
        (ShiftClassifier, LogisticRegression(), scores > HIGH_SCORE),
    ]
    results = defaultdict(list)
    for seed in range(options.samples):
        rows = np.random.default_rng(seed).random(len(X)) < probabilities
        weightings = {
            "none": (None, None),
            "design weights": (None, 1 / probabilities[rows]),
            "margins": (margins, None),
        }
        for name, (target, weights) in weightings.items():
            for estimator_type, learner, y in tasks:
                model = estimator_type(
                    target,
                    learner=None if options.network else learner,
                    group="none",
                    random_state=seed,
                )
                model.fit(X[rows], y[rows], sample_weight=weights)
                for metric, true_value in measure_errors(model, X, y).items():
                    value, low, high = model.estimates_[metric]
                    results[name, metric].append(
                        (true_value, value, high - low, low <= true_value <= high)
                    )
    means = {key: np.mean(values, axis=0) for key, values in results.items()}
    table = pd.DataFrame(means, index=["true", "estimate", "width", "coverage"]).T
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
