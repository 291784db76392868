"""The weight functions."""

from functools import partial

import density_ratio
import numpy as np
import pandas as pd
from sklearn.utils import compute_sample_weight
from timing import call_peer

import werm
from cases import register_case


@register_case("`class_weights`", "{:,} rows, 20 classes", 1000, 5_000_000)
def prepare_class_weights(row_count, _):
    y, target = np.random.default_rng(0).integers(20, size=row_count), dict.fromkeys(range(20), 1)
    return {
        "werm": lambda: werm.class_weights(y, target),
        "scikit-learn": lambda: compute_sample_weight("balanced", y),
    }


@register_case("`strata_weights`", "{:,} rows of text", 1000, 1_000_000)
def prepare_strata_weights(row_count, _):
    target = {f"region {number}": 1 for number in range(40)}
    strata = pd.Series(np.random.default_rng(0).choice(list(target), row_count))
    return {
        "werm": lambda: werm.strata_weights(strata, target),
        "scikit-learn": lambda: compute_sample_weight("balanced", strata),
    }


def simulate_follow_up(row_count):
    """Return the observed times, whether each is an event, and the features."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(row_count, 8))
    event, censoring = generator.exponential(np.exp([X[:, 0] / 2, 1 + X[:, 1] / 2]))
    return np.minimum(event, censoring), event <= censoring, X


@register_case("`censoring_weights`", "{:,} rows", 1000, 1_000_000)
def prepare_censoring_weights(row_count, _):
    time, event, _ = simulate_follow_up(row_count)
    return {
        "werm": lambda: werm.censoring_weights(time, event),
        "scikit-survival": lambda: call_peer("compute_kaplan_meier_weights", time, event),
    }


@register_case("the same, given X", "{:,} rows, 8 columns", 1000, 20_000)
def prepare_conditional_weights(row_count, _):
    time, event, X = simulate_follow_up(row_count)
    return {
        "werm": lambda: werm.censoring_weights(time, event, X),
        "scikit-survival": lambda: call_peer("compute_cox_weights", time, event, X),
    }


@register_case("`density_ratio_weights`", "{:,} rows, 8 columns", 500, 20_000)
def prepare_density_ratio_weights(row_count, _):
    distributions = density_ratio.build_normal(8), density_ratio.build_normal(8, 0.2, 0.85)
    problem = density_ratio.Problem(*distributions, row_count, row_count // 2)
    X, X_target, true_ratio = density_ratio.draw_samples(problem, seed=0)
    methods, names = density_ratio.build_methods(), ["werm", "skada 1/logistic", "skada KLIEP"]
    if row_count < 1000:
        names.append("densratio uLSIF")
    calls = {name: partial(methods[name], X, X_target) for name in names}
    return calls | {"error": lambda weights: density_ratio.compute_error(weights, true_ratio)}
