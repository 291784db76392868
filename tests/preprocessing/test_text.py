"""Free-text columns: detection, terms, TF-IDF, components and storage."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from werm.errors import WermError
from werm.preprocessing import text as text_module
from werm.preprocessing.drift import DriftMonitor
from werm.preprocessing.encoder import PREPROCESSOR_FILE, TabularPreprocessor, fit_distance_encoder
from werm.preprocessing.text_detection import wrap_text_column
from werm.preprocessing.tokens import extract_terms

ROW_COUNT = 60
SENTENCE = "the parcel came late and was damaged but support sent me a new one very fast"
NAME_LIST = "Ann Bob Carla Dmitri Elena Farid Greta Hugo Ines Jamal Smith Okafor Rossi Tanaka"
WORDS, NAMES = SENTENCE.split(), NAME_LIST.split()
HANZI = list("快递很慢包装破损客服态度好质量不错价格便宜")
THAI = list("สินคาดีมากสงเรว")


def generate_cells(tokens, count, separator=" ", template="{cell}"):
    random = np.random.default_rng(0)
    cells = (separator.join(random.choice(tokens, count)) for _ in range(ROW_COUNT))
    return [template.format(cell=cell, index=100 + index) for index, cell in enumerate(cells)]


def build_rows(cells=None, name="x"):
    cells = generate_cells(WORDS, 8) if cells is None else cells
    return pd.DataFrame({"amount": np.linspace(0.1, 9.3, len(cells)), name: cells})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", generate_cells(WORDS, 5)),
        ("x", generate_cells(WORDS, 5, template="Order {index}: {cell}.")),
        ("x", [cell.upper() for cell in generate_cells(WORDS, 9)]),
        ("x", [cell.title() for cell in generate_cells(WORDS, 9)]),
        ("x", generate_cells(HANZI, 16, "")),
        ("x", generate_cells(THAI, 30, "")),
        ("x", generate_cells(["यह", "सामान", "बहुत", "अच्छा", "नहीं", "है"], 8)),
        ("x", generate_cells(WORDS, 8) + ["", None, "no comment"] * 200),
        ("x", generate_cells(WORDS, 8) * 3),
        ("Customer comments", generate_cells(WORDS, 2)),
        ("address_notes", generate_cells(WORDS, 6)),
        ("subject", generate_cells(WORDS, 6)),
    ],
)
def test_free_text_is_detected(name, cells):
    assert TabularPreprocessor.fit(build_rows(cells, name)).columns[name] == "text"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", generate_cells(NAMES, 4)),
        ("x", generate_cells(NAMES, 3, template="de la {cell}")),
        ("x", generate_cells([f"{name} Lee" for name in NAMES], 4, ", ")),
        ("full_name", generate_cells([name.lower() for name in NAMES], 5)),
        ("x", generate_cells(NAMES, 2, template="{index} {cell} Street New York NY United States")),
        ("x", generate_cells(NAMES, 2, template="{index} {cell} Terrace Upper Hill New York")),
        ("x", generate_cells([f"{name} Lee" for name in NAMES], 3, " and ")),
        ("x", generate_cells([f"Mrs {name} Lee" for name in NAMES], 2, " & ")),
        ("name_of_holder", generate_cells([name.lower() for name in NAMES], 4)),
        ("address_of_holder", generate_cells(WORDS, 6)),
        ("x", generate_cells(WORDS, 2, template="{index} rue de la {cell} paris")),
        ("x", generate_cells(HANZI, 9, "", "北京市{cell}路{index}号")),
        ("x", generate_cells(HANZI, 3, "")),
        ("x", generate_cells(WORDS, 4, ".", "{cell}@example.com")),
        ("x", generate_cells(WORDS, 8, "/", "https://example.com/{cell}")),
        ("text", generate_cells(WORDS, 8, "-")),
        ("x", generate_cells(["AB12", "9F", "X7Y", "Q4"], 9)),
        ("ticket_id", generate_cells(WORDS, 8)),
    ],
)
def test_names_addresses_and_codes_are_dropped(name, cells):
    encoder = TabularPreprocessor.fit(build_rows(cells, name))
    assert list(encoder.dropped) == [name]
    assert "To use its words, name it in text." in encoder.format_warnings("include")[0]


def test_dates_under_a_text_name_stay_dates():
    dates = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="125h")
    rows = build_rows(dates.strftime("%d %b %Y %I:%M %p"), "last_review")
    assert TabularPreprocessor.fit(rows).columns["last_review"] == "date"


def test_frequent_sentences_and_the_category_dtype_stay_categorical():
    cells = generate_cells(WORDS, 8)
    assert TabularPreprocessor.fit(build_rows(cells[:25] * 10)).columns["x"] == "category"
    rows = build_rows(cells * 2).astype({"x": "category"})
    assert TabularPreprocessor.fit(rows).columns["x"] == "category"


def test_text_option_names_exactly_the_text_columns():
    rows = build_rows().assign(tags=generate_cells(["12", "7a", "x9", "40"], 5))
    assert list(TabularPreprocessor.fit(rows, text="tags").texts) == ["tags"]
    assert not TabularPreprocessor.fit(rows, text=[]).texts
    with pytest.raises(WermError, match="text names 'tag', which is not among the features"):
        TabularPreprocessor.fit(rows, text="tag")


def test_named_column_without_a_recurring_word_is_reported():
    encoder = TabularPreprocessor.fit(build_rows([f"w{i}" for i in range(30)]), text="x")
    assert encoder.format_warnings("include") == ["Dropped: 'x' (is text in which no word recurs)."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't  STOP\r\n😀!", ["don", "'", "t", "stop", "😀", "!"]),
        ("“it’s”", ['"', "it", "'", "s", '"']),
        ("包装ok了", ["包", "装", "ok", "了"]),
        ("बहुत अच्छा।", ["बहुत", "अच्छा", "।"]),
        ("cafe\u0301 ＡＢ", ["café", "ab"]),
        ("a.b@c.org https://x.io/7 (555) 123-4567", ["<email>", "<url>", "(", "<number>"]),
        ("josé@example.com müller@bücher.de", ["<email>", "<email>"]),
        ("联系ann@example.com吧 ٠١٢٣٤٥٦٧", ["联", "系", "<email>", "吧", "<number>"]),
        ("12 of 2024, 90210", ["12", "of", "2024", ",", "<number>"]),
    ],
)
def test_terms_are_tokens_and_adjacent_pairs(text, expected):
    pairs = [f"{expected[i]} {expected[i + 1]}" for i in range(len(expected) - 1)]
    assert extract_terms(text) == expected + pairs


def test_sparse_inputs_equal_scikit_learn_tfidf():
    rows = build_rows()
    encoder = TabularPreprocessor.fit(rows)
    sparse = encoder.encode_rows(rows).sparse
    vectorizer = TfidfVectorizer(
        analyzer=extract_terms, vocabulary=encoder.terms, sublinear_tf=True
    )
    assert sparse.dtype == np.float32
    np.testing.assert_allclose(sparse.toarray(), vectorizer.fit_transform(rows.x).toarray(), 1e-4)


def test_stored_vocabulary_has_no_rare_word_or_contact_detail(tmp_path):
    cells = [f"{cell} ann@example.com 4111 1111 1111 1111" for cell in generate_cells(WORDS, 8)]
    cells += ["okafor has gout"] * 5 + ["call okafor"] + ["nothing to add"] * 10
    encoder = TabularPreprocessor.fit(build_rows(cells))
    encoder.save(tmp_path)
    stored = json.loads((tmp_path / PREPROCESSOR_FILE).read_text())
    terms = " ".join(dict(stored["texts"])["x"]["terms"]).split()
    assert {"parcel", "nothing", "<email>"} <= set(terms)
    assert not {"okafor", "gout", "ann", "example", "4111"} & set(terms)


def test_stored_encoder_gives_the_same_inputs(tmp_path):
    rows = build_rows().assign(day=pd.date_range("2024-01-01", periods=ROW_COUNT, freq="31h"))
    encoder = TabularPreprocessor.fit(rows)
    encoder.save(tmp_path)
    expected = encoder.encode_rows(rows)
    for copy in (TabularPreprocessor.load(tmp_path), pickle.loads(pickle.dumps(encoder))):
        features, sparse = copy.encode_rows(rows)
        np.testing.assert_array_equal(features, expected.features)
        assert (sparse != expected.sparse).nnz == 0


def test_encoding_is_independent_of_the_batch_and_the_block_size(monkeypatch):
    rows = build_rows(generate_cells(WORDS, 8) * 2)
    encoder = TabularPreprocessor.fit(rows)
    expected = encoder.encode_rows(rows)
    monkeypatch.setattr(text_module, "_BLOCK_LENGTH", 300)
    for indices in ([], [7], [61, 3, 1], list(range(len(rows)))):
        features, sparse = encoder.encode_rows(rows.iloc[indices])
        np.testing.assert_allclose(features, expected.features[indices], atol=1e-6)
        np.testing.assert_array_equal(sparse.toarray(), expected.sparse.toarray()[indices])


def test_vocabulary_is_fitted_on_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(text_module, "_MAX_SAMPLE_LENGTH", 400)
    assert len(text_module.sample_texts(["x" * 40] * 1000)) <= 12


def test_blank_and_unknown_texts_have_empty_sparse_rows():
    encoder = TabularPreprocessor.fit(build_rows())
    features, sparse = encoder.encode_rows(build_rows(["", None, " N/A ", "zzz"]))
    assert sparse.nnz == 0
    text_inputs = features[:, encoder.dense_indices["x"]]
    assert np.isfinite(text_inputs).all()
    assert (text_inputs[:3] == text_inputs[0]).all()


def test_indices_map_each_column_to_the_inputs_that_it_changes():
    rows = build_rows().assign(
        town=["a", "b", "c"] * 20,
        day=pd.date_range("2024-01-01", periods=ROW_COUNT, freq="31h"),
        reply=generate_cells([*HANZI, "好好好"], 16, ""),
    )
    rows.loc[:5, "amount"] = np.nan
    encoder = TabularPreprocessor.fit(rows)
    features, sparse = encoder.encode_rows(rows)
    assert sparse.shape == (ROW_COUNT, encoder.sparse_width)
    for name in rows:
        changed = encoder.encode_rows(rows.assign(**{name: np.roll(rows[name], 1)}))
        is_changed = (changed.features != features).any(axis=0)
        assert np.flatnonzero(is_changed).tolist() == encoder.dense_indices[name].tolist()
        expected = range(encoder.sparse_width)[encoder.sparse_indices.get(name, slice(0))]
        assert set((changed.sparse != sparse).indices) <= set(expected)
    assert "parcel" in encoder.terms[encoder.sparse_indices["x"]]
    assert "快" in encoder.terms[encoder.sparse_indices["reply"]]


@pytest.mark.parametrize("convert", [list, pd.Series, np.array])
def test_sequence_of_strings_is_a_table_of_one_text_column(convert):
    table = wrap_text_column(convert(generate_cells(WORDS, 8)))
    assert TabularPreprocessor.fit(table).columns == {0: "text"}


@pytest.mark.parametrize("table", [[1.5, 2.5], [["a"], ["b"]], np.arange(3), []])
def test_other_sequences_are_not_wrapped(table):
    assert wrap_text_column(table) is table


def test_distance_encoder_drops_text_and_has_no_calendar_inputs():
    rows = build_rows().assign(day=pd.date_range("2024-01-01", periods=ROW_COUNT))
    with pytest.warns(UserWarning, match="Dropped: 'x' .is an identifier or free text"):
        assert fit_distance_encoder(rows).width == 2


@pytest.mark.parametrize(
    ("blank_count", "cells", "is_reported"),
    [
        (0, [""], True),
        (0, ["colis abîmé."], True),
        (0, ["late parcel"], False),
        (30, ["", "late"] * 10, False),
        (30, [""] * 20, True),
    ],
)
def test_new_texts_without_a_known_word_are_reported(blank_count, cells, is_reported):
    training_cells = generate_cells(WORDS, 8, template="{cell}.") + [""] * blank_count
    monitor = DriftMonitor(TabularPreprocessor.fit(build_rows(training_cells)))
    monitor.encode_batch(build_rows(cells))
    assert any("no word that training saw" in m for m in monitor.format_messages()) == is_reported
