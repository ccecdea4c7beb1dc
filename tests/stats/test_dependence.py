"""The design effects against their closed forms, and the kernels against references."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from streamsel.stats.dependence.design_effect import Clusters, compute_f_sf
from streamsel.stats.dependence.serial import compute_difference_p_value, measure_autocorrelation
from streamsel.stats.dependence.ties import find_tie_groups, number_keys


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("degrees", [1, 6, 49])
@pytest.mark.parametrize("denominator_degrees", [0.5, 3.7, 40, 1e6])
@pytest.mark.parametrize("ratio", [1e-3, 1, 5, 200])
def test_f_survival_function_matches_scipy(degrees, denominator_degrees, ratio):
    p_value = compute_f_sf(float(ratio * degrees), float(degrees), float(denominator_degrees))
    assert p_value == pytest.approx(stats.f.sf(ratio, degrees, denominator_degrees), rel=1e-5)


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_cluster_effect_matches_moultons_formula(correlation, rng):
    groups = np.repeat(np.arange(4000, dtype=np.int32), 6)
    scores = correlation**0.5 * rng.normal(size=4000)[groups]
    scores += (1 - correlation) ** 0.5 * rng.normal(size=len(groups))
    effect = Clusters.from_groups(groups, None).estimate_design_effect(
        scores, rng.normal(size=4000)[groups]
    )
    assert effect == pytest.approx((1 + 5 * correlation, 3999), rel=0.08)


@pytest.mark.parametrize("coefficient", [0.3, 0.8, 0.95])
def test_long_run_variance_matches_that_of_an_autoregression(coefficient, rng):
    series = lfilter([1], [1, -coefficient], rng.normal(size=200_000))
    result = measure_autocorrelation(series - series.mean())
    assert result.variance_ratio == pytest.approx((1 + coefficient) / (1 - coefficient), rel=0.15)
    assert result.lag_one == pytest.approx(coefficient, abs=0.01)


def test_white_noise_rarely_has_autocorrelation(rng):
    results = [measure_autocorrelation(rng.normal(size=2000)) for _ in range(500)]
    assert sum(result is not None for result in results) <= 15


@pytest.mark.parametrize("n_sums", [0, 1, 2])
def test_differences_keep_their_level_on_integrated_series(n_sums, rng):
    series = rng.normal(size=(400, 2, 1000))
    for _ in range(n_sums):
        series = series.cumsum(axis=2)
    p_values = [compute_difference_p_value(*pair, np.zeros(0), 1.0, 3.0) for pair in series]
    assert np.mean(np.array(p_values) < 0.05) <= 0.07


def test_tie_effect_is_the_group_size_only_if_the_response_repeats(rng):
    subjects = rng.permutation(np.repeat(np.arange(1000), 4))
    values = rng.normal(size=1000)[subjects]
    ties = find_tie_groups(values)
    assert ties.estimate_design_effect(rng.normal(size=1000)[subjects]).ratio == pytest.approx(4)
    assert ties.estimate_design_effect(values + rng.normal(size=4000)) is None


def test_keys_are_numbered_by_first_appearance(rng):
    keys = rng.integers(0, 300, 1000).astype(np.uint64) << np.uint64(40)
    distinct = list(dict.fromkeys(keys.tolist()))
    numbers, first_rows = number_keys(keys)
    assert numbers.tolist() == [distinct.index(key) for key in keys.tolist()]
    assert keys[first_rows].tolist() == distinct
