import numpy as np
import pytest
from scipy.stats import false_discovery_control

from streamsel import Options
from streamsel.gfsfs.multiple_testing import N_P_VALUE_BINS, MultipleTestingState, get_p_value_bin
from streamsel.gfsfs.screening.marginal import ScreeningResult

ALPHA = 0.05
BIN_RATIO = 2**0.25


def compute_cutoff(p_value_bin):
    return ALPHA / BIN_RATIO**p_value_bin


def update_histogram(state, p_values, min_p_values=0.0):
    zeros = np.zeros(len(p_values))
    screening = ScreeningResult(
        zeros, p_values, zeros + min_p_values, zeros, zeros[:0], dependences=[]
    )
    return state.update_histogram(screening, np.arange(len(p_values) + 1))


def compute_thresholds(p_values, min_p_values=0.0):
    state = MultipleTestingState(Options(alpha=ALPHA))
    update_histogram(state, p_values, min_p_values)
    return state.compute_thresholds()


@pytest.mark.parametrize("n_tests", [3, 100, 5000])
def test_bonferroni_cutoff_is_within_one_bin_of_alpha_over_n(n_tests):
    cutoff = compute_cutoff(compute_thresholds(np.r_[0.0, np.ones(n_tests - 1)]).bonferroni)
    assert ALPHA / n_tests / BIN_RATIO < cutoff <= ALPHA / n_tests


def test_tarone_correction_ignores_columns_that_cannot_be_significant():
    p_values = np.r_[0.0, np.ones(9999)]
    min_p_values = np.r_[np.zeros(10), np.full(9990, 0.02)]
    cutoff = compute_cutoff(compute_thresholds(p_values, min_p_values).bonferroni)
    assert ALPHA / 10 / BIN_RATIO < cutoff <= ALPHA / 10


def test_nothing_passes_until_a_test_passes_bonferroni():
    assert compute_thresholds(np.full(1000, 0.001)).fdr == N_P_VALUE_BINS


@pytest.mark.parametrize("n_signals", [10, 100, 400])
def test_fdr_threshold_matches_scipy_benjamini_hochberg(n_signals):
    # Evenly spaced null p-values have no excess, which leaves only Benjamini-Hochberg.
    p_values = np.r_[np.full(n_signals, 1e-12), np.linspace(0, 1, 20_001)[1:]]
    n_passed = np.sum(p_values <= compute_cutoff(compute_thresholds(p_values).fdr))
    adjusted = false_discovery_control(p_values)
    assert np.sum(adjusted <= ALPHA / BIN_RATIO**2) <= n_passed <= np.sum(adjusted <= ALPHA)


def test_many_weak_signals_lower_the_fdr_threshold():
    p_values = np.r_[1e-12, np.linspace(0.01, 0.04, 200), np.linspace(0, 1, 1001)[1:]]
    assert np.sum(false_discovery_control(p_values) <= ALPHA) == 1
    assert compute_cutoff(compute_thresholds(p_values).fdr) == ALPHA


def test_p_value_bin_is_last_bin_whose_cutoff_it_passes(rng):
    cutoffs = compute_cutoff(np.arange(N_P_VALUE_BINS))
    p_values = np.r_[0.0, 1.0, ALPHA, 10 ** rng.uniform(-20, 0, 500)]
    expected = (p_values[:, None] <= cutoffs).sum(axis=1) - 1
    assert [get_p_value_bin(p_value, ALPHA) for p_value in p_values] == expected.tolist()


def test_thresholds_do_not_depend_on_batches_or_restores(rng):
    p_values, options = rng.random(3000) ** 3, Options()
    expected = update_histogram(MultipleTestingState(options), p_values).thresholds
    state, thresholds = MultipleTestingState(options), []
    for chunk in np.array_split(p_values, 17):
        thresholds += update_histogram(state, chunk).thresholds.tolist()
        state = MultipleTestingState(options, state.get_histogram())
    assert thresholds == expected.tolist()
