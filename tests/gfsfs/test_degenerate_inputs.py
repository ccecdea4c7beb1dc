"""Degenerate columns, targets and sizes give a valid selection, without numerical warnings."""

import numpy as np
import pytest

from streamsel import OnlineSelector, fold, select

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

N_ROWS = 1500


@pytest.fixture(params=["regression", "classification"])
def dataset(request, rng):
    """Columns 2 and 7 of 80 are the causes, and 2 is the stronger."""
    X = rng.normal(size=(N_ROWS, 80))
    y = 2 * X[:, 2] + X[:, 7] + rng.normal(size=N_ROWS)
    return X, y if request.param == "regression" else y > 0


def assert_valid_selection(selection):
    assert sorted(fold(selection.events)) == sorted(selection.features)
    statistics = np.array([*selection.bits, *selection.conditional_bits])
    assert (np.isfinite(statistics) & (statistics >= 0)).all()
    assert 0 <= selection.coverage <= 1


@pytest.mark.parametrize("value", [0.0, 1e308, np.nan, np.inf, "label", None])
def test_constant_pinned_column_does_not_hide_causes(dataset, value):
    X, y = dataset
    columns = {"constant": [value] * N_ROWS} | {f"x{i}": x for i, x in enumerate(X.T)}
    selection = select(columns, y, pinned=["constant"])
    assert selection.features[:1] == ["constant"]
    assert set(selection.features) >= {"x2", "x7"}
    assert selection.conditional_bits[0] == 0
    assert_valid_selection(selection)


@pytest.mark.parametrize("fraction", [0.002, 0.05, 0.4])
@pytest.mark.parametrize("extreme", [np.inf, 1.7e308])
def test_causes_with_extreme_tails_are_selected(dataset, fraction, extreme):
    X, y = dataset
    low, high = np.quantile(X, [fraction, 1 - fraction])
    selection = select(np.where(low > X, -extreme, np.where(high < X, extreme, X)), y)
    assert set(selection.indices) >= {2, 7}
    assert len(selection.indices) <= 3
    assert_valid_selection(selection)


@pytest.mark.parametrize(("scale", "offset"), [(1e-250, 0), (1e307, 0), (1, 1e12), (-1, 0)])
def test_selection_does_not_depend_on_units(dataset, scale, offset):
    X, y = dataset
    expected = select(X, y)
    actual = select(scale * X + offset, y if y.dtype == bool else scale * y + offset)
    assert actual.indices == expected.indices
    assert actual.conditional_bits == pytest.approx(expected.conditional_bits, rel=0.05)
    assert_valid_selection(actual)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float32, np.float16])
def test_columns_that_span_their_dtype_are_selected(dataset, dtype):
    X, y = dataset
    limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else np.finfo(dtype)
    selection = select(
        np.interp(X, [-6, 6], [float(limits.min), float(limits.max)]).astype(dtype), y
    )
    assert set(selection.indices) >= {2, 7}
    assert_valid_selection(selection)


@pytest.mark.parametrize("n_rows", [2, 3, 4, 5, 10])
@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("pinned", [[], [0, 1, 2]], ids=["no pins", "pins"])
def test_few_rows_give_valid_selection(rng, n_rows, task, pinned):
    X = rng.normal(size=(n_rows, 150))
    y = X[:, 0] if task == "regression" else X[:, 0] > np.median(X[:, 0])
    selection = select(X, y, np.arange(150) // 5, pinned=pinned, task=task, max_features=5)
    assert set(selection.indices) >= set(pinned)
    assert len(selection.indices) <= 5
    assert_valid_selection(selection)


@pytest.mark.parametrize(("pinned", "expected_indices"), [([], [2]), ([40], [40])])
def test_max_features_of_one_selects_pinned_or_strongest_column(dataset, pinned, expected_indices):
    selection = select(*dataset, pinned=pinned, max_features=1)
    assert selection.indices == expected_indices
    assert_valid_selection(selection)


def test_pair_is_not_split_by_max_features_of_one(rng):
    X = rng.integers(2, size=(N_ROWS, 2))
    assert select(X, X[:, 0] ^ X[:, 1], ["pair", "pair"], max_features=1).features == []


@pytest.mark.parametrize("distribution", ["normal", "uniform", "exponential"])
@pytest.mark.parametrize("coverage", [0.99, None])
def test_noise_free_regression_selects_only_causes(rng, distribution, coverage):
    X = getattr(rng, distribution)(size=(N_ROWS, 300))
    selection = select(X, X[:, [2, 7, 200]] @ [3, 2, 1], coverage=coverage)
    assert selection.indices == [2, 7, 200]
    assert_valid_selection(selection)


def test_class_with_one_row_does_not_hide_causes(rng):
    X = rng.normal(size=(N_ROWS, 80))
    y = np.r_[2, X[1:, 2] + X[1:, 7] + rng.normal(size=N_ROWS - 1) > 0]
    selection = select(X, y, task="classification")
    assert selection.indices == [2, 7]
    assert_valid_selection(selection)


def test_degenerate_pinned_columns_can_be_restored(dataset):
    X, y = dataset
    selector = OnlineSelector(y)
    selector.pin({"missing": np.full(N_ROWS, np.nan), "zero": np.zeros(N_ROWS)})
    restored = OnlineSelector.restore(selector.snapshot())
    assert restored.add_table(X) == selector.add_table(X) != []
