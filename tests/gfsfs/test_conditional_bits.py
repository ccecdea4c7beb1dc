"""`conditional_bits`, against the true conditional mutual information."""

import numpy as np
import pytest

from harness.datasets import flip_bits, make_bernoulli, sample_logistic_target
from streamsel import select
from tests.support.references import compute_naive_cmi

N_ROWS = 12_000


def compute_expected_bits(columns, y):
    return [
        compute_naive_cmi(x, y, *np.delete(columns, index, axis=0))
        for index, x in enumerate(columns)
    ]


@pytest.mark.parametrize("model", ["auto", "additive"])
@pytest.mark.parametrize("correlation", [0, 0.7])
def test_conditional_bits_match_gaussian_cmi(rng, model, correlation):
    covariance, coefficients = correlation + (1 - correlation) * np.eye(3), np.array([2, 1, 0.4])
    X = rng.multivariate_normal(np.zeros(3), covariance, N_ROWS)
    partial_variances = 1 / np.linalg.inv(covariance).diagonal()
    expected = np.log2(1 + coefficients**2 * partial_variances) / 2
    selection = select(X, X @ coefficients + rng.normal(size=N_ROWS), model=model)
    assert selection.conditional_bits == pytest.approx(expected, rel=0.1, abs=0.01)


@pytest.mark.parametrize("model", ["auto", "additive"])
@pytest.mark.parametrize("coefficients", [[3], [1, 0.7, 0.5], [4, 2, 1]], ids=str)
def test_conditional_bits_match_cmi_of_logistic_model(rng, model, coefficients):
    columns = make_bernoulli(rng, len(coefficients), N_ROWS)
    y = sample_logistic_target(rng, coefficients @ (columns - 0.5))
    actual = select(columns.T, y, model=model).conditional_bits
    assert actual == pytest.approx(compute_expected_bits(columns, y), rel=0.25, abs=0.003)


def test_conditional_bits_match_cmi_of_four_classes(rng):
    columns = make_bernoulli(rng, 2, N_ROWS)
    y = 2 * flip_bits(rng, columns[0], 0.1) + flip_bits(rng, columns[1], 0.25)
    actual = select(columns.T, y).conditional_bits
    assert actual == pytest.approx(compute_expected_bits(columns, y), rel=0.25)


def test_columns_of_an_interaction_share_its_conditional_bits(rng):
    columns = make_bernoulli(rng, 2, N_ROWS)
    y = sample_logistic_target(rng, (2.0 * columns[0] - 1) * (3 * columns[1] - 0.5))
    actual = select(columns.T, y).conditional_bits
    ratios = np.divide(actual, compute_expected_bits(columns, y))
    assert 0.25 < ratios.min() <= ratios.max() < 1.1


@pytest.mark.parametrize("is_regression", [False, True])
def test_pinned_duplicates_have_no_conditional_bits(rng, is_regression):
    x, error = rng.normal(size=(2, N_ROWS))
    y = x + error if is_regression else x + error > 0
    selection = select({"x": x, "copy": x}, y, pinned=["x", "copy"])
    assert min(selection.bits) > 0.2
    assert max(selection.conditional_bits) < 0.01


def test_explanations_have_conditional_bits_of_selection(additive_dataset):
    selection = select(*additive_dataset)
    assert len(selection.conditional_bits) == 3
    actual = [selection.explain(name).conditional_bits for name in selection.features]
    assert actual == selection.conditional_bits
