"""The output layer of a model."""

from torch import nn

from werm.errors import WermError


def find_output_bias(model: nn.Module) -> str:
    """Return the name of the bias that is added last to the model's scores.

    That is the bias of the last `nn.Linear` among its modules, if that layer has at most 2 outputs.
    """
    layers = [
        (name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear)
    ]
    for name, layer in layers[-1:]:
        if layer.bias is not None and layer.out_features <= 2:
            return f"{name}.bias".lstrip(".")
    raise WermError(
        "The estimator sets a decision threshold through the model's output bias, so the model's "
        "last layer must be an nn.Linear with a bias."
    )
