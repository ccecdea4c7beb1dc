"""`sample_weight` and `test_rows` in a selection, and the validation of all row metadata."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

from streamsel import DataError, OnlineSelector, select

N_ROWS = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_table(rng, task):
    X = {f"x{index}": rng.normal(size=N_ROWS) for index in range(80)}
    X["flag"] = rng.random(N_ROWS) < 0.3
    X["category"] = rng.choice(list("abcde"), N_ROWS)
    X["key"] = rng.integers(0, 60, N_ROWS).astype(str)
    signal = X["x3"] + X["x70"] ** 2 + X["flag"] + (X["category"] == "b") + rng.normal(size=N_ROWS)
    labels = np.array(["low", "middle", "high"])[np.digitize(signal, [0.7, 2.2])]
    return pd.DataFrame(X), signal if task == "regression" else labels


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_scaling_the_weights_changes_nothing(task, rng):
    X, y = generate_table(rng, task)
    weights = rng.lognormal(0, 0.7, N_ROWS)
    expected = select(X, y, sample_weight=weights)
    assert {"x3", "x70"} <= set(expected.features)
    for factor in (1e-9, 37.0):
        selection = select(X, y, sample_weight=factor * weights)
        assert (selection, selection.coverage) == (expected, expected.coverage)
    assert select(X, y, sample_weight=np.full(N_ROWS, 0.2)) == select(X, y)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("deviation", [0, 0.7])
def test_weight_of_zero_equals_omitting_the_row(task, deviation, rng):
    X, y = generate_table(rng, task)
    weights = rng.lognormal(0, deviation, N_ROWS) * (rng.random(N_ROWS) < 0.7)
    weights[:3], groups = 0, rng.integers(0, 300, N_ROWS)
    rows = weights > 0
    selection = select(X, y, sample_weight=weights, row_groups=groups)
    expected = select(X[rows], y[rows], sample_weight=weights[rows], row_groups=groups[rows])
    assert (selection, selection.coverage) == (expected, expected.coverage)


@pytest.mark.parametrize("dtype", [np.float64, bool])
def test_weights_decide_which_cause_is_selected(dtype, rng):
    X, is_first = rng.integers(0, 2, (4000, 100)).astype(dtype), rng.random(4000) < 0.5
    y = np.where(is_first, X[:, 10], X[:, 60]).astype(bool) ^ (rng.random(4000) < 0.2)
    assert select(X, y, sample_weight=np.where(is_first, 1, 1e-3)).indices == [10]
    assert select(X, y, sample_weight=np.where(is_first, 1e-3, 1)).indices == [60]


def test_bits_are_the_weighted_mutual_information(rng):
    x, weights = rng.integers(0, 3, 20_000), rng.integers(1, 6, 20_000)
    y = rng.random(20_000) < 0.2 + 0.05 * x * weights
    selection = select({"x": x}, y, sample_weight=weights)
    expected_nats = mutual_info_score(x.repeat(weights), y.repeat(weights))
    assert selection.bits[0] == pytest.approx(expected_nats / np.log(2), rel=0.01)
    assert selection.effective_rows == round(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.parametrize("kind", ["lognormal", "balanced", "by_column"])
def test_weighted_noise_selects_nothing(kind):
    n_non_empty = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(2000, 200)), rng.random(2000) < 0.1
        scales = rng.lognormal(0, 1, 2000)
        weights = np.where(y, 9, 1) if kind == "balanced" else scales
        X *= scales[:, None] if kind == "by_column" else 1
        n_non_empty += bool(select(X, y, sample_weight=weights).features)
    assert n_non_empty <= 2


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_no_decision_uses_the_test_rows(task, rng):
    X, y = generate_table(rng, task)
    is_test_row = rng.random(N_ROWS) < 0.3
    is_test_row[:3] = True

    selection = select(X, y, test_rows=np.flatnonzero(is_test_row))

    assert selection == select(X[~is_test_row], y[~is_test_row])
    assert selection.test_score > 0.55
    y[is_test_row] = rng.permutation(y[is_test_row])
    shuffled = select(X, y, test_rows=is_test_row)
    assert shuffled == selection
    assert shuffled.test_score < 0.4


def test_online_selector_keeps_the_row_metadata_in_a_snapshot(rng):
    X, y = generate_table(rng, "classification")
    metadata = {
        "row_groups": rng.integers(0, 200, N_ROWS).astype(str),
        "sample_weight": rng.random(N_ROWS),
        "test_rows": range(0, N_ROWS, 5),
    }
    selector = OnlineSelector(y, **metadata)
    selector.add_table(X.iloc[:, :50])
    selector = OnlineSelector.restore(selector.snapshot())
    selector.add_table(X.iloc[:, 50:])
    selector.finish()
    expected = select(X, y, **metadata)
    assert (selector.selection, selector.selection.test_score) == (expected, expected.test_score)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"row_groups": [0, 1]}, "row_groups has 2 values but the target has 6 rows"),
        ({"row_groups": ["a"] * 6}, "row_groups has a single group"),
        ({"row_groups": ["a", "b", None] * 2}, "row_groups is missing in 2 of 6 rows"),
        ({"row_groups": [0] * 4 + [1] * 2, "test_rows": [4, 5]}, "row_groups has a single group"),
        ({"sample_weight": [1] * 7}, "sample_weight has 7 values"),
        ({"sample_weight": [1, 1, -1, 1, 1, 1]}, "is negative in 1 of 6 rows, first at index 2"),
        ({"sample_weight": [1, np.nan] * 3}, "sample_weight is missing"),
        ({"sample_weight": [1, np.inf] * 3}, "sample_weight is infinite"),
        ({"sample_weight": ["1"] * 6}, "sample_weight must hold numbers"),
        ({"sample_weight": [0] * 6}, "sample_weight is zero in every row"),
        ({"sample_weight": [0, 1] * 3}, "only one class"),
        ({"sample_weight": pd.Series([1] * 6, range(6, 0, -1))}, "that of sample_weight"),
        ({"test_rows": [6]}, "test_rows must be integer indices below 6"),
        ({"test_rows": [True, False]}, "boolean mask of length 6"),
        ({"test_rows": [0, 0, 0, 0, 1, 1]}, "ambiguous"),
        ({"test_rows": range(6)}, "test_rows has all of the rows"),
    ],
)
def test_invalid_row_metadata_is_rejected(arguments, message):
    with pytest.raises(DataError, match=message):
        OnlineSelector(pd.Series([0, 1] * 3), **arguments)
