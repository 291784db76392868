"""Detection of entity keys, and the `group`, `groups` and `time` arguments."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from werm.errors import WermError
from werm.preprocessing.keys import (
    GroupingWarning,
    detect_grouping,
    resolve_grouping,
    warn_if_detected,
)

ENTITIES = np.repeat(np.arange(200), 10)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def generate_noise(random, row_count=2000):
    return pd.DataFrame(random.normal(size=(row_count, 4))).add_prefix("x")


def assert_same_partition(actual, expected):
    assert pd.factorize(actual)[0].tolist() == pd.factorize(expected)[0].tolist()


@pytest.mark.parametrize("name", ["customer_id", "PatientID", "idcode", "subject", "nr", 7])
@pytest.mark.parametrize("dtype", [int, float, str, "Int64", "category"])
def test_key_is_detected_under_any_name_and_dtype(random, name, dtype):
    frame = generate_noise(random)
    frame[name] = pd.Series(ENTITIES + 7000).astype(dtype)
    grouping, names = detect_grouping(frame, random.integers(2, size=200)[ENTITIES])
    assert names == [name]
    assert_same_partition(grouping.group_ids, ENTITIES)
    assert grouping.key_columns == (() if name in ("nr", 7) else (name,))


@pytest.mark.parametrize("label_type", ["rare_flags", "sorted_by_label", "partial", "five_classes"])
def test_key_is_detected_for_each_label_type(random, label_type):
    labels = {
        "rare_flags": np.where(np.isin(ENTITIES, [3, 50, 120]), 1, -1),
        "sorted_by_label": ENTITIES < 60,
        "partial": random.random(2000) < expit(random.normal(0, 1.5, 200))[ENTITIES],
        "five_classes": random.integers(5, size=200)[ENTITIES],
    }[label_type]
    assert detect_grouping(generate_noise(random).assign(user_id=ENTITIES), labels)[1] == [
        "user_id"
    ]


def test_only_a_detected_key_issues_a_warning(random, recwarn):
    frame = generate_noise(random).assign(user_id=ENTITIES)
    labels = random.integers(2, size=200)[ENTITIES]
    for group in ("user_id", None):
        warn_if_detected(resolve_grouping(frame, labels, group=group))
    assert [(warning.category, warning.filename) for warning in recwarn] == [
        (GroupingWarning, __file__)
    ]


def test_key_without_label_agreement_is_not_used(random):
    frame = generate_noise(random).assign(customer_id=ENTITIES)
    assert detect_grouping(frame, random.integers(2, size=2000))[0].group_ids is None


@pytest.mark.parametrize("is_ignored", [False, True])
@pytest.mark.parametrize(
    ("name", "level_count"), [("region", 12), ("region_id", 150), ("zip", 300), ("a", 50)]
)
def test_predictive_category_is_not_a_key(random, name, level_count, is_ignored):
    codes = random.integers(level_count, size=2000)
    labels = random.random(2000) < expit(random.normal(0, 2, level_count))[codes]
    frame = generate_noise(random).assign(**{name: [f"level {code}" for code in codes]})
    assert detect_grouping(frame, labels, [name] * is_ignored)[1] == []


@pytest.mark.parametrize("is_ignored", [False, True])
def test_predictive_integer_measurement_is_not_a_key(random, is_ignored):
    values = random.integers(200, size=2000)
    frame = generate_noise(random).assign(a=values)
    assert detect_grouping(frame, values > 120, ["a"] * is_ignored)[1] == []


@pytest.mark.parametrize("name", ["months_as_customer", "revenue_per_user", "n_employee"])
def test_measurement_of_an_entity_is_not_a_key(random, name):
    values = random.integers(120, size=2000)
    labels = random.random(2000) < expit((values - 60) / 20)
    assert detect_grouping(generate_noise(random).assign(**{name: values}), labels)[1] == []


@pytest.mark.parametrize("name", ["device", "subject", "company_name", "primary_device"])
def test_category_named_like_an_entity_is_not_a_key(random, name):
    codes = random.integers(24, size=2000)
    labels = random.random(2000) < np.linspace(0.05, 0.7, 24)[codes]
    frame = generate_noise(random).assign(**{name: [chr(ord("a") + code) for code in codes]})
    assert detect_grouping(frame, labels)[1] == []


def test_ambiguous_key_of_words_stays_a_feature(random):
    words = ["".join(random.choice([*"abcdefgh"], 9)) for _ in range(200)]
    frame = generate_noise(random).assign(company=np.array(words)[ENTITIES])
    grouping, names = detect_grouping(frame, random.integers(2, size=200)[ENTITIES])
    assert (names, grouping.key_columns) == (["company"], ())


def test_column_filled_only_for_positives_is_not_a_key(random):
    flags = random.random(2000) < 0.15
    reviewers = np.where(flags, [f"r{code}" for code in random.integers(25, size=2000)], "")
    frame = generate_noise(random).assign(reviewer=reviewers)
    assert detect_grouping(frame, flags, ["reviewer"])[1] == []


def test_column_that_encodes_the_class_is_not_a_key(random):
    frame = generate_noise(random).assign(id=ENTITIES // 2)
    assert detect_grouping(frame, ENTITIES // 2)[1] == []


def test_blank_and_placeholder_keys_match_no_other_row(random):
    keys = np.where(ENTITIES < 60, "guest", np.where(ENTITIES < 70, "", ENTITIES.astype(str)))
    frame = generate_noise(random).assign(customer=keys)
    grouping, _ = detect_grouping(frame, random.integers(2, size=200)[ENTITIES])
    assert_same_partition(grouping.group_ids, np.where(ENTITIES < 70, -np.arange(2000), ENTITIES))


def test_nested_keys_give_the_coarser_groups(random):
    frame = generate_noise(random).assign(person_id=ENTITIES, household_id=ENTITIES // 2)
    grouping, _ = detect_grouping(frame, random.integers(2, size=100)[ENTITIES // 2])
    assert_same_partition(grouping.group_ids, ENTITIES // 2)
    assert set(grouping.key_columns) == {"person_id", "household_id"}


@pytest.mark.parametrize(
    "times",
    [
        [3, 1, 20],
        pd.to_datetime(["2024-02-01", "2023-12-31", "2024-10-01"]),
        pd.to_datetime(["2024-02-01", "2023-12-31", "2024-10-01"], utc=True),
        ["2024-02-01", "2023-12-31", "2024-10-01"],
    ],
)
def test_times_are_ordered_by_value(times):
    grouping = resolve_grouping(pd.DataFrame({"t": times}), np.arange(3), time="t")
    assert grouping.times.argsort().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"group": "custmer"}, "Did you mean customer"),
        ({"group": np.arange(3)}, r"fit\(groups=\)"),
        ({"groups": [1, 2]}, "groups has 2 values, and X has 3 rows"),
        ({"groups": [1, 2, 3], "group": "customer"}, "both given"),
        ({"time": "customer"}, "holds text such as 'a'"),
        ({"time": "t"}, "blank in 1 rows"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    frame = pd.DataFrame({"customer": ["a", "b", "c"], "t": [1, None, 3]})
    with pytest.raises(WermError, match=message):
        resolve_grouping(frame, np.arange(3), **arguments)
