"""Measure `werm.estimate_prior` on small tables, rare positives and overlapping classes.

Each repeat draws new labelled positives, and for a simulation new rows too.
"""

import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from timing import create_parser, print_header, print_row

import werm
from werm.errors import PriorWarning

# The features, and whether each row is positive.
Sample = tuple[pd.DataFrame, np.ndarray]
DrawSample = Callable[[np.random.Generator], Sample]


class Case(NamedTuple):
    name: str
    draw_sample: DrawSample
    labelled_count: int
    is_case_control: bool = False


@cache
def load_sklearn_table(name: str) -> Sample:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return pd.DataFrame(X), y


def draw_real_table(
    name: str,
    is_positive: Callable,
    generator: np.random.Generator,
    max_positives: int | None = None,
) -> Sample:
    X, y = load_sklearn_table(name)
    y = is_positive(y)
    positives = generator.permutation(np.flatnonzero(y))[:max_positives]
    rows = np.concatenate([positives, np.flatnonzero(~y)])
    return X.iloc[rows], y[rows]


def draw_corrupted(draw_sample: DrawSample, generator: np.random.Generator) -> Sample:
    """Remove a fifth of the values, and add ten noise columns and an irrelevant category."""
    X, y = draw_sample(generator)
    X = X.mask(generator.random(X.shape) < 0.2)
    noise = {f"noise {i}": generator.lognormal(size=len(y)) * 10.0**i for i in range(10)}
    return X.assign(**noise, town=generator.choice(list("abcdef"), len(y))), y


def draw_gaussians(
    row_count: int, prior: float, separation: float, generator: np.random.Generator
) -> Sample:
    """Draw ten columns. The class means are `separation` sd apart, along three of them."""
    X, y = generator.normal(size=(row_count, 10)), generator.random(row_count) < prior
    X[y, :3] += separation / np.sqrt(3)
    return pd.DataFrame(X), y


def draw_rule_table(generator: np.random.Generator) -> Sample:
    """Draw rows that are positive if a category and two of twenty numbers meet a condition."""
    X = pd.DataFrame(generator.normal(size=(3000, 20)))
    X = X.assign(category=generator.choice(list("abcd"), 3000))
    return X, (X.category.isin(["a", "b"]) & (X[0] > 0) & (X[1].abs() < 1)).to_numpy()


draw_malignant = partial(draw_real_table, "breast_cancer", lambda y: y == 0)
draw_digits = partial(draw_real_table, "digits")
draw_diabetes = partial(draw_real_table, "diabetes", lambda y: y > 183)

CASES = [
    Case("iris, virginica", partial(draw_real_table, "iris", lambda y: y == 2), 20),
    Case("wine, first cultivar", partial(draw_real_table, "wine", lambda y: y == 0), 20),
    Case("breast cancer, malignant", draw_malignant, 50),
    Case("the same, corrupted", partial(draw_corrupted, draw_malignant), 50),
    Case("digits, even", partial(draw_digits, lambda y: y % 2 == 0), 100),
    Case("digits, 3", partial(draw_digits, lambda y: y == 3), 30),
    Case("digits, a few 7s", partial(draw_digits, lambda y: y == 7, max_positives=50), 25),
    Case("Gaussians 5 sd apart", partial(draw_gaussians, 500, 0.3, 5), 40),
    Case("the same, separate P", partial(draw_gaussians, 500, 0.3, 5), 40, is_case_control=True),
    Case("rare, 6 sd apart", partial(draw_gaussians, 10_000, 0.01, 6), 30),
    Case("rare, 4 sd apart", partial(draw_gaussians, 10_000, 0.01, 4), 30),
    Case("a rule with a category", draw_rule_table, 100),
    Case("overlap: diabetes, top third", draw_diabetes, 50),
    Case("overlap: rare, 2 sd apart", partial(draw_gaussians, 10_000, 0.01, 2), 30),
    Case("overlap: 3 sd apart", partial(draw_gaussians, 2000, 0.3, 3), 200),
    Case("overlap: 2 sd apart", partial(draw_gaussians, 2000, 0.3, 2), 200),
    Case("overlap: 1 sd apart", partial(draw_gaussians, 2000, 0.3, 1), 200),
    Case("no signal", partial(draw_gaussians, 1000, 0.3, 0), 50),
]
COLUMN_FORMATS = {
    **dict.fromkeys(["Rows", "Labelled"], ",.0f"),
    **dict.fromkeys(["π", "Estimate", "MAE", "Width"], ".3f"),
    **dict.fromkeys(["Covered", "Bound only", "Uninformative"], ".0%"),
    "Seconds": ".1f",
}


def run_trial(case: Case, seed: int) -> dict[str, float]:
    generator = np.random.default_rng(seed)
    X, y = case.draw_sample(generator)
    start_time = time.process_time()
    if case.is_case_control:
        X_other, y_other = case.draw_sample(generator)
        positives = X_other[y_other][: case.labelled_count]
        result = werm.estimate_prior(X, positives=positives, seed=seed)
    else:
        labelled_rows = generator.permutation(np.flatnonzero(y))[: case.labelled_count]
        result = werm.estimate_prior(X, np.isin(np.arange(len(y)), labelled_rows), seed=seed)
    return {
        "Rows": len(y),
        "Labelled": case.labelled_count,
        "π": y.mean(),
        "Estimate": float(result),
        "MAE": abs(float(result) - y.mean()),
        "Width": result.high - result.low,
        "Covered": result.low <= y.mean() <= result.high,
        "Bound only": result.upper_bound_only,
        "Uninformative": not result.informative,
        "Seconds": time.process_time() - start_time,
    }


def print_coverage(seeds: range) -> None:
    """Print how often the interval covers the population's prior of 0.3, by class separation."""
    print_header([], ["Separation, sd", "Covered", "Bound only", "Estimate", "Width"])
    for separation in (0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6):
        rows = []
        for seed in seeds:
            generator = np.random.default_rng([seed, round(10 * separation)])
            y = generator.random(2000) < 0.3
            X = generator.normal(size=(2000, 5)) + separation * y[:, None] * np.eye(5)[0]
            result = werm.estimate_prior(X, y & (y.cumsum() <= 100), seed=seed)
            is_covered, width = result.low <= 0.3 <= result.high, result.high - result.low
            rows.append([is_covered, result.upper_bound_only, result.prior, width])
        print_row(separation, *map(format, np.mean(rows, axis=0), [".0%", ".0%", ".3f", ".3f"]))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--coverage", action="store_true", help="vary the classes' separation")
    options = parser.parse_args()
    warnings.simplefilter("ignore", PriorWarning)

    seeds = range(options.first_seed, options.first_seed + options.repeats)
    if options.coverage:
        print_coverage(seeds)
        return
    print_header(["Table"], COLUMN_FORMATS)
    for case in CASES:
        if options.only in case.name:
            means = pd.DataFrame([run_trial(case, seed) for seed in seeds]).mean()
            print_row(case.name, *(format(means[c], spec) for c, spec in COLUMN_FORMATS.items()))


if __name__ == "__main__":
    main()
