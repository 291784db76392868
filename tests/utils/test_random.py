import numpy as np
import pytest

import werm

X, FLAGS = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3 == 0
CALLS = {
    "density_ratio_weights": lambda seed: werm.density_ratio_weights(X, X, seed=seed),
    "estimate_class_shares": lambda seed: werm.estimate_class_shares(X, FLAGS, X, seed=seed),
    "estimate_prior": lambda seed: werm.estimate_prior(X, FLAGS, seed=seed),
    "pu_independence_test": lambda seed: werm.pu_independence_test(X, FLAGS, seed=seed),
    "pu_smi": lambda seed: werm.pu_smi(X, FLAGS, prior=0.5, seed=seed),
    "pu_smi_projection": lambda seed: werm.pu_smi_projection(X, FLAGS, prior=0.5, seed=seed),
}


@pytest.mark.parametrize("seed", [-1, 0.5, "one"])
@pytest.mark.parametrize("name", CALLS)
def test_invalid_seed_is_rejected(name, seed):
    with pytest.raises(werm.WermError, match="Give a non-negative integer"):
        CALLS[name](seed)


def test_numpy_integer_seed_equals_int_seed():
    assert CALLS["pu_smi"](np.int64(3)) == CALLS["pu_smi"](3)
