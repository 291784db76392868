"""model=timm. Pretrained weights come from a local file, so no test needs the hub."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import werm
from werm.data.datasets.digits import load_digit_images
from werm.errors import WermError
from werm.models.timm_classifier import TimmClassifier

pytestmark = pytest.mark.slow

RESNET, TRANSFORMER = "test_resnet.r160_in1k", "test_vit.r160_in1k"
RUN = "dataset=digits model=timm fit.steps=2 fit.evaluations=1 fit.batch_size=8 fit.precision=32"


@pytest.fixture
def save_pretrained(tmp_path):
    """Save a model with random weights as if it were pretrained, and return it with the path."""

    def save(architecture):
        model = timm.create_model(architecture).eval()
        for tensor in model.parameters():
            tensor.detach().add_(0.1 * torch.randn_like(tensor))
        save_file(model.state_dict(), path := tmp_path / "pretrained.safetensors")
        return model, str(path)

    return save


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("architecture", [RESNET, TRANSFORMER])
def test_pretrained_features_equal_timms(save_pretrained, architecture, channel_count):
    reference, path = save_pretrained(architecture)
    pixels = torch.rand(2, channel_count, 160, 160)
    model = TimmClassifier(
        pixels.shape[1:], 4, architecture=architecture, pretrained=True, weights_path=path
    )
    model.adapt(None)
    mean, std = (
        torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    reference.reset_classifier(0)
    expected = model.head(reference((pixels.expand(-1, 3, -1, -1) - mean) / std))
    torch.testing.assert_close(model.eval()(pixels), expected)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_untrained_model_standardises_any_channels(architecture):
    pixels = torch.rand(50, 2, 16, 32) * torch.tensor([0.2, 0])[:, None, None]
    model = TimmClassifier(pixels.shape[1:], 3, architecture=architecture)
    model.adapt(lambda count: pixels.flatten(1))
    inputs = []
    model.backbone.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    assert model(pixels).shape == (50, 3)
    assert inputs[0].mean((0, 2, 3)).tolist() == pytest.approx([0, 0], abs=1e-4)
    assert inputs[0].std((0, 2, 3)).tolist() == pytest.approx([1, 0], abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [(RESNET, ""), (TRANSFORMER, "model.size=16 validation=folds validation.folds=2")],
)
def test_run_predicts_without_its_pretrained_weights(
    run_train, save_pretrained, tmp_path, monkeypatch, architecture, overrides, device
):
    _, path = save_pretrained(architecture)
    result = run_train(
        f"{RUN} model.architecture={architecture} model.pretrained=true model.weights_path={path} "
        f"fit.device={device} {overrides}"
    )
    assert result.status == 0
    (tmp_path / "pretrained.safetensors").unlink()
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("used the network"))
    test = load_digit_images(None).test
    predictions = werm.load_model(result.store.root).predict(test.inputs / np.float32(255))
    error = np.average(predictions.astype(int) != test.labels, weights=test.weights)
    assert error == pytest.approx(result.results.test_error.item(), abs=0.005)


def test_replacing_the_weights_file_changes_the_run_id(run_train, save_pretrained):
    for expected_count in (1, 2):
        _, path = save_pretrained(RESNET)
        line = f"{RUN} model.architecture={RESNET} model.pretrained=true model.weights_path={path}"
        assert run_train(line).results.test_loss.nunique() == expected_count


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((9,), {}, "model=timm takes images"),
        ((3, 8, 8), {"architecture": "resnet188"}, "model.architecture is resnet188.*resnet18"),
        ((3, 8, 8), {"architecture": "hf-hub:a/b"}, "model.weights_path"),
        ((3, 8, 8), {"architecture": TRANSFORMER}, "images of 8×8.*Change model.size"),
        ((2, 8, 8), {"pretrained": True}, "take 3 channels, but the images have 2"),
        ((3, 8, 8), {"weights_path": "a.pth"}, "needs model.pretrained=true"),
        ((3, 8, 8), {"weights_path": "a.pth", "pretrained": True}, "weights_path .* not a file"),
    ],
)
def test_invalid_settings_are_rejected(shape, options, message):
    with pytest.raises(WermError, match=message):
        TimmClassifier(shape, 2, **{"architecture": RESNET} | options).adapt(None)
