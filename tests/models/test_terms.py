"""Quantized terms, against float64 linear algebra."""

import numpy as np
import pytest

from streamsel import constants
from streamsel.models.terms import MAX_TERM_VALUE, TermMatrix, create_term, create_unclipped_term
from streamsel.stats.weights import quantize_weights
from tests.support.references import standardize_columns


def decode_term(term):
    return (term.values - term.mean) / term.norm


def build_terms(X):
    return TermMatrix([create_unclipped_term(column.copy())[0] for column in X.T], len(X))


def compute_correlations(terms):
    correlations = np.full((len(terms), len(terms)), np.nan)
    terms.fill_correlations(correlations)
    return correlations


@pytest.fixture(params=[7, 512, 3001])
def columns(request, rng):
    return rng.normal(size=(request.param, 5)) @ rng.normal(size=(5, 5)) + 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_term_is_clipped_and_imputed_column(rng, dtype):
    values = rng.normal(size=1000).astype(dtype)
    values[:3] = np.nan, np.inf, -np.inf
    clipped = np.nan_to_num(values, nan=0.5).clip(-1, 2)
    term = create_term(values, -1.0, 2.0, 0.5)
    np.testing.assert_allclose(term.values, (clipped - 0.5) / 1.5 * MAX_TERM_VALUE, atol=0.501)
    np.testing.assert_allclose(decode_term(term), standardize_columns(clipped), atol=2e-5)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1.7e308])
def test_term_does_not_depend_on_magnitude(rng, scale):
    values = rng.uniform(-1, 1, 500)
    term = create_term(values * scale, -scale, scale)
    np.testing.assert_allclose(decode_term(term), standardize_columns(values), atol=3e-5)


def test_unclipped_term_has_norm_of_centered_vector(rng):
    values = rng.lognormal(size=2000)
    _, norm = create_unclipped_term(values)
    assert norm == pytest.approx(np.linalg.norm(values - values.mean()), rel=1e-3)


def test_correlations_match_numpy(columns):
    terms, expected = build_terms(columns), np.corrcoef(columns.T)
    np.testing.assert_allclose(compute_correlations(terms), expected, atol=1e-3)
    np.testing.assert_allclose(terms.correlate_term(terms.terms[2]), expected[2], atol=1e-3)


def test_correlations_of_extreme_values_do_not_overflow(rng):
    X = (rng.random((100_000, 1)) < [0.5, 0.6, 0.999]).astype(float)
    np.testing.assert_allclose(compute_correlations(build_terms(X)), np.corrcoef(X.T), atol=1e-9)


def test_weighted_products_match_numpy(rng, columns):
    weights = rng.lognormal(size=len(columns))
    weights /= weights.mean()
    terms = [create_unclipped_term(c.copy(), quantize_weights(weights))[0] for c in columns.T]
    matrix, decoded = TermMatrix(terms, len(columns)), np.array([decode_term(t) for t in terms])
    np.testing.assert_allclose(decoded @ weights, 0, atol=1e-3)
    expected = decoded * weights @ decoded.T
    np.testing.assert_allclose(compute_correlations(matrix), expected, atol=1e-5)
    np.testing.assert_array_equal(
        matrix.correlate_term(terms[2])[:2], compute_correlations(matrix)[2, :2]
    )
    vectors = rng.normal(size=(2, len(columns))).astype(np.float32)
    np.testing.assert_allclose(
        matrix.project_vectors(vectors), decoded * weights @ vectors.T, atol=0.01
    )


def test_weighted_correlations_of_extreme_values_do_not_overflow(rng):
    X = (rng.random((constants.MAX_MODEL_ROWS, 1)) < [0.5, 0.6, 0.999, 1]).astype(float)
    weights = quantize_weights(np.ones(len(X)))
    terms = TermMatrix([create_term(column.copy(), 0, 1, 0, weights) for column in X.T], len(X))
    expected = np.pad(np.corrcoef(X.T[:3]), (0, 1))
    np.testing.assert_allclose(compute_correlations(terms), expected, atol=1e-9)


def test_constant_term_has_zero_correlations(rng):
    terms = build_terms(np.column_stack([np.full(100, 3.0), rng.normal(size=100)]))
    assert compute_correlations(terms).tolist() == [[0, 0], [0, 1]]


def test_fill_correlations_preserves_known_entries(columns):
    terms = build_terms(columns)
    expected, correlations = compute_correlations(terms), np.full((5, 5), np.nan)
    for matrix in (expected, correlations):
        matrix[1, 3] = matrix[3, 1] = 0.25
    terms.fill_correlations(correlations)
    np.testing.assert_array_equal(correlations, expected)


def test_projection_matches_matrix_product(rng, columns):
    vectors = (rng.normal(size=(3, len(columns))) * [[0], [1], [-2]] + columns[:, 0] - 10).astype(
        np.float32
    )
    vectors[0] = 0
    actual = build_terms(columns).project_vectors(vectors)
    np.testing.assert_allclose(actual, (vectors @ standardize_columns(columns)).T, atol=0.02)


def test_combination_matches_matrix_product(rng, columns):
    weights = rng.normal(size=(5, 3))
    expected = (standardize_columns(columns) @ weights).T
    actual = build_terms(columns).combine_terms(weights)
    np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max())


def test_derived_matrix_equals_matrix_of_same_columns(columns):
    terms = build_terms(columns)
    derived = terms.take_terms([4, 1]).append_term(terms.terms[2])
    del terms  # Kernels read terms by address, so `derived` must own references to them.
    expected = compute_correlations(build_terms(columns[:, [4, 1, 2]]))
    np.testing.assert_array_equal(compute_correlations(derived), expected)
