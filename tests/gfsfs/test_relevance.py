"""Marginal relevance: informative columns are selected, and noise only with probability `alpha`."""

import numpy as np
import pytest
from scipy import stats

from harness.datasets import flip_bits, make_bernoulli, sample_logistic_target
from streamsel import mutual_info, select


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("is_sorted_by_class", [True, False])
def test_constants_identifiers_and_random_factors_are_not_selected(
    rng, n_classes, is_sorted_by_class
):
    n_rows = 10_000
    y = rng.integers(n_classes, size=n_rows)
    if is_sorted_by_class:
        y.sort()
    X = {
        "constant": np.ones(n_rows),
        "all missing": np.full(n_rows, np.nan),
        "id": rng.permutation(n_rows),
        "row number": np.arange(1, n_rows + 1),
        "row number with gaps": np.sort(rng.permutation(n_rows * 5 // 4)[:n_rows]).astype(float),
        "text id": [f"row{index}" for index in range(n_rows)],
        "unique floats": rng.random(n_rows),
        "factor": rng.integers(3000, size=n_rows).astype(str),
    }
    selection = select(X, y)
    assert (selection.features, selection.coverage) == ([], 0)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_high_cardinality_mi_is_bounded_by_true_mi(rng, n_classes):
    n_rows = 20_000
    factor = rng.integers(1000, size=n_rows)
    y = np.where(
        make_bernoulli(rng, n_rows), factor % n_classes, rng.integers(n_classes, size=n_rows)
    )
    (true_bits,) = mutual_info(factor % n_classes, y)
    selection = select({"factor": factor.astype(str), "relabeled": (-factor).astype(str)}, y)
    assert selection.features == ["factor"]
    assert 0.5 * true_bits < selection.bits[0] < true_bits


def test_column_with_informative_missingness_is_selected(rng):
    n_rows = 2000
    y = make_bernoulli(rng, n_rows)
    missing_mask = flip_bits(rng, y, 0.2) == 1
    numeric_column = np.where(missing_mask, np.nan, rng.normal(size=n_rows))
    text_column = [None if is_missing else "constant" for is_missing in missing_mask]
    noise_columns = {f"noise{index}": rng.normal(size=n_rows) for index in range(5)}
    assert select({"x": numeric_column} | noise_columns, y).features == ["x"]
    assert select({"x": text_column}, y).features == ["x"]


def test_only_informative_column_with_99_percent_zeros_is_selected(rng):
    n_runs_with_noise = 0
    for _ in range(12):
        X = rng.lognormal(size=(10_000, 200)) * make_bernoulli(rng, 10_000, 200, probability=0.01)
        indices = select(X, sample_logistic_target(rng, 6.0 * (X[:, 77] > 0) - 3)).indices
        assert 77 in indices
        n_runs_with_noise += len(indices) > 1
    # Beside one discovery, Benjamini-Hochberg admits noise in about 2 * alpha of the runs.
    assert n_runs_with_noise <= 4


@pytest.mark.parametrize("density", [0.5, 0.01])
def test_noise_has_bounded_family_wise_error_rate_and_coverage(density):
    selections = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        X = make_bernoulli(rng, 500, 1000, probability=density).T
        selections.append(select(X, make_bernoulli(rng, 1000)))
    # At the default alpha of 0.05, the count is at most 17 with a probability of about 0.99.
    assert sum(bool(selection.features) for selection in selections) <= 17
    assert max(selection.coverage for selection in selections) < 0.03


@pytest.mark.parametrize(
    ("n_columns", "alpha", "expected_features"),
    [
        (1, 0.002, ["x"]),
        (1, 0.001, []),
        (10, 0.02, ["x"]),
        (10, 0.01, []),
        (100, 0.2, ["x"]),
        (100, 0.1, []),
    ],
)
def test_alpha_sets_bonferroni_threshold(n_columns, alpha, expected_features):
    y = np.repeat([0, 1], 500)
    x = np.repeat([0, 1, 0, 1], [275, 225, 225, 275])
    g_test = stats.chi2_contingency(
        [[275, 225], [225, 275]], correction=False, lambda_="log-likelihood"
    )
    assert 0.001 < g_test.pvalue < 0.002
    # Exactly independent of `y`, so these columns only increase the number of tests.
    null_columns = {f"null{index}": np.tile([0, 1], 500) for index in range(n_columns - 1)}

    selection = select(null_columns | {"x": x}, y, alpha=alpha)

    assert selection.features == expected_features
    assert selection.explain("x").p_value == pytest.approx(g_test.pvalue, rel=0.05)
