"""Encode a column of free text as sparse TF-IDF, and as a few dense principal components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from werm.errors import WermError
from werm.preprocessing.coding import compress_tails
from werm.preprocessing.normalization import normalize_text
from werm.preprocessing.tokens import extract_terms
from werm.utils.resources import require_memory

# SciPy and scikit-learn are imported lazily: a table without text needs neither.
if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Maps texts to a sentence model's vectors, of shape (texts, dimensions).
Embedder = Callable[[Sequence[str]], np.ndarray]

# A term is stored only if this many distinct texts have it, or a text that many rows repeat.
MIN_TEXT_COUNT = 3
_MIN_REPEAT_COUNT = 10
_MIN_REPEAT_PROPORTION = 0.01
_MAX_TERM_COUNT = 50_000
_COMPONENT_COUNT = 32
# The components are computed from this many of the most frequent terms.
_PROJECTED_TERM_COUNT = 4096
# Fitting counts the terms of a sample with at most this many characters, in about 300 MB.
_MAX_SAMPLE_LENGTH = 8_000_000
_BLOCK_LENGTH = 2_000_000
# Axes are stored as integers in these units, which takes a fifth of the space in JSON.
_AXIS_RESOLUTION = 10_000


@dataclass
class TextCoding:
    """The fitted encoding of one column. The attribute names are keys of stored files.

    The dense inputs are the principal components, and then the logarithm of the text's length.

    Attributes:
        terms: The vocabulary, the most frequent term first.
        idf: The inverse document frequency of each term.
        axes: The principal axes, of shape (leading terms or embedding dimensions, components).
        centres: The mean of each dense input.
        scales: The divisor of each dense input.
        blank_proportion: The proportion of training rows without a text.
        uses_embeddings: Whether `axes` apply to a sentence model's vectors instead of TF-IDF.
    """

    terms: list[str]
    idf: np.ndarray
    axes: np.ndarray
    centres: np.ndarray
    scales: np.ndarray
    blank_proportion: float = 0
    uses_embeddings: bool = False

    def __post_init__(self) -> None:
        self.idf, self.centres, self.scales = map(np.asarray, (self.idf, self.centres, self.scales))
        self.axes = np.asarray(self.axes, np.int16)

    @classmethod
    def fit(cls, codes: np.ndarray, texts: list[str]) -> "TextCoding | None":
        """Select the terms and fit the components. Return None if no term is frequent enough.

        Args:
            codes: Each row's index into `texts`.
            texts: The distinct texts. A missing value is "".
        """
        from sklearn.feature_extraction.text import CountVectorizer

        indices = sample_texts(texts)
        sample = [texts[index] for index in indices]
        vectorizer = CountVectorizer(analyzer=extract_terms, dtype=np.float32)
        counts = vectorizer.fit_transform(sample)
        min_row_count = max(_MIN_REPEAT_COUNT, _MIN_REPEAT_PROPORTION * len(codes))
        is_repeated = np.bincount(codes, minlength=len(texts))[indices] >= min_row_count
        frequencies = np.where(is_repeated, MIN_TEXT_COUNT, 1) @ counts.sign()
        kept = np.argsort(-frequencies, kind="stable")[:_MAX_TERM_COUNT]
        if not len(kept := kept[frequencies[kept] >= MIN_TEXT_COUNT]):
            return None
        terms = {index: term for term, index in vectorizer.vocabulary_.items()}
        counts = counts[:, kept]
        idf = (1 + np.log((1 + len(sample)) / (1 + counts.getnnz(axis=0)))).round(4)
        vectors = _weight_counts(counts, idf)[:, :_PROJECTED_TERM_COUNT]
        projection = fit_projection(vectors, sample, min(_COMPONENT_COUNT, *vectors.shape))
        blank_proportion = float(np.mean(codes == texts.index(""))) if "" in texts else 0
        return cls([terms[index] for index in kept], idf, *projection, blank_proportion)

    @property
    def width(self) -> int:
        """The number of dense inputs."""
        return len(self.centres)

    @cached_property
    def is_word(self) -> np.ndarray:
        """Whether each term has a letter or a digit, unlike punctuation."""
        return np.array([any(map(str.isalnum, term)) for term in self.terms])

    def export_state(self) -> dict[str, Any]:
        """Return the constructor's arguments, which are plain data."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    def encode_texts(
        self, codes: np.ndarray, texts: list[str], embed: Embedder | None = None
    ) -> tuple[np.ndarray, "csr_array"]:
        """Encode a column, given as for `fit`.

        Returns:
            The float32 dense inputs (rows, width), and the TF-IDF (rows, terms). Each of its rows
            has the norm 1, or is empty.
        """
        from scipy.sparse import vstack

        if self.uses_embeddings and embed is None:
            raise WermError("The encoder was fitted with features=text, and has no sentence model.")
        dense, blocks = np.empty((len(texts), self.width), np.float32), []
        action, byte_count = f"Encoding {len(codes):,} texts", 0
        for block in _split_texts(texts):
            tfidf = _weight_counts(self._vectorizer.transform(texts[block]), self.idf)
            vectors = embed(texts[block]) if embed else tfidf[:, : len(self.axes)]
            dense[block] = self.project_vectors(vectors, texts[block])
            blocks.append(tfidf)
            # Stacking copies the blocks.
            require_memory(byte_count := byte_count + 2 * tfidf.data.nbytes, action)
        sparse = vstack(blocks, "csr")
        del blocks
        if np.array_equal(codes, np.arange(len(texts))):
            return dense, sparse
        require_memory(8 * int(np.diff(sparse.indptr)[codes].sum()), action)
        return dense[codes], sparse[codes]

    def project_vectors(self, vectors: Any, texts: Sequence[str]) -> np.ndarray:
        """Return the dense inputs of `texts`, from their `vectors` of shape (texts, len(axes))."""
        values = _compute_raw_inputs(vectors, self.axes, texts)
        return compress_tails((values - self.centres) / self.scales)

    @cached_property
    def _vectorizer(self) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(analyzer=extract_terms, vocabulary=self.terms, dtype=np.float32)


def sample_texts(texts: Sequence[str]) -> np.ndarray:
    """Return the ascending indices of a fixed random sample of bounded total length."""
    order = np.random.default_rng(0).permutation(len(texts))
    lengths = np.fromiter(map(len, texts), int, len(texts))[order]
    # At least two, since one may be blank.
    return np.sort(order[: 2 + lengths.cumsum().searchsorted(_MAX_SAMPLE_LENGTH)])


def fit_projection(
    vectors: Any, texts: Sequence[str], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `axes`, `centres` and `scales` of a `TextCoding` with `count` components.

    Args:
        vectors: TF-IDF or embeddings, of shape (texts, dimensions). TF-IDF is not centred.
        texts: The texts that `vectors` represent.
        count: Components beyond the rank of `vectors` are 0.
    """
    from sklearn.utils.extmath import randomized_svd

    centred = vectors - vectors.mean(axis=0) if isinstance(vectors, np.ndarray) else vectors
    leading = randomized_svd(centred, min(count, *vectors.shape), n_iter=4, random_state=0)[2]
    axes = np.zeros((vectors.shape[1], count), np.int16)
    axes[:, : len(leading)] = (leading.T * _AXIS_RESOLUTION).round()
    values = _compute_raw_inputs(vectors, axes, texts)
    scales = values.std(axis=0)
    # One scale for all components preserves distances, and keeps the minor ones from dominating.
    scales[:-1] = scales[:-1].max()
    return axes, values.mean(axis=0), np.where(scales > 1e-6, scales, 1)


def _compute_raw_inputs(vectors: Any, axes: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    # Normalised, so that a file's line endings and Unicode form have no effect.
    lengths = [len(normalize_text(text)) for text in texts]
    return np.column_stack([vectors @ (axes / _AXIS_RESOLUTION), np.log1p(lengths)])


def _weight_counts(counts: Any, idf: np.ndarray) -> "csr_array":
    """Convert term counts to sublinear TF-IDF with rows of norm 1, in place."""
    from scipy.sparse import csr_array
    from sklearn.preprocessing import normalize

    counts.data[:] = (1 + np.log(counts.data)) * idf[counts.indices]
    return csr_array(normalize(counts, copy=False) if counts.shape[0] else counts)


def _split_texts(texts: Sequence[str]) -> list[slice]:
    """Return at least one block of consecutive texts, of about `_BLOCK_LENGTH` characters."""
    offsets = np.fromiter(map(len, texts), int, len(texts)).cumsum()
    starts = [0, *(1 + np.flatnonzero(np.diff(offsets // _BLOCK_LENGTH))).tolist()]
    return list(map(slice, starts, [*starts[1:], len(texts)]))
