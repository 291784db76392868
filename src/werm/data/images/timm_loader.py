"""Load a pretrained timm model without its head, from the Hugging Face hub or from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch import nn

from werm.errors import MissingDataError, WermError
from werm.utils.messages import format_suggestion


class ConfigKeys(NamedTuple):
    """The dotted keys of a model's name, weights file and input size, for error messages."""

    name: str
    path: str
    size: str


@dataclass(frozen=True)
class TimmLoader:
    """Loads one model on the CPU. No method advances the global random generator.

    Attributes:
        name: a timm model name, or `hf-hub:owner/name`.
        path: a file of weights to use instead of those on the hub.
        keys: the config keys that errors name.
    """

    name: str
    path: Path | None
    keys: ConfigKeys

    def validate_name(self, *, needs_weights: bool) -> None:
        """Raise `WermError` unless timm lists the model, with weights if `needs_weights`."""
        known = set(timm.list_pretrained())
        known |= {tagged_name.partition(".")[0] for tagged_name in known}
        if not needs_weights:
            known.update(timm.list_models())
        if self.name not in known:
            raise WermError(
                f"{self.keys.name} is {self.name}, and timm has no such "
                f"{'pretrained ' * needs_weights}model. {format_suggestion(self.name, known)}"
            )

    def load_model(self) -> nn.Module:
        """Return the model, whose outputs are its pooled features."""
        if ":" not in self.name:
            self.validate_name(needs_weights=self.path is None)
        with torch.random.fork_rng(devices=[]):
            return self._load_from_hub() if self.path is None else self._load_from_file(self.path)

    def change_input_size(self, model: nn.Module, size: tuple[int, int]) -> nn.Module:
        """Return `model` for images of (height, width). timm interpolates position embeddings."""
        config: Any = model.pretrained_cfg
        if not config.get("fixed_input_size") or tuple(config["input_size"][1:]) == size:
            return model
        overlay = {"state_dict": model.state_dict(), "custom_load": False}
        try:
            with torch.random.fork_rng(devices=[]):
                return timm.create_model(
                    self.name,
                    pretrained=True,
                    pretrained_cfg_overlay=overlay,
                    num_classes=0,
                    img_size=format_size_argument(size),
                )
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise self.build_size_error(size, error) from error

    def build_size_error(self, size: tuple[int, int], error: Exception) -> WermError:
        """Return the error for a model that raised `error` for images of (height, width)."""
        return WermError(
            f"{self.name} cannot take images of {size[1]}×{size[0]} ({summarize_error(error)}). "
            f"Change {self.keys.size}."
        )

    def _load_from_hub(self) -> nn.Module:
        try:
            return timm.create_model(self.name, pretrained=True, num_classes=0)
        except KeyError as error:
            raise WermError(
                f"{self.keys.name}={self.name} is not a timm model: its config.json has no "
                f"{error}. Models of the transformers library are not supported. Choose one from "
                "https://huggingface.co/timm."
            ) from error
        except Exception as error:  # the hub's client and its HTTP library share no base class
            raise MissingDataError(
                f"The weights of {self.name} could not be downloaded from the Hugging Face hub "
                f"({summarize_error(error)}). Run again with a network, or download its "
                "model.safetensors from https://huggingface.co/timm elsewhere and give that file "
                f"as {self.keys.path}."
            ) from error

    def _load_from_file(self, path: Path) -> nn.Module:
        """Load strictly. timm's `pretrained` would leave layers random if the keys do not match."""
        if not path.is_file():
            raise MissingDataError(
                f"{self.keys.path} is {path}, which is not a file. Give the .safetensors or .pth "
                f"file of {self.name}, or leave it out to use the Hugging Face hub."
            )
        model: Any = timm.create_model(self.name, num_classes=0)
        head = model.pretrained_cfg["classifier"]
        layers = [head] if isinstance(head, str) else head or ()
        prefixes = tuple(f"{layer}." for layer in layers)
        try:
            state = timm.models.load_state_dict(str(path))
            state = {key: value for key, value in state.items() if not key.startswith(prefixes)}
            if extra_keys := state.keys() - model.state_dict().keys():
                # Some heads, such as LeViT's, have more layers than `classifier` names.
                for key in extra_keys & timm.create_model(self.name).state_dict().keys():
                    del state[key]
            model.load_state_dict(state)
        except Exception as error:  # a damaged pickle can raise anything
            raise WermError(
                f"{path} is damaged, or does not hold the weights of {self.name} "
                f"({summarize_error(error)}). Copy it again, or name its architecture in "
                f"{self.keys.name}."
            ) from error
        return model


def format_size_argument(size: tuple[int, int]) -> int | tuple[int, int]:
    """Return timm's `img_size` for (height, width). Some architectures accept only an integer."""
    return size[0] if size[0] == size[1] else size


def summarize_error(error: Exception) -> str:
    """Return the start of a library's error message, on one line."""
    return " ".join(str(error).split())[:160] or type(error).__name__
