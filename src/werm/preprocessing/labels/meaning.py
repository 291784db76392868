"""The label convention, and whether a sample's labels are true classes or PU labels."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from werm.errors import WermError

# The class indices of a binary problem, and the label of a row that has none.
NEGATIVE, POSITIVE = 0, 1
UNLABELLED = -1

type TestLabels = Literal["classes", "flags"]


class LabelType(Enum):
    """How a sample's labels are interpreted. A flag marks a labelled positive.

    Attributes:
        CLASSES: Every label is true, and an unlabelled row is only a missing value.
        CLASSES_OR_FLAGS: Two labels and no unlabelled row. They are classes, unless the estimator
            needs unlabelled rows: class 0 then means unlabelled.
        FLAGS: Labelled positives and unlabelled rows.
        FLAGS_AND_NEGATIVES: Labelled positives, confirmed negatives, and mostly unlabelled rows.
    """

    CLASSES = auto()
    CLASSES_OR_FLAGS = auto()
    FLAGS = auto()
    FLAGS_AND_NEGATIVES = auto()

    @property
    def needs_unlabelled_rows(self) -> bool:
        """Whether the labelled rows alone do not represent the population."""
        return self in (LabelType.FLAGS, LabelType.FLAGS_AND_NEGATIVES)


@dataclass(frozen=True)
class LabelMeaning:
    """The interpretation of a sample's labels, decided once when they are parsed or simulated.

    Attributes:
        label_type: The type of the training labels.
        no_positive_error: The message for an estimator that needs a positive class, if neither the
            labels nor the user name one. Empty if class 1 is the positive class.
        test_labels: The value of `dataset.test_labels`.
    """

    label_type: LabelType = LabelType.CLASSES
    no_positive_error: str = ""
    test_labels: TestLabels | None = None

    @property
    def has_positive(self) -> bool:
        """Whether class 1 is known to be the positive class."""
        return not self.no_positive_error

    def require_positive_class(self) -> None:
        """Raise `no_positive_error` unless `has_positive`."""
        if self.no_positive_error:
            raise WermError(self.no_positive_error)


def infer_label_type(class_count: int, has_negatives: bool, labelled_fraction: float) -> LabelType:
    """Infer the label type of a sample.

    Args:
        class_count: The number of classes.
        has_negatives: Whether any row has the label `NEGATIVE`.
        labelled_fraction: The proportion of rows that have a label.
    """
    if class_count != 2:
        return LabelType.CLASSES
    if labelled_fraction == 1:
        return LabelType.CLASSES_OR_FLAGS
    if not has_negatives:
        return LabelType.FLAGS
    return LabelType.FLAGS_AND_NEGATIVES if labelled_fraction < 0.5 else LabelType.CLASSES
