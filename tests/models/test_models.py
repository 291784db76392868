import pytest
import torch
from torch import nn

from werm import WermError
from werm.models.convolutional import all_conv, convnet, lenet, pu_bench_cnn
from werm.models.dense import gated, linear, merge_gated_models, mlp


def list_weight_shapes(model):
    return [tuple(p.shape) for p in model.parameters() if p.ndim > 1]


def test_imagenet_head_shapes():
    assert list_weight_shapes(linear((2048,), 1000)) == [(1000, 2048)]
    assert list_weight_shapes(mlp((2048,), 1000)) == [(1524, 2048), (1000, 1524)]


def test_six_layer_mlp_architecture():
    model = mlp((1, 28, 28), 1, width=300, depth=4, batch_norm=True)
    assert list_weight_shapes(model) == [(300, 784), (300, 300), (300, 300), (300, 300), (1, 300)]
    assert [m.bias is None for m in model if isinstance(m, nn.Linear)] == [True] * 4 + [False]
    assert sum(isinstance(m, nn.BatchNorm1d) for m in model) == 4


def test_merged_gated_models_give_the_mean_score():
    torch.manual_seed(0)
    models, rows = [gated((5,), 3, width=4) for _ in range(3)], torch.randn(9, 5)
    for parameter in nn.ModuleList(models).parameters():
        nn.init.normal_(parameter)
    torch.testing.assert_close(merge_gated_models(models)(rows), sum(m(rows) for m in models) / 3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 64, 8)])
def test_kernel_entries_over_padding_get_no_gradient_in_bf16(shape):
    model = convnet(shape, 2, widths=(32, 64, 128, 128), strided=True)
    model.to(memory_format=torch.channels_last)
    # The PyTorch bug reads uninitialised memory, which holds zeros in the first pass.
    for _ in range(3):
        with torch.autocast("cpu", torch.bfloat16):
            model(torch.rand(64, *shape)).square().sum().backward()
    *_, last_strided, _ = (layer for layer in model if isinstance(layer, nn.Conv2d))
    assert not last_strided.weight.grad[..., ::2].any()


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 5, 3)])
def test_convnet_supports_any_image_size(shape, strided):
    model = convnet(shape, 3, widths=[4, 4, 8, 8], strided=strided)
    assert sum(isinstance(layer, nn.Conv2d) for layer in model) == 7
    assert model(torch.rand(2, *shape)).shape == (2, 3)


def test_convnet_rejects_tabular_features():
    with pytest.raises(WermError, match="model=convnet takes images"):
        convnet((10,), 1)


def test_all_conv_architecture():
    model = all_conv((3, 32, 32), 1)
    widths = [shape[0] for shape in list_weight_shapes(model)]
    assert widths == [96, 96, 96, 192, 192, 192, 192, 192, 10, 1000, 1000, 1]
    assert list_weight_shapes(model)[9] == (1000, 640)
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 1)
    assert all_conv((1, 9, 7), 3)(torch.rand(2, 1, 9, 7)).shape == (2, 3)


@pytest.mark.parametrize(("std", "expected"), [(None, 1 / 20), (0.01, 0.01)])
def test_initial_weight_distribution(std, expected):
    layer = linear((400,), 400, std=std)[1]
    assert layer.weight.std().item() == pytest.approx(expected, rel=0.02)
    assert not layer.bias.any()


@pytest.mark.parametrize(
    ("build", "shape", "expected"),
    [
        (lenet, (1, 28, 28), [(50, 320), (1, 50)]),
        (pu_bench_cnn, (3, 32, 32), [(1000, 192 * 8 * 8), (1000, 1000), (1, 1000)]),
    ],
)
def test_pu_bench_networks_have_the_published_heads(build, shape, expected):
    model = build(shape, 1)
    assert [tuple(m.weight.shape) for m in model if isinstance(m, nn.Linear)] == expected
    assert model(torch.rand(2, *shape)).shape == (2, 1)
