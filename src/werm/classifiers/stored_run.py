"""The model of a stored run, with scikit-learn's prediction methods."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from scipy.special import softmax

from werm.data.tables.schema import SCHEMA_FILE
from werm.errors import UNKNOWN_PRIOR_MESSAGE, WermError
from werm.explanation.output import tabulate_reasons
from werm.explanation.reasons import DEFAULT_REASON_COUNT, Explainer
from werm.preprocessing.drift import encode_new_batch
from werm.preprocessing.encoder import TabularPreprocessor
from werm.runs.predictor import Predictor, find_run_directory
from werm.stats.scores import compute_binary_scores, convert_to_logits
from werm.utils.config import validate_value


def load_run_model(directory: Path, config_dir: Path | None) -> "RunClassifier | RunRegressor":
    """Load the model of a run's directory, or of the selected run of an `output_dir`."""
    predictor = Predictor(find_run_directory(directory), config_dir, "cpu")
    return RunClassifier(predictor) if predictor.record.classes else RunRegressor(predictor)


class RunModel:
    """A finished run's model on the CPU, as `load_model` returns it.

    If the run was trained on a table, `X` is a data frame with that table's feature columns.
    Otherwise it is an array (rows, *input_shape) of the model's inputs, such as pixels in [0, 1].

    Attributes:
        directory: The run's directory.
        input_shape: The shape of one input of the model.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.directory, self._predictor = predictor.directory, predictor
        self.input_shape = tuple(predictor.record.input_shape)
        has_table = (self.directory / SCHEMA_FILE).exists()
        self._preprocessor = _load_preprocessor(predictor) if has_table else None

    def __reduce__(self) -> NoReturn:
        # A pickle would name internal modules, and so would not open in a later release.
        raise WermError(
            f"A run's model cannot be pickled. It is stored in {self.directory}: copy that "
            "directory, and open it with werm.load_model."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.directory)!r})"

    def explain_rows(self, X: Any, count: int = DEFAULT_REASON_COUNT) -> pd.DataFrame:
        """Return up to `count` reasons for each row, as `PUClassifier.explain_rows` does."""
        count, preprocessor = validate_value("count", count, PositiveInt), self._preprocessor
        explainer = Explainer.load(self.directory, self._predictor.compute_scores, preprocessor)
        assert preprocessor is not None
        reasons = explainer.find_reasons(encode_new_batch(preprocessor, X), count)
        return tabulate_reasons(reasons, explainer.model.columns, X, preprocessor.names)

    def _compute_scores(self, X: Any) -> np.ndarray:
        if isinstance(X, str | Path):
            raise WermError(f"X is the path {X}. Give its rows, or use werm predict for a file.")
        if self._preprocessor is not None:
            inputs, sparse = encode_new_batch(self._preprocessor, X)
        else:
            inputs, sparse = np.array(X, np.float32, order="C"), None
            if inputs.shape[1:] != self.input_shape:
                expected = ", ".join(map(str, ("rows", *self.input_shape)))
                raise WermError(f"X has the shape {inputs.shape}, and the run takes ({expected}).")
        return self._predictor.compute_scores(inputs, sparse)


class RunRegressor(RunModel):
    """The model of a run with a real target."""

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted label of each row."""
        return self._compute_scores(X)[:, 0]


class RunClassifier(RunModel):
    """The model of a run with classes.

    Attributes:
        classes_: The class names as strings. Of two classes, the positive one is last.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.classes_ = np.array(predictor.record.classes, object)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the score of `classes_[1]` (rows,) for two classes, else (rows, classes)."""
        logits = self._compute_logits(X)
        return compute_binary_scores(logits) if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities (rows, classes), in the order of `classes_`."""
        self._require_prior()
        if not self._predictor.has_probabilities:
            loss = self._predictor.record.settings["loss"]
            raise WermError(
                f"The run has loss={loss}, which gives no probabilities. Use decision_function."
            )
        return softmax(self._compute_logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest score, for each row."""
        self._require_prior()
        return self.classes_[self._compute_logits(X).argmax(1)]

    def _require_prior(self) -> None:
        if self._predictor.record.is_prior_unknown:
            raise WermError(f"{UNKNOWN_PRIOR_MESSAGE} decision_function gives the scores.")

    def _compute_logits(self, X: Any) -> np.ndarray:
        return convert_to_logits(self._compute_scores(X))


def _load_preprocessor(predictor: Predictor) -> TabularPreprocessor:
    """Return the run's preprocessor, set to parse text cells as the training file's were."""
    encoder = predictor.load_table_encoder()
    notations: dict[Any, tuple[str, str]] = {
        name: (column.format, column.unit) for name, column in encoder.columns.items()
    }
    return replace(encoder.preprocessor, notations=notations)
