import io
import pickle
import shutil
import socket
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

# Tench, goldfish, ostrich and airliner.
WNIDS = ["n01440764", "n01443537", "n01518878", "n02690373"]
# As in the real devkit, the class numbers are not in the order of the wnids.
DEVKIT_ORDER = [WNIDS[i] for i in (2, 0, 3, 1)]
VAL_WNIDS = [WNIDS[i] for i in (3, 0, 2, 1, 1, 3, 0, 2)]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_local_host(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"the test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_local_host)
    monkeypatch.setenv("no_proxy", "*")


def encode_image(seed, size=(24, 20), mode="RGB", format="JPEG", **options):
    """Encode a smooth image, since decoders differ most on noise and on subsampled colours."""
    corners = np.random.default_rng(seed).integers(256, size=(2, 2, 3), dtype=np.uint8)
    image = Image.fromarray(corners).resize(size, Image.Resampling.BILINEAR).convert(mode)
    stream = io.BytesIO()
    image.save(stream, format, **{"subsampling": 0} | options)
    return stream.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def build_tar(files, mode="w"):
    """Add the files in reverse order, since the official archives are not sorted either."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def build_devkit():
    from scipy.io import savemat

    rows = [(i, wnid, "words", "gloss", 0) for i, wnid in enumerate(DEVKIT_ORDER, 1)]
    rows.append((5, "n00015388", "animal", "gloss", 3))
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "children")]
    meta = io.BytesIO()
    savemat(meta, {"synsets": np.array(rows, fields)[:, None]})
    truth = "".join(f"{DEVKIT_ORDER.index(wnid) + 1}\n" for wnid in VAL_WNIDS)
    return {
        "ILSVRC2012_devkit_t12/data/meta.mat": meta.getvalue(),
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": truth.encode(),
    }


def build_layout_files(layout):
    """Return the same 12 training and 8 validation images, as each layout arranges them."""
    variants = [{}, {"mode": "L"}, {"mode": "CMYK"}, {"format": "PNG"}]
    classes = {
        wnid: {
            f"{wnid}_{i}.JPEG": encode_image([c, i], (24 + i, 20), **variants[(c + i) % 4])
            for i in range(3)
        }
        for c, wnid in enumerate(WNIDS)
    }
    val = {f"ILSVRC2012_val_{i:08}.JPEG": encode_image(i) for i in range(1, 9)}
    labelled = list(zip(val, VAL_WNIDS, strict=True))
    class_tars = {f"{wnid}.tar": build_tar(files) for wnid, files in classes.items()}

    def prefix_paths(directory, files):
        return {f"{directory}/{name}": content for name, content in files.items()}

    def build_train_files(pattern):
        return {pattern.format(w, name): classes[w][name] for w in WNIDS for name in classes[w]}

    if layout == "directories":
        return build_train_files("train/{}/{}") | {
            f"val/{wnid}/{name}": val[name] for name, wnid in labelled
        }
    if layout == "flat_val":
        return build_train_files("train/{}/{}") | prefix_paths("val", val) | build_devkit()
    if layout == "kaggle":
        lines = [f"{name[:-5]},{wnid} 1 2 3 4 {wnid} 5 6 7 8 \n" for name, wnid in labelled[::-1]]
        solution = "".join(["ImageId,PredictionString\n", *lines]).encode()
        images = prefix_paths(
            "ILSVRC/Data/CLS-LOC", build_train_files("train/{}/{}") | prefix_paths("val", val)
        )
        return images | {"LOC_val_solution.csv": solution}
    if layout == "tiny":
        lines = "".join(f"{name}\t{wnid}\t0\t1\t2\t3\n" for name, wnid in labelled).encode()
        boxes = {f"train/{wnid}/{wnid}_boxes.txt": b"" for wnid in WNIDS}
        images = build_train_files("train/{}/images/{}") | prefix_paths("val/images", val)
        return images | boxes | {"val/val_annotations.txt": lines}
    official = {
        "ILSVRC2012_img_val.tar": build_tar(val),
        "ILSVRC2012_devkit_t12.tar.gz": build_tar(build_devkit(), "w:gz"),
    }
    if layout == "class_tars":
        return official | prefix_paths("train", class_tars)
    assert layout == "tars"
    return official | {"ILSVRC2012_img_train.tar": build_tar(class_tars)}


@pytest.fixture
def write_imagenet(tmp_path):
    """Return a function that writes a small ImageNet in a layout, and returns its directory."""

    def build(layout):
        shutil.rmtree(tmp_path / layout, ignore_errors=True)
        return write_files(tmp_path / layout, build_layout_files(layout))

    return build


@pytest.fixture
def load_imagenet(tmp_path):
    from werm.data.datasets import imagenet

    return lambda root, **config: imagenet.load_imagenet(
        tmp_path / "data", path=str(root), **config
    )


@pytest.fixture(scope="session")
def backbone_config(tmp_path_factory):
    """The config of a very small ResNet with random weights."""
    import timm
    import torch
    from safetensors.torch import save_file

    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model("test_resnet", zero_init_last=False)
        model(torch.randn(4, 3, 32, 32))  # so that BatchNorm's statistics matter
        save_file(model.state_dict(), path)
    return {"model": "test_resnet", "path": str(path), "size": 32}


@pytest.fixture(name="encode_image")
def encode_fixture():
    return encode_image


@pytest.fixture(name="write_files")
def write_fixture():
    return write_files


@pytest.fixture(name="build_tar")
def tar_fixture():
    return build_tar


@pytest.fixture
def mnist_files():
    """The four IDX files of 20 training and 10 test digits, each filled with its row number."""
    files = {}
    for split, count in (("train", 20), ("t10k", 10)):
        rows = np.arange(count, dtype=np.uint8)
        images = struct.pack(">4I", 0x803, count, 28, 28) + rows.repeat(784).tobytes()
        files[f"{split}-images-idx3-ubyte"] = images
        labels = struct.pack(">2I", 0x801, count) + (rows % 10).tobytes()
        files[f"{split}-labels-idx1-ubyte"] = labels
    return files


@pytest.fixture
def cifar_files():
    """torchvision's files, with one image of each class in each batch."""
    files = {"batches.meta": pickle.dumps({"label_names": list("abcdefghij")})}
    for seed, name in enumerate([*(f"data_batch_{i}" for i in "12345"), "test_batch"]):
        data = np.random.default_rng(seed).integers(256, size=(10, 3072), dtype=np.uint8)
        files[name] = pickle.dumps({"data": data, "labels": list(range(10))}, protocol=2)
    return {f"cifar-10-batches-py/{name}": content for name, content in files.items()}
