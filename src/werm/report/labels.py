"""Readable names for settings, as a paper's table would show them."""

import re
from collections.abc import Iterable, Mapping

from werm.report.settings import SIZE_MATCHED_KEY, format_value, shorten_keys
from werm.runs.store import Settings

# For each key, either its name or the label of each of its values.
Labels = Mapping[str, str | Mapping[str, str]]

_KEY_NAMES = {
    "bias.gamma": "γ",
    "dataset.prior": "π",
    "estimator.prior": "prior",
    "fit.lr": "learning rate",
}
_VALUE_LABELS = {
    "dataset": {
        "cifar10": "CIFAR-10",
        "cifar10_vehicles": "CIFAR-10 vehicles",
        "digits_even_odd": "digits even/odd",
        "fashion_mnist": "Fashion-MNIST",
        "fashion_mnist_tops": "Fashion-MNIST tops",
        "imagenet": "ImageNet",
        "mnist": "MNIST",
        "mnist_even_odd": "MNIST even/odd",
        "tiny_imagenet": "Tiny ImageNet",
    },
    "bias": {"none": "no bias"},
    SIZE_MATCHED_KEY: {"true": "size-matched", "false": ""},
    "supervision": {
        "complementary": "complementary labels",
        "full": "all labels",
        "given": "given labels",
        "pu": "PU labels",
        "semi": "semi-supervised",
        "su": "similar pairs",
        "uu": "two unlabelled samples",
    },
    "supervision.mechanism": {
        "boundary": "boundary",
        "confident": "confident",
        "pusb": "PUSB",
        "scar": "SCAR",
    },
    "estimator": {
        "adjusted": "logit adjustment",
        "class": "class weights",
        "class_estimated": "estimated class weights",
        "dist_pu": "Dist-PU",
        "drop_censored": "uncensored rows only",
        "elkan_noto": "Elkan–Noto",
        "ipcw": "IPCW",
        "ipcw_conditional": "conditional IPCW",
        "kliep": "KLIEP",
        "lbe": "LBE",
        "lda": "LDA",
        "nnpu": "nnPU",
        "plug_in": "plug-in PU",
        "pn": "PN",
        "pnu": "PNU",
        "pu_auc": "PU-AUC",
        "pusb": "PUSB",
        "sar_em": "SAR-EM",
        "self_training": "self-training",
        "smi": "PU-SMI",
        "strata": "strata weights",
        "su": "SU",
        "uniform": "ERM",
        "upu": "uPU",
        "uu": "UU",
        "uu_balanced": "balanced UU",
        "vpu": "VPU",
    },
    "estimator.prior": {"auto": "estimated prior"},
    "estimator.nonnegative": {"true": "non-negative", "false": "uncorrected"},
    "estimator.strata": {"true": "strata weights", "false": ""},
    "model": {
        "convnet_small": "small ConvNet",
        "lenet": "LeNet",
        "mlp": "MLP",
        "mlp6": "6-layer MLP",
    },
    "regulariser": {"vat": "VAT"},
    "validation": {"folds": "cross-validated"},
}


def list_labels(settings: Settings, keys: Iterable[str], custom: Labels) -> list[str]:
    """Return a label for each of `keys`, such as `["nnPU", "learning rate = 0.01"]`.

    Args:
        settings: the values.
        keys: the keys to describe. One that is absent or has an empty label is omitted.
        custom: `report.labels`, which takes precedence over the built-in names.
    """
    keys = [key for key in dict.fromkeys(keys) if key in settings]
    labels = (
        _format_setting(key, format_value(settings[key]), short_key, custom.get(key, {}))
        for key, short_key in zip(keys, shorten_keys(keys), strict=True)
    )
    return [label for label in labels if label]


def join_labels(labels: Iterable[str]) -> str:
    """Join labels into a heading, capitalised unless it starts with a symbol or a name like uPU."""
    text = ", ".join(labels)
    return text[0].upper() + text[1:] if re.match(r"[a-z]{2,}\b", text) else text


def _format_setting(key: str, value: str, short_key: str, custom: str | Mapping[str, str]) -> str:
    if isinstance(custom, str):
        return f"{custom} = {value}"
    if (label := {**_VALUE_LABELS.get(key, {}), **custom}.get(value)) is not None:
        return label
    if "." in key or key == "data":
        name = _KEY_NAMES.get(key, short_key.replace("_", " "))
        return "" if value == "null" else f"{name} = {value}"
    # The names of these options do not show which config group they belong to.
    suffix = {"augment": " augmentation", "fit": " fit", "loss": " loss"}.get(key, "")
    return "" if value == "none" else value.replace("_", " ") + suffix
