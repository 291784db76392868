import pytest
import torch

from werm import WermError
from werm.training.augmentation import Jitter

SHAPE = (3, 16, 24)
ALL_SETTINGS = {"rotate": 15, "flip": True, "reflect": True} | dict.fromkeys(
    ["scale", "shear", "shift", "warp", "colour", "cut_out", "weak"], 0.2
)


@pytest.fixture
def images():
    """200 copies of one image."""
    torch.manual_seed(0)
    return torch.rand(SHAPE).repeat(200, 1, 1, 1)


def measure_displacements(**settings):
    """Return each pixel's (y, x) displacement, by augmenting an image of its coordinates."""
    torch.manual_seed(0)
    grid = torch.stack(torch.meshgrid(torch.arange(16.0), torch.arange(24.0), indexing="ij"))
    return Jitter(SHAPE, **settings)(grid.repeat(200, 1, 1, 1)) - grid


def test_default_settings_are_the_identity(images):
    torch.testing.assert_close(Jitter(SHAPE)(images), images)
    assert Jitter(SHAPE, rotate=30).apply_weak_augmentation(images) is images


@pytest.mark.parametrize("setting", ["rotate", "scale", "shear", "shift", "warp", "colour"])
def test_each_setting_changes_images_independently(images, setting):
    jitter = Jitter(SHAPE, weak=0.1, **{setting: ALL_SETTINGS[setting]})
    augmented = jitter(images)
    assert len(augmented.unique(dim=0)) == len(images)
    assert 0 <= augmented.min() <= augmented.max() <= 1
    weak_change = (jitter.apply_weak_augmentation(images) - images).abs().mean()
    assert 0 < weak_change < (augmented - images).abs().mean() / 2


def test_shift_has_the_stated_magnitude():
    shifts = measure_displacements(shift=0.125)[:, :, 8, 12]
    assert shifts.abs().amax(0).tolist() == pytest.approx([2, 3], rel=0.05)


def test_rotation_has_the_stated_magnitude():
    offset = torch.tensor([3.5, 2.5])
    rotated = offset + measure_displacements(rotate=30)[:, :, 11, 14]
    torch.testing.assert_close(rotated.norm(dim=1), offset.norm().expand(200))
    angles = (rotated[:, 0].atan2(rotated[:, 1]) - offset[0].atan2(offset[1])).rad2deg()
    assert angles.abs().max() == pytest.approx(30, rel=0.05)


def test_flip_mirrors_half_of_the_images(images):
    augmented = Jitter(SHAPE, flip=True)(images)
    is_unchanged, is_mirrored = (
        (augmented - expected).abs().amax((1, 2, 3)) < 1e-4
        for expected in (images, images.flip(-1))
    )
    assert (is_unchanged ^ is_mirrored).all()
    assert 70 < is_mirrored.sum() < 130


def test_cut_out_zeroes_at_most_its_rectangle(images):
    zero_counts = (Jitter(SHAPE, cut_out=0.5)(images) == 0).all(1).sum((1, 2))
    assert zero_counts.max() == 8 * 12
    assert zero_counts.min() >= 4 * 6


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("meta", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ],
)
def test_output_matches_the_batch_and_leaves_it_unmodified(images, device):
    batch = images.to(device, torch.bfloat16)
    original = batch.clone()
    output = Jitter(SHAPE, **ALL_SETTINGS)(batch)
    assert (output.shape, output.dtype, output.device) == (batch.shape, batch.dtype, batch.device)
    assert batch.is_meta or batch.equal(original)


def test_tabular_features_are_rejected():
    with pytest.raises(WermError, match="augment=none"):
        Jitter((10,))
