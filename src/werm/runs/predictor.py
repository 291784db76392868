"""Apply a finished run to new rows.

A run that stores a blend is plain data, and is applied without importing PyTorch.
"""

__lazy_modules__ = [
    "werm.data.images.files",
    "werm.data.sentence_model",
    "werm.runs.image_features",
    "werm.runs.network",
    "werm.utils.device",
]

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from werm.blend.model import Blend
from werm.data.images.files import ImageFiles
from werm.data.sentence_model import attach_sentence_model
from werm.data.tables.schema import SCHEMA_FILE, TableEncoder
from werm.errors import WermError
from werm.migrations import resolve_name
from werm.runs.image_features import iterate_backbone_features, iterate_pixels
from werm.runs.network import StoredNetwork
from werm.runs.selection import select_final_run
from werm.runs.store import BLEND_FILE, RunRecord, RunStore, read_config, read_record
from werm.runs.tensor_files import load_blend
from werm.stats.scores import compute_binary_scores
from werm.utils.device import resolve_device

logger = logging.getLogger(__name__)

# The `_target_` of each kind of features that can be computed for new rows.
_COLUMNS_TARGET = "werm.data.features.Columns"
_SENTENCES_TARGET = "werm.data.sentences.SentenceFeatures"
_PIXELS_TARGET = "werm.data.features.Pixels"
_BACKBONE_TARGET = "werm.data.backbone.Backbone"
# The `_target_` of model=blend. A custom model of an earlier release can have the same option name.
_BLEND_TARGET = "werm.experiments.final_model.build_blend_network"


def find_run_directory(path: Path) -> Path:
    """Return `path` if it is a run's directory, or else the selected run of that `output_dir`."""
    if (path / "run.json").is_file():
        return path
    if not (path / "runs").is_dir():
        raise WermError(
            f"{path} holds no run. Give the output_dir of werm train, or a directory in its runs/."
        )
    store = RunStore(path)
    return store.get_run_directory(select_final_run(store))


class Predictor:
    """The model of a finished run.

    Args:
        directory: the run's directory.
        config_dir: the user's custom configs, if the run has a custom model or loss.
        device: "auto", or the name of a PyTorch device.

    Attributes:
        record: the run's settings, classes and metrics.
        config: the stored config. Its paths are read, but its targets are never imported.
        has_probabilities: whether `classify_scores` returns probabilities rather than scores.
    """

    def __init__(self, directory: Path, config_dir: Path | None, device: str = "auto") -> None:
        self.directory, self.record, self._device = directory, read_record(directory), device
        _require_finished(directory, self.record)
        self.config = read_config(directory)
        self._features_target = resolve_name(self.config["features"]["_target_"])
        self.has_probabilities = bool(self.record.classes) and not self.record.is_prior_unknown
        self._model: Blend | StoredNetwork
        is_blend = resolve_name(self.config["model"]["_target_"]) == _BLEND_TARGET
        if is_blend or BLEND_FILE in self.record.checksums:
            self._model = load_blend(directory)
            if device not in ("auto", "cpu") and self._features_target == _COLUMNS_TARGET:
                resolve_device(device, "--device")
                logger.warning("--device=%s has no effect: this model runs on the CPU.", device)
        else:
            self._model = StoredNetwork(directory, self.record, self.config, config_dir, device)
            self.has_probabilities &= self._model.gives_logits

    def get_input_type(self) -> Literal["table", "images"]:
        """Return the kind of file from which the run's features are computed."""
        if self._features_target in (_COLUMNS_TARGET, _SENTENCES_TARGET):
            return "table"
        if self._features_target in (_PIXELS_TARGET, _BACKBONE_TARGET):
            return "images"
        raise WermError(
            f"The run has features={self.record.settings['features']}, which werm predict cannot "
            "compute. Train with features=columns, text, pixels or resnet50."
        )

    def load_table_encoder(self) -> TableEncoder:
        """Return the encoder that turns a table into the model's inputs."""
        if not (self.directory / SCHEMA_FILE).exists():
            raise WermError(
                f"{self.directory} has no {SCHEMA_FILE}, which describes a table's columns. Give "
                "the complete directory of a run with dataset=table: the built-in tables have no "
                "named columns."
            )
        encoder = TableEncoder.load(self.directory)
        if self._features_target != _SENTENCES_TARGET:
            return encoder
        name, device = self.record.settings["features.model"], self._device
        preprocessor = attach_sentence_model(
            encoder.preprocessor, self.directory, name, resolve_device(device, "--device")
        )
        return replace(encoder, preprocessor=preprocessor)

    def iterate_image_features(self, images: ImageFiles) -> Iterator[np.ndarray]:
        """Iterate over blocks of the model's inputs: pixels, or a backbone's features."""
        if self._features_target == _PIXELS_TARGET:
            return iterate_pixels(images, *self.record.input_shape)
        settings, path = self.record.settings, self.config["features"].get("path")
        return iterate_backbone_features(images, self.directory, settings, path, self._device)

    def compute_scores(self, inputs: np.ndarray, sparse: Any = None) -> np.ndarray:
        """Apply the model.

        Args:
            inputs: an array of shape (rows, *record.input_shape).
            sparse: the rows' sparse block (rows, terms), if the table has text columns.

        Returns:
            The model's outputs as float64, shape (rows, outputs).
        """
        if isinstance(self._model, Blend):
            scores = self._model(flatten_rows(inputs), sparse)
        else:
            scores = self._model(inputs).astype(float)
        if not np.isfinite(scores).all():
            raise WermError(
                f"The model in {self.directory} gives scores that are not finite. Train again."
            )
        return scores

    def classify_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Classify rows by the result of `compute_scores`.

        Returns:
            Each row's index into `record.classes`, and its probability or score, both of shape
            (rows,). The latter is that of class 1 if there are two classes, and otherwise that of
            the predicted class.
        """
        if len(self.record.classes) == 2:
            values = compute_binary_scores(scores)
            labels, log_probabilities = (values > 0).astype(int), -np.logaddexp(0, -values)
        else:
            labels, values = scores.argmax(1), scores.max(1)
            log_probabilities = values - np.logaddexp.reduce(scores, axis=1)
        return labels, np.exp(log_probabilities) if self.has_probabilities else values


def flatten_rows(inputs: np.ndarray) -> np.ndarray:
    """Convert inputs (rows, *shape) to the float32 matrix (rows, width) that a blend takes."""
    return inputs.reshape(len(inputs), math.prod(inputs.shape[1:])).astype(np.float32, copy=False)


def _require_finished(directory: Path, record: RunRecord) -> None:
    if record.status != "finished":
        raise WermError(
            f"The run in {directory} has the status {record.status}, so it has no model. Run its "
            "werm train command again, or choose a finished run."
        )
