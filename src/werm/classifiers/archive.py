"""Store nested Python, NumPy and pandas values in a ZIP archive that is read without pickle.

`content.json` holds the structure, in which every JSON object is `{type: payload}`. Arrays are
`.npy` members, and other objects, such as scikit-learn estimators, are `.skops` members.
"""

import datetime
import io
import json
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID
from zipfile import ZipFile

import numpy as np
import pandas as pd

from werm.errors import WermError

_CONTENT_MEMBER = "content.json"
# Scalars that are stored as `str(value)`: {tag: (type, parser)}.
_TEXT_TYPES: dict[str, tuple[type, Callable[[str], Any]]] = {
    "timestamp": (pd.Timestamp, pd.Timestamp),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "na": (type(pd.NA), lambda _: pd.NA),
    "nat": (type(pd.NaT), lambda _: pd.NaT),
}
_TEXT_TAGS = {value_type: tag for tag, (value_type, _) in _TEXT_TYPES.items()}
# Parts of scikit-learn's classifiers that skops does not trust by default. None executes stored
# code. skops excludes the two tree types because their node indices are not bounds-checked.
_TRUSTED_TYPES = {
    "builtins.frozenset",
    "builtins.range",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._classification.accuracy_score",
    "sklearn.metrics._classification.log_loss",
    "sklearn.metrics._ranking.average_precision_score",
    "sklearn.metrics._ranking.roc_auc_score",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
}


def write_content(archive: ZipFile, content: Any) -> None:
    """Add `content` to an archive that is open for writing.

    Raises:
        WermError: If a value could not be read back.
    """
    archive.writestr(_CONTENT_MEMBER, json.dumps(_encode(content, archive)))


def read_content(archive: ZipFile, trusted: Collection[str] = ()) -> Any:
    """Return what `write_content` added.

    Args:
        archive: Open for reading.
        trusted: The dotted names of further classes and functions that may be loaded.

    Raises:
        WermError: If the archive names a class or function that is not trusted.
    """
    return json.loads(
        archive.read(_CONTENT_MEMBER),
        object_hook=lambda node: _decode(*node.popitem(), archive, trusted),
    )


def _encode(value: Any, archive: ZipFile) -> Any:
    def encode_all(*values: Any) -> list[Any]:
        return [_encode(item, archive) for item in values]

    def add_member(suffix: str, content: bytes) -> str:
        name = f"{len(archive.filelist)}.{suffix}"
        archive.writestr(name, content)
        return name

    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in _TEXT_TAGS:
        return {_TEXT_TAGS[type(value)]: str(value)}
    match value:
        case list():
            return encode_all(*value)
        case tuple():
            return {"tuple": encode_all(*value)}
        case Mapping():
            return {"dict": [encode_all(*pair) for pair in value.items()]}
        case np.generic():
            return {"scalar": [value.dtype.str, _encode(_to_builtin(value), archive)]}
        case np.ndarray() if value.dtype.kind in "OT":
            return {"objects": [list(value.shape), encode_all(*value.flat)]}
        case np.ndarray():
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            return {"array": add_member("npy", buffer.getvalue())}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case pd.Interval():
            return {"interval": encode_all(value.left, value.right, value.closed)}
        case pd.MultiIndex():
            return {"multi_index": encode_all(*map(value.get_level_values, range(value.nlevels)))}
        case pd.CategoricalIndex():
            parts = value.codes, value.categories, value.ordered, value.name
            return {"categorical_index": encode_all(*parts)}
        case pd.Index():
            is_native = isinstance(value.dtype, np.dtype)
            values = np.asarray(value if is_native else value.astype(object))
            return {"index": encode_all(values, str(value.dtype), value.name)}
        case pd.Series():
            return {"series": encode_all(pd.Index(value), value.index)}
        case pd.DataFrame():
            columns = {name: column.to_numpy() for name, column in value.items()}
            return {"data_frame": encode_all(columns, value.index)}
    return {"skops": add_member("skops", _dump_object(value))}


def _to_builtin(scalar: np.generic) -> Any:
    """Dates and durations become integers, since `item` cannot represent all of them."""
    return (scalar.astype(np.int64) if scalar.dtype.kind in "mM" else scalar).item()


def _decode(tag: str, payload: Any, archive: ZipFile, trusted: Collection[str]) -> Any:
    """Decode one JSON object, whose `payload` is already decoded."""
    if tag in _TEXT_TYPES:
        return _TEXT_TYPES[tag][1](payload)
    match tag, payload:
        case "tuple", items:
            return tuple(items)
        case "dict", pairs:
            return dict(pairs)
        case "scalar", [dtype, value]:
            return np.array(value, dtype)[()]
        case "objects", [shape, items]:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case "array", member:
            return np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
        case "period", [ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case "interval", [left, right, closed]:
            return pd.Interval(left, right, closed)
        case "multi_index", levels:
            return pd.MultiIndex.from_arrays(levels)
        case "categorical_index", [codes, categories, ordered, name]:
            return pd.Index(pd.Categorical.from_codes(codes, categories, ordered), name=name)
        case "index", [values, dtype, name]:
            return pd.Index(values, dtype=dtype, name=name, tupleize_cols=False)
        case "series", [values, index]:
            return pd.Series(values, index)
        case "data_frame", [columns, index]:
            return pd.DataFrame(columns, index)
        case "skops", member:
            return _load_object(archive.read(member), trusted)
    raise ValueError(f"unknown type {tag!r}")


def _dump_object(value: Any) -> bytes:
    # skops takes seconds to import, and a classifier without a `learner` does not need it.
    import skops.io

    try:
        content = skops.io.dumps(value)
        # skops writes some objects that it cannot load, such as lambdas.
        skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except Exception as error:  # an object's own methods can raise any exception
        raise WermError(
            f"{value!r} cannot be stored without code ({error}). Use pickle for this model."
        ) from error
    return content


def _load_object(content: bytes, trusted: Collection[str]) -> Any:
    import skops.io

    names = skops.io.get_untrusted_types(data=content)
    if untrusted := [name for name in names if name not in {*_TRUSTED_TYPES, *trusted}]:
        raise WermError(
            "The model refers to code that is not loaded by default. If you trust its source, "
            f"call load_model with trusted={untrusted}."
        )
    return skops.io.loads(content, trusted=names)
