import io

import numpy as np
import pytest
from PIL import Image

from werm.data.backbone import Backbone
from werm.data.datasets import image_folder
from werm.data.features import Pixels
from werm.errors import WermError


@pytest.fixture
def load_images(tmp_path, write_files, encode_image):
    def write_and_load(files, **keys):
        if isinstance(files, str):
            files = {name: encode_image(i) for i, name in enumerate(files.split())}
        root = write_files(tmp_path / "photos", files)
        paths = {key: str(root / keys[key]) for key in keys if key.endswith("path")}
        return image_folder.load_image_folder(
            tmp_path / "data", **{"path": str(root)} | keys | paths
        )

    return write_and_load


def test_class_directories_may_be_nested(load_images, tmp_path):
    dataset = load_images(
        "=cat/1.jpg =cat/2020/may/2.JPG =cat/notes.txt =cat/.hidden/3.jpg Unlabeled/4.png "
        "__MACOSX/=cat/5.jpg",
        target={"=cat": 1, "not =cat": 3},
    )
    assert dataset.classes == ("not =cat", "=cat")
    assert dataset.train.labels.tolist() == [1, 1, -1]
    assert dataset.class_shares.tolist() == [0.75, 0.25]
    assert "notes.txt" in dataset.user_data.notes[0]
    dataset.user_data.write_rows(
        np.array([2, 1]), {"rank": np.array([1, 2])}, tmp_path / "ranking.csv"
    )
    expected = "file,rank\nUnlabeled/4.png,1\n'=cat/2020/may/2.JPG,2\n"
    assert (tmp_path / "ranking.csv").read_text() == expected


def test_splits_are_found(load_images):
    dataset = load_images(
        "train/a/1.jpg train/b/2.jpg train/c/3.jpg val/c/4.jpg", positive=["b", "c"]
    )
    assert (dataset.classes, dataset.train.labels.tolist()) == (("a", "b+c"), [0, 1, 1])
    assert dataset.test.labels.tolist() == [1]


def test_train_may_be_a_class(load_images):
    assert load_images("car/1.jpg train/2.jpg").classes == ("car", "train")


def test_separate_directory_of_positives(load_images):
    dataset = load_images("all/1.jpg all/old/2.jpg cats/3.jpg", path="all", positives_path="cats")
    assert (dataset.user_data.sample_size, dataset.train.labels.tolist()) == (2, [-1, -1, 1])


@pytest.mark.slow
def test_features_without_a_test_split(load_images, backbone_config, tmp_path):
    dataset = load_images("a/1.jpg b/2.jpg")
    for features in (Pixels(dataset, tmp_path), Backbone(dataset, tmp_path, **backbone_config)):
        features.prepare(lambda task: task(0, 1))
        assert [part.shape for part in features.load()] == [(n, *features.shape) for n in (2, 0)]


def test_images_are_decoded_as_displayed(load_images):
    def encode_png(image, **options):
        stream = io.BytesIO()
        image.save(stream, "PNG", **options)
        return stream.getvalue()

    grey = np.array([[255, 0, 40], [80, 120, 160]], np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    transparent = np.dstack([grey * (grey < 255), np.where(grey < 255, 255, 0).astype(np.uint8)])
    files = {
        "a/turned.png": encode_png(Image.fromarray(np.rot90(grey)), exif=exif),
        "a/clear.png": encode_png(Image.fromarray(transparent)),
        "b/deep.png": encode_png(Image.fromarray(grey * np.uint16(257))),
    }
    images = load_images(files).train.inputs
    for row in range(3):
        np.testing.assert_array_equal(images.read_pixels(row), [grey] * 3)


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ("a/1.jpg 2.jpg", {}, "outside a class's directory"),
        ("a/1.jpg b/2.HEIC", {}, "Convert such photos"),
        ("a/1.txt", {}, "holds no images"),
        ("a/1.jpg", {"path": "b"}, "is not a directory"),
        ("unlabelled/1.jpg", {}, "marks no training row"),
        ("a/1.jpg b/2.jpg", {"positives_path": "a"}, "count twice"),
        ("train/a/1.jpg train/b/2.jpg test/c/3.jpg", {}, "'c' in the test rows"),
    ],
)
def test_invalid_directories_are_rejected(load_images, files, keys, message):
    with pytest.raises(WermError, match=message):
        load_images(files, **keys)


def test_directory_named_na_needs_missing_values(load_images):
    files = " ".join(f"{name}/{i}.jpg" for name in ("APAC", "EU", "NA") for i in range(3))
    with pytest.raises(WermError, match=r"'NA'.*dataset\.missing_values"):
        load_images(files)
    assert load_images(files, missing_values=[]).classes == ("APAC", "EU", "NA")
