"""Reading WordNet 3.0's nouns through nltk, by the ids that ImageNet uses."""

import warnings
import zipfile
import zlib
from collections.abc import Set
from pathlib import Path

import nltk
from filelock import FileLock
from nltk.corpus.reader.wordnet import Synset, WordNetCorpusReader, WordNetError
from nltk.data import PathPointer

from werm.data.datasets.download import DownloadError, download_file
from werm.errors import MissingDataError, WermError

ARCHIVE_URL = (
    "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/wordnet.zip"
)
# What nltk's parser raises on a file that is truncated or corrupt.
_PARSE_ERRORS = (
    OSError,
    ValueError,
    AssertionError,
    StopIteration,
    WordNetError,
    zipfile.BadZipFile,
)


class WordNet:
    """The corpus in `data_dir/nltk_data` or on nltk's path, or else downloaded to the former."""

    def __init__(self, data_dir: Path) -> None:
        nltk_directory = data_dir.absolute() / "nltk_data"
        # nltk opens no file outside its search path.
        if str(nltk_directory) not in nltk.data.path:
            nltk.data.path.insert(0, str(nltk_directory))
        self._install_hint = f"Put {ARCHIVE_URL} in {nltk_directory / 'corpora'}"
        self._root: object = nltk_directory
        try:
            self._root = _find_corpus() or self._download_corpus(nltk_directory)
            with warnings.catch_warnings(action="ignore"):  # about missing other languages
                self._reader = _EnglishReader(self._root, None)
            version = self._reader.get_version()
        except WermError:
            raise
        except _PARSE_ERRORS as error:
            raise self._build_damage_error() from error
        if version != "3.0":
            raise WermError(
                f"{self._root} is WordNet {version}, but ImageNet's ids are offsets into WordNet "
                f"3.0. {self._install_hint} instead."
            )

    def find_ancestors(self, wnid: str) -> set[str]:
        """Return the ids of all strict ancestors of a synset, over all hypernym paths."""
        synset = self._get_synset(wnid)
        try:
            return {_format_id(each) for path in synset.hypernym_paths() for each in path[:-1]}
        except (*_PARSE_ERRORS, AttributeError) as error:
            raise self._build_damage_error() from error

    def get_word(self, wnid: str) -> str:
        """Return the synset's first lemma."""
        return self._get_synset(wnid).lemma_names()[0]

    def find_id(self, name: str, preferred_ids: Set[str]) -> str:
        """Return the id of a synset's name, or of a word with one sense among `preferred_ids`."""
        word, _, number = name.partition(".n.")
        senses = [lemma.synset() for lemma in self._reader.lemmas(word, "n")]
        if number:
            senses = [s for i, s in enumerate(senses, 1) if str(i) == number.lstrip("0")]
        if not senses:
            raise WermError(
                f"dataset.synsets names {name}, which is not a noun of WordNet 3.0. Give a word "
                "(dog), a synset's name (dog.n.01) or its id (n02084071)."
            )
        senses = [sense for sense in senses if _format_id(sense) in preferred_ids] or senses
        if len(senses) > 1:
            options = "; ".join(f"{_format_id(sense)} ({sense.definition()})" for sense in senses)
            raise WermError(
                f"dataset.synsets names {name}, which has several senses. Give one id: {options}."
            )
        return _format_id(senses[0])

    def _get_synset(self, wnid: str) -> Synset:
        try:
            with warnings.catch_warnings(action="ignore"):  # nltk warns, and returns None
                synset = self._reader.synset_from_pos_and_offset("n", int(wnid[1:]))
        except _PARSE_ERRORS as error:
            raise self._build_damage_error() from error
        if synset is None:
            raise WermError(
                f"{wnid} is not a noun of WordNet 3.0 in {self._root}. Check the id: those of "
                "WordNet 3.1 differ."
            )
        return synset

    def _download_corpus(self, nltk_directory: Path) -> PathPointer:
        """Download the archive itself, since `nltk.download` has no timeout or proxy support."""
        nltk_directory.mkdir(parents=True, exist_ok=True)
        path = nltk_directory / "corpora/wordnet.zip"
        with FileLock(nltk_directory / ".lock"):
            try:
                if not path.exists():
                    download_file([ARCHIVE_URL], path, _is_valid_zip)
            except DownloadError as error:
                raise MissingDataError(
                    "These classes or synsets need WordNet 3.0, which could not be downloaded "
                    f"({error}). {self._install_hint}."
                ) from error
        if root := _find_corpus():
            return root
        raise self._build_damage_error()

    def _build_damage_error(self) -> WermError:
        return WermError(
            f"WordNet in {self._root} is truncated or damaged. {self._install_hint} instead."
        )


class _EnglishReader(WordNetCorpusReader):
    def map_wn(self, version: str = "wordnet") -> None:
        """Skip the map between versions, which takes seconds and serves only other languages."""


def _find_corpus() -> PathPointer | None:
    for directory in nltk.data.path:
        for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
            try:
                return nltk.data.find(name, [directory])
            except LookupError:
                continue
    return None


def _is_valid_zip(path: Path) -> bool:
    """Check the CRC of every member."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False


def _format_id(synset: Synset) -> str:
    return f"n{synset.offset():08}"
