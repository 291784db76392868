"""The label parser, called directly and through the table loader."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from werm.data import supervision
from werm.data.datasets.table import load_table
from werm.errors import WermError
from werm.evaluation.label_type import are_test_labels_flags
from werm.preprocessing.labels.column import LabelColumn, LabelOptions
from werm.preprocessing.labels.meaning import UNLABELLED, LabelType
from werm.preprocessing.labels.parser import parse_labels


@pytest.fixture
def load_labels(tmp_path):
    def write_table(counts, name):
        labels = [label for label, count in counts.items() for _ in range(count)]
        table = pd.DataFrame({"x": np.random.default_rng(0).random(len(labels)), "y": labels})
        table.to_csv(tmp_path / name, index=False)
        return str(tmp_path / name)

    def load_counts(counts, test_counts=None, **keys):
        test_path = test_counts and write_table(test_counts, "test.csv")
        path = write_table(counts, "train.csv")
        return load_table(None, path=path, label="y", test_path=test_path, **keys)

    return load_counts


def parse_counts(counts, **options):
    indices = np.repeat(np.arange(len(counts)), list(counts.values()))
    return parse_labels(LabelColumn(list(map(str, counts)), indices, "y"), LabelOptions(**options))


def count_classes(names, labels):
    return Counter(names[label] for label in labels if label != UNLABELLED)


def count_labels(dataset):
    return count_classes(dataset.classes, dataset.train.labels)


def join_notes(dataset):
    return " ".join(dataset.user_data.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"1": 10, "": 90}, LabelType.FLAGS),
        ({"fraud": 10, "NA": 90}, LabelType.FLAGS),
        ({"1": 10, "0": 90}, LabelType.CLASSES_OR_FLAGS),
        ({"1": 10, "0": 20, "": 70}, LabelType.FLAGS_AND_NEGATIVES),
        ({"1": 10, "0": 80, "": 10}, LabelType.CLASSES),
        ({"a": 10, "b": 10, "c": 10, "": 70}, LabelType.CLASSES),
    ],
)
def test_label_type_is_passed_to_the_estimator(load_labels, counts, expected):
    observed = supervision.observe_given_labels(load_labels(counts), np.arange(100), 0)
    assert observed.label_meaning.label_type is expected


@pytest.mark.parametrize("counts", [(10, 90), (90, 10)])
@pytest.mark.parametrize(
    ("names", "positive"),
    [
        (("fraud", "no"), "fraud"),
        (("2", "0"), "2"),
        (("Positive", "Negative"), "Positive"),
        (("fraud", "unknown"), None),
        (("M", "F"), None),
        (("1", "2"), None),
    ],
)
def test_positive_class_does_not_depend_on_frequency(names, counts, positive):
    parsed = parse_counts(dict(zip(names, counts, strict=True)))
    assert (parsed.classes.names[1] if parsed.meaning.has_positive else None) == positive


def test_flags_that_are_not_synonyms_stay_separate_classes():
    for names in [("T", "F", "N"), ("no", "negative", "positive")]:
        assert parse_counts(dict.fromkeys(names, 20)).classes.names == tuple(sorted(names))


@pytest.mark.slow
def test_missing_values_resolves_zero_and_minus_one(load_labels):
    counts = {"1": 10, "0": 20, "-1": 70}
    with pytest.raises(WermError, match=r"dataset\.missing_values=-1"):
        load_labels(counts)
    assert count_labels(load_labels(counts, missing_values=-1)) == {"1": 10, "0": 20}
    assert count_labels(load_labels(counts, missing_values=[])) == counts


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts",
    [
        {"yes": 20, "no": 20, "yse": 1},
        {"yes": 20, "": 20, "yse": 2},
        {"yes": 10, "no": 30, "maybe": 5, "n0": 3},
        {"1": 20, "0": 20, "11": 1},
        {"no": 20, "yes": 1000, "yse": 6},
    ],
)
def test_typo_among_flags_is_an_error_with_its_line(load_labels, counts):
    *_, (typo, count) = counts.items()
    line = sum(counts.values()) - count + 2
    with pytest.raises(WermError, match=f"line {line}.*y is '{typo}', which looks mistyped"):
        load_labels(counts)
    assert typo in load_labels(counts, categories="y").classes


@pytest.mark.parametrize(
    ("common", "rare"),
    [("MRSA", "MSSA"), ("NSTEMI", "STEMI"), ("Gambia", "Zambia"), ("dog", "dgo"), ("Iran", "Iraq")],
)
def test_class_near_a_common_name_is_kept_with_a_warning(common, rare):
    counts = {"other": 50, common: 60, rare: 3}
    parsed = parse_counts(counts)
    assert count_classes(parsed.classes.names, parsed.train) == counts
    assert f"'{rare}' (3 rows) beside '{common}' (60 rows)" in parsed.warnings[0]


@pytest.mark.slow
def test_typo_of_the_named_positive_is_reported(load_labels):
    dataset = load_labels({"fraud": 30, "ok": 60, "fruad": 1}, positive="fraud")
    assert "'fruad' (1 row) beside 'fraud' (30 rows)" in join_notes(dataset)


@pytest.mark.parametrize(
    "counts",
    [
        {"yes": 50, "no": 50, "maybe": 2},
        {"cat": 50, "dog": 50, "car": 1, "zebra": 1},
        {"horse": 50, "house": 4},
        {"typical": 1000, "atypical": 6},
        {"Lab.": 50, "Lib.": 50, "Nat.": 50},
        {"type A": 50, "type B": 1, "groupA": 50, "groupB": 1, "class1": 50, "class2": 1},
        {"AA": 50, "AAA": 1, "AA+": 1, "stage III": 50, "stage II": 1},
        {"0": 50, "1": 50, "2": 50, "12": 50, "21": 1},
    ],
)
def test_rare_class_is_kept_without_a_warning(counts):
    parsed = parse_counts(counts)
    assert count_classes(parsed.classes.names, parsed.train) == counts
    assert parsed.warnings == ()


RNG = np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(30_000, 8000, 2000).round(-3) + 0.5,
        RNG.normal(50_000, 8000, 2000).round(-3).astype(int),
        RNG.normal(80_000, 20_000, 2000).round(-4).astype(int),
        RNG.integers(18, 80, 2000),
        RNG.geometric(0.12, 2000) - 1,
        [f"${value:,}" for value in RNG.integers(20, 90, 2000) * 1000] + ["refused"] * 40,
    ],
    ids=["floats", "income", "coarse income", "age", "count", "currency"],
)
def test_continuous_label_is_rejected_unless_declared_categorical(load_labels, values):
    counts = dict(pd.Series(values).value_counts())
    with pytest.raises(WermError, match=r"regression.*dataset\.categories"):
        load_labels(counts)
    assert len(load_labels(counts, categories="y").classes) == len(counts)


@pytest.mark.parametrize(
    "counts",
    [
        dict.fromkeys(range(100), 5),
        dict(enumerate(RNG.geometric(0.03, 40) + 1, 1)),
        dict(enumerate([2, 3, 5, 9, 15, 30, 50, 60, 40, 20, 9])),
        dict.fromkeys(np.arange(1, 11) / 2, 5),
        {f"{code:03}": 5 for code in range(0, 90, 3)},
    ],
    ids=["balanced indices", "imbalanced indices", "scale of 0 to 10", "half stars", "codes"],
)
def test_numeric_class_codes_are_accepted(counts):
    assert len(parse_counts(counts).classes.names) == len(counts)


@pytest.mark.slow
def test_common_case_variants_need_case_sensitive(load_labels):
    counts = {"RRYY": 30, "RrYy": 30, "rryy": 30, "RRTT": 30}
    with pytest.raises(WermError, match=r"'RRYY'.*'RrYy'.*'rryy'.*dataset\.case_sensitive"):
        load_labels(counts)
    assert count_labels(load_labels(counts, case_sensitive=True)) == counts
    assert count_labels(load_labels(counts, case_sensitive=False)) == {"RRYY": 90, "RRTT": 30}


@pytest.mark.slow
def test_case_sensitive_classes_match_positive_and_target_exactly(load_labels):
    counts = {"CC": 10, "Cc": 20, "cc": 30}
    assert load_labels(counts, case_sensitive=True, positive="cc").train.labels.sum() == 30
    dataset = load_labels(counts, case_sensitive=True, target={"cc": 5, "Cc": 3, "CC": 2})
    assert dataset.class_shares.tolist() == [0.2, 0.3, 0.5]


@pytest.mark.parametrize("case_sensitive", [None, True])
def test_flags_fold_in_any_case(case_sensitive):
    parsed = parse_counts({"Yes": 30, "yes": 20, "NO": 30, "no": 20}, case_sensitive=case_sensitive)
    assert count_classes(parsed.classes.names, parsed.train) == {"Yes": 50, "NO": 50}


@pytest.mark.slow
def test_rare_and_unseen_spellings_fold(load_labels):
    dataset = load_labels({"cat": 50, "Cat": 2, "dog": 50}, {"CAT": 20, "DOG": 20})
    assert count_labels(dataset) == {"cat": 52, "dog": 50}
    assert dataset.test.labels.tolist() == [0] * 20 + [1] * 20
    assert "'Cat' (2 rows) as 'cat'" in join_notes(dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts",
    [
        {"NA": 30, "EU": 30, "APAC": 30},
        {"NA": 300, "EU": 30, "APAC": 30, "": 1},
        {"NA": 30, "EU": 30},
    ],
)
def test_common_class_named_na_needs_missing_values(load_labels, counts):
    with pytest.raises(WermError, match=r"'NA' in \d+ rows.*dataset\.missing_values=\[\]"):
        load_labels(counts)
    assert count_labels(load_labels(counts, missing_values=[]))["NA"] == counts["NA"]
    assert (
        load_labels(counts, missing_values="NA").train.labels[: counts["NA"]] == UNLABELLED
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts",
    [
        {"NA": 4, "EU": 30, "APAC": 30},
        {"NA": 30, "EU": 30, "APAC": 30, "": 30},
        {"NA": 30, "yes": 30, "no": 30},
    ],
)
def test_discarded_marker_is_shown_with_its_count(load_labels, counts):
    dataset = load_labels(counts)
    assert len(dataset.classes) == 2
    assert f"{counts['NA']} 'NA'" in join_notes(dataset)


def test_positive_may_name_a_marker():
    parsed = parse_counts({"NA": 30, "EU": 30, "APAC": 30}, positive=["NA"])
    assert count_classes(parsed.classes.names, parsed.train) == {"NA": 30, "not NA": 60}


FLAGS = {"1": 60, "": 940}


def resolve_test_labels(dataset, prior=0.2):
    observed = supervision.observe_given_labels(dataset, np.arange(len(dataset.train.labels)), 0)
    return "flags" if are_test_labels_flags(dataset.test.labels, observed, prior) else "classes"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "test_counts", "expected"),
    [
        (FLAGS, {"1": 200, "": 800}, "flags"),
        (FLAGS, {"1": 195, "0": 805}, "classes"),
        (FLAGS, {"1": 195, "0": 800, "": 5}, "classes"),
        ({"1": 60, "0": 100, "": 840}, {"1": 60, "0": 940}, "classes"),
        ({"1": 60, "0": 100, "": 840}, {"1": 60, "0": 100, "": 840}, "flags"),
    ],
)
def test_unambiguous_test_labels_need_no_key(load_labels, counts, test_counts, expected):
    assert resolve_test_labels(load_labels(counts, test_counts)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("test_counts", [{"1": 60, "0": 940}, {"1": 20, "0": 970, "": 10}])
def test_ambiguous_test_labels_need_the_key(load_labels, test_counts):
    with pytest.raises(WermError, match=r"dataset\.test_labels=classes"):
        resolve_test_labels(load_labels(FLAGS, test_counts))
    for value in ("classes", "flags"):
        assert resolve_test_labels(load_labels(FLAGS, test_counts, test_labels=value)) == value


@pytest.mark.slow
def test_inapplicable_test_labels_are_rejected(load_labels):
    with pytest.raises(WermError, match=r"no dataset\.test_path"):
        load_labels(FLAGS, test_labels="flags")
    with pytest.raises(WermError, match="needs test rows that are labelled negative"):
        resolve_test_labels(load_labels(FLAGS, FLAGS, test_labels="classes"))
    with pytest.raises(WermError, match="needs a run that learns from PU labels"):
        resolve_test_labels(
            load_labels({"1": 60, "0": 940}, FLAGS, test_labels="flags"), prior=None
        )
