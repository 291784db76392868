"""Random image augmentation, computed on the batch's device."""

import math

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from werm.errors import WermError
from werm.utils.types import Proportion

# The warp's sine basis has up to this many half-periods on each axis. More would break thin lines.
_WARP_FREQUENCY_COUNT = 3


class Jitter:
    """Distorts each image of a batch independently. Pixel values must be between 0 and 1.

    Each magnitude is a maximum: the change is drawn uniformly up to it, in either direction.

    Args:
        shape: (channels, height, width) of one image.
        rotate: Rotation, in degrees.
        scale: Change in the logarithm of the width and, independently, of the height.
        shear: Horizontal displacement for each unit of height.
        shift: Translation, as a proportion of the image size.
        warp: Root mean square displacement of a smooth warp on each axis, as a proportion of the
            image size.
        flip: Whether to mirror each image with probability ½.
        colour: Relative change in brightness, contrast and saturation.
        cut_out: Side of a zeroed rectangle, as a proportion of the image size.
        reflect: Whether to pad by reflection, or else with zeros.
        weak: Factor on all magnitudes in `apply_weak_augmentation`.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        *,
        rotate: NonNegativeFloat = 0.0,
        scale: Proportion = 0.0,
        shear: Proportion = 0.0,
        shift: Proportion = 0.0,
        warp: Proportion = 0.0,
        flip: bool = False,
        colour: Proportion = 0.0,
        cut_out: Proportion = 0.0,
        reflect: bool = False,
        weak: Proportion = 0.0,
    ) -> None:
        if len(shape) != 3:
            raise WermError(
                f"Augmentation needs images, but the features have shape {shape}. "
                "Use features=pixels or augment=none."
            )
        self.rotate, self.scale, self.shear, self.shift = math.radians(rotate), scale, shear, shift
        self.warp, self.flip, self.colour, self.cut_out = warp, flip, colour, cut_out
        self.reflect, self.weak = reflect, weak

    def __call__(self, images: Tensor) -> Tensor:
        """Return a random variant of `images` (rows, channels, height, width)."""
        distorted = self._distort_images(images, 1)
        if self.cut_out:
            distorted = _apply_cut_out(distorted, self.cut_out)
        return distorted.to(images.dtype)

    def apply_weak_augmentation(self, images: Tensor) -> Tensor:
        """Return a weak variant without a cut-out, which a refresh uses to score the rows."""
        return self._distort_images(images, self.weak).to(images.dtype) if self.weak else images

    def _distort_images(self, images: Tensor, strength: float) -> Tensor:
        # In fp32, because bf16 would round a coordinate by up to a tenth of a pixel.
        resampled = F.grid_sample(
            images.float(),
            self._sample_grid(images, strength),
            padding_mode="reflection" if self.reflect else "zeros",
            align_corners=False,
        )
        return _jitter_colours(resampled, strength * self.colour) if self.colour else resampled

    def _sample_grid(self, images: Tensor, strength: float) -> Tensor:
        """Return each pixel's source coordinates, (rows, height, width, 2).

        They are random combinations of fixed basis fields, and so take one matrix product.
        """
        (row_count, _, height, width), device = images.shape, images.device
        draws = strength * _sample_uniform(device, 7, row_count)
        angle, scale_x, scale_y, shear, shift_x, shift_y, flip_sign = draws
        cos, sin = (self.rotate * angle).cos(), (self.rotate * angle).sin()
        shear = self.shear * shear
        scale_x, scale_y = (self.scale * scale_x).exp(), (self.scale * scale_y).exp()
        if self.flip:
            scale_x = scale_x.copysign(flip_sign)
        # Both axes span −1 to 1, so their length is 2 and a rotation needs the aspect ratio.
        aspect = height / width
        affine = [
            *(scale_x * cos, scale_y * (shear * cos - sin) * aspect, 2 * self.shift * shift_x),
            *(scale_x * sin / aspect, scale_y * (shear * sin + cos), 2 * self.shift * shift_y),
        ]
        coefficients = torch.stack(affine, -1).view(row_count, 2, 3)
        axes = (_compute_pixel_centres(device, length) for length in (height, width))
        y, x = torch.meshgrid(*axes, indexing="ij")
        basis = torch.stack([x, y, torch.ones_like(x)])
        if self.warp:
            count = _WARP_FREQUENCY_COUNT
            frequencies = torch.arange(1, count + 1, device=device).view(-1, 1, 1) * math.pi / 2
            waves = (frequencies * (x + 1)).sin().unsqueeze(1) * (frequencies * (y + 1)).sin()
            basis = torch.cat([basis, waves.flatten(0, 1)])
            # The mean square of a wave is 1/4, and that of its uniform amplitude is 1/3.
            max_amplitude = 2 * strength * self.warp * math.sqrt(12) / count
            amplitudes = max_amplitude * _sample_uniform(device, row_count, 2, count**2)
            coefficients = torch.cat([coefficients, amplitudes], -1)
        grid = coefficients @ basis.flatten(1)
        return grid.view(row_count, 2, height, width).permute(0, 2, 3, 1)


def _jitter_colours(images: Tensor, max_change: float) -> Tensor:
    changes = max_change * _sample_uniform(images.device, 3, len(images), 1, 1, 1)
    brightness, contrast, saturation = 1 + changes
    grey = images.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True)
    return (brightness * mean.lerp(grey.lerp(images, saturation), contrast)).clamp_(0, 1)


def _apply_cut_out(images: Tensor, side: float) -> Tensor:
    (row_count, _, height, width), device = images.shape, images.device
    offsets = (
        _compute_pixel_centres(device, length) - _sample_uniform(device, row_count, 1)
        for length in (height, width)
    )
    mask_y, mask_x = ((offset.abs() < side).float() for offset in offsets)
    masked_rows = images * mask_y.view(row_count, 1, -1, 1)
    return images.addcmul(masked_rows, mask_x.view(row_count, 1, 1, -1), value=-1)


def _compute_pixel_centres(device: torch.device, length: int) -> Tensor:
    return torch.linspace(1 / length - 1, 1 - 1 / length, length, device=device)


def _sample_uniform(device: torch.device, *shape: int) -> Tensor:
    return torch.empty(shape, device=device).uniform_(-1, 1)
