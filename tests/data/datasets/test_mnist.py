import gzip

import pytest

from werm.data.datasets import mnist
from werm.errors import MissingDataError, WermError

NAMES = [f"{s}-{kind}-ubyte" for s in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]


@pytest.fixture(params=["", ".gz"])
def raw_directory(request, tmp_path, write_files, mnist_files):
    compress = gzip.compress if request.param else bytes
    files = {name + request.param: compress(content) for name, content in mnist_files.items()}
    return write_files(tmp_path / "MNIST/raw", files)


def test_reads_without_writing(raw_directory, tmp_path):
    before = set(tmp_path.rglob("*"))
    dataset = mnist.load_mnist(tmp_path, positive=[0, 2, 4, 6, 8])
    assert dataset.train.inputs.shape == (20, 1, 28, 28)
    assert dataset.train.inputs[:, 0, 5, 5].tolist() == list(range(20))
    assert dataset.test.labels.tolist() == [1, 0] * 5
    assert dataset.test.strata.tolist() == list(range(10))
    assert set(tmp_path.rglob("*")) == before


def test_path_is_any_level_and_is_never_downloaded_to(raw_directory, tmp_path):
    expected = mnist.load_mnist(tmp_path).fingerprint
    for path in (raw_directory, raw_directory.parent, tmp_path):
        assert mnist.load_mnist(tmp_path / "elsewhere", path=str(path)).fingerprint == expected
    with pytest.raises(MissingDataError, match="typo"):
        mnist.load_mnist(tmp_path, path=str(tmp_path / "typo"))


@pytest.mark.parametrize("name", NAMES)
def test_truncated_empty_or_missing_file_is_named(name, raw_directory, tmp_path):
    (file,) = raw_directory.glob(f"{name}*")
    content = file.read_bytes()
    for length in (-3, 6, 0):
        file.write_bytes(content[:length])
        with pytest.raises(WermError, match=f"{file} is truncated.*Copy the file"):
            mnist.load_mnist(tmp_path)
    file.unlink()
    with pytest.raises(MissingDataError, match=f"{name} is missing.*Copy the file"):
        mnist.load_mnist(tmp_path)


def test_fashion_mnist_has_its_own_directory_and_class_names(tmp_path, write_files, mnist_files):
    write_files(tmp_path / "FashionMNIST/raw", mnist_files)
    dataset = mnist.load_mnist(tmp_path, variant="FashionMNIST", positive=["t-shirt", "coat"])
    assert dataset.test.labels.nonzero()[0].tolist() == [0, 4]
