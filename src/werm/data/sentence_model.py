"""A frozen Sentence Transformers model, and its record in a run's directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from werm.errors import RESTORE_RUN_HINT, MissingDataError, WermError
from werm.preprocessing.encoder import TabularPreprocessor
from werm.utils.io import compute_fingerprint, write_atomic
from werm.utils.messages import summarize_error

# In a run's directory.
FINGERPRINT_FILE, MODEL_DIRECTORY = "sentence-fingerprint.txt", "sentence-model"


class SentenceModel:
    """Maps texts to vectors. Loading executes no code from the model's files.

    Args:
        name: the model's name on the Hugging Face hub.
        path: a local directory to load instead.
        device: where the model runs.

    Attributes:
        fingerprint: a hash of the weights, the vocabulary and the pooling, equal on every machine.
    """

    def __init__(self, name: str, path: Path | None, device: torch.device) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise WermError(
                f"features=text needs the package sentence-transformers ({error}). Install it: "
                "pip install 'werm[text]'"
            ) from error
        if path and not path.is_dir():
            raise WermError(f"features.path={path} is not a directory. Give that of a model.")
        self._path = path
        try:
            # Loading may draw from the global generator, which seeds must not depend on.
            with torch.random.fork_rng(devices=[]):
                model = SentenceTransformer(str(path or name), device="cpu")
        except Exception as error:  # the hub's client and the file parsers share no base class
            raise _build_load_error(name, path, error) from error
        tensors = (tensor.reshape(-1).view(torch.uint8) for tensor in model.state_dict().values())
        self.fingerprint = compute_fingerprint(
            # Sorted, since the library's releases may name and order the tensors differently.
            sorted(compute_fingerprint(tensor.numpy()) for tensor in tensors),
            model.tokenizer.get_vocab(),
            [str(model.max_seq_length), *(getattr(layer, "pooling_mode", "") for layer in model)],
        )
        self._model = model.to(device)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return float16 vectors of norm 1, of shape (texts, dimensions)."""
        # The model maps no texts to an array of one dimension.
        vectors = self._model.encode(
            list(texts) or [""], normalize_embeddings=True, show_progress_bar=False
        )
        return np.asarray(vectors[: len(texts)], np.float16)

    def save(self, directory: Path) -> None:
        """Write the fingerprint to a run's directory, and the model if it is not on the hub."""
        if self._path:
            self._model.save(str(directory / MODEL_DIRECTORY), create_model_card=False)
        write_atomic(directory / FINGERPRINT_FILE, self.fingerprint + "\n")


def attach_sentence_model(
    preprocessor: TabularPreprocessor, directory: Path, name: str, device: torch.device
) -> TabularPreprocessor:
    """Return a run's `preprocessor` with the sentence model that the run was trained with.

    Args:
        preprocessor: loaded from `directory`.
        directory: the run's directory. A model in it takes precedence over `name`.
        name: the run's `features.model`.
        device: where the model runs.
    """
    fingerprint_path, path = directory / FINGERPRINT_FILE, directory / MODEL_DIRECTORY
    if not fingerprint_path.is_file():
        raise WermError(f"{fingerprint_path} is missing. {RESTORE_RUN_HINT}")
    model = SentenceModel(name, path if path.is_dir() else None, device)
    if fingerprint_path.read_text().strip() != model.fingerprint:
        raise WermError(
            f"The sentence model {path if path.is_dir() else name} is not the one that the run "
            f"was trained with. Copy that model's directory to {path}, or train again."
        )
    return replace(preprocessor, embed=model)


def _build_load_error(name: str, path: Path | None, error: Exception) -> WermError:
    if path:
        return WermError(
            f"{path} is damaged, or holds no Sentence Transformers model "
            f"({summarize_error(error)})."
        )
    return MissingDataError(
        f"features.model={name} could not be loaded from the Hugging Face hub "
        f"({summarize_error(error)}). Check its name and the network, or download it elsewhere "
        "and give its directory as features.path."
    )
