import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax

from werm.explanation import columns as column_module
from werm.explanation.columns import Column, ColumnModel, list_columns
from werm.explanation.output import format_reasons, tabulate_reasons
from werm.explanation.reasons import Explainer, Reasons
from werm.explanation.reference import Reference
from werm.preprocessing.encoder import EncodedRows, TabularPreprocessor

SAMPLE = np.random.default_rng(0).normal(size=(4000, 5)).astype(np.float32)
COLUMNS = [Column(name, "number", np.array([index])) for index, name in enumerate("abcde")]


def build_explainer(function, columns=COLUMNS, sample=None):
    def score(features, sparse=None, fold=None):
        scores = function(features.astype(float)) if sparse is None else function(features, sparse)
        return scores.reshape(len(features), -1)

    reference = Reference.fit(columns, sample or EncodedRows(SAMPLE, None))
    return Explainer(ColumnModel(score, columns), reference)


def explain(explainer, row, count=5):
    """Return {column name: effect}, the strongest first."""
    reasons = explainer.find_reasons(EncodedRows(np.array([row], np.float32), None), count)
    pairs = zip(reasons.column_indices[0], reasons.effects[0], strict=True)
    return {explainer.model.columns[index].name: effect for index, effect in pairs if index >= 0}


def test_additive_effects_are_deviations_from_the_mean():
    effects = explain(build_explainer(lambda x: x @ [2, -1, 0.5, 0, 1]), [1, -3, 2, 9, -1])
    assert list(effects) == ["b", "a", "c"]
    assert list(effects.values()) == pytest.approx([3, 2, 1], abs=0.1)


def test_low_score_lists_the_columns_that_lower_it():
    effects = explain(build_explainer(lambda x: x @ [2, -1, 0.5, 0, 1]), [-2, -1, 0, 9, -1], 2)
    assert effects == pytest.approx({"a": -4, "e": -1}, abs=0.1)


def test_pairwise_interaction_gets_exact_shapley_values():
    explainer = build_explainer(lambda x: x[:, 0] * x[:, 1] + 0.5 * x[:, 2])
    a, b, c = explainer.reference.features.T[:3]
    expected = {
        "a": np.mean((-2 - a) * (-3 + b)) / 2,
        "b": np.mean((-3 - b) * (-2 + a)) / 2,
        "c": 0.5 * (2 - c.mean()),
    }
    assert explain(explainer, [-2, -3, 2, 5, 5]) == pytest.approx(expected, abs=1e-5)
    assert list(expected.values()) == pytest.approx([3, 3, 1], abs=0.3)


def test_redundant_columns_share_the_effect():
    # Removing either column alone would not change the score.
    explainer = build_explainer(lambda x: 1.0 * ((x[:, 0] > 2) | (x[:, 1] > 2)))
    assert explain(explainer, [3, 3, 3, 3, 3]) == pytest.approx({"a": 0.5, "b": 0.5})


def test_effects_of_a_higher_order_interaction_sum_to_the_score():
    effects = explain(build_explainer(lambda x: 1.0 * (x[:, :3] > 2).all(1)), [3, 3, 3, 3, 3])
    assert set(effects) == {"a", "b", "c"}
    assert sum(effects.values()) == pytest.approx(1)


def test_constant_model_has_no_reasons():
    assert explain(build_explainer(lambda x: np.ones(len(x))), [1, 2, 3, 4, 5]) == {}


@pytest.mark.parametrize(("row", "name"), [([3, 0, 0, 9, 9], "a"), ([0, 0, 3, 9, 9], "c")])
def test_multiclass_reasons_are_those_of_the_predicted_class(row, name):
    explainer = build_explainer(lambda x: x[:, :3])
    effects = explain(explainer, row)
    assert next(iter(effects)) == name
    probability = softmax(row[:3]).max()
    assert effects[name] == pytest.approx(np.log(probability / (1 - probability)), abs=1)


def test_reasons_do_not_depend_on_the_batch(monkeypatch):
    explainer = build_explainer(lambda x: np.tanh(x).prod(1) + x[:, 0])
    rows = EncodedRows(SAMPLE[:20], None)
    expected = explainer.find_reasons(rows, 3)
    monkeypatch.setattr(column_module, "_BATCH_VALUE_COUNT", 150)
    actual = explainer.find_reasons(rows, 3)
    np.testing.assert_array_equal(actual.column_indices, expected.column_indices)
    np.testing.assert_allclose(actual.effects, expected.effects)


def test_reference_holds_no_training_row():
    features = Reference.fit(COLUMNS, EncodedRows(SAMPLE, None)).features
    assert (features[:, None] == SAMPLE).sum(axis=2).max() <= 2


@pytest.fixture(scope="module")
def reviews():
    generator = np.random.default_rng(0)
    words = [f"word{letter}" for letter in "abcdefghijklmnopqrst"] + ["refund", "broken", "great"]
    frame = pd.DataFrame(
        {
            "title": [" ".join(generator.choice(words, 3)) for _ in range(300)],
            "plan": generator.choice(["basic", "pro", "team"], 300),
            "review": [" ".join(generator.choice(words, 6)) for _ in range(300)],
        }
    )
    return frame, TabularPreprocessor.fit(frame, text=["title", "review"])


NEW_REVIEWS = pd.DataFrame(
    {
        "title": ["great worda wordb", "refund"],
        "plan": [" Pro", "basic"],
        "review": ["Worda REFUND wordb broken wordc wordd", "wordd great"],
    },
    index=["first", "second"],
)


@pytest.mark.slow
def test_text_reasons_name_the_terms_that_the_model_weights(reviews):
    frame, preprocessor = reviews
    start, terms = preprocessor.sparse_indices["review"].start, preprocessor.terms
    weights = np.zeros(preprocessor.sparse_width)
    for term, weight in {"refund": 12, "broken": 6, "great": -9}.items():
        weights[terms.index(term, start)] = weight
    pro_input = preprocessor.dense_indices["plan"][1]
    explainer = build_explainer(
        lambda x, sparse: sparse @ weights + x[:, pro_input],
        list_columns(preprocessor),
        preprocessor.encode_rows(frame),
    )
    reasons = explainer.find_reasons(preprocessor.encode_rows(NEW_REVIEWS), 3)

    table = tabulate_reasons(reasons, explainer.model.columns, NEW_REVIEWS)
    assert table[["rank", "column", "terms"]].to_records().tolist() == [
        ("first", 1, "review", ("refund", "broken")),
        ("first", 2, "plan", ()),
        ("second", 1, "review", ("great",)),
        ("second", 2, "plan", ()),
    ]
    assert table["value"].iloc[1] == " Pro"
    # The reference stands for the mean text, and not for a blank one.
    new_scores, scores = (
        preprocessor.encode_rows(f).sparse @ weights for f in (NEW_REVIEWS, frame)
    )
    assert table["effect"].iloc[0] == pytest.approx(new_scores[0] - scores.mean(), abs=0.15)

    def read_cells(rows):
        return {name: NEW_REVIEWS[name].to_numpy()[indices] for name, indices in rows.items()}

    texts = format_reasons(reasons, explainer.model.columns, read_cells)
    assert texts["reason_1"][0].startswith("review has 'refund', 'broken' (+")
    # Three of the eight reference rows have this plan.
    assert texts["reason_2"].tolist() == ["plan = Pro (+0.62)", "plan = basic (-0.38)"]
    assert texts["reason_3"].tolist() == ["", ""]


@pytest.mark.slow
def test_terms_are_found_for_a_model_of_the_dense_components(reviews):
    frame, preprocessor = reviews
    rows = preprocessor.encode_rows(frame)
    has_word = frame["review"].str.contains("refund").to_numpy(float)
    weights = np.linalg.lstsq(np.c_[rows.features, np.ones(len(frame))], has_word)[0][:-1]
    explainer = build_explainer(lambda x, sparse: x @ weights, list_columns(preprocessor), rows)
    reasons = explainer.find_reasons(preprocessor.encode_rows(NEW_REVIEWS[:1]), 1)
    assert reasons.terms[0, 0][0] == "refund"


def test_sparse_matrix_is_explained_by_its_column_indices():
    matrix = csr_array(np.array([[1, 0, 2, 3], [0, 0, 0, 0], [0, 4, 0, 1]], float))
    rows, terms = EncodedRows(np.empty((3, 0), np.float32), matrix), range(4)
    columns = [Column("X", "sparse", np.arange(0), slice(0, 4), terms)]
    explainer = build_explainer(lambda x, sparse: sparse @ np.array([1, -2, 3, 0]), columns, rows)
    table = tabulate_reasons(explainer.find_reasons(rows, 3), columns, matrix)
    assert table[["column", "value", "effect"]].to_records().tolist() == [
        (0, 2, 2, 6),
        (0, 0, 1, 1),
        (2, 1, 4, -8),
    ]


def test_columns_that_equal_the_reference_are_not_scored():
    row_counts = []

    def score(x):
        row_counts.append(len(x))
        return x[:, 0] * x[:, 1] + 2 * x[:, 2]

    explainer = build_explainer(score, sample=EncodedRows(np.ones_like(SAMPLE), None))
    assert explain(explainer, [1, 1, 1, 1, 1]) == {}
    row_counts.clear()
    assert explain(explainer, [3, 4, 1, 1, 1]) == pytest.approx({"a": 5, "b": 6})
    assert sum(row_counts) <= explainer.mixture_count * 2 / 5 + 17  # the row, and 2 × 8 references


def test_reason_quotes_a_term_that_is_a_quotation_mark():
    reasons = Reasons.create_empty(1, 1)
    reasons.column_indices[0], reasons.effects[0], reasons.terms[0, 0] = 0, 1.5, ("'", "late")
    columns = [Column("note", "text", np.arange(1))]
    formatted = format_reasons(reasons, columns, lambda rows: {"note": ["it's late"]})
    assert list(formatted["reason_1"]) == ["note has \"'\", 'late' (+1.5)"]
