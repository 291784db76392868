import math

import pytest
import torch
import torch.nn.functional as F

from werm.risk import losses

MARGINS = torch.linspace(-4, 4, 33, dtype=torch.float64)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.zero_one, [1, 0.5, 0, 0]),
        (losses.ramp, [1, 0.5, 0.25, 0]),
        (losses.sigmoid, [1 / (1 + math.exp(t)) for t in (-3, 0, 0.5, 3)]),
        (losses.squared, [4, 0.25, 0.0625, 1]),
        (losses.logistic, [math.log(1 + math.exp(-t)) for t in (-3, 0, 0.5, 3)]),
        (losses.double_hinge, [3, 0.5, 0.25, 0]),
    ],
)
def test_losses_match_known_values(loss, expected):
    assert loss(torch.tensor([-3, 0, 0.5, 3])).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("loss", [losses.zero_one, losses.ramp, losses.sigmoid])
def test_symmetric_losses_sum_to_one(loss):
    torch.testing.assert_close(loss(MARGINS) + loss(-MARGINS), torch.ones_like(MARGINS))


@pytest.mark.parametrize("loss", [losses.squared, losses.logistic, losses.double_hinge])
def test_linear_odd_losses_differ_by_margin(loss):
    torch.testing.assert_close(loss(MARGINS) - loss(-MARGINS), -MARGINS)


@pytest.mark.parametrize("loss", losses.TRAINABLE_LOSSES.values())
def test_large_margins_stay_finite(loss):
    margins = torch.tensor([-1e4, 1e4], requires_grad=True)
    loss(margins).sum().backward()
    assert loss(margins).isfinite().all()
    assert margins.grad.isfinite().all()


@pytest.mark.parametrize("classes", [3, 40])
def test_softmax_equals_cross_entropy(classes):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(2, 7, classes, generator=generator)
    labels = torch.randint(classes, (2, 7), generator=generator)
    expected = F.cross_entropy(scores.mT, labels, reduction="none")
    torch.testing.assert_close(losses.Softmax()(scores, labels[..., None])[..., 0], expected)


def test_two_class_softmax_equals_logistic_loss():
    scores, targets = MARGINS[:, None], torch.arange(2).expand(len(MARGINS), 2)
    logits = torch.cat([torch.zeros_like(scores), scores], dim=1)
    expected = losses.Margin(losses.logistic)(scores, targets)
    torch.testing.assert_close(losses.Softmax()(logits, targets), expected)
