"""Weight initialisation for the built-in models."""

from torch import nn


def initialize_weights(model: nn.Module, std: float | None = None) -> nn.Module:
    """Give every linear and convolutional layer normal weights and zero biases, in place.

    Args:
        model: The module to initialise.
        std: Standard deviation of the weights. The default is LeCun's, 1/√fan-in.

    Returns:
        `model`.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=std or layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model
