import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

import nltk
import pytest
from nltk.corpus.reader.wordnet import WordNetCorpusReader

from werm.data.datasets import download, wordnet
from werm.data.datasets.synsets import STRATA_FILE, compute_class_strata, read_default_ancestors
from werm.errors import MissingDataError, WermError

REFERENCE = Path(__file__).parents[4] / "shared/reference/imagenet-strata.tsv"
# In this small WordNet, `crane` is a bird and a machine, and one sense of `dog` has no hyponym.
PARENTS = {
    "entity": [],
    "beast": ["entity"],
    "house_pet": ["entity"],
    "dog": ["beast", "house_pet"],
    "dog#2": ["entity"],
    "pug": ["dog"],
    "crane": ["beast"],
    "crane#2": ["entity"],
    "whooper": ["crane"],
    "derrick": ["crane#2"],
}
ID = {name: f"n{100 * i:08}" for i, name in enumerate(PARENTS, 1)}
CLASSES = [ID[name] for name in ("pug", "dog", "whooper", "derrick")]


def build_wordnet_files(version="3.0"):
    lines, senses = [f"  1 WordNet {version} Copyright 2006"], {}
    for name, parents in PARENTS.items():
        word = name.partition("#")[0]
        senses.setdefault(word, []).append(ID[name][1:])
        pointers = "".join(f"@ {ID[parent][1:]} n 0000 " for parent in parents)
        lines.append(f"{ID[name][1:]} 00 n 01 {word} 0 {len(parents):03} {pointers}| a {name}")
    index = "".join(f"{w} n {len(o)} 0 {len(o)} 0 {' '.join(o)}\n" for w, o in senses.items())
    files = dict.fromkeys(WordNetCorpusReader._FILES, "") | {
        "lexnames": "00 noun.all 1\n",
        "index.noun": index,
        "data.noun": "".join(f"{line:99}\n" for line in lines),
        "data.adj": lines[0] + "\n",
    }
    return {f"nltk_data/corpora/wordnet/{name}": text.encode() for name, text in files.items()}


@pytest.fixture(autouse=True)
def no_other_wordnet(monkeypatch, tmp_path):
    monkeypatch.setattr(nltk.data, "path", [])
    # urllib reads this URL from the disk, so no test reaches the network.
    monkeypatch.setattr(wordnet, "ARCHIVE_URL", (tmp_path / "mirror/wordnet.zip").as_uri())
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def data_dir(tmp_path, write_files):
    return write_files(tmp_path, build_wordnet_files())


@pytest.mark.skipif(not REFERENCE.exists(), reason="no reference table")
def test_packaged_table_matches_the_reference():
    table = resources.files("werm.data.datasets").joinpath(STRATA_FILE)
    assert table.read_text().splitlines() == REFERENCE.read_text().splitlines()


def test_default_strata(tmp_path):
    wnids = list(read_default_ancestors())
    strata = dict(zip(wnids, compute_class_strata(wnids, None, tmp_path), strict=True))
    assert (len(strata), len(set(strata.values()))) == (1000, 31)
    assert strata["n01440764"] == "animal/fish"
    assert strata["n02676566"] == "device/musical_instrument"
    assert strata["n07873807"] == "no_strata"


def test_subset_of_default_synsets_needs_no_wordnet(tmp_path):
    wnids, synsets = ["n01440764", "n01518878", "n02676566"], ["n02512053", "Musical instrument"]
    assert compute_class_strata(wnids, synsets, tmp_path) == [
        "fish",
        "no_strata",
        "musical_instrument",
    ]


@pytest.mark.slow
def test_default_synsets_import_neither_nltk_nor_torch(write_imagenet, tmp_path):
    code = (
        "import sys, pathlib; from werm.data.datasets.imagenet import load_tiny_imagenet; "
        "load_tiny_imagenet(pathlib.Path(sys.argv[1]), path=sys.argv[2]); "
        "print({'nltk', 'torch'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path, write_imagenet("tiny")])
    assert output.strip() == b"set()"


@pytest.mark.parametrize("dog", [ID["dog"], "dog.n.01", "dog"])
def test_strata_are_strict_ancestors_over_all_paths(dog, data_dir):
    strata = compute_class_strata(CLASSES, [dog, "house pet", "beast"], data_dir)
    assert strata == ["beast/house_pet/dog", "beast/house_pet", "beast", "no_strata"]


def test_two_senses_of_a_word_are_separate_strata(data_dir):
    strata = compute_class_strata(CLASSES, ["crane.n.01", "crane.n.02"], data_dir)
    assert strata[2:] == [f"crane_{ID['crane']}", f"crane_{ID['crane#2']}"]


@pytest.mark.parametrize(
    ("wnids", "synsets", "message"),
    [
        (CLASSES, ["crane"], f"several senses.*{ID['crane']}.*{ID['crane#2']}"),
        (CLASSES, ["dgo"], "dgo, which is not a noun"),
        (CLASSES, ["dog.n.03"], "dog.n.03, which is not a noun"),
        (CLASSES, ["dog.n.00"], "dog.n.00, which is not a noun"),
        (CLASSES, ["n00000123"], "n00000123 is not a noun"),
        (CLASSES, [], "is empty"),
        (["n99999999"], ["dog"], "n99999999 is not a noun"),
        (["tench"], None, "tench is not a WordNet id"),
    ],
)
def test_invalid_names_are_rejected(wnids, synsets, message, data_dir):
    with pytest.raises(WermError, match=message):
        compute_class_strata(wnids, synsets, data_dir)


def test_wordnet_31_is_rejected(tmp_path, write_files):
    with pytest.raises(WermError, match=r"is WordNet 3\.1"):
        compute_class_strata(CLASSES, ["dog"], write_files(tmp_path, build_wordnet_files("3.1")))


def test_damaged_wordnet_is_named(tmp_path, write_files):
    write_files(tmp_path, {"nltk_data/corpora/wordnet.zip": b"PK"})
    with pytest.raises(WermError, match="nltk_data is truncated or damaged"):
        compute_class_strata(CLASSES, ["dog"], tmp_path)


def test_download_is_a_zip_in_data_dir(tmp_path, write_files):
    source = write_files(tmp_path / "source", build_wordnet_files()) / "nltk_data/corpora"
    shutil.make_archive(tmp_path / "mirror/wordnet", "zip", source, "wordnet")
    assert compute_class_strata(CLASSES[:1], ["dog"], tmp_path) == ["dog"]
    assert (tmp_path / "nltk_data/corpora/wordnet.zip").exists()


@pytest.mark.parametrize("files", [{}, {"mirror/wordnet.zip": b"<html>Sign in</html>"}])
def test_failed_download_says_how_to_get_wordnet(files, tmp_path, write_files):
    with pytest.raises(MissingDataError, match=r"not be downloaded.*wordnet\.zip in .*corpora"):
        compute_class_strata(CLASSES, ["dog"], write_files(tmp_path, files))
    assert not list((tmp_path / "nltk_data/corpora").iterdir())
