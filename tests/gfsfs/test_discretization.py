"""The `bins` option, and invariance of quantile binning to dtype, outliers and row order."""

import numpy as np
import pytest

from harness.datasets import flip_bits, sample_logistic_target
from streamsel import select


# From 4,000 rows, screening estimates the bin edges on a subsample of the rows.
@pytest.fixture(params=[2000, 10_000], ids=["exact edges", "subsampled edges"])
def count_dataset(request, rng):
    X = rng.poisson(30, size=(request.param, 12))
    return X, sample_logistic_target(rng, 0.2 * (X[:, 2] - X[:, 7]))


def replace_extremes_with_outliers(X):
    result, column_indices = X.astype(float), range(X.shape[1])
    result[X.argmax(axis=0), column_indices] = [np.inf, 1e300] * (X.shape[1] // 2)
    result[X.argmin(axis=0), column_indices] = -np.inf
    return result


def explain_columns(selection, n_columns):
    return [selection.explain(f"x{index}") for index in range(n_columns)]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_selection_is_invariant_to_dtype(count_dataset, dtype):
    X, y = count_dataset
    expected, actual = select(X, y), select(X.astype(dtype), y)
    assert set(expected.indices) >= {2, 7}
    assert actual.events == expected.events
    assert explain_columns(actual, X.shape[1]) == explain_columns(expected, X.shape[1])


def test_outliers_do_not_change_bits_of_causes(count_dataset):
    # Bins depend on ranks, but linear terms depend on the clipped values.
    X, y = count_dataset
    expected, actual = select(X, y), select(replace_extremes_with_outliers(X), y)
    assert set(actual.indices) <= set(expected.indices)
    for name in ("x2", "x7"):
        explanation, reference = actual.explain(name), expected.explain(name)
        assert (explanation.outcome, explanation.bits) == ("selected", reference.bits)
        assert explanation.conditional_bits == pytest.approx(reference.conditional_bits, abs=0.005)


def test_events_are_invariant_to_row_order(rng, count_dataset):
    # Explanations are not compared: an irrelevant column keeps its subsample's bin edges, so its
    # `bits` and `p_value` depend on the row order.
    X, y = count_dataset
    row_order = rng.permutation(len(y))
    assert select(X[row_order], y[row_order]).events == select(X, y).events


@pytest.mark.parametrize(
    ("n_intervals", "bins", "expected_bits"),
    [
        (2, 2, 1),
        (2, 3, 2 / 3),  # The middle bin contains both classes equally.
        (4, 2, 0),
        (4, 4, 1),
        (16, 8, 0),
        (16, 16, 1),
    ],
)
def test_bins_sets_number_of_quantile_bins(rng, n_intervals, bins, expected_bits):
    # The class alternates between `n_intervals` equally populated intervals of `x`, so the mutual
    # information in bits equals the fraction of bins that contain only one class.
    n_rows = 2400
    ranks = rng.permutation(n_rows)
    x, y = np.sqrt(ranks), ranks * n_intervals // n_rows % 2

    selection = select({"x": x}, y, bins=bins)

    assert selection.features == (["x"] if expected_bits else [])
    assert selection.explain("x").bits == pytest.approx(expected_bits, abs=0.01)


@pytest.mark.parametrize("n_rows", [3999, 4000, 12_000])
@pytest.mark.parametrize("n_values", [9, 12])
@pytest.mark.parametrize("row_order", ["random", "cyclic"])
def test_discrete_column_has_one_level_per_value_in_any_unit(rng, n_rows, n_values, row_order):
    codes = np.arange(n_rows) % n_values
    if row_order == "random":
        rng.shuffle(codes)
    y = flip_bits(rng, codes % 2, 0.1)
    expected_bits = select({"x": codes.astype(str)}, y).bits
    assert expected_bits == pytest.approx([0.53], abs=0.05)
    for values in (codes, codes.astype(np.float32), codes / 10, 0.37 * codes - 2.1):
        assert select({"x": values}, y).bits == pytest.approx(expected_bits)
