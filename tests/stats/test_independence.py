import numpy as np
import pytest
from scipy import stats

from streamsel.stats.independence import (
    compute_g_statistic,
    compute_independence_tests,
    compute_table_bits,
)
from tests.support.references import compute_naive_corrected_mi

LARGE_TABLE = np.array([[5200, 4800], [4900, 5100], [3000, 3050]])


def run_independence_tests(tables):
    return compute_independence_tests(tables, np.full(len(tables), tables.shape[1]))


@pytest.mark.parametrize(
    ("level_probabilities", "class_counts"),
    [
        ([0.5, 0.5], [500, 500]),
        ([0.99, 0.01], [500, 500]),
        ([0.99, 0.01], [1980, 20]),
        ([0.25] * 4, [30, 30]),
        ([0.2] * 5, [20] * 26),
        ([1 / 16] * 16, [150, 150]),
    ],
)
def test_null_p_values_are_calibrated_and_mi_is_unbiased(rng, level_probabilities, class_counts):
    counts = [rng.multinomial(count, level_probabilities, 100_000) for count in class_counts]
    results = run_independence_tests(np.stack(counts, axis=2))
    for alpha in (0.05, 0.001):
        assert np.mean(results.p_values <= alpha) < 1.3 * alpha
    degrees = (len(level_probabilities) - 1) * (len(class_counts) - 1)
    plug_in_bias = degrees / (2 * np.log(2) * sum(class_counts))
    assert abs(results.bits.mean()) < 0.05 * plug_in_bias


def test_large_table_g_statistic_matches_scipy():
    expected = stats.chi2_contingency(LARGE_TABLE, lambda_="log-likelihood")
    g = compute_g_statistic(LARGE_TABLE, LARGE_TABLE.sum(axis=0))
    assert g.value == pytest.approx(expected.statistic)
    assert g.null_mean == pytest.approx(expected.dof)


def test_large_table_p_value_matches_g_test():
    expected = stats.chi2_contingency(LARGE_TABLE, lambda_="log-likelihood").pvalue
    actual = run_independence_tests(LARGE_TABLE[None]).p_values[0]
    assert actual == pytest.approx(expected, rel=0.01)


def test_rare_level_p_value_is_close_to_fisher_exact():
    table = np.array([[990, 1000], [10, 0]])
    exact = stats.fisher_exact(table).pvalue
    assert exact / 3 < run_independence_tests(table[None]).p_values[0] < exact


@pytest.mark.parametrize(("n_levels", "n_classes"), [(1, 2), (2, 2), (7, 3), (20, 5)])
def test_table_bits_match_miller_madow_estimate(rng, n_levels, n_classes):
    levels = rng.integers(n_levels, size=8000)
    y = (levels + rng.binomial(n_classes, 0.3, 8000)) % n_classes
    assert compute_table_bits(levels, y) == pytest.approx(compute_naive_corrected_mi(y, levels))
