"""Save a classifier to a directory, and load a saved classifier or a stored run."""

import io
import json
from collections.abc import Collection
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from sklearn.utils.validation import check_is_fitted

from werm.classifiers.archive import read_content, write_content
from werm.classifiers.pu import PUClassifier
from werm.classifiers.regressor import ShiftRegressor
from werm.classifiers.shift import ShiftClassifier
from werm.classifiers.state import export_state, require_known_format, restore_state
from werm.errors import WermError
from werm.utils.io import write_atomic

# A single file, so that one rename replaces the whole model. Its CRCs detect damage.
_MODEL_FILE = "werm-model.zip"
_HEADER_MEMBER = "header.json"
# By name in the header.
_ESTIMATOR_TYPES: dict[str, Any] = {
    "PUClassifier": PUClassifier,
    "ShiftClassifier": ShiftClassifier,
    "ShiftRegressor": ShiftRegressor,
}


def save_model(
    estimator: PUClassifier | ShiftClassifier | ShiftRegressor, directory: str | PathLike[str]
) -> None:
    """Save a fitted estimator in a versioned format that later releases can read.

    The directory gets one file, `werm-model.zip`, with the parameters and all fitted attributes.
    A `learner` is stored with skops. An interrupted call leaves an earlier model intact.

    Args:
        estimator: A fitted `PUClassifier`, `ShiftClassifier` or `ShiftRegressor`.
        directory: A new or empty directory, or one with a saved model, which is replaced.

    Raises:
        WermError: If `directory` holds other files and no saved model, or if `estimator` has
            another type or holds an object that skops cannot store.
    """
    type_names = {estimator_type: name for name, estimator_type in _ESTIMATOR_TYPES.items()}
    if type(estimator) not in type_names:
        raise WermError(
            f"estimator has the type {type(estimator).__name__}, and save_model takes a "
            "PUClassifier, a ShiftClassifier or a ShiftRegressor. Use pickle for a pipeline or a "
            "subclass. For a run's model, copy the run's directory."
        )
    check_is_fitted(estimator, "estimates_")
    path = Path(directory).expanduser() / _MODEL_FILE
    _require_usable_directory(path)
    state = export_state(estimator)
    # This omits what scikit-learn attaches for meta-estimators, such as metadata requests.
    state["parameters"] = {name: state["parameters"][name] for name in estimator.get_params(False)}
    header = {
        "format": state.pop("format"),
        "estimator": type_names[type(estimator)],
        "versions": {package: version(package) for package in ("werm", "scikit-learn")},
    }
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER_MEMBER, json.dumps(header, indent=1))
        write_content(archive, state)
    write_atomic(path, buffer.getvalue())


def load_model(
    directory: str | PathLike[str],
    *,
    trusted: Collection[str] = (),
    config_dir: str | PathLike[str] | None = None,
) -> Any:
    """Load a saved estimator or the model of a stored run, without executing stored code.

    Args:
        directory: A directory from `save_model`, a run's directory, or the `output_dir` of
            `werm train`, which stands for the run that `werm predict` would select.
        trusted: The dotted names of classes and functions that a `learner` needs beyond
            scikit-learn's estimators. The error for such a learner lists them.
        config_dir: For a run with custom options, the `--config-dir` of its training.

    Returns:
        The estimator that was saved. For a run, a model with `predict`, and unless it is a
        regressor with `classes_`, `predict_proba` and `decision_function`. They take a data frame
        if the run was trained on a table, and otherwise an array of its model's inputs.

    Raises:
        WermError: If `directory` holds no model, a damaged one, or one from a later release.
    """
    directory = Path(directory).expanduser()
    if (directory / _MODEL_FILE).is_file():
        return _read_classifier(directory / _MODEL_FILE, trusted)
    if (directory / "run.json").is_file() or (directory / "runs").is_dir():
        from werm.classifiers.stored_run import load_run_model

        return load_run_model(directory, None if config_dir is None else Path(config_dir))
    raise WermError(
        f"{directory} is not a directory with {_MODEL_FILE}, run.json or runs/. Give a directory "
        "from save_model or werm train. For a pickle file, use werm.migrations.load_pickle."
    )


def _require_usable_directory(model_path: Path) -> None:
    directory = model_path.parent
    if model_path.is_file() or not directory.exists():
        return
    # Hidden files include the temporary file of an interrupted save.
    if not directory.is_dir() or any(not path.name.startswith(".") for path in directory.iterdir()):
        raise WermError(
            f"{directory} exists and is not a saved model. Give a new or empty directory."
        )


def _read_classifier(path: Path, trusted: Collection[str]) -> Any:
    content = path.read_bytes()
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            header = json.loads(archive.read(_HEADER_MEMBER))
            require_known_format(header["format"], str(path))
            state = read_content(archive, trusted) | {"format": header["format"]}
        classifier = _ESTIMATOR_TYPES[header["estimator"]]()
        restore_state(classifier, state)
    except (WermError, ImportError):
        raise
    except Exception as error:  # a damaged archive can raise any exception
        raise WermError(f"{path} is damaged ({error!r}). Copy or save it again.") from error
    return classifier
