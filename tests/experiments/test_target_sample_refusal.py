"""Estimators that need a target sample reject a user's table without one."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("estimator", ["density_ratio", "kliep", "class_estimated"])
@pytest.mark.parametrize(
    ("blank_count", "line"),
    [(0, ""), (40, ""), (0, "supervision=target_sample supervision.size=50")],
)
def test_user_table_is_not_its_own_target(run_train, tmp_path, estimator, blank_count, line):
    x = np.random.default_rng(0).normal(size=300)
    labels = np.where(np.arange(300) < blank_count, "", np.where(x > 0, "cat", "dog"))
    pd.DataFrame({"x": x, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    base = f"dataset=table dataset.path={tmp_path}/t.csv dataset.label=y"
    result = run_train(f"{base} estimator={estimator} {line}")
    assert (result.status, result.results) == (2, None)
    assert "werm.density_ratio_weights(X, X_target)" in " ".join(result.err.split())
