"""Dimension reduction by maximising PU-SMI (Sakai et al. 2018), for a table in memory."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
import torch

from werm.errors import WermError
from werm.models.dense import bottleneck
from werm.preprocessing.encoder import TabularPreprocessor, fit_distance_encoder
from werm.preprocessing.samples import read_pu_sample, require_min_pu_rows
from werm.preprocessing.validation import read_data_frame
from werm.risk import mixing
from werm.risk.correction import Correction
from werm.risk.losses import Margin, squared
from werm.risk.rewrite import Rewrite
from werm.stats.prior import estimate_prior
from werm.stats.proportions import parse_prior
from werm.training.config import TrainingConfig
from werm.training.inputs import Inputs
from werm.training.module import Member, StackModule
from werm.training.stack import build_seeded_model
from werm.training.trainer import train_to_completion
from werm.utils.random import create_generator

_RESTART_COUNT = 5
_MAX_HELD_OUT_ROWS = 5000
# Without a signal the estimated prior is near 1, and every step would then be a correcting step.
_MAX_ESTIMATED_PRIOR = 0.9
_TRAINING_CONFIG = TrainingConfig(
    epochs=None,
    steps=300,
    batch_size=1024,
    replacement=False,
    least_quota=256,
    optimizer="adam",
    # If the label depends on a column's square, 1 restart in 4 finds it at 0.01, and 3 in 4 at 0.1.
    lr=0.1,
    schedule="linear",
    warm_up=0,
    hold=0,
    teacher=None,
    weight_decay=0.01,
    decay_biases=False,
    evaluations=1,
    rademacher_draws=0,
    precision=32,
    device="cpu",
    cuda_graph=False,
    stack_size=None,
    checkpoint_seconds=math.inf,
)


@dataclass(frozen=True)
class Projection:
    """A linear map of a table's encoded columns.

    Attributes:
        components: (dimensions, encoded columns), with orthonormal rows. The table's numeric
            columns come first, in their order.
        encoding: The fitted preprocessor that encodes the columns.
    """

    components: np.ndarray
    encoding: TabularPreprocessor

    def transform(self, X: Any) -> np.ndarray:
        """Project `X`, which has the fitted table's columns, to (rows, dimensions)."""
        return self.encoding(read_data_frame(X, "X")) @ self.components.T


def pu_smi_projection(
    X: Any,
    labeled: Any = None,
    *,
    dimensions: int = 2,
    prior: SupportsFloat | None = None,
    positives: Any = None,
    seed: int = 0,
) -> Projection:
    """Find the linear features that are most informative about the hidden class.

    It maximises PU-SMI (Sakai et al. 2018), as `estimator=smi model=bottleneck` does, from five
    random initialisations. The risk on a held-out fifth of the rows selects one of them.

    Args:
        X: (rows, columns) array or data frame.
        labeled: (rows,) PU labels, true for the labelled positives. Give this or `positives`.
        dimensions: The number of features to find.
        prior: The proportion of positives among all rows of `X`, for the non-negative correction.
            By default it is estimated.
        positives: A separate sample of positives with the columns of `X`, which is then unlabelled.
        seed: The seed of the split, the initial weights and the batches.

    Returns:
        The fitted projection. Its `transform(X)` returns (rows, dimensions).
    """
    frame, is_labelled = read_pu_sample(X, labeled, positives)
    require_min_pu_rows(is_labelled)
    encoding = fit_distance_encoder(frame)
    features = encoding(frame)
    column_count = features.shape[1]
    if not isinstance(dimensions, int | np.integer) or not 1 <= dimensions <= column_count:
        raise WermError(
            f"dimensions is {dimensions!r}, but must be an integer from 1 to {column_count}."
        )
    features = (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0).mean())
    if prior is None:
        # An upper bound is sufficient: up to it, no true partial risk is negative.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            estimate = estimate_prior(X, labeled, positives=positives, seed=seed)
        class_prior = min(estimate.prior, _MAX_ESTIMATED_PRIOR)
    else:
        class_prior = parse_prior(prior, is_labelled.mean() if positives is None else 0)

    generator = create_generator(seed, "projection")
    held_out, training = _split_sample(is_labelled, positives is not None, class_prior, generator)
    build = partial(bottleneck, (column_count,), 1, dimensions=dimensions)
    create_sampler = partial(_TRAINING_CONFIG.create_sampler, training)
    members = [
        Member(member_seed, build_seeded_model(build, member_seed), create_sampler(member_seed))
        for member_seed in generator.integers(2**31, size=_RESTART_COUNT).tolist()
    ]
    inputs = _build_inputs(features, held_out)
    train_to_completion(StackModule(members, inputs, Margin(squared), _TRAINING_CONFIG))
    best = min(members, key=lambda member: member.curve[-1]["test_loss"])
    weight = best.model.get_parameter("1.weight").detach()
    return Projection(torch.linalg.svd(weight, full_matrices=False).Vh.numpy(), encoding)


def _split_sample(
    is_labelled: np.ndarray, is_case_control: bool, prior: float, generator: np.random.Generator
) -> list[Rewrite]:
    """Return the nnPU rewrites of the held-out rows and of the training rows."""
    shuffled = [generator.permutation(np.flatnonzero(mask)) for mask in (is_labelled, ~is_labelled)]
    splits = [np.split(rows, [min(len(rows) // 5, _MAX_HELD_OUT_ROWS)]) for rows in shuffled]
    return [
        Rewrite.of_groups(
            [labelled, others if is_case_control else np.concatenate([labelled, others])],
            mixing.pu(prior),
            correction=Correction(),
        )
        for labelled, others in zip(*splits, strict=True)
    ]


def _build_inputs(features: np.ndarray, held_out: Rewrite) -> Inputs:
    """Make each term of `held_out` a weighted test row, so that `test_loss` is its risk."""
    classes, factors = held_out.compute_row_terms()
    terms = np.nonzero(factors)
    test, cpu = features[held_out.rows[terms[0]]], torch.device("cpu")
    return Inputs.from_arrays(features, test, classes[terms], factors[terms], cpu, torch.float32)
