import numpy as np
import pytest

from harness.datasets import make_bernoulli
from streamsel.data.binning import BinningParameters
from streamsel.data.blocks import create_numeric_block, stack_blocks
from streamsel.data.table import convert_column
from streamsel.data.target import Target
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.prefilter import PREFILTER_MIN_ROWS, PREFILTER_P_VALUE
from streamsel.stats.contingency import build_contingency_tables
from streamsel.stats.independence import compute_independence_tests

N_BINS = 6


def compare_with_exact_binning(values, y):
    """Return the tests with the prefilter and with exact bins, and which columns' edges differ."""
    discretizer = Discretizer(Target.from_block(convert_column(y, "y")), N_BINS)
    block = stack_blocks([create_numeric_block(values)])
    prefiltered = discretizer.build_tables(block, with_median_splits=False)
    binning = BinningParameters(N_BINS, N_BINS)
    exact = build_contingency_tables(block, binning, discretizer.encoded_target)
    return (
        compute_independence_tests(prefiltered.tables, prefiltered.level_counts),
        compute_independence_tests(exact.tables, exact.level_counts),
        (prefiltered.bin_edges.edges != exact.bin_edges.edges).any(axis=1),
    )


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("effect", ["location", "scale"])
def test_significant_continuous_columns_get_exact_bins(rng, effect, missing_fraction):
    y = make_bernoulli(rng, 6000)
    noise, effects = rng.normal(size=(600, 6000)), np.linspace(0, 0.2, 600)[:, None] * y
    values = noise + effects if effect == "location" else noise * (1 + effects)
    values[rng.random(values.shape) < missing_fraction] = np.nan

    actual, exact, has_subsample_edges = compare_with_exact_binning(values, y)

    is_significant = exact.p_values < 0.001
    assert is_significant.sum() > 100
    assert has_subsample_edges.sum() > 50
    assert not has_subsample_edges[is_significant].any()
    np.testing.assert_array_equal(actual.bits[is_significant], exact.bits[is_significant])
    np.testing.assert_array_equal(actual.p_values[is_significant], exact.p_values[is_significant])


def test_noise_keeps_subsample_edges_only_with_a_large_p_value(rng):
    values = rng.normal(size=(500, PREFILTER_MIN_ROWS))
    y = make_bernoulli(rng, PREFILTER_MIN_ROWS)
    actual, _, has_subsample_edges = compare_with_exact_binning(values, y)
    assert has_subsample_edges.mean() > 0.75
    assert actual.p_values[has_subsample_edges].min() >= PREFILTER_P_VALUE


def test_unrepresentative_subsample_falls_back_to_exact_bins(rng):
    values = rng.normal(size=(50, PREFILTER_MIN_ROWS))
    values[:, ::10] += 3  # The subsample is every tenth row.
    y = make_bernoulli(rng, PREFILTER_MIN_ROWS)
    _, _, has_subsample_edges = compare_with_exact_binning(values, y)
    assert not has_subsample_edges.any()


def test_columns_below_min_rows_get_exact_bins(rng):
    values = rng.normal(size=(50, PREFILTER_MIN_ROWS - 1))
    y = make_bernoulli(rng, PREFILTER_MIN_ROWS - 1)
    _, _, has_subsample_edges = compare_with_exact_binning(values, y)
    assert not has_subsample_edges.any()
