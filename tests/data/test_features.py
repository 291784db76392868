import numpy as np
import pytest
from PIL import Image

from werm.data.dataset import from_classes
from werm.data.datasets import cifar10
from werm.data.features import Pixels
from werm.data.images.files import ImageFiles
from werm.errors import WermError


@pytest.fixture
def root(tmp_path, write_files, encode_image):
    names = [f"{s}/{c}/{i}.png" for s in ("train", "test") for c in ("cat", "dog") for i in "01"]
    files = {name: encode_image(seed, (8, 6), format="PNG") for seed, name in enumerate(names)}
    return write_files(tmp_path / "cifar10", files)


def test_files_are_decoded_once(root, tmp_path, monkeypatch):
    pixels = Pixels(cifar10.load_cifar10(tmp_path), tmp_path / "cache")
    assert pixels.shape == (3, 6, 8)
    pixels.prepare(lambda task: task(0, 1))
    monkeypatch.setattr(ImageFiles, "read_bytes", lambda *_: pytest.fail("a file was read"))
    for split, array in zip(("train", "test"), pixels.load(), strict=True):
        images = np.stack([Image.open(file) for file in sorted(root.glob(f"{split}/*/*"))])
        assert (type(array), array.dtype) == (np.ndarray, np.float32)
        assert np.allclose(array, images.transpose(0, 3, 1, 2) / 255)


def test_mixed_sizes_are_rejected_on_construction(write_imagenet, load_imagenet, tmp_path):
    with pytest.raises(WermError, match=r"_1\.JPEG is 25×20.*features=resnet50"):
        Pixels(load_imagenet(write_imagenet("tars")), tmp_path)


def test_different_size_outside_the_checked_sample_is_named(
    root, tmp_path, encode_image, write_files
):
    # Of more than 100 images, the constructor checks only every second one.
    write_files(
        root, {f"test/dog/more{i}.png": encode_image(0, (8, 6), format="PNG") for i in range(100)}
    )
    (root / "test/dog/1.png").write_bytes(encode_image(0, (6, 8), format="PNG"))
    pixels = Pixels(cifar10.load_cifar10(tmp_path), tmp_path / "cache")
    with pytest.raises(WermError, match=r"dog/1\.png is 6×8"):
        pixels.prepare(lambda task: task(0, 1))


def test_excessive_memory_use_is_rejected_on_construction(root, tmp_path, encode_image):
    (root / "train/cat/0.png").write_bytes(encode_image(0, (200, 100), format="PNG"))
    rows = np.zeros(40_000, int)
    split = cifar10.load_cifar10(tmp_path).train.inputs[rows], rows
    with pytest.raises(WermError, match="10 GB of memory for 40,000 images of 200×100"):
        Pixels(from_classes(split, split, ["cat"]), tmp_path)
