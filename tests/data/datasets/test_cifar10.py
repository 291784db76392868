import io
import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from werm.data.datasets import cifar10
from werm.data.features import Pixels
from werm.errors import MissingDataError, WermError

VEHICLES = ["airplane", "automobile", "ship", "truck"]


@pytest.fixture
def batch_directory(tmp_path, write_files, cifar_files):
    return write_files(tmp_path, cifar_files) / "cifar-10-batches-py"


@pytest.fixture
def image_directory(batch_directory, tmp_path, write_files):
    """The same images as PNG files, in a data_dir of their own."""
    files = {}
    for file in batch_directory.glob("*_batch*"):
        split = "test" if file.name == "test_batch" else "train"
        for name, row in zip(cifar10.CLASSES, pickle.loads(file.read_bytes())["data"], strict=True):
            stream = io.BytesIO()
            Image.fromarray(row.reshape(3, 32, 32).transpose(1, 2, 0)).save(stream, "PNG")
            files[f"{split}/{name}/{file.name}.png"] = stream.getvalue()
    return write_files(tmp_path / "other/cifar10", files)


def test_batches_and_directories_hold_the_same_rows(image_directory, tmp_path):
    contents = []
    for data_dir in (tmp_path, image_directory.parent):
        dataset = cifar10.load_cifar10(data_dir, positive=VEHICLES)
        assert dataset.class_shares == pytest.approx([0.6, 0.4])
        assert dataset.strata == cifar10.CLASSES
        order = np.argsort(dataset.train.strata, kind="stable")
        train, test = Pixels(dataset, tmp_path / "cache").load()
        contents.append((train[order], dataset.train.labels[order], test, dataset.test.labels))
    assert all(map(np.array_equal, *contents))
    assert contents[0][3].tolist() == [1, 1, 0, 0, 0, 0, 0, 0, 1, 1]


def test_path_may_be_any_level(batch_directory, image_directory, tmp_path):
    for path in (batch_directory, batch_directory.parent, image_directory, image_directory.parent):
        assert len(cifar10.load_cifar10(tmp_path / "data", path=str(path)).train.labels) == 50
    with pytest.raises(MissingDataError, match="typo holds neither"):
        cifar10.load_cifar10(tmp_path, path=str(tmp_path / "typo"))


def test_truncated_or_missing_batch_is_named(batch_directory, tmp_path):
    for length in (5000, 0):
        os.truncate(batch_directory / "data_batch_3", length)
        with pytest.raises(WermError, match=r"data_batch_3 is truncated.*Copy the file"):
            cifar10.load_cifar10(tmp_path)
    (batch_directory / "data_batch_3").unlink()
    with pytest.raises(MissingDataError, match="data_batch_3 is missing"):
        cifar10.load_cifar10(tmp_path)


def test_batch_with_other_objects_is_rejected(batch_directory, tmp_path):
    batch = pickle.loads((batch_directory / "test_batch").read_bytes())
    (batch_directory / "test_batch").write_bytes(pickle.dumps(batch | {"more": io.StringIO}))
    with pytest.raises(WermError, match="test_batch is truncated or damaged"):
        cifar10.load_cifar10(tmp_path)


def test_incomplete_directories_are_rejected(image_directory):
    shutil.rmtree(image_directory / "test/truck")
    with pytest.raises(WermError, match="test has no images of the class truck"):
        cifar10.load_cifar10(image_directory.parent)
    shutil.rmtree(image_directory / "test")
    with pytest.raises(MissingDataError, match="test has no class directories"):
        cifar10.load_cifar10(image_directory.parent)
