"""Convolutional networks."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from werm.errors import WermError
from werm.models.initialisation import initialize_weights

# (output channels, kernel size, stride)
_ALL_CONV_LAYERS = [
    *[(96, 3, 1), (96, 3, 1), (96, 3, 2)],
    *[(192, 3, 1), (192, 3, 1), (192, 3, 2)],
    *[(192, 3, 1), (192, 1, 1), (10, 1, 1)],
]


def all_conv(
    shape: tuple[int, ...], outputs: int, *, std: PositiveFloat | None = None
) -> nn.Module:
    """Build the all-convolutional net (Springenberg et al. 2015), as used by Kiryo et al. 2017.

    Args:
        shape: (channels, height, width) of one image.
        outputs: Number of scores for each image.
        std: Standard deviation of the initial weights. The default is LeCun's, 1/√fan-in.
    """
    require_image_shape("all_conv", shape)
    channels, *size = shape
    layers: list[nn.Module] = []
    for width, kernel_size, stride in _ALL_CONV_LAYERS:
        convolution, size = _build_convolution(channels, width, kernel_size, stride, size)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    layers.append(nn.Flatten())
    for fan_in in (channels * math.prod(size), 1000):
        layers += [nn.Linear(fan_in, 1000), nn.ReLU(inplace=True)]
    return initialize_weights(nn.Sequential(*layers, nn.Linear(1000, outputs)), std)


def convnet(
    shape: tuple[int, ...],
    outputs: int,
    *,
    widths: Annotated[Sequence[PositiveInt], Field(min_length=1)] = (64, 128, 256, 512),
    strided: bool = False,
) -> nn.Module:
    """Build 3×3 convolutions with BatchNorm and GELU, global average pooling and a linear head.

    Args:
        shape: (channels, height, width) of one image.
        outputs: Number of scores for each image.
        widths: Channels of each stage. The first stage has one convolution. Each later stage has
            two, and halves the height and width by max-pooling after the first.
        strided: Whether to downsample with a stride of 2 in place of max-pooling. The first
            convolution is then 5×5 and strided too, which makes a step many times cheaper.
    """
    require_image_shape("convnet", shape)
    channels, *size = shape

    def build_block(
        fan_in: int, width: int, kernel_size: int = 3, downsample: bool = False
    ) -> list[nn.Module]:
        nonlocal size
        stride = 2 if downsample and strided else 1
        convolution, size = _build_convolution(fan_in, width, kernel_size, stride, size)
        pooling = [nn.MaxPool2d(2, ceil_mode=True)] if downsample and not strided else []
        return [convolution, *pooling, nn.BatchNorm2d(width), nn.GELU()]

    layers = build_block(channels, widths[0], 5 if strided else 3, downsample=strided)
    for fan_in, width in pairwise(widths):
        layers += [*build_block(fan_in, width, downsample=True), *build_block(width, width)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], outputs)
    return nn.Sequential(*layers, *head)


def lenet(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Build PU-Bench's LeNet: 5×5 convolutions of 10 and 20 channels, and a layer of 50 units.

    Args:
        shape: (channels, height, width) of one image, at least 16×16.
        outputs: Number of scores for each image.
    """
    require_image_shape("lenet", shape)
    channels, *size = shape
    if min(size) < 16:
        raise WermError(f"model=lenet needs images of at least 16×16, but they have shape {shape}.")
    layers: list[nn.Module] = []
    for fan_in, width in pairwise([channels, 10, 20]):
        layers += [nn.Conv2d(fan_in, width, 5), nn.MaxPool2d(2), nn.ReLU()]
        size = [(length - 4) // 2 for length in size]
    head = nn.Linear(20 * math.prod(size), 50), nn.ReLU(), nn.Linear(50, outputs)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def pu_bench_cnn(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Build PU-Bench's CIFAR-10 network: six 3×3 convolutions, and two layers of 1,000 units.

    Args:
        shape: (channels, height, width) of one image.
        outputs: Number of scores for each image.
    """
    require_image_shape("pu_bench_cnn", shape)
    channels, *size = shape
    layers: list[nn.Module] = []
    for width, dropout in [(96, 0.2), (192, 0.5)]:
        for stride in (1, 1, 2):
            convolution, size = _build_convolution(channels, width, 3, stride, size)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.Dropout(dropout))
    layers += [nn.Flatten(), nn.Linear(channels * math.prod(size), 1000), nn.ReLU(), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(1000, 1000), nn.ReLU(), nn.Linear(1000, outputs))


def _build_convolution(
    fan_in: int, width: int, kernel_size: int, stride: int, input_size: list[int]
) -> tuple[nn.Module, list[int]]:
    """Return the layer and its output's [height, width]."""
    # A stride has no effect on an axis of length 1, but gives invalid bf16 gradients on a CPU.
    stride_y, stride_x = (min(stride, length) for length in input_size)
    layer = nn.Conv2d(
        fan_in, width, kernel_size, (stride_y, stride_x), padding=kernel_size // 2, bias=False
    )
    return layer, [math.ceil(length / stride) for length in input_size]


def require_image_shape(model_name: str, shape: tuple[int, ...]) -> None:
    """Raise `WermError` unless `shape` is (channels, height, width)."""
    if len(shape) != 3:
        raise WermError(
            f"model={model_name} takes images, but the features have shape {shape}. "
            "Use features=pixels or model=mlp."
        )
