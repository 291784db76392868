"""`features=text`: a table's columns, with free text embedded by a frozen sentence model.

Each block of distinct texts is cached in a file named by its content, so an interrupted extraction
resumes, and workers never write the same file.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from werm.data import cache
from werm.data.dataset import Dataset, Split
from werm.data.features import ShardExecutor
from werm.data.sentence_model import SentenceModel
from werm.errors import WermError
from werm.preprocessing.text import TextCoding, fit_projection
from werm.utils.device import resolve_device
from werm.utils.io import compute_fingerprint
from werm.utils.progress import ProgressBar

_BLOCK_SIZE = 512
# The principal components are fitted on about this many texts.
_SAMPLE_SIZE = 20_000


class _Block(NamedTuple):
    """Distinct texts, and the file for their vectors."""

    path: Path
    texts: list[str]


class _Column(NamedTuple):
    """One split's text column. `codes` are each row's index into the blocks' texts."""

    codes: np.ndarray
    blocks: list[_Block]


class SentenceFeatures:
    """`Features` that equal `Columns`, except that texts' components are those of embeddings.

    Args:
        model: the name of a Sentence Transformers model on the Hugging Face hub.
        path: a local directory of such a model, to use instead.
    """

    def __init__(
        self, dataset: Dataset, cache_dir: Path, *, model: str, path: str | None = None
    ) -> None:
        encoder = dataset.user_data.encoder if dataset.user_data else None
        if not (encoder and encoder.preprocessor.texts):
            raise WermError(
                "features=text needs dataset=table with a column of free text, and none was "
                "found. Name the column as dataset.text, or omit features=text."
            )
        self._encoder, self._splits = encoder, (dataset.train, dataset.test)
        self._source = model, None if path is None else Path(path).expanduser().absolute()
        self._model = SentenceModel(*self._source, torch.device("cpu"))
        self.shape = (encoder.preprocessor.width,)
        self.fingerprint = f"{self._model.fingerprint}-v{cache.FORMAT_VERSION}"
        section = cache.get_section_directory(cache_dir, "sentences")
        self._directory = section / self._model.fingerprint

    def prepare(self, executor: ShardExecutor, device: str = "auto") -> None:
        """Embed the texts that are missing from the cache."""
        columns = [column for split in self._columns for column in split.values()]
        blocks = {block.path: block for column in columns for block in column.blocks}
        if missing := _filter_missing(list(blocks.values())):
            executor(_EmbeddingTask(self._source, self._model.fingerprint, missing, device))
        if missing := _filter_missing(missing):
            raise WermError(
                f"Embedding stopped with {_count_texts(missing):,} texts remaining. Run the "
                "command again to resume it."
            )

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        train, test = (np.array(split.inputs) for split in self._splits)
        for inputs, columns in zip((train, test), self._columns, strict=True):
            for name, (codes, blocks) in columns.items():
                project = self._codings[name].project_vectors
                parts = [project(cache.read_array(path), texts) for path, texts in blocks]
                indices = self._encoder.preprocessor.dense_indices[name]
                inputs[:, indices] = np.concatenate(parts, dtype=np.float32)[codes]
        return train, test

    def save(self, directory: Path) -> None:
        """Write the table's encoder and the model's fingerprint to a run's directory."""
        texts = {name: coding.export_state() for name, coding in self._codings.items()}
        preprocessor = replace(self._encoder.preprocessor, texts=texts)
        replace(self._encoder, preprocessor=preprocessor).save(directory)
        self._model.save(directory)

    @cached_property
    def _columns(self) -> list[dict[Hashable, _Column]]:
        """The text columns of the training split, and of the test split."""
        return [self._split_columns(split) for split in self._splits]

    @cached_property
    def _codings(self) -> dict[Hashable, TextCoding]:
        """The preprocessor's codings, with components fitted on the training embeddings."""
        codings = {}
        for name, coding in self._encoder.preprocessor.text_codings.items():
            blocks = self._columns[0][name].blocks
            step = 1 + _count_texts(blocks) // _SAMPLE_SIZE
            parts = [np.array(cache.read_array(path)[::step], np.float32) for path, _ in blocks]
            texts = [text for block in blocks for text in block.texts[::step]]
            axes, centres, scales = fit_projection(np.concatenate(parts), texts, coding.width - 1)
            codings[name] = replace(
                coding, axes=axes, centres=centres, scales=scales, uses_embeddings=True
            )
        return codings

    def _split_columns(self, split: Split) -> dict[Hashable, _Column]:
        if split.frame is None:
            return {}
        columns = {}
        for name, (codes, texts) in self._encoder.preprocessor.factorize_texts(split.frame).items():
            parts = (texts[i : i + _BLOCK_SIZE] for i in range(0, len(texts), _BLOCK_SIZE))
            blocks = [_Block(self._directory / f"{compute_fingerprint(p)}.npy", p) for p in parts]
            columns[name] = _Column(codes, blocks)
        return columns


@dataclass(frozen=True)
class _EmbeddingTask:
    """The picklable task of a `ShardExecutor`. Blocks are assigned to shards round-robin."""

    source: tuple[str, Path | None]
    expected_fingerprint: str
    blocks: list[_Block]
    device: str

    def __call__(self, shard_index: int, shard_count: int) -> None:
        if not (blocks := _filter_missing(self.blocks[shard_index::shard_count])):
            return
        model = SentenceModel(*self.source, resolve_device(self.device))
        if model.fingerprint != self.expected_fingerprint:
            raise WermError(
                "A worker loaded a different sentence model than the command did. Run it again, "
                "with features.path if the machines' copies differ."
            )
        with ProgressBar(desc="Embedding texts", total=_count_texts(blocks), unit="text") as bar:
            for path, texts in blocks:
                cache.write_array(path, len(texts), [model(texts)])
                bar.update(len(texts))


def _filter_missing(blocks: list[_Block]) -> list[_Block]:
    return [block for block in blocks if not cache.is_complete(block.path)]


def _count_texts(blocks: list[_Block]) -> int:
    return sum(len(block.texts) for block in blocks)
