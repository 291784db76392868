"""`dataset=digits`: scikit-learn's 1,797 digits of 8×8 pixels, which need no download."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from werm.data.dataset import Dataset, build_class_strata, from_classes

_CLASSES = list("0123456789")


def load_digit_images(
    data_dir: Path,
    *,
    positive: list[int | str] | None = None,
    uniform_target: bool = True,
    prior: float | None = None,
    strata: list[list[int | str]] | None = None,
) -> Dataset:
    """Load the digits. Every third image of each digit is a test row.

    Args:
        positive, uniform_target, prior: as in `from_classes`.
        strata: the digits of each stratum. By default each digit is a stratum.
    """
    digits = load_digits()
    images = np.round(digits.images[:, None] * (255 / 16)).astype(np.uint8)
    is_test = np.zeros(len(images), dtype=bool)
    is_test[np.argsort(digits.target, kind="stable")[::3]] = True
    return from_classes(
        (images[~is_test], digits.target[~is_test]),
        (images[is_test], digits.target[is_test]),
        classes=_CLASSES,
        class_strata=build_class_strata(_CLASSES, strata),
        positive=positive,
        uniform_target=uniform_target,
        prior=prior,
    )
