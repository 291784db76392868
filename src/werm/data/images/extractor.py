"""A frozen timm model that maps batches of pixels to pooled features."""

from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from werm.data.images.decode import ImageTransform
from werm.data.images.timm_loader import ConfigKeys, TimmLoader
from werm.errors import WermError
from werm.utils.device import Precision, resolve_dtype, use_deterministic_kernels
from werm.utils.io import compute_fingerprint

TransformName = Literal["auto", "resize", "model"]
# The backbone of Vogel et al. 2020, whose protocol resizes images and does not crop them.
PAPER_MODEL = "resnet50.tv_in1k"
_CONFIG_KEYS = ConfigKeys("features.model", "features.path", "features.size")


@dataclass(frozen=True)
class BackboneConfig:
    """The picklable arguments of a `FeatureExtractor`, as in `werm.data.backbone.Backbone`."""

    model: str
    path: Path | None
    size: int | None
    precision: Precision
    transform: TransformName


class FeatureExtractor:
    """A pretrained model without its head. It is built on the CPU in fp32.

    Attributes:
        transform: converts decoded images to the model's input size.
        fingerprint: a hash of the weights and the preprocessing, equal on every machine.
    """

    def __init__(self, config: BackboneConfig) -> None:
        self._config = config
        self._dtype = torch.float32
        name = config.model
        self._loader = TimmLoader(name, config.path, _CONFIG_KEYS)
        model = self._loader.load_model()
        timm_config: Any = model.pretrained_cfg
        size = config.size or timm_config["input_size"][-1]
        model = self._loader.change_input_size(model, (size, size))
        only_resizes = (
            name == PAPER_MODEL if config.transform == "auto" else config.transform == "resize"
        )
        self.transform = (
            ImageTransform(size) if only_resizes else ImageTransform.from_config(timm_config, size)
        )
        self._model = model.eval()
        mean, std = timm_config["mean"], timm_config["std"]
        self._mean, self._std = (255 * torch.tensor(each).view(-1, 1, 1) for each in (mean, std))
        weights = [t.reshape(-1).view(torch.uint8) for t in self._model.state_dict().values()]
        self.fingerprint = compute_fingerprint(
            [timm_config["architecture"], mean, std, size, config.precision],
            *([] if only_resizes else [astuple(self.transform)]),
            *(tensor.numpy() for tensor in weights),
        )

    def count_features(self) -> int:
        """Return the output width for a blank image, which also validates the input size."""
        size = self.transform.size
        try:
            return self(torch.zeros(1, 3, size, size, dtype=torch.uint8)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise self._loader.build_size_error((size, size), error) from error

    def move_to(self, device: torch.device) -> None:
        """Move the model, and cast it once instead of for each batch. Normalisation stays fp32."""
        self._dtype = resolve_dtype(device, self._config.precision)
        self._mean, self._std = self._mean.to(device), self._std.to(device)
        if isinstance(self._model, timm.models.ResNet):
            _fuse_batch_norms(self._model)
        self._model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in self._model.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(self._dtype)

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        """Map uint8 (rows, 3, size, size) on the device to float16 (rows, features) on the CPU."""
        inputs = (pixels.contiguous(memory_format=torch.channels_last) - self._mean) / self._std
        autocast = torch.autocast(pixels.device.type, self._dtype, self._dtype != torch.float32)
        with autocast, use_deterministic_kernels():
            features = self._model(inputs).flatten(1).to("cpu", torch.float16)
        if not features.isfinite().all():
            raise WermError(
                f"{self._config.model} gives features that are not finite in half precision. "
                "Check its weights, or choose another features.model."
            )
        return features


def _fuse_batch_norms(resnet: nn.Module) -> None:
    """Fuse each batch norm into the preceding convolution: a ResNet calls its children in order.

    `torch.fx` would find the pairs in any model, but its tracing breaks other threads' modules.
    """
    for block in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(block, norm_name, nn.Identity())
