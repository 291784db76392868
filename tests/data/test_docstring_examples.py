"""The module docstrings that explain how to add a data set and a labelling mechanism."""

import re
import textwrap

import pytest

from werm.data import dataset, supervision

IMPORTS = """
from pathlib import Path
import numpy as np
from werm.data.dataset import Dataset, build_table_split, from_table
from werm.data.supervision import reveal
from werm.risk.observed import Observed
"""


def extract_code_blocks(module):
    return list(map(textwrap.dedent, re.findall(r"(?m)(?:^    .*\n)+", module.__doc__)))


@pytest.mark.slow
def test_examples_train_together(run_train, write_plugin):
    loader, loader_config = extract_code_blocks(dataset)
    mechanism, mechanism_config = extract_code_blocks(supervision)
    options = write_plugin(
        {
            "my_module.py": IMPORTS + loader + mechanism,
            "dataset/blobs.yaml": loader_config,
            "supervision/some_positives.yaml": mechanism_config,
        }
    )
    result = run_train(
        "dataset=blobs features=columns supervision=some_positives estimator=nnpu loss=sigmoid "
        "model=linear fit.steps=200",
        *options,
    )
    assert result.status == 0, result.err
    # The Bayes error is Φ(−√5/2) = 0.13.
    assert result.results.test_error.item() < 0.2
