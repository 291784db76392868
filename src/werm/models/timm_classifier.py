"""`model=timm`: a trainable timm model with a new linear head."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from werm.data.images.timm_loader import (
    ConfigKeys,
    TimmLoader,
    format_size_argument,
    summarize_error,
)
from werm.errors import WermError
from werm.models.convolutional import require_image_shape
from werm.utils.io import compute_fingerprint
from werm.utils.types import ProportionBelowOne

_CONFIG_KEYS = ConfigKeys("model.architecture", "model.weights_path", "model.size")
_NORMALISATION_ROWS = 1024
# Evaluation batches are sized for the original images, which may be far smaller than `size`.
_MAX_EVALUATION_PIXELS = 64 * 224**2


class TimmClassifier(nn.Module):
    """Maps pixels in [0, 1], (rows, *shape), to scores (rows, outputs).

    The constructor reads neither the network nor `weights_path`. Training calls `adapt`, which
    does, and prediction loads a run's `state_dict` instead.

    Args:
        shape: (channels, height, width) of one image.
        outputs: Number of scores for each image.
        architecture: A timm model name, optionally with the tag of its weights.
        pretrained: Whether `adapt` loads pretrained weights. Greyscale images are then repeated
            over the channels that those weights expect.
        weights_path: A file of weights to use instead of those on the Hugging Face hub.
        size: The side to which images are resized. By default they keep their size.
        drop_rate: As in `timm.create_model`, like `drop_path_rate`.

    Attributes:
        mean: (channels, 1, 1) values that are subtracted from the pixels.
        std: (channels, 1, 1) values by which the result is divided.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        outputs: int,
        *,
        architecture: str,
        pretrained: bool = False,
        weights_path: str | None = None,
        size: PositiveInt | None = None,
        drop_rate: ProportionBelowOne | None = None,
        drop_path_rate: ProportionBelowOne | None = None,
    ) -> None:
        super().__init__()
        require_image_shape("timm", shape)
        if weights_path and not pretrained:
            raise WermError(f"model.weights_path={weights_path} needs model.pretrained=true.")
        if ":" in architecture:
            raise WermError(
                f"model.architecture={architecture} would need its source for every prediction. "
                "Give the architecture's name, and the file of weights as model.weights_path."
            )
        path = Path(weights_path).expanduser().absolute() if weights_path else None
        self._loader = TimmLoader(architecture, path, _CONFIG_KEYS)
        self._loader.validate_name(needs_weights=pretrained and path is None)
        self._is_pretrained, self._image_shape = pretrained, shape
        self._input_size = (size, size) if size else (shape[1], shape[2])

        config = timm.models.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()
        channel_count = config.input_size[0] if pretrained else shape[0]
        if shape[0] not in (1, channel_count):
            raise WermError(
                f"The pretrained weights of {architecture} take {channel_count} channels, but the "
                f"images have {shape[0]}. Use model.pretrained=false."
            )
        self.register_buffer("mean", torch.zeros(channel_count, 1, 1))
        self.register_buffer("std", torch.ones(channel_count, 1, 1))
        options = {"drop_rate": drop_rate, "drop_path_rate": drop_path_rate}
        self.backbone, feature_count = self._build_backbone(config.fixed_input_size, options)
        self.head = nn.Linear(feature_count, outputs)

    @staticmethod
    def compute_file_fingerprints(weights_path: str | None = None, **_: object) -> list[str]:
        """Return the fingerprint of the file of weights, if any, which is part of a run's id."""
        if not weights_path or not (path := Path(weights_path).expanduser()).is_file():
            return []
        return [_compute_file_fingerprint(path, path.stat().st_mtime_ns)]

    @torch.no_grad()
    def adapt(self, sample_features: Callable[[int], Tensor]) -> None:
        """Load the pretrained weights with their normalisation, or else estimate the latter.

        Args:
            sample_features: Returns up to the given number of flattened training images.
        """
        if self._is_pretrained:
            fingerprints = self.compute_file_fingerprints(str(self._loader.path or ""))
            state, mean, std = _load_pretrained(self._loader, self._input_size, *fingerprints)
            self.backbone.load_state_dict(state)
        else:
            images = sample_features(_NORMALISATION_ROWS).view(-1, *self._image_shape)
            std, mean = torch.std_mean(images, dim=(0, 2, 3), correction=0)
        self.mean.copy_(mean.view(-1, 1, 1))
        self.std.copy_(std.where(std > 0, 1).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        if self.training:
            return self.head(self._compute_features(pixels))
        height, width = self._input_size
        batches = pixels.split(max(1, _MAX_EVALUATION_PIXELS // (height * width)))
        return self.head(torch.cat([self._compute_features(batch) for batch in batches]))

    def _compute_features(self, pixels: Tensor) -> Tensor:
        # Broadcasting repeats a single channel, and promotes bf16 pixels to fp32.
        inputs = (pixels - self.mean) / self.std
        if inputs.shape[2:] != self._input_size:
            inputs = F.interpolate(inputs, self._input_size, mode="bilinear", antialias=True)
        return self.backbone(inputs).flatten(1)

    def _build_backbone(
        self, has_fixed_size: bool, options: dict[str, Any]
    ) -> tuple[nn.Module, int]:
        """Return the model without its head, and the number of its output features."""
        name, channel_count = self._loader.name, len(self.mean)
        if has_fixed_size:
            options = options | {"img_size": format_size_argument(self._input_size)}
        try:
            backbone = timm.create_model(name, num_classes=0, in_chans=channel_count, **options)
            with torch.no_grad():
                features = backbone.eval()(torch.zeros(1, channel_count, *self._input_size))
        except TypeError as error:
            given = {key: value for key, value in options.items() if value is not None}
            raise WermError(
                f"timm cannot build {name} with {given} ({summarize_error(error)})."
            ) from error
        except (AssertionError, RuntimeError, ValueError, ZeroDivisionError) as error:
            raise self._loader.build_size_error(self._input_size, error) from error
        return backbone.train(), features.numel()


@lru_cache(maxsize=1)
def _load_pretrained(
    loader: TimmLoader, size: tuple[int, int], *_fingerprints: str
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Return the `state_dict`, and the mean and standard deviation of each input channel."""
    model = loader.change_input_size(loader.load_model(), size)
    config: Any = model.pretrained_cfg
    return model.state_dict(), torch.tensor(config["mean"]), torch.tensor(config["std"])


@lru_cache
def _compute_file_fingerprint(path: Path, _modification_time: int) -> str:
    return compute_fingerprint(path.read_bytes())
