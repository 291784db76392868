"""A risk that is rewritten in terms of the observed groups, and the sums that evaluate it.

With a mixing matrix M, row weights w and scores g, the partial risk of class k is

    r_k = Σ_j M[j, k] · mean over the rows i of group j of (w_i · loss(g(x_i), k))

and the risk is Σ_k r_k.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from werm.errors import WermError
from werm.risk.correction import Correction
from werm.risk.losses import (
    Loss,
    LossFunction,
    Margin,
    compute_negated_loss,
    gives_log_odds,
    is_symmetric,
    squared,
)
from werm.stats.proportions import parse_prior
from werm.stats.weights import effective_sample_size
from werm.utils.messages import format_items

# An additional term of the risk, from the loss and a batch's scores and rows, both split by group.
Term = Callable[[LossFunction, Sequence[Tensor], Sequence[Tensor]], Tensor]

# The attributes of `Rewrite` that have one value for each row.
_ROW_FIELDS = ("rows", "groups", "weights", "targets", "soft_labels")


class Refresh(NamedTuple):
    """A schedule for replacing the groups and weights during training, from the model's scores.

    Attributes:
        times: When to refresh, as fractions of the training steps.
        rewrite: Maps the completed fraction and the scores of the initial rewrite's rows, shape
            (rows, outputs), to the next rewrite. That must have the same rows, and a diagonal M
            only if the initial one has. Batches are still sampled by the initial groups.
        retained_weight: After the first refresh, the initial risk stays in the objective with this
            weight and its own correction. It needs a two-dimensional M.
        reads_labels: Whether `rewrite` fits something to the labels. It then gets a third argument,
            a mask of shape (rows,) that is false for the rows that cross-validation holds out.
        is_warm_up: Whether the initial risk only initialises the method, so that cross-validation
            cannot keep a model from before the first refresh.
    """

    times: tuple[float, ...]
    rewrite: Callable[..., "Rewrite"]
    retained_weight: float = 0.0
    reads_labels: bool = False
    is_warm_up: bool = False


class PriorInterval(NamedTuple):
    """The 95% interval of an estimated prior.

    Attributes:
        is_upper_bound: Whether only an upper bound is identified.
        is_unknown: Whether there is no estimate. `Rewrite.prior` then serves only to train a
            ranking, and `low` is the labelled proportion, which is 0 in case-control data.
    """

    low: float
    high: float
    is_upper_bound: bool
    is_unknown: bool = False


class Discriminant(NamedTuple):
    """The regularisation of linear discriminant analysis.

    Attributes:
        shrinkage: The covariance is mixed with its mean variance times the identity, with this
            weight from 0 to 1.
        pooled: Whether the class means are shrunk towards each other, by empirical Bayes.
        calibrated: Whether the logits are scaled down to fit held-out rows.
    """

    shrinkage: float
    pooled: bool
    calibrated: bool


@dataclass(frozen=True)
class Rewrite:
    """A risk as a mixing matrix M and row weights w. Every estimator returns one.

    The risk is Σ_k r_k, where r_k = Σ_j M[j, k] · mean over group j of (w_i · loss(g(x_i), k)).
    With two classes, the columns of M are (negative, positive). A row of the data set can belong to
    several groups. `Rewrite.of_groups` is the usual constructor.

    Attributes:
        rows: Indices into the training split, shape (n,).
        groups: The group j of each row, shape (n,).
        mixing: M, shape (groups, classes). If group j is class j, its diagonal, shape (classes,).
        weights: w, shape (n,), or None for 1.
        correction: The non-negative correction, or None for the unbiased risk.
        targets: Real targets for regression, shape (n,), with one group and M = [1].
        offsets: Added to the logits in training only, shape (classes,).
        term: Added to the risk, as `term(loss, scores, rows)`, where `scores` and `rows` have one
            tensor per group. It needs a two-dimensional M, so that each group has a batch quota.
        refresh: A `Refresh(times, rewrite)` that replaces the groups and weights during training.
        known_weights: Whether the weights follow from known proportions, as the excess-risk bound
            assumes.
        needs_loss: The type of loss that the rewrite is valid for, or None for any.
        prior: The proportion of positives that M assumes. Validation on PU labels uses it, and it
            is copied to `metrics` unless `is_prior_unknown`.
        prior_interval: The uncertainty of `prior`, if it was estimated.
        metrics: Additional columns of the run's results. They do not affect training or validation.
        derived: Maps the metrics of the finished run to additional metrics.
        soft_labels: Probabilities q of the positive class, shape (n,), for a two-dimensional M with
            two columns. A row's loss is multiplied by 1 − q against class 0, and by q against 1.
        threshold: Maps the trained model's binary scores of `rows`, shape (n,), to a decision
            threshold, which is subtracted from the bias of its output layer.
        discriminant: If given, the solver fits linear discriminant analysis to the weighted classes
            of a diagonal M, and does not minimise the risk.
    """

    rows: np.ndarray
    groups: np.ndarray
    mixing: np.ndarray
    weights: np.ndarray | None = None
    correction: Correction | None = None
    targets: np.ndarray | None = None
    offsets: np.ndarray | None = None
    term: Term | None = None
    refresh: Refresh | None = None
    known_weights: bool = False
    needs_loss: Literal["symmetric", "log_odds", "squared"] | None = None
    prior: float | None = None
    prior_interval: PriorInterval | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    derived: Callable[[Mapping[str, float]], Mapping[str, float]] | None = None
    soft_labels: np.ndarray | None = None
    threshold: Callable[[np.ndarray], float] | None = None
    discriminant: Discriminant | None = None

    def __post_init__(self) -> None:
        if self.prior is not None:
            object.__setattr__(self, "prior", parse_prior(self.prior))
            if not self.is_prior_unknown:
                object.__setattr__(self, "metrics", {**self.metrics, "prior": self.prior})
        for name in ("mixing", "weights", "targets", "offsets", "soft_labels"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, _parse_floats(values, name))
        if self.mixing.ndim not in (1, 2) or not self.mixing.size:
            raise WermError("The mixing matrix must be (groups, classes), or its diagonal.")
        if self.soft_labels is not None and self.mixing.shape[1:] != (2,):
            raise WermError("soft_labels need a mixing matrix of shape (groups, 2).")
        for name in _ROW_FIELDS:
            if (values := getattr(self, name)) is not None and values.shape != self.rows.shape:
                raise WermError(
                    f"The estimator's {name} have shape {values.shape}, and its groups hold "
                    f"{len(self.rows):,} rows. Give one value for each of those rows, in order."
                )
        if len(self.sizes) > len(self.mixing):
            raise WermError("The estimator's mixing matrix needs one row for each of its groups.")
        is_used = self.mixing.reshape(len(self.mixing), -1).any(axis=1)
        if len(empty := np.flatnonzero(is_used & (self.sizes == 0))):
            raise WermError(
                f"The estimator's group {format_items(empty)} has no rows in this sample."
            )

    @classmethod
    def of_groups(cls, groups: Sequence[ArrayLike], mixing: ArrayLike, **fields: Any) -> "Rewrite":
        """Build a rewrite from the rows of each group.

        Args:
            groups: For each group, its row indices or a boolean mask over all rows.
            mixing: M, shape (groups, classes), or its diagonal.
            **fields: Other attributes. `weights` and `targets` follow the concatenated groups.

        Returns:
            The rewrite, with the rows of all groups concatenated in the order given.
        """
        arrays = [np.asarray(group) for group in groups]
        if not arrays:
            raise WermError("There are no groups. Give a list with the rows of each.")
        if len({array.shape for array in arrays if array.dtype == bool}) > 1:
            raise WermError("The groups' masks differ in length. Each needs a value for every row.")
        rows = [_parse_row_indices(array, index) for index, array in enumerate(arrays)]
        group_ids = np.repeat(np.arange(len(rows)), [len(indices) for indices in rows])
        matrix = _parse_floats(mixing, "mixing").astype(float)
        return cls(np.concatenate(rows), group_ids, matrix, **fields)

    @property
    def is_diagonal(self) -> bool:
        """Whether `mixing` is a diagonal, so that group j is class j."""
        return self.mixing.ndim == 1

    @property
    def is_prior_unknown(self) -> bool:
        """Whether `prior` is a placeholder, so that no result may depend on it."""
        return self.prior_interval is not None and self.prior_interval.is_unknown

    @property
    def row_weights(self) -> np.ndarray:
        """`weights`, or ones if it is None."""
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group, shape (groups,)."""
        return np.bincount(self.groups, minlength=len(self.mixing))

    @cached_property
    def effective_row_count(self) -> float:
        """The number of equally weighted rows whose mean is as precise as this risk."""
        magnitudes = np.abs(self.compute_row_terms()[1]).sum(1)
        return effective_sample_size(magnitudes) if magnitudes.any() else len(magnitudes)

    def get_prior(self) -> float:
        """Return `prior`, or raise `WermError` if it is None."""
        if self.prior is None:
            raise WermError("The estimator's Rewrite has no prior. Construct it with prior=.")
        return self.prior

    def validate_loss(self, loss: Loss) -> None:
        """Raise `WermError` if `loss` does not satisfy `needs_loss`."""
        if self.needs_loss == "symmetric" and not is_symmetric(loss):
            raise WermError("The estimator needs ℓ(t) + ℓ(−t) = 1. Use loss=sigmoid or loss=ramp.")
        if self.needs_loss == "squared" and loss != Margin(squared):
            raise WermError("The estimator reads scores as a density ratio. Use loss=squared.")
        if self.needs_loss == "log_odds" and not gives_log_odds(loss):
            raise WermError(
                "The estimator reads scores as log-odds. Use loss=cross_entropy or loss=logistic."
            )

    def select(self, mask: np.ndarray) -> "Rewrite":
        """Return the same risk on the rows where `mask`, shape (n,), is true, without `refresh`."""
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        selected = {name: array[mask] for name, array in arrays.items() if array is not None}
        return replace(self, **selected, refresh=None)

    def balance_classes(self, prior: float) -> "Rewrite":
        """Return the risk in which both classes have weight ½, for a two-dimensional M.

        Its optimal log-odds differ by a constant, which calibration removes.
        """
        balanced = replace(self, mixing=self.mixing / [2 - 2 * prior, 2 * prior])
        if self.refresh is None:
            return balanced
        build_next = self.refresh.rewrite
        refresh = self.refresh._replace(
            rewrite=lambda *args: build_next(*args).balance_classes(prior)
        )
        return replace(balanced, refresh=refresh)

    def compute_importance_weights(self) -> np.ndarray:
        """Return Φ, shape (n,), for which the risk of a diagonal M is mean(Φ·loss)."""
        return len(self.rows) * self.compute_group_terms()[1][self.groups, 0] * self.row_weights

    def compute_group_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's target classes k and its factors M[j, k] / (size of group j).

        Both have shape (groups, m). m is the number of classes, or 1 for a diagonal M, which
        therefore costs no more than an ordinary loss.
        """
        classes = np.arange(self.mixing.shape[-1])
        mixing = self.mixing.reshape(len(self.mixing), -1)
        targets = classes[:, None] if self.is_diagonal else np.tile(classes, (len(mixing), 1))
        return targets, mixing / np.maximum(self.sizes, 1)[:, None]

    def compute_row_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `targets` and `factors` of `compute_partial_risks`, each of shape (n, m)."""
        targets, factors = (terms[self.groups] for terms in self.compute_group_terms())
        targets = targets if self.targets is None else self.targets[:, None]
        return targets, factors * self.compute_term_weights()

    def compute_term_weights(self) -> np.ndarray:
        """Return w with shape (n, 1), or w·(1 − q, q) with shape (n, 2) for soft labels q."""
        weights = self.row_weights[:, None]
        if self.soft_labels is None:
            return weights
        return weights * np.column_stack([1 - self.soft_labels, self.soft_labels])


def compute_partial_risks(
    loss: LossFunction, scores: Tensor, targets: Tensor, factors: Tensor
) -> Tensor:
    """Compute the partial risks r_k = Σ_i factors[i, k] · loss(scores[i], targets[i, k]).

    Args:
        loss: An unreduced loss.
        scores: The model's scores, shape (..., rows, outputs).
        targets: Class indices or real values, broadcastable to (..., rows, m).
        factors: M[j, k]·w_i / (size of group j) for row i of group j, shape (..., rows, m).

    Returns:
        The partial risks, shape (..., m). Their sum is the unbiased risk.
    """
    return (factors * loss(scores, targets)).sum(-2)


def compute_pairwise_risk(
    loss: LossFunction, scores: Sequence[Tensor], rows: Sequence[Tensor], prior: float
) -> Tensor:
    """Compute the PU-AUC risk (E_{p,u} ℓ(g_p − g_u) − π·E_{p,p′} ℓ(g_p − g_p′)) / (1 − π).

    Args:
        loss: An unreduced loss, which is applied to differences of scores with the target 1.
        scores: The scores of the positive rows and of the unlabelled rows, each of shape
            (rows, outputs). With a margin loss, both can have shape (rows,).
        rows: The indices of those rows, each of shape (rows,), which exclude pairs of a row with
            itself. The second can be omitted if the two samples are disjoint.
        prior: π, the proportion of positives among the unlabelled rows.

    Returns:
        The risk, as a scalar.

    References:
        Sakai et al. 2018, Semi-Supervised AUC Optimization Based on Positive-Unlabeled Learning.
    """
    # Negating before broadcasting, and dividing after summing, each save a pass over the pairs.
    negated = -scores[0].unsqueeze(1)

    def compute_mean_loss(group: int) -> Tensor:
        differences = negated + scores[group]
        if isinstance(loss, Margin):
            losses = compute_negated_loss(loss.function, differences)
        else:
            losses = loss(-differences, negated.new_ones(1, dtype=torch.int64))
        if group == len(rows):
            return losses.sum() / losses.numel()
        is_distinct = (rows[0].unsqueeze(1) != rows[group]).view_as(losses)
        return (losses * is_distinct).sum() / is_distinct.count_nonzero().clamp(min=1)

    return compute_mean_loss(1).sub(compute_mean_loss(0), alpha=prior) / (1 - prior)


def _parse_row_indices(group: np.ndarray, index: int) -> np.ndarray:
    hint = "Give its row indices, or a boolean mask such as labels == 1."
    if group.ndim != 1:
        raise WermError(f"Group {index} has shape {group.shape}. {hint}")
    if group.dtype == bool or not len(group):
        return np.flatnonzero(group)
    if group.dtype.kind not in "iu":
        raise WermError(f"Group {index} holds {group.dtype} values. {hint}")
    if len(group) > 2 and group.max() <= 1:
        raise WermError(f"Group {index} looks like labels, as it has no value above 1. {hint}")
    if group.min() < 0:
        raise WermError(f"Group {index} holds the negative index {group.min()}. {hint}")
    return group.astype(np.int64, copy=False)


def _parse_floats(values: Any, name: str) -> np.ndarray:
    """Return `values` as a finite array. A floating-point array is not copied."""
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError):
        raise WermError(f"The estimator's {name} must be an array of numbers.") from None
    if not (is_finite := np.isfinite(array)).all():
        raise WermError(
            f"A value of the estimator's {name} is not finite, at position {is_finite.argmin()}. "
            "Give a number there."
        )
    return array
