import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchcodec.decoders import decode_jpeg

from werm.data.images.decode import ImageTransform, decode_batch, prefetch_batches
from werm.data.images.files import ImageSource
from werm.data.images.index import index_images
from werm.errors import WermError

CPU = torch.device("cpu")
FOR_EACH_DECODER = pytest.mark.parametrize(
    ("device", "on_device"),
    [("cpu", False), ("cpu", True), pytest.param("cuda", True, marks=pytest.mark.cuda)],
)
ENCODINGS = [
    {},
    {"progressive": True},
    {"mode": "L"},
    {"mode": "CMYK"},
    {"keep_rgb": True},
    {"format": "PNG"},
    {"format": "PNG", "mode": "RGBA"},
    {"format": "PNG", "mode": "P"},
    {"subsampling": 2},
]


@pytest.fixture
def index_contents(tmp_path, write_files):
    def index_contents(contents):
        files = {f"{i:02}.JPEG": content for i, content in enumerate(contents)}
        return index_images(
            [ImageSource(write_files(tmp_path / "images", files))], tmp_path / "cache"
        )

    return index_contents


@pytest.fixture
def decoder_calls(monkeypatch):
    """The files that each call of torchcodec's JPEG decoder receives."""
    calls = []

    def record_call(encoded, **options):
        calls.append([bytes(content.numpy()) for content in encoded])
        return decode_jpeg(encoded, **options)

    monkeypatch.setattr("torchcodec.decoders.decode_jpeg", record_call)
    return calls


@FOR_EACH_DECODER
def test_every_format_matches_pillow(device, on_device, index_contents, encode_image):
    contents = [encode_image(i, (90 + i, 70), **options) for i, options in enumerate(ENCODINGS)]
    batch = decode_batch(
        index_contents(contents), ImageTransform(32), torch.device(device), on_device=on_device
    )
    assert (batch.dtype, batch.device.type) == (torch.uint8, device)
    for pixels, content in zip(batch.cpu().numpy(), contents, strict=True):
        image = Image.open(io.BytesIO(content)).convert("RGB").resize((32, 32), Image.BILINEAR)
        assert np.abs(pixels.transpose(1, 2, 0) - np.array(image, float)).mean() < 1.5


def test_only_rgb_jpegs_go_to_the_device(index_contents, encode_image, decoder_calls):
    contents = [encode_image(0, **options) for options in ENCODINGS]
    decode_batch(index_contents(contents), ImageTransform(32), CPU, on_device=True)
    assert decoder_calls == [[contents[0], contents[1], contents[8]]]


@FOR_EACH_DECODER
def test_any_downscale_factor_is_supported(device, on_device, index_contents, encode_image):
    images = index_contents([encode_image(0, (500, 500)), encode_image(1)])
    batch = (
        decode_batch(images, ImageTransform(2), torch.device(device), on_device=on_device)
        .cpu()
        .float()
    )
    assert (
        batch - decode_batch(images, ImageTransform(2), CPU, on_device=False)
    ).abs().mean() < 1.5


def test_extreme_downscaling_bypasses_the_device(index_contents, encode_image, decoder_calls):
    decode_batch(
        index_contents([encode_image(0, (500, 500)), encode_image(1)]),
        ImageTransform(2),
        CPU,
        on_device=True,
    )
    assert decoder_calls == [[encode_image(1)]]


def test_pixels_per_call_limits_each_decoder_call(index_contents, encode_image, decoder_calls):
    images = index_contents([encode_image(i, mode="L" if i == 3 else "RGB") for i in range(8)])
    expected = decode_batch(images, ImageTransform(16), CPU, on_device=True)
    actual = decode_batch(
        images, ImageTransform(16), CPU, on_device=True, pixels_per_call=3 * 24 * 20
    )
    assert torch.equal(actual, expected)
    assert list(map(len, decoder_calls)) == [7, 2, 3, 2]


def test_decoder_failure_falls_back_to_pillow(index_contents, encode_image, monkeypatch):
    def raise_unsupported(encoded, **options):
        raise RuntimeError("unsupported")

    monkeypatch.setattr("torchcodec.decoders.decode_jpeg", raise_unsupported)
    images = index_contents([encode_image(0), encode_image(1)])
    with pytest.warns(UserWarning, match="rejected a batch"):
        assert torch.equal(
            *(
                decode_batch(images, ImageTransform(16), CPU, on_device=flag)
                for flag in (True, False)
            )
        )


@FOR_EACH_DECODER
@pytest.mark.parametrize("length", [0, 100, -30])
def test_truncated_image_is_named(device, on_device, length, index_contents, encode_image):
    images = index_contents([encode_image(0), encode_image(1, (90, 70))[:length], encode_image(2)])
    with pytest.raises(WermError, match=r"01\.JPEG is truncated"):
        decode_batch(images, ImageTransform(16), torch.device(device), on_device=on_device)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_prefetched_batches_keep_their_order(device, index_contents, encode_image):
    images = index_contents([encode_image(i, (90, 70)) for i in range(24)])
    batches = prefetch_batches(
        [images[i : i + 2] for i in range(0, 24, 2)], ImageTransform(16), torch.device(device)
    )
    pixels = torch.cat([batch.cpu() for batch in batches]).float()
    assert (pixels - decode_batch(images, ImageTransform(16), CPU, on_device=False)).abs().mean(
        (1, 2, 3)
    ).max() < 1.5
