import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize(("effect", "is_constant"), [(0, True), (0.7, False)])
@pytest.mark.slow
def test_rare_class_model_is_constant_only_without_a_ranking(
    run_train, tmp_path, effect, is_constant
):
    labels = np.where(np.arange(2000) < 80, "rare", "common")
    x = np.random.default_rng(0).uniform(-1, 1, 2000)
    x[:80] = effect + (1 - effect) * x[:80]
    pd.DataFrame({"x": x, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    result = run_train(f"dataset=table dataset.path={tmp_path}/t.csv dataset.label=y fit.steps=60")
    assert result.results.validation_recall.item() == 0
    assert result.results.is_constant.item() == is_constant
    assert ("the classifier is constant" in " ".join(result.out.split())) == is_constant
