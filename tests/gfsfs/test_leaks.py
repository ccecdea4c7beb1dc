from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from scipy.stats import chi2

import streamsel
from harness.leak_cases import (
    ENCODINGS,
    HONEST_COLUMNS,
    KEY_SIZES,
    NEAR_COPIES,
    LeakCase,
    encode_target,
    make_encoding,
    make_transformed_target,
    make_weight_of_evidence,
    sample_keys,
    sample_target,
)
from streamsel.gfsfs import leak_statistics

N_ROWS = 2000
# With 40 positives, these are within two standard errors of the limit.
BORDERLINE_COPIES = ["3% of labels flipped, imbalanced", "5% of labels flipped, imbalanced"]


def get_leak_reasons(events):
    return {e.feature: e.suspected_leak for e in events if e.type == "feature_selected"}


def check_pinned_column(case):
    selection = streamsel.select({"x": case.column}, case.y, pinned=["x"], **case.arguments)
    reason = get_leak_reasons(selection.events)["x"]
    assert selection.suspected_leaks == ([] if reason is None else ["x"])
    return reason


def make_random_encodings(rng, y):
    keys = [sample_keys(rng, len(y), size) for size in rng.integers(2, 21, 30)]
    return {f"encoding_{index}": encode_target(key, y) for index, key in enumerate(keys)}


@pytest.mark.parametrize("name", [name for name in NEAR_COPIES if name not in BORDERLINE_COPIES])
def test_selected_near_copy_is_flagged(rng, name):
    column, y, _ = NEAR_COPIES[name](rng, N_ROWS)
    selection = streamsel.select({"noise": rng.normal(size=N_ROWS), "copy": column}, y)
    assert selection.suspected_leaks == ["copy"]
    assert get_leak_reasons(selection.events)["copy"] == "near_copy"


@pytest.mark.parametrize("name", BORDERLINE_COPIES)
def test_flipped_imbalanced_label_is_flagged_with_more_positives(rng, name):
    assert check_pinned_column(NEAR_COPIES[name](rng, 30_000)) == "near_copy"


@pytest.mark.parametrize("kind", ["binary", "regression"])
@pytest.mark.parametrize(("n_rows", "expected"), [(12, None), (30, "near_copy")])
def test_exact_fit_is_flagged_only_if_chance_cannot_explain_it(rng, kind, n_rows, expected):
    assert check_pinned_column(make_transformed_target(rng, n_rows, kind)) == expected


def test_best_noise_column_is_not_flagged_with_few_rows(rng):
    X, y = rng.normal(size=(30, 3000)), np.arange(30) % 2
    best = np.abs((y - 0.5) @ X).argsort()[-5:].tolist()
    assert streamsel.select(X[:, best], y, pinned=range(5)).suspected_leaks == []


def test_copy_of_target_with_rare_classes_is_flagged(rng):
    y = rng.zipf(1.7, N_ROWS).clip(max=200).astype(str)
    assert check_pinned_column(LeakCase(np.char.add("code ", y), y)) == "near_copy"


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_all_selected_encodings_of_random_keys_are_flagged(rng, kind):
    y = sample_target(rng, N_ROWS, kind)
    selection = streamsel.select(make_random_encodings(rng, y), y)
    assert len(selection.features) >= 5
    assert selection.suspected_leaks == selection.features
    assert set(get_leak_reasons(selection.events).values()) == {"target_encoding"}


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_encoding_variant_is_flagged(rng, name, kind):
    # Small keys have too few distinct class frequencies for a test with noisy means.
    has_noisy_frequencies = name == "with 20% test rows" and kind != "regression"
    for key_size in KEY_SIZES[2:] if has_noisy_frequencies else KEY_SIZES:
        case = ENCODINGS[name](rng, N_ROWS, kind, key_size)
        assert check_pinned_column(case) == "target_encoding", key_size


@pytest.mark.parametrize("key_size", [3, 7])
def test_smoothed_encoding_with_one_smaller_key_is_flagged(rng, key_size):
    case = make_encoding(rng, N_ROWS, "binary", key_size, smoothing=10, equal_sizes=True)
    assert check_pinned_column(case) == "target_encoding"


def test_weight_of_evidence_is_flagged(rng):
    case = make_weight_of_evidence(rng, N_ROWS, "binary", 10)
    assert check_pinned_column(case) == "target_encoding"


def test_mean_of_ordinal_classes_is_flagged(rng):
    y = sample_target(rng, N_ROWS, "multiclass")
    column = encode_target(sample_keys(rng, N_ROWS, 10), y)
    assert check_pinned_column(LeakCase(column, y)) == "target_encoding"


@pytest.mark.parametrize("kind", ["binary", "imbalanced", "regression"])
@pytest.mark.parametrize("equal_sizes", [False, True])
def test_encoding_is_flagged_with_many_rows_sorted_by_target(rng, kind, equal_sizes):
    column, y, _ = make_encoding(rng, 40_000, kind, 2, equal_sizes=equal_sizes)
    order = y.argsort()
    assert check_pinned_column(LeakCase(column[order], y[order])) == "target_encoding"


@pytest.mark.parametrize("name", HONEST_COLUMNS)
def test_honest_column_is_not_flagged(rng, name):
    reasons = [check_pinned_column(HONEST_COLUMNS[name](rng, N_ROWS)) for _ in range(5)]
    assert reasons == [None] * 5


def test_matching_variable_is_not_flagged(rng):
    ages = rng.uniform(20, 80, N_ROWS // 2).round(1).repeat(2)
    assert check_pinned_column(LeakCase(ages, np.arange(N_ROWS) % 2)) is None


def test_subject_attribute_is_not_flagged_for_few_row_groups(rng):
    groups = np.arange(N_ROWS) // 200
    column, y = groups / 7, np.array([0, 0, 0, 1, 0, 1, 1, 0, 1, 1])[groups]
    arguments = {"row_groups": groups}
    assert check_pinned_column(LeakCase(column, y, arguments)) is None
    assert check_pinned_column(LeakCase(y, y, arguments)) == "near_copy"


@pytest.mark.parametrize("exclusion", ["test_rows", "zero weight", "low weight", "missing target"])
@pytest.mark.parametrize(
    ("generate", "expected"),
    [
        (partial(make_transformed_target, noise=0.05), "near_copy"),
        (partial(make_encoding, key_size=5), "target_encoding"),
    ],
)
def test_excluded_rows_do_not_hide_a_leak(rng, exclusion, generate, expected):
    column, y, _ = generate(rng, N_ROWS, "regression")
    n_excluded = N_ROWS // 2
    column = np.concatenate([column[:n_excluded], column])
    y = np.concatenate([3 * rng.normal(size=n_excluded), y])
    is_excluded = np.arange(len(y)) < n_excluded
    assert check_pinned_column(LeakCase(column, y)) is None
    arguments = {
        "test_rows": {"test_rows": is_excluded},
        "zero weight": {"sample_weight": 1.0 * ~is_excluded},
        "low weight": {"sample_weight": np.where(is_excluded, 1e-3, 1)},
        "missing target": {},
    }[exclusion]
    y = y if arguments else np.where(is_excluded, np.nan, y)
    assert check_pinned_column(LeakCase(column, y, arguments)) == expected


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_extreme_values_are_not_flagged(rng, kind):
    values = [0.0, -0.0, 5e-324, 1e38, -1e308, np.inf, -np.inf, np.nan, *rng.normal(size=20)]
    case = LeakCase(rng.choice(values, N_ROWS), sample_target(rng, N_ROWS, kind))
    assert check_pinned_column(case) is None


def test_restored_selector_flags_the_same_columns(rng):
    y = sample_target(rng, N_ROWS, "binary")
    columns = dict(list(make_random_encodings(rng, y).items())[:4])
    columns["copy"] = np.where(y != (rng.random(N_ROWS) < 0.03), "yes", "no")
    selector, events = streamsel.OnlineSelector(y), []
    for name, column in columns.items():
        events += selector.add_feature(name, column)
        selector = streamsel.OnlineSelector.restore(selector.snapshot())
    events += selector.finish()
    expected = streamsel.select(columns, y)
    assert set(get_leak_reasons(events).values()) == {"near_copy", "target_encoding"}
    assert get_leak_reasons(events) == get_leak_reasons(expected.events)
    assert selector.selection.suspected_leaks == expected.suspected_leaks == expected.features


@pytest.mark.parametrize("n_values", [40, 3000])
def test_value_table_matches_naive_grouping(rng, n_values):
    pool = np.float32([0.0, -0.0, np.nan, *rng.normal(size=n_values)])
    column, y = rng.choice(pool, 10_000), 1e6 + rng.normal(size=10_000)
    column.setflags(write=False)
    responses = defaultdict(list)
    for value, response in zip(column.tolist(), y, strict=True):
        responses[value].append(response)
    sample = leak_statistics.sample_distinct_values(column)
    table = leak_statistics.build_value_table(*sample, y, np.zeros(0, np.float32), -1)
    assert len(sample[0]) == n_values + 1 if n_values < 512 else 100 < len(sample[0]) <= 512
    expected = [responses[value] for value in sample[0] if len(responses[value]) > 1]
    assert table.counts.tolist() == [len(group) for group in expected]
    assert table.means == pytest.approx([np.mean(group) for group in expected], abs=1e-7)
    assert table.variances == pytest.approx([np.var(group, ddof=1) for group in expected])


def test_dispersions_match_naive_least_squares(rng):
    values, counts = rng.normal(size=60), rng.integers(2, 20, 60).astype(float)
    means = values + rng.normal(size=60) / counts**0.5
    table = leak_statistics.ValueTable(values, counts, means, np.ones(60))
    terms = np.column_stack([np.vander(values, 4, increasing=True), 1 / counts, values / counts])
    expected = [counts @ (means - values) ** 2 / 60]
    for n_terms in (2, 6):
        design = terms[:, :n_terms] * counts[:, None] ** 0.5
        expected.append(np.linalg.lstsq(design, means * counts**0.5)[1][0] / (60 - n_terms))
    dispersions = leak_statistics.compute_dispersions(table, 0.0)
    assert [dispersion.ratio for dispersion in dispersions] == pytest.approx(expected)
    expected_p_values = chi2.cdf(np.multiply(expected, [60, 58, 54]), [60, 58, 54])
    assert [dispersion.p_value for dispersion in dispersions] == pytest.approx(expected_p_values)


def test_stable_order_matches_numpy(rng):
    keys = rng.choice([np.nan, -0.0, 0.0, np.inf, *rng.normal(size=30)], (3, 500))
    expected = keys.argsort(axis=1, kind="stable") + np.array([[0], [500], [1000]])
    assert np.array_equal(leak_statistics._compute_stable_order(keys), expected)
