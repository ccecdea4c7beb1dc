import pytest
from scipy import stats

from streamsel.stats.chi_square import compute_chi2_isf, compute_chi2_sf


@pytest.mark.parametrize("degrees", [0.02, 0.7, 1, 2, 3, 7.3, 64, 65, 500.5, 32_000])
def test_survival_function_matches_scipy(degrees):
    statistics = [0, *stats.chi2.isf([0.999, 0.6, 0.3, 0.05, 1e-3, 1e-20, 1e-200], degrees), 1500]
    actual = [compute_chi2_sf(statistic, degrees) for statistic in statistics]
    assert actual == pytest.approx(stats.chi2.sf(statistics, degrees), rel=1e-8, abs=1e-300)


@pytest.mark.parametrize("degrees", [1.0, 2.0, 7.0, 31.0, 64.0, 65.0, 999.0])
def test_inverse_survival_function_matches_scipy(degrees):
    p_values = [0.9, 0.5, 0.05, 1e-3, 1e-9, 1e-30, 1e-100]
    actual = [compute_chi2_isf(p_value, degrees) for p_value in p_values]
    assert actual == pytest.approx(stats.chi2.isf(p_values, degrees), rel=1e-6)
