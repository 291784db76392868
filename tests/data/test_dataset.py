"""The builders that a custom data set calls."""

import re

import numpy as np
import pandas as pd
import pytest

from werm import WermError
from werm.data.dataset import build_table_split, from_classes, from_table

X, LABELS = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
PROPORTIONS = {"a": 0.3, "b": 0.7}


def build_dataset(x=X, labels=LABELS, class_shares=PROPORTIONS):
    split = build_table_split(x, labels)
    return from_table(split, split, class_shares)


def test_data_frames_and_counts_give_the_same_data_set():
    dataset = build_dataset(pd.DataFrame(X), pd.Series(LABELS), {"a": 30, "b": 70})
    assert dataset.fingerprint == build_dataset().fingerprint
    assert dataset.class_shares == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": LABELS[:3]}, "x has shape (4, 2) and labels has shape (3,)"),
        ({"labels": 2 * LABELS - 1}, "labels contain -1"),
        ({"labels": LABELS + 1}, "labels contain 2"),
        ({"labels": LABELS * 1.0}, "labels contain 0.0"),
        ({"labels": np.array(list("abab"))}, "must hold numbers"),
        ({"x": np.where(X == 5, np.nan, X)}, "x[2, 1] is nan"),
    ],
)
def test_invalid_table_is_rejected(arguments, message):
    with pytest.raises(WermError, match=re.escape(message)):
        build_dataset(**arguments)


def test_images_need_one_label_each():
    images = np.zeros((4, 1, 2, 2), np.uint8)
    with pytest.raises(WermError, match="test has 4 inputs and 3 labels"):
        from_classes((images, LABELS), (images, LABELS[:3]), ["a", "b"])
