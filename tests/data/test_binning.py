import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsel.data.binning import BinningParameters, compute_bin_edges, compute_levels
from tests.support.references import compute_naive_quantile_levels


def discretize_column(x, bins):
    bin_edges = compute_bin_edges(x[None, :].copy(), BinningParameters(bins, max_levels=2))
    return compute_levels(x, bin_edges.get_column_edges(0)).tolist()


@given(seed=st.integers(0, 9999), n_rows=st.integers(20, 400), bins=st.integers(2, 8))
def test_quantile_bins_match_naive_reference(seed, n_rows, bins):
    rng = np.random.default_rng(seed)
    x = np.round(rng.normal(size=n_rows), rng.integers(1, 4))
    for frequent_value in rng.normal(size=rng.integers(3)):
        x[rng.random(n_rows) < rng.random() * 0.7] = frequent_value
    if len(np.unique(x)) > bins:
        assert discretize_column(x, bins) == compute_naive_quantile_levels(x, bins).tolist()


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_extreme_integers_get_distinct_levels(dtype):
    info = np.iinfo(dtype)
    for values in ([info.min, info.min + 1], [info.max - 1, info.max], [info.min, info.max]):
        assert discretize_column(np.array(values * 2, dtype), 4) == [0, 1, 0, 1]


def test_nan_gets_a_separate_level_from_infinities():
    assert discretize_column(np.array([np.nan, -np.inf, 0, np.inf]), 4) == [3, 0, 1, 2]


def test_all_nan_column_has_only_the_missing_level():
    assert discretize_column(np.full(3, np.nan), 4) == [1, 1, 1]


def test_sparse_column_separates_nonzero_values_from_zeros():
    levels = discretize_column(np.r_[np.zeros(990), np.linspace(1, 2, 10)], 4)
    assert set(levels[:990]).isdisjoint(levels[990:])
