"""The interfaces of the optional parts of a step: augmentation and regularisers.

Both may draw from PyTorch's global generator, which is seeded from the run's seed and the step
number, so a run with either trains in a stack of one. Neither may read a tensor's value on the host
during a step, because a CUDA graph could not capture that.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from werm.errors import WermError
from werm.risk.observed import POSITIVE, Observed
from werm.training.inputs import Inputs

# Maps a batch (rows, *shape) to a random variant of it. The `augment` group's `_target_` builds one
# from `(shape, **config)`. If it has a method `apply_weak_augmentation` with the same signature,
# a refresh applies that method to the rows that it scores.
Augment = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Context:
    """The first argument of a regulariser's constructor, before the keys of its config.

    A regulariser is an `nn.Module` that maps the completed proportion of training, as a scalar
    tensor, to a scalar that is added to the objective. Its `state_dict` is checkpointed, so it must
    store the context itself, and not register the context's models as submodules.

    Attributes:
        model: The model that is trained.
        teacher: The EMA teacher, or None without `fit.teacher`.
        inputs: The features. `inputs.take(rows)` returns those of some training rows.
        rows: Indices of all observed rows, labelled or not, on the device.
        augment: The run's augmentation, or the identity.
        classes: The number of classes, or 0 for a real target.
        seed: The run's seed.
        positive_rows: Indices of the rows that are labelled with class 1, on the device.
    """

    model: nn.Module
    teacher: nn.Module | None
    inputs: Inputs
    rows: Tensor
    augment: Augment
    classes: int
    seed: int
    positive_rows: Tensor


def apply_augmentation(features: Tensor, augment: Augment | None) -> Tensor:
    """Apply `augment`, if given, to a stack's features (members, rows, *shape)."""
    return augment(features.flatten(0, 1)).view_as(features) if augment else features


def validate_regulariser(regulariser: object, decay: float | None, observed: Observed) -> None:
    """Raise `WermError` unless the run has what `needs_teacher` and `needs_positives` ask for."""
    if getattr(regulariser, "needs_teacher", False) and not decay:
        raise WermError(
            f"The regulariser needs an EMA teacher, but fit.teacher is {decay}. Set a decay, such "
            "as fit.teacher=0.99, or use another regulariser."
        )
    class_count, positive_count = len(observed.class_names), len(observed.of_class(POSITIVE))
    if getattr(regulariser, "needs_positives", False) and (class_count != 2 or not positive_count):
        raise WermError(
            "The regulariser needs two classes and labelled positives, but the run has "
            f"{class_count} classes and {positive_count} rows labelled with class 1."
        )


def disable_component(_: object) -> None:
    """The `_target_` of `augment=none`, `regulariser=none` and `validation=none`."""
