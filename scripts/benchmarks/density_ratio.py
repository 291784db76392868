"""Measure the error of estimated density ratios against known ones, for werm and its peers.

It needs `make peers`. werm's default method was designed on the development problems only.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp
from timing import call_peer, create_parser, read_clock

import werm

Method = Callable[[np.ndarray, np.ndarray], np.ndarray]


class IndependentColumns:
    """The product of one SciPy distribution for each column."""

    def __init__(self, *distributions: Any) -> None:
        self.distributions = distributions

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        return np.column_stack([d.rvs(size, random_state=random_state) for d in self.distributions])

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        log_densities = (
            getattr(distribution, "logpdf", None) or distribution.logpmf
            for distribution in self.distributions
        )
        return sum(log(column) for log, column in zip(log_densities, x.T, strict=True))


class NormalMixture:
    """A mixture of normal distributions with unit variance."""

    def __init__(self, centres: Any, proportions: list[float]) -> None:
        self.centres, self.proportions = np.array(centres, float), proportions

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        return random_state.normal(random_state.choice(self.centres, size, p=self.proportions))

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return logsumexp(-np.square(x[:, None] - self.centres).sum(-1) / 2, 1, self.proportions)


class Problem(NamedTuple):
    training: Any
    target: Any
    row_count: int = 1000
    target_row_count: int = 300


def build_normal(
    column_count: int, mean: Any = 0.0, sd: Any = 1.0, correlation: float = 0.0
) -> Any:
    matrix = correlation + (1 - correlation) * np.eye(column_count)
    return stats.multivariate_normal(np.full(column_count, mean), matrix * np.outer(sd, sd))


def build_mixed_columns(age: float, income: float, member: float) -> IndependentColumns:
    return IndependentColumns(
        stats.norm(age, 12), stats.lognorm(0.6, scale=income), stats.bernoulli(member)
    )


TWO_CENTRES, FOUR_CENTRES = [[-2, 0], [2, 0]], 3 * np.eye(4, 6)
PROBLEMS = {
    "development": {
        "mean, 2 columns": Problem(build_normal(2), build_normal(2, 0.5)),
        "mean, 10 columns": Problem(build_normal(10), build_normal(10, 0.25), 1000, 1000),
        "narrower, 1 column": Problem(build_normal(1), build_normal(1, 0.5, 0.5), 500, 500),
        "narrower, 5 columns": Problem(build_normal(5), build_normal(5, 0.2, 0.8)),
        "two clusters": Problem(
            NormalMixture(TWO_CENTRES, [0.85, 0.15]), NormalMixture(TWO_CENTRES, [0.4, 0.6])
        ),
        "skewed": Problem(
            IndependentColumns(*[stats.gamma(2)] * 3), IndependentColumns(*[stats.gamma(2.6)] * 3)
        ),
        "no shift, 5 columns": Problem(build_normal(5), build_normal(5)),
    },
    "report": {
        "mean, 1 column": Problem(build_normal(1), build_normal(1, 0.8)),
        "mean, 5 columns": Problem(build_normal(5), build_normal(5, 0.4), 1000, 100),
        "mean, 1 of 20 columns": Problem(build_normal(20), build_normal(20, np.eye(20)[0])),
        "mean, 50 columns": Problem(build_normal(50), build_normal(50, 0.1)),
        "narrower, 2 columns": Problem(build_normal(2), build_normal(2, [0.7, 0], [0.6, 0.8])),
        "correlated, 4 columns": Problem(build_normal(4), build_normal(4, 0, 0.8, 0.4)),
        "four clusters": Problem(
            NormalMixture(FOUR_CENTRES, [0.6, 0.25, 0.1, 0.05]),
            NormalMixture(FOUR_CENTRES, [0.25] * 4),
        ),
        "heavy tails": Problem(
            IndependentColumns(*[stats.t(3)] * 3), IndependentColumns(*[stats.t(3, 0.6)] * 3)
        ),
        "bounded": Problem(
            IndependentColumns(*[stats.uniform()] * 3),
            IndependentColumns(*[stats.beta(2, 1.5)] * 3),
        ),
        "age, income, flag": Problem(
            build_mixed_columns(40, 30_000, 0.2), build_mixed_columns(46, 38_000, 0.4)
        ),
        "no shift, 10 columns": Problem(build_normal(10), build_normal(10)),
    },
}


def build_methods() -> dict[str, Method]:
    """The peers get scaled columns and their defaults. skada's KLIEP needs candidate widths."""
    import densratio

    def add_standardisation(method: Method) -> Method:
        return lambda x, t: method(*((rows - x.mean(0)) / x.std(0) for rows in (x, t)))

    def wrap_skada(name: str, **arguments: Any) -> Method:
        return partial(call_peer, "compute_skada_weights", name, arguments)

    def wrap_densratio(name: str) -> Method:
        return lambda x, t: densratio.densratio(t, x, name, verbose=False).compute_density_ratio(x)

    logistic = wrap_skada("Discriminator")
    peers = {
        "skada logistic": logistic,
        # skada 0.6.0's discriminator returns the reciprocal of the ratio.
        "skada 1/logistic": lambda x, target: 1 / logistic(x, target),
        "skada Gaussian": wrap_skada("Gaussian"),
        "skada KDE": wrap_skada("Density"),
        "skada KLIEP": wrap_skada("KLIEP", gamma=[0.01, 0.1, 1], random_state=0),
        "skada KMM": wrap_skada("KMM"),
        "densratio uLSIF": wrap_densratio("uLSIF"),
        "densratio KLIEP": wrap_densratio("KLIEP"),
    }
    return {
        "werm": werm.density_ratio_weights,
        "werm KLIEP": lambda x, target: werm.density_ratio_weights(x, target, method="kliep"),
        **{name: add_standardisation(method) for name, method in peers.items()},
        "no weights": lambda x, target: np.ones(len(x)),
    }


def draw_samples(problem: Problem, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the training rows, the target rows, and the true ratio at the training rows."""
    generator = np.random.default_rng(seed)
    row_count, target_count = problem.row_count, problem.target_row_count
    x = problem.training.rvs(row_count, generator).reshape(row_count, -1)
    target = problem.target.rvs(target_count, generator).reshape(target_count, -1)
    np.random.seed(seed)  # noqa: NPY002 (densratio draws from the global generator)
    return x, target, np.exp(problem.target.logpdf(x) - problem.training.logpdf(x))


def compute_error(weights: np.ndarray, true_ratio: np.ndarray) -> float:
    """Return the root mean squared error, with both scaled to mean 1."""
    return float(np.std(weights / weights.mean() - true_ratio / true_ratio.mean()))


def measure_method(problem: Problem, method: Method, seed: int) -> tuple[float, float]:
    """Return the error of the weights, and the CPU seconds."""
    x, target, true_ratio = draw_samples(problem, seed)
    start_time = read_clock(cpu_time=True)
    weights = method(x, target)
    return compute_error(weights, true_ratio), read_clock(cpu_time=True) - start_time


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--problems", choices=PROBLEMS, default="report")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = pd.DataFrame(
        [
            (title, name, *measure_method(problem, method, seed))
            for title, problem in PROBLEMS[options.problems].items()
            for name, method in build_methods().items()
            for seed in range(options.seeds)
        ],
        columns=["problem", "method", "error", "seconds"],
    )
    table = runs.pivot_table("error", "problem", "method", sort=False)
    table.loc["mean"] = table.mean()
    table.loc["CPU seconds per fit"] = runs.groupby("method").seconds.mean()
    print(table.to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
