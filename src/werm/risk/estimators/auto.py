"""Selection of an estimator from the type of the labels and the known proportions."""

from dataclasses import replace
from functools import partial

from werm.errors import WermError
from werm.risk.estimators import censoring, pu, shift, weak
from werm.risk.observed import NEGATIVE, POSITIVE, Observed
from werm.risk.rewrite import Rewrite
from werm.risk.weighting import build_reweighted_rewrite

# Fewer negatives would get almost no weight, and could all be held out in one fold.
_MIN_NEGATIVE_COUNT = 10


def build_auto_rewrite(observed: Observed, *, prior: pu.Prior = None) -> Rewrite:
    """Build the risk that suits the sample.

    Args:
        observed: Any sample with class labels, PU labels, real targets or censored times.
        prior: The target's proportion of positives, or how to obtain it.

    Returns:
        For PU labels or a given `prior`, nnPU, or PNU if there are at least 10 labelled negatives.
        Otherwise ERM, with censoring weights if the labels are censored. Each is weighted to the
        target's margins, sample, strata or classes, whichever is known.
    """
    has_true_labels = prior is None and not observed.label_meaning.label_type.needs_unlabelled_rows
    if observed.population:
        rows = observed.labelled if has_true_labels else observed.get_all_rows()
        estimator = partial(build_auto_rewrite, prior=prior)
        return build_reweighted_rewrite(observed, observed.weight_to_population(rows), estimator)
    if has_true_labels:
        if observed.follow_up:
            # The censoring curve is estimated after the rows are weighted to the strata.
            reweighted = shift.weight_to_strata(observed)
            return build_reweighted_rewrite(observed, reweighted, censoring.build_ipcw_rewrite)
        if observed.has_stratum_shares and not observed.drawn_by_label:
            return shift.build_strata_shift_rewrite(observed)
        if observed.has_class_shares:
            return shift.build_class_shift_rewrite(observed)
        return shift.build_uniform_rewrite(observed)
    if observed.follow_up or not observed.class_names:
        raise WermError("estimator.prior is for PU labels, and these labels are numbers or times.")

    uses_strata = observed.has_stratum_shares and observed.unlabelled_strata is not None
    nnpu = pu.build_nnpu_rewrite(observed, prior=prior, strata=uses_strata)
    negative_count, prior = len(observed.of_class(NEGATIVE)), nnpu.get_prior()
    if uses_strata or negative_count < _MIN_NEGATIVE_COUNT:
        return nnpu
    # PN and PU both estimate the negatives' risk, and are combined by inverse-variance weighting.
    pn_variance = (1 - prior) ** 2 / negative_count
    pu_variance = prior**2 / len(observed.of_class(POSITIVE)) + 1 / len(observed.unlabelled)
    mix = pn_variance / (pn_variance + pu_variance)
    pnu = weak.build_pnu_rewrite(observed, mix=mix, prior=prior)
    return replace(pnu, prior_interval=nnpu.prior_interval, metrics=nnpu.metrics)


def build_raking_rewrite(
    observed: Observed, *, prior: pu.Prior = None, cap: float | None = None
) -> Rewrite:
    """Calibrate the row weights to the target's margins, assuming that they explain the selection.

    Args:
        observed: Any sample of `build_auto_rewrite`, with a `population`.
        prior: For PU labels, the target's proportion of positives, or how to obtain it.
        cap: The maximum importance weight, or None. Capped weights no longer meet the margins.

    Returns:
        The risk of `build_auto_rewrite`, with the calibrated weights.

    References:
        Deville and Särndal 1992.
    """
    if observed.population is None:
        raise WermError(
            "estimator=raking needs the target's margins. Give dataset.target a table with the "
            "columns variable, level and share, or give a sample as dataset.target_path."
        )
    rewrite = build_auto_rewrite(observed, prior=prior)
    if cap is not None and not rewrite.is_diagonal:
        raise WermError("estimator.cap does not apply to PU labels. Use dataset.bounds.")
    return shift.apply_cap(rewrite, cap, observed)
