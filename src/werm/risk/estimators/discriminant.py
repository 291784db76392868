"""Linear discriminant analysis (LDA) for a target with other class or stratum proportions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from werm.errors import WermError
from werm.risk.estimators.auto import build_auto_rewrite
from werm.risk.estimators.shift import build_class_shift_rewrite, build_strata_shift_rewrite
from werm.risk.observed import Observed
from werm.risk.rewrite import Discriminant, Rewrite
from werm.utils.types import Proportion


def build_lda_rewrite(
    observed: Observed,
    *,
    shares: Literal["auto", "class", "strata"] = "auto",
    shrinkage: Proportion = 0.1,
    pooled: bool = True,
    calibrated: bool = True,
) -> Rewrite:
    """Weight the rows to the target, and have the solver fit LDA in place of minimising the risk.

    Args:
        observed: Rows with class labels.
        shares: Which of the target's proportions to use. "auto" follows `build_auto_rewrite`.
        shrinkage: As in `Discriminant`, like `pooled` and `calibrated`.

    Returns:
        The weighted risk, with `discriminant`.
    """
    observed.count_labels()
    builders: dict[str, Callable[[Observed], Rewrite]] = {
        "auto": build_auto_rewrite,
        "class": build_class_shift_rewrite,
        "strata": build_strata_shift_rewrite,
    }
    if observed.label_meaning.label_type.needs_unlabelled_rows:
        raise WermError("estimator=lda needs class labels. For PU labels, use estimator=nnpu.")
    return replace(
        builders[shares](observed),
        discriminant=Discriminant(shrinkage, pooled, calibrated),
        needs_loss="log_odds",
        # The excess-risk bound holds for a minimiser of the weighted risk.
        known_weights=False,
    )
