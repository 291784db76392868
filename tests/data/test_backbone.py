import errno
import io
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from werm.data import cache as cache_module
from werm.data.backbone import Backbone
from werm.data.dataset import from_classes
from werm.data.images import decode
from werm.data.images.decode import ImageTransform
from werm.data.images.extractor import FeatureExtractor
from werm.errors import MissingDataError, WermError
from werm.utils.progress import forward_progress

pytestmark = pytest.mark.slow


def run_locally(task):
    task(0, 1)


def fail_if_called(task):
    pytest.fail("the features should have been cached")


class SmallBlockBackbone(Backbone):
    block_size = 4


@pytest.fixture
def root(write_imagenet):
    return write_imagenet("directories")


@pytest.fixture
def build_backbone(root, load_imagenet, backbone_config, tmp_path):
    def build_backbone(dataset=None, cache="cache", **config):
        return SmallBlockBackbone(
            dataset or load_imagenet(root), tmp_path / cache, **backbone_config | config
        )

    return build_backbone


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of images in each batch that this process decodes."""
    counts, original = [], decode.decode_batch

    def count_images(images, *args, **kwargs):
        counts.append(len(images))
        return original(images, *args, **kwargs)

    monkeypatch.setattr(decode, "decode_batch", count_images)
    return counts


def extract_all(backbone, executor=run_locally, device="auto"):
    backbone.prepare(executor, device)
    return np.concatenate(backbone.load())


def compute_max_relative_error(features, expected):
    difference = features.astype(np.float32) - expected
    return (np.linalg.norm(difference, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("precision", [32, "bf16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_features_match_a_plain_timm_loop(device, precision, build_backbone, root, backbone_config):
    model = timm.create_model("test_resnet", checkpoint_path=backbone_config["path"]).eval()
    model.reset_classifier(0)
    files = sorted(root.glob("train/*/*")) + sorted(root.glob("val/*/*"))
    images = [Image.open(f).convert("RGB").resize((32, 32), Image.BILINEAR) for f in files]
    pixels = (np.stack(images) / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    expected = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).detach().numpy()
    tolerance = 0.005 if (device, precision) == ("cpu", 32) else 0.04
    assert (
        compute_max_relative_error(
            extract_all(build_backbone(precision=precision, transform="resize"), device=device),
            expected,
        )
        < tolerance
    )


def test_construction_is_lazy_and_load_is_zero_copy(build_backbone, tmp_path):
    state = torch.get_rng_state()
    backbone = build_backbone()
    assert not (tmp_path / "cache").exists()
    progress = []
    with forward_progress(progress.append):
        backbone.prepare(run_locally)
    assert torch.equal(torch.get_rng_state(), state)
    assert progress == [0, 0.2, 0.4, 0.6, 0.8, 1]
    assert len(list(tmp_path.glob(f"cache/v{cache_module.FORMAT_VERSION}/**/*.npy"))) == 2
    for rows, array in zip((12, 8), backbone.load(), strict=True):
        assert isinstance(array, np.memmap)
        assert (array.shape, array.dtype) == ((rows, *backbone.shape), np.float16)
        with warnings.catch_warnings(action="error"):
            assert torch.from_numpy(array).data_ptr() == array.ctypes.data


def test_grey_arrays_are_read_as_rgb(build_backbone):
    grey = np.random.default_rng(0).integers(256, size=(6, 1, 8, 8), dtype=np.uint8)
    labels = np.arange(6) % 2
    dataset = from_classes((grey, labels), (grey.repeat(3, axis=1), labels), ["a", "b"])
    features = extract_all(build_backbone(dataset))
    assert compute_max_relative_error(features[:6], features[6:].astype(np.float32)) < 0.01


def test_relabelling_and_other_layouts_reuse_the_cache(
    build_backbone, root, write_imagenet, load_imagenet
):
    features = extract_all(build_backbone())
    for dataset in (
        load_imagenet(root, positive=["n01440764"]),
        load_imagenet(root, synsets=["animal"]),
        load_imagenet(write_imagenet("tars")),
    ):
        assert np.array_equal(extract_all(build_backbone(dataset), fail_if_called), features)


def test_fingerprint_covers_weights_and_size_but_not_the_path(
    build_backbone, backbone_config, tmp_path
):
    state, first = load_file(backbone_config["path"]), build_backbone()
    torch.save(state, tmp_path / "same.pth")
    assert build_backbone(path=str(tmp_path / "same.pth")).fingerprint == first.fingerprint
    state["bn1.bias"] += 1
    save_file(state, tmp_path / "other.safetensors")
    for other in (
        build_backbone(size=40),
        build_backbone(path=str(tmp_path / "other.safetensors")),
    ):
        assert other.fingerprint != first.fingerprint
        assert not np.array_equal(extract_all(other), extract_all(first))


def test_transformer_accepts_another_input_size(build_backbone, tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    backbone = build_backbone(model="test_vit", path=str(tmp_path / "vit.safetensors"))
    assert extract_all(backbone).shape == (20, *backbone.shape)
    with pytest.raises(WermError, match="cannot take images of 4×4"):
        build_backbone(model="test_vit", path=str(tmp_path / "vit.safetensors"), size=4)


def test_shards_partition_the_blocks(build_backbone, batch_sizes):
    def run_three_shards(task):
        for shard in (2, 0, 1, 0):  # one of them requeued
            pickle.loads(pickle.dumps(task))(shard, 3)

    features = extract_all(build_backbone(), run_three_shards)
    assert sum(batch_sizes) == 20
    assert np.array_equal(features, extract_all(build_backbone(cache="other")))


def test_lost_shard_is_an_error_and_is_resumed(build_backbone, batch_sizes):
    with pytest.raises(WermError, match="8 images remaining"):
        build_backbone().prepare(lambda task: task(0, 2))
    build_backbone().prepare(run_locally)
    assert sum(batch_sizes) == 20


def test_concurrent_commands_extract_once(build_backbone, batch_sizes):
    def run_slowly(task):
        time.sleep(0.2)
        task(0, 1)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            extract_all, [build_backbone(), build_backbone()], [run_slowly] * 2
        )
    assert sum(batch_sizes) == 20
    assert np.array_equal(first, second)


def test_duplicate_workers_give_the_same_features(build_backbone):
    def run_twice(task):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(task, [0, 0], [1, 1]))

    assert np.array_equal(
        extract_all(build_backbone(), run_twice), extract_all(build_backbone(cache="other"))
    )


def test_extraction_is_thread_safe(build_backbone, monkeypatch):
    alone, first, second = (build_backbone(cache=name) for name in "abc")
    expected, forward = extract_all(alone), timm.models.ResNet.forward_features
    has_entered, may_continue = Event(), Event()

    def block_first_call(*args):
        if not has_entered.is_set():
            has_entered.set()
            assert may_continue.wait(60)
        return forward(*args)

    monkeypatch.setattr(timm.models.ResNet, "forward_features", block_first_call)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(extract_all, first)
        try:
            assert has_entered.wait(60)
            assert np.array_equal(extract_all(second), expected)
        finally:
            may_continue.set()
    assert np.array_equal(waiting.result(), expected)


KILLED_IN_THE_THIRD_WRITE = """
import os, signal, sys
from pathlib import Path
from werm.data import backbone
from werm.data.datasets import imagenet

root, data, cache, weights = sys.argv[1:]
backbone.Backbone.block_size = 4
dataset = imagenet.load_imagenet(Path(data), path=root)
features = backbone.Backbone(dataset, Path(cache), model="test_resnet", path=weights, size=32)
writes = iter(range(2))
os.fsync = lambda _: next(writes, None) is None and os.kill(os.getpid(), signal.SIGKILL)
features.prepare(lambda task: task(0, 1))
"""


def test_resumes_after_a_kill(build_backbone, root, backbone_config, tmp_path, batch_sizes):
    arguments = [root, tmp_path / "data", tmp_path / "cache", backbone_config["path"]]
    child = subprocess.run([sys.executable, "-c", KILLED_IN_THE_THIRD_WRITE, *arguments])
    assert child.returncode == -signal.SIGKILL
    features = extract_all(build_backbone())
    assert sum(batch_sizes) == 12
    assert not list(tmp_path.rglob("*.partial"))
    assert np.array_equal(features, extract_all(build_backbone(cache="other")))


def test_truncated_image_is_named_and_finished_blocks_are_kept(build_backbone, root, batch_sizes):
    file = root / "train/n02690373/n02690373_1.JPEG"
    content = file.read_bytes()
    file.write_bytes(content[:-20])
    with pytest.raises(WermError, match=f"{file} is truncated"):
        build_backbone().prepare(run_locally)
    file.write_bytes(content)
    batch_sizes.clear()
    features = extract_all(build_backbone())
    assert sum(batch_sizes) == 12
    assert np.array_equal(features, extract_all(build_backbone(cache="other")))


def test_full_disk_raises_oserror_and_is_resumed(build_backbone, tmp_path, batch_sizes):
    resource = pytest.importorskip("resource")
    backbone, limits = build_backbone(), resource.getrlimit(resource.RLIMIT_FSIZE)
    original = cache_module.write_array

    def write_with_size_limit(*args):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200 + 8 * backbone.shape[0], limits[1]))
        try:
            original(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache_module, "write_array", write_with_size_limit)
        with pytest.raises(OSError, match=str(tmp_path / "cache")) as caught:
            backbone.prepare(run_locally)
    assert caught.value.errno == errno.EFBIG
    assert len(extract_all(backbone, fail_if_called)) == sum(batch_sizes) == 20


def test_truncated_cache_is_extracted_again(build_backbone, tmp_path):
    features = extract_all(build_backbone())
    os.truncate(next((tmp_path / "cache").rglob("*.npy")), 300)
    assert np.array_equal(extract_all(build_backbone()), features)


def test_prefetching_is_bounded(build_backbone, batch_sizes, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(100, 1, 8, 8), dtype=np.uint8)
    labels = np.arange(100) % 2
    backbone = build_backbone(from_classes((images, labels), (images[:2], labels[:2]), ["a", "b"]))
    prefetch_counts, original = [], FeatureExtractor.__call__

    def record_prefetch_count(extractor, batch):
        prefetch_counts.append(len(batch_sizes) - len(prefetch_counts))
        return original(extractor, batch)

    monkeypatch.setattr(FeatureExtractor, "__call__", record_prefetch_count)
    backbone.prepare(run_locally)
    assert len(prefetch_counts) == 26
    assert max(prefetch_counts) <= 9


def test_weights_changed_before_the_worker_starts_are_rejected(
    build_backbone, backbone_config, tmp_path
):
    state, path = load_file(backbone_config["path"]), tmp_path / "weights.pth"
    torch.save(state, path)
    backbone = build_backbone(path=str(path))
    torch.save(state | {"bn1.bias": state["bn1.bias"] + 1}, path)
    with pytest.raises(WermError, match="different weights"):
        backbone.prepare(run_locally)


def test_weights_must_match_the_model_exactly(build_backbone, backbone_config, tmp_path):
    state, path = load_file(backbone_config["path"]), tmp_path / "weights.pth"
    fewer = {key: value for key, value in state.items() if key != "bn1.bias"}
    for wrong in (fewer, state | {"layer5.weight": state["bn1.bias"]}):
        torch.save(wrong, path)
        with pytest.raises(WermError, match="does not hold the weights of test_resnet"):
            build_backbone(path=str(path))
    torch.save(state | {"fc.bias": torch.zeros(3)}, path)
    assert build_backbone(path=str(path)).fingerprint == build_backbone().fingerprint


def test_invalid_weights_and_model_names_are_rejected(build_backbone, tmp_path, monkeypatch):
    with pytest.raises(WermError, match=r"Did you mean resnet50\.tv_in1k"):
        build_backbone(model="resnet50.tv_in1", path=None)
    with pytest.raises(MissingDataError, match="is not a file"):
        build_backbone(path=str(tmp_path / "absent.pth"))
    with pytest.raises(WermError, match="does not hold the weights of test_vit"):
        build_backbone(model="test_vit")
    (tmp_path / "empty.pth").touch()
    with pytest.raises(WermError, match=r"empty\.pth is damaged"):
        build_backbone(path=str(tmp_path / "empty.pth"))

    def raise_connection_error(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", raise_connection_error)
    with pytest.raises(MissingDataError, match=r"no route.*features\.path"):
        build_backbone(path=None)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_transform_matches_timm(crop_mode, encode_image):
    config = {"crop_pct": 0.875, "crop_mode": crop_mode, "interpolation": "bicubic"}
    config["mean"] = (0.5, 0.4, 0.3)
    image = Image.open(io.BytesIO(encode_image(0, (144, 96))))
    expected = timm.data.create_transform(32, normalize=False, **config)(image)
    actual = ImageTransform.from_config(config, 32)(torch.tensor(np.array(image)).permute(2, 0, 1))
    assert (actual.float() - expected).abs().mean() < 1


def test_other_backbones_use_their_configured_size_and_crop(build_backbone, root, backbone_config):
    model = timm.create_model("test_resnet", checkpoint_path=backbone_config["path"]).eval()
    model.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted(root.glob("train/*/*")) + sorted(root.glob("val/*/*"))
    inputs = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    backbone = build_backbone(size=None, precision=32)
    assert compute_max_relative_error(extract_all(backbone), model(inputs).detach().numpy()) < 0.02
    assert (
        backbone.fingerprint
        != build_backbone(size=None, precision=32, transform="resize").fingerprint
    )


@pytest.mark.parametrize("name", ["levit_128s", "repvit_m0_9"])
def test_weights_with_a_multi_layer_head_load(build_backbone, tmp_path, name):
    model = timm.create_model(name)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    backbone = build_backbone(model=name, path=str(tmp_path / "model.safetensors"), size=None)
    assert backbone.shape == (model.num_features,)


def test_transformers_repository_is_rejected(build_backbone, tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["ResNetModel"]}')
    with pytest.raises(WermError, match="not a timm model"):
        build_backbone(model=f"local-dir:{tmp_path}", path=None)
