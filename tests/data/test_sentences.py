"""`features=text`, with a tiny transformer of random weights."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from werm import load_model
from werm.cli import main
from werm.data import sentences
from werm.data.datasets.table import load_table
from werm.data.sentence_model import MODEL_DIRECTORY, SentenceModel, attach_sentence_model
from werm.data.sentences import SentenceFeatures
from werm.errors import WermError
from werm.preprocessing.encoder import TabularPreprocessor

pytestmark = pytest.mark.slow

SENTENCE = "the parcel came late and was very damaged"
WORDS, CPU = SENTENCE.split(), torch.device("cpu")


def save_tiny_model(directory, seed):
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = BertModel(BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes))
    model.save_pretrained(directory)
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    return directory


def run_in_two_shards(task):
    task(0, 2)
    task(1, 2)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), seed=0)


@pytest.fixture
def table_path(tmp_path):
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, 6)) for _ in range(70)] + [""] * 10
    labels = ["yes" if "late" in text else "no" for text in texts]
    rows = pd.DataFrame({"amount": random.normal(size=80), "comment": texts, "late": labels})
    rows.to_csv(tmp_path / "train.csv", index=False)
    return tmp_path / "train.csv"


@pytest.fixture
def dataset(table_path):
    return load_table(None, path=str(table_path), test_path=str(table_path), label="late")


@pytest.fixture
def features(dataset, model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "_BLOCK_SIZE", 32)
    features = SentenceFeatures(dataset, tmp_path / "cache", model="", path=str(model_directory))
    features.prepare(run_in_two_shards, "cpu")
    return features


def test_embeddings_replace_only_the_components(features, dataset):
    train, test = features.load()
    assert train.shape[1:] == features.shape
    is_changed = (train != dataset.train.inputs).any(axis=0)
    components = dataset.user_data.preprocessor.dense_indices["comment"][:-1]
    assert np.flatnonzero(is_changed).tolist() == components.tolist()
    np.testing.assert_array_equal(test, train)


def test_only_missing_blocks_are_embedded_again(features, tmp_path):
    tasks = []
    features.prepare(tasks.append)
    assert not tasks
    next((tmp_path / "cache").rglob("*.npy")).unlink()
    with pytest.raises(WermError, match="texts remaining"):
        features.prepare(tasks.append)
    assert len(tasks[0].blocks) == 1


def test_stored_run_encodes_rows_as_training_did(features, dataset, tmp_path):
    features.save(directory := tmp_path / "run")
    stored, rows = TabularPreprocessor.load(directory), dataset.train.frame
    with pytest.raises(WermError, match="has no sentence model"):
        stored(rows)
    preprocessor = attach_sentence_model(stored, directory, "", CPU)
    np.testing.assert_allclose(preprocessor(rows), features.load()[0], atol=0.01)
    assert preprocessor(rows[:0]).shape == (0, *features.shape)

    shutil.rmtree(directory / MODEL_DIRECTORY)
    save_tiny_model(directory / MODEL_DIRECTORY, seed=1)
    with pytest.raises(WermError, match="is not the one that the run was trained with"):
        attach_sentence_model(stored, directory, "", CPU)


def test_table_without_text_is_rejected(table_path, tmp_path):
    dataset = load_table(None, path=str(table_path), label="late", ignore="comment")
    with pytest.raises(WermError, match=r"Name the column as dataset\.text"):
        SentenceFeatures(dataset, tmp_path, model="")


def test_invalid_directory_is_rejected(tmp_path):
    with pytest.raises(WermError, match="is not a directory"):
        SentenceModel("", tmp_path / "missing", CPU)
    with pytest.raises(WermError, match="holds no Sentence Transformers model"):
        SentenceModel("", tmp_path, CPU)


def test_missing_library_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(WermError, match=r"pip install 'werm\[text\]'"):
        SentenceModel("", tmp_path, CPU)


def test_predict_command_applies_the_sentence_model(table_path, model_directory, tmp_path):
    output_directory, output = tmp_path / "output", tmp_path / "predictions.csv"
    settings = [f"dataset.path={table_path}", f"features.path={model_directory}"]
    settings += [f"data_dir={tmp_path}", f"output_dir={output_directory}", "fit.steps=20"]
    assert main(["train", "dataset=table", "dataset.label=late", "features=text", *settings]) == 0
    assert main(["predict", str(output_directory), str(table_path), "-o", str(output)]) == 0
    rows = pd.read_csv(output)
    assert (rows.prediction == rows.late).mean() > 0.9
    probabilities = load_model(output_directory).predict_proba(rows)[:, 1]
    np.testing.assert_allclose(probabilities, rows.probability, atol=1e-3)
