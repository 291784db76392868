"""Measure PU-SMI's estimate, independence test and projection on simulations with known answers."""

import numpy as np
from scipy.stats import norm
from sklearn.decomposition import PCA
from timing import create_parser, print_header, print_row

import werm

PRIOR = 0.3


def sample_pu_labels(y: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Return a mask of `count` random positives."""
    return np.isin(np.arange(len(y)), generator.permutation(np.flatnonzero(y))[:count])


def simulate_sample(
    seed: int, row_count: int, labelled_count: int, mean: float = 0, std: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return five normal columns and PU labels. The positives' first has `mean` and `std`."""
    generator = np.random.default_rng(seed)
    X, y = generator.normal(size=(row_count, 5)), generator.random(row_count) < PRIOR
    X[y, 0] = X[y, 0] * std + mean
    return X, sample_pu_labels(y, labelled_count, generator)


def compute_true_smi(separation: float) -> float:
    x = np.linspace(-10, 10 + separation, 10_001)
    positive = norm.pdf(x - separation)
    marginal = PRIOR * positive + (1 - PRIOR) * norm.pdf(x)
    return PRIOR / (1 - PRIOR) / 2 * np.trapezoid((positive - marginal) ** 2 / marginal, x)


def print_estimates(max_repeats: int) -> None:
    print_header([], ["Separation (sd)", "True SMI", "Estimate, mean ± sd"])
    for separation in (0, 1, 2, 5):
        estimates = [
            werm.pu_smi(*simulate_sample(seed, 2000, 200, separation), prior=PRIOR, seed=seed)
            for seed in range(min(20, max_repeats))
        ]
        summary = f"{np.mean(estimates):.3f} ± {np.std(estimates):.3f}"
        print_row(separation, f"{compute_true_smi(separation):.3f}", summary)


def print_rejection_rates(max_repeats: int) -> None:
    print_header(["Positives"], ["Repeats", "p ≤ 0.05", "p ≤ 0.01"])
    for name, repeats, distribution in [
        ("like the negatives", 1000, {}),
        ("shifted by 1 sd", 100, {"mean": 1}),
        ("shifted by 2 sd", 100, {"mean": 2}),
        ("3 times the sd", 100, {"std": 3}),
    ]:
        p_values = []
        for seed in range(min(repeats, max_repeats)):
            sample = simulate_sample(seed, 150, 25, **distribution)
            p_values.append(werm.pu_independence_test(*sample, permutations=199, seed=seed).p_value)
        rates = (f"{np.mean(np.array(p_values) <= level):.1%}" for level in (0.05, 0.01))
        print_row(name, f"{len(p_values):,}", *rates)


def print_subspace_recovery(max_repeats: int) -> None:
    """Print the proportion of each projection that lies in the informative columns."""
    print_header(["Positive where"], ["Dimensions", "PU-SMI", "PCA"])
    for name, dimensions, is_positive in [
        ("x₁ > 0.5", 1, lambda X: X[:, 0] > 0.5),
        ("x₁² > 1", 1, lambda X: X[:, 0] ** 2 > 1),
        ("x₁·x₂ > 0.2", 2, lambda X: X[:, 0] * X[:, 1] > 0.2),
    ]:
        proportions = []
        for seed in range(min(10, max_repeats)):
            generator = np.random.default_rng(seed)
            X = generator.normal(size=(2000, 20))
            labels = sample_pu_labels(is_positive(X), 200, generator)
            projection = werm.pu_smi_projection(X, labels, dimensions=dimensions, seed=seed)
            bases = projection.components, PCA(dimensions).fit(X).components_
            proportions.append([np.square(b[:, :dimensions]).sum() / dimensions for b in bases])
        print_row(name, dimensions, *(f"{mean:.2f}" for mean in np.mean(proportions, 0)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--max-repeats", type=int, default=1000, help="of each simulation")
    max_repeats = parser.parse_args().max_repeats
    for print_table in (print_estimates, print_rejection_rates, print_subspace_recovery):
        print_table(max_repeats)
        print()


if __name__ == "__main__":
    main()
