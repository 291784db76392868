"""`dataset=table` with columns of free text."""

import numpy as np
import pandas as pd
import pytest

from werm.data.datasets.table import load_table
from werm.data.tables.reader import open_table
from werm.data.tables.schema import TableEncoder
from werm.errors import WermError

ROW_COUNT, POSITIVE_COUNT = 120, 20
SENTENCE = 'the parcel came late\n and was very damaged not "new", 😀'
WORDS = SENTENCE.split(" ")


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "amount": random.normal(size=ROW_COUNT).round(3),
            "x": [" ".join(random.choice(WORDS, 8)) for _ in range(ROW_COUNT)],
            "fraud": ["yes"] * POSITIVE_COUNT + [""] * (ROW_COUNT - POSITIVE_COUNT),
        }
    )


@pytest.fixture
def save_rows(tmp_path):
    def write_csv(frame, name="train.csv", **options):
        frame.to_csv(tmp_path / name, index=False, **options)
        return str(tmp_path / name)

    return write_csv


def test_table_with_only_text_has_dense_and_sparse_inputs(rows, save_rows):
    dataset = load_table(None, path=save_rows(rows[["x", "fraud"]]), label="fraud")
    preprocessor = dataset.user_data.preprocessor
    assert dataset.train.inputs.shape == (ROW_COUNT, preprocessor.width)
    assert dataset.train.sparse.shape == (ROW_COUNT, preprocessor.sparse_width)
    assert dataset.test.sparse.shape == (0, preprocessor.sparse_width)
    assert "Read as free text: 'x'." in dataset.user_data.notes
    assert not dataset.user_data.leaking_columns


def test_test_rows_and_stored_encoder_match_the_training_rows(rows, save_rows, tmp_path):
    rows.loc[3, "x"] = ""
    windows_rows = rows.assign(x=rows.x.str.replace("\n", "\r\n").replace("", "N/A"))
    test_path = save_rows(windows_rows, "test.csv", sep=";", lineterminator="\r\n")
    dataset = load_table(None, path=save_rows(rows), test_path=test_path, label="fraud")
    dataset.user_data.encoder.save(tmp_path)
    encoder = TableEncoder.load(tmp_path)
    with open_table(tmp_path / "test.csv", list(encoder.columns)) as table:
        [frame] = encoder.iterate_frames(table)
    for features, sparse in (
        (dataset.test.inputs, dataset.test.sparse),
        encoder.preprocessor.encode_rows(frame),
    ):
        np.testing.assert_array_equal(features, dataset.train.inputs)
        assert (sparse != dataset.train.sparse).nnz == 0


def test_separate_positives_extend_the_sparse_rows(rows, save_rows):
    features = rows[["amount", "x"]]
    path, positives_path = save_rows(features[20:]), save_rows(features[:20], "positives.csv")
    train = load_table(None, path=path, positives_path=positives_path).train
    assert train.sparse.shape[0] == len(train.inputs) == ROW_COUNT


def test_named_text_column_is_not_parsed_as_numbers(rows, save_rows):
    rows["x"] = [f"{index}" for index in range(90)] + [f"room {index}" for index in range(30)]
    dataset = load_table(None, path=save_rows(rows), label="fraud", text="X")
    assert "room" in dataset.user_data.preprocessor.terms


@pytest.mark.parametrize("keys", [{"text": []}, {"categories": "x"}])
def test_detection_can_be_disabled(rows, save_rows, keys):
    assert load_table(None, path=save_rows(rows), label="fraud", **keys).train.sparse is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": "fraud"}, "dataset.text names 'fraud', which is the label"),
        ({"text": "x", "categories": "x"}, "also in dataset.categories"),
        ({"text": "y"}, "has no column 'y'"),
    ],
)
def test_invalid_text_key_is_rejected(rows, save_rows, keys, message):
    with pytest.raises(WermError, match=message):
        load_table(None, path=save_rows(rows), label="fraud", **keys)


@pytest.mark.parametrize(
    ("positive_suffix", "other_suffix", "expected"),
    [
        (" confirmed fraud", "", ("x",)),
        (" fraud", " no fraud", ("x",)),
        ("", " cleared", ("x",)),
        (" checked", " checked", ()),
    ],
)
def test_text_that_spells_out_the_label_leaks(
    rows, save_rows, positive_suffix, other_suffix, expected
):
    rows["x"] += np.where(rows.fraud == "yes", positive_suffix, other_suffix)
    dataset = load_table(None, path=save_rows(rows), label="fraud")
    assert dataset.user_data.leaking_columns == expected


def test_word_that_unlabelled_positives_share_does_not_leak(rows, save_rows):
    rows.loc[: POSITIVE_COUNT + 10, "x"] += " stolen card"
    assert not load_table(None, path=save_rows(rows), label="fraud").user_data.leaking_columns


def test_target_sample_is_not_weighted_on_text(rows, save_rows):
    keys = {"label": "fraud", "target_path": save_rows(rows[::2], "target.csv")}
    notes = load_table(None, path=save_rows(rows), **keys).user_data.notes
    assert any(note.endswith("in the columns 'amount'.") for note in notes)
    with pytest.raises(WermError, match="All feature columns are free text"):
        load_table(None, path=save_rows(rows[["x", "fraud"]]), **keys)


def test_cells_are_read_as_written(rows, save_rows):
    user_data = load_table(None, path=save_rows(rows), label="fraud").user_data
    cells = user_data.read_cells({"x": np.array([5, 2]), "amount": np.array([0])})
    assert cells["x"].tolist() == rows.x[[5, 2]].tolist()
    assert cells["amount"].tolist() == [str(rows.amount[0])]
