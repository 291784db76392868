import os
import shutil

import numpy as np
import pytest

from werm.data.backbone import Backbone
from werm.data.datasets import imagenet
from werm.data.images import index as index_module
from werm.errors import MissingDataError, WermError

LAYOUTS = ["flat_val", "kaggle", "tiny", "tars", "class_tars"]
FIRST_IMAGE = "train/n01440764/n01440764_0.JPEG"


def read_mtimes(root):
    return {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}


def test_class_directories_give_labels_and_strata(write_imagenet, load_imagenet):
    root = write_imagenet("directories")
    dataset = load_imagenet(root)
    assert dataset.classes == ("n01440764", "n01443537", "n01518878", "n02690373")
    assert dataset.strata == ("animal/bird", "animal/fish", "vehicle")
    assert dataset.strata_shares.tolist() == [0.25, 0.5, 0.25]
    assert dataset.train.strata.tolist() == [1] * 6 + [0] * 3 + [2] * 3
    for split in (dataset.train, dataset.test):
        for row, label in enumerate(split.labels):
            file = root / split.inputs.get_path(row)
            assert file.parent.name == dataset.classes[label]
            assert split.inputs.read_bytes(row) == file.read_bytes()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_layouts_give_the_same_labels_and_features(
    layout, write_imagenet, load_imagenet, backbone_config, tmp_path
):
    root = write_imagenet(layout)
    before = read_mtimes(root)
    datasets = load_imagenet(write_imagenet("directories")), load_imagenet(root)
    features = []
    for i, dataset in enumerate(datasets):
        backbone = Backbone(dataset, tmp_path / f"cache{i}", **backbone_config)
        backbone.prepare(lambda task: task(0, 1))
        features.append(np.concatenate(backbone.load()))
    assert datasets[0].fingerprint == datasets[1].fingerprint
    assert datasets[1].test.labels.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert np.array_equal(*features)
    assert len(np.unique(features[0], axis=0)) == 20
    assert read_mtimes(root) == before


@pytest.mark.parametrize("level", ["ILSVRC", "ILSVRC/Data", "ILSVRC/Data/CLS-LOC"])
def test_path_may_be_any_level_of_the_kaggle_layout(level, write_imagenet, load_imagenet):
    root = write_imagenet("kaggle")
    assert load_imagenet(root / level).fingerprint == load_imagenet(root).fingerprint


def test_default_directories_are_found(write_imagenet, tmp_path):
    write_imagenet("tiny").rename(tmp_path / "tiny-imagenet-200")
    write_imagenet("tars").rename(tmp_path / "imagenet")
    assert (
        imagenet.load_tiny_imagenet(tmp_path).fingerprint
        == imagenet.load_imagenet(tmp_path).fingerprint
    )


@pytest.mark.parametrize(
    ("load", "source"),
    [(imagenet.load_imagenet, "image-net.org"), (imagenet.load_tiny_imagenet, "200.zip")],
)
def test_missing_data_error_says_how_to_get_it(load, source, tmp_path):
    with pytest.raises(MissingDataError, match=f"{source}.*dataset.path"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("kaggle", "LOC_val_solution.csv"),
        ("tiny", "val/val_annotations.txt"),
        ("tars", "ILSVRC2012_devkit_t12.tar.gz"),
    ],
)
def test_flat_validation_images_need_a_complete_label_file(
    layout, file, write_imagenet, load_imagenet
):
    root = write_imagenet(layout)
    content = (root / file).read_bytes()
    (root / file).write_bytes(content[: len(content) // 2])
    with pytest.raises(WermError, match=f"{file}.*again"):
        load_imagenet(root)
    (root / file).unlink()
    with pytest.raises(MissingDataError, match="no file gives their labels"):
        load_imagenet(root)


@pytest.mark.parametrize(
    ("file", "length"),
    [
        ("ILSVRC2012_img_train.tar", 0),
        ("ILSVRC2012_img_train.tar", 15000),
        ("ILSVRC2012_img_train.tar", 512 + 10240),  # exactly between two members
        ("ILSVRC2012_img_val.tar", 700),
        ("ILSVRC2012_img_val.tar", 2 * 1536),
    ],
)
def test_truncated_archive_is_named(file, length, write_imagenet, load_imagenet):
    root = write_imagenet("tars")
    load_imagenet(root)
    os.truncate(root / file, length)
    with pytest.raises(WermError, match=f"{file} is truncated.*again"):
        load_imagenet(root)


@pytest.mark.parametrize(
    ("layout", "removed", "message"),
    [
        ("directories", "train/n01443537", "train has no images of the class n01443537"),
        ("directories", "val/n01443537", "val has no images of the class n01443537"),
        ("directories", "train/n01443537/*", "n01443537 holds no images"),
        ("flat_val", "train/n01443537", "train has no images of the class n01443537"),
        ("flat_val", "val/*3.JPEG", "lacks the image ILSVRC2012_val_00000003"),
        ("flat_val", "train/*", "no directory or tar archive for each class"),
    ],
)
def test_incomplete_copy_is_rejected(layout, removed, message, write_imagenet, load_imagenet):
    root = write_imagenet(layout)
    for path in list(root.glob(removed)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(WermError, match=message):
        load_imagenet(root)


@pytest.mark.parametrize("split", ["train", "val"])
def test_partly_extracted_class_is_reported(split, write_imagenet, load_imagenet, caplog):
    root = write_imagenet("directories")
    load_imagenet(root)
    assert "n01443537" not in caplog.text
    min((root / split / "n01443537").iterdir()).unlink()
    load_imagenet(root)
    assert f"{root / split} has fewer" in caplog.text
    assert "class n01443537 (" in caplog.text


@pytest.mark.parametrize(
    ("index", "count", "expected"),
    [(0, 1300, None), (7, 400, "class 7 (400)"), (7, 1299, "1,281,166 of ImageNet's 1,281,167")],
)
def test_unequal_imagenet_classes_are_checked(index, count, expected):
    counts = np.array([1300] * 966 + [732] * 33 + [1211])
    assert counts.sum() == 1_281_167
    counts[index] = count
    warnings = imagenet.describe_incomplete_classes("train", range(1000), counts)
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


@pytest.mark.parametrize("layout", ["directories", "flat_val", "class_tars"])
def test_archives_beside_extracted_images_are_ignored(layout, write_imagenet, load_imagenet):
    root, archives = write_imagenet(layout), write_imagenet("tars")
    expected = load_imagenet(root).fingerprint
    for split in ("train", "val"):
        if (root / split).is_dir():
            shutil.copy(archives / f"ILSVRC2012_img_{split}.tar", root / split)
    assert load_imagenet(root).fingerprint == expected


def test_unextracted_archives_in_split_directories_are_read(write_imagenet, load_imagenet):
    root = write_imagenet("tars")
    expected = load_imagenet(root).fingerprint
    for split in ("train", "val"):
        name = f"ILSVRC2012_img_{split}.tar"
        (root / split).mkdir()
        (root / name).rename(root / split / name)
    assert load_imagenet(root).fingerprint == expected


def test_partly_sorted_validation_images_are_rejected(write_imagenet, load_imagenet):
    root = write_imagenet("flat_val")
    (root / "val/n01440764").mkdir()
    with pytest.raises(WermError, match="both directories"):
        load_imagenet(root)


def test_hidden_and_other_files_are_ignored(write_imagenet, load_imagenet, write_files):
    root = write_imagenet("directories")
    expected = load_imagenet(root).fingerprint
    other_files = ["train/.ipynb_checkpoints/a.JPEG", "train/n01440764/._a.JPEG", "val/notes.txt"]
    assert (
        load_imagenet(write_files(root, dict.fromkeys(other_files, b"x"))).fingerprint == expected
    )


def test_moved_directory_reuses_the_index(write_imagenet, load_imagenet, tmp_path, monkeypatch):
    root = write_imagenet("directories")
    before = load_imagenet(root)
    monkeypatch.setattr(
        index_module, "compute_image_digest", lambda _: pytest.fail("an image was read")
    )
    after = load_imagenet(root.rename(tmp_path / "moved"))
    assert after.fingerprint == before.fingerprint
    assert after.train.inputs.read_bytes(0) == (tmp_path / "moved" / FIRST_IMAGE).read_bytes()


def test_overwritten_image_is_detected_despite_equal_size_and_mtime(write_imagenet, load_imagenet):
    root = write_imagenet("directories")
    before, status = load_imagenet(root), (root / FIRST_IMAGE).stat()
    (root / FIRST_IMAGE).write_bytes((root / FIRST_IMAGE).read_bytes()[::-1])
    os.utime(root / FIRST_IMAGE, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_imagenet(root).fingerprint != before.fingerprint
    with pytest.raises(WermError, match="changed while it was in use"):
        before.train.inputs.read_bytes(0)


def test_truncated_index_is_rebuilt(write_imagenet, load_imagenet, tmp_path):
    root = write_imagenet("tars")
    before = load_imagenet(root).fingerprint
    index_files = list((tmp_path / "data").rglob("*.npy"))
    assert len(index_files) == 5
    for file, length in zip(index_files, (0, 5, 50, 200, 220), strict=True):
        os.truncate(file, length)
    assert load_imagenet(root).fingerprint == before
