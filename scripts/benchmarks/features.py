"""Time feature extraction from files to the cache, against a plain loop on the same images."""

import os
import shutil
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import timm
import torch
from timing import create_parser, format_number, print_header, print_row
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from werm.data.backbone import Backbone
from werm.data.dataset import from_classes
from werm.data.images.files import ImageSource
from werm.data.images.index import index_classes, is_image
from werm.utils.device import describe_device, resolve_device

MODEL = "resnet50.tv_in1k"


def extract_with_plain_loop(root: Path, size: int, batch_size: int) -> tuple[np.ndarray, float]:
    """Return the features and the seconds, with Pillow in loader workers and the model in fp32."""
    start_time, device = time.perf_counter(), resolve_device()
    model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval().to(device)
    config = timm.data.resolve_model_data_config(model)
    steps = [
        transforms.Resize((size, size)),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    images = ImageFolder(root, transforms.Compose(steps))
    loader = DataLoader(images, batch_size, num_workers=min(14, os.cpu_count() or 1))
    with torch.inference_mode():
        features = torch.cat([model(inputs.to(device)).cpu() for inputs, _ in loader])
    return features.numpy(), time.perf_counter() - start_time


def extract_with_werm(root: Path, size: int, cache_dir: Path) -> tuple[np.ndarray, float]:
    """Return the features and the seconds, which include hashing files and loading the model."""
    start_time = time.perf_counter()
    images, labels = index_classes({"all": ImageSource(root / "all")}, cache_dir)
    dataset = from_classes((images[:-1], labels[:-1]), (images[-1:], labels[-1:]), ["all"])
    backbone = Backbone(dataset, cache_dir, model=MODEL, size=size)
    backbone.prepare(lambda task: task(0, 1))
    seconds = time.perf_counter() - start_time
    return np.concatenate(backbone.load()).astype(np.float32), seconds


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path, help="JPEG files, repeated to reach --images")
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=32, help="the plain loop's batch size")
    options = parser.parse_args()
    paths = sorted(path for path in options.directory.iterdir() if is_image(path.name))
    if not paths:
        parser.error(f"{options.directory} contains no images")

    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "images")
        (root / "all").mkdir(parents=True)
        for index, path in enumerate(islice(cycle(paths), options.images)):
            shutil.copyfile(path, root / "all" / f"{index:08}.jpg")
        # werm runs first, so its time includes the warm-up.
        features, werm_seconds = extract_with_werm(root, options.size, Path(directory, "cache"))
        expected, loop_seconds = extract_with_plain_loop(root, options.size, options.batch)

    errors = np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)
    title = f"ResNet50 on {options.images:,} images at {options.size}×{options.size}"
    print_header([title], ["Images per second", "Time relative to `werm`"])
    for name, seconds in (("`werm`", werm_seconds), ("plain loop", loop_seconds)):
        rate, ratio = options.images / seconds, seconds / werm_seconds
        print_row(name, format_number(rate), format_number(ratio))
    print(f"\nA row differs by {errors.mean():.2%} on average, and {errors.max():.2%} at most.")
    print(describe_device(resolve_device()))


if __name__ == "__main__":
    main()
