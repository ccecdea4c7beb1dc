"""Incremental ridge regression, against a new least-squares solution for each set of terms."""

import numpy as np
import pytest

from streamsel.models.ridge import MIN_LAPACK_SIZE, RidgeSolution, invert_matrix, multiply_matrices

N_TERMS, PENALTY = 6, 0.3


@pytest.fixture(params=[1, 4], ids=["one output", "four outputs"])
def problem(request, rng):
    X = rng.normal(size=(50, N_TERMS)) @ rng.normal(size=(N_TERMS, N_TERMS))
    return X, rng.normal(size=(50, request.param))


def solve_ridge(X, Y):
    """Return the solution and its penalized loss, from least squares on augmented rows."""
    design = np.vstack([X, PENALTY**0.5 * np.eye(X.shape[1])])
    response = np.vstack([Y, np.zeros((X.shape[1], Y.shape[1]))])
    pseudoinverse = np.linalg.pinv(design)
    weights = pseudoinverse @ response
    loss = np.square(response - design @ weights).sum()
    return RidgeSolution(pseudoinverse @ pseudoinverse.T, weights), loss


def assert_same_solution(actual, expected):
    np.testing.assert_allclose(actual.precision, expected.precision, atol=1e-10)
    np.testing.assert_allclose(actual.weights, expected.weights, atol=1e-10)


@pytest.mark.parametrize("size", [0, 1, 2, 30, MIN_LAPACK_SIZE - 1, MIN_LAPACK_SIZE])
def test_product_of_matrix_and_inverse_is_identity(rng, size):
    factor = rng.normal(size=(size, size))
    matrix = factor @ factor.T + PENALTY * np.eye(size)
    np.testing.assert_allclose(invert_matrix(matrix) @ matrix, np.eye(size), atol=1e-8)


@pytest.mark.parametrize("inner_size", [0, 1, 9])
def test_matrix_product_matches_numpy(rng, inner_size):
    left, right = rng.normal(size=(5, inner_size)), rng.normal(size=(inner_size, 3))
    np.testing.assert_allclose(multiply_matrices(left, right), left @ right, atol=1e-12)


def test_added_term_gives_solution_and_loss_of_refit(problem):
    X, Y = problem
    solution, loss = RidgeSolution(np.zeros((0, 0)), np.zeros((0, Y.shape[1]))), np.sum(Y**2)
    for index, x in enumerate(X.T):
        extension = solution.evaluate_term(x @ X[:, :index], x @ x + PENALTY, x @ Y)
        solution = solution.add_term(extension)
        expected, next_loss = solve_ridge(X[:, : index + 1], Y)
        assert_same_solution(solution, expected)
        assert extension.loss_reduction == pytest.approx(loss - next_loss)
        loss = next_loss


@pytest.mark.parametrize("index", [0, 2, N_TERMS - 1])
def test_removed_term_gives_solution_of_refit_and_costs_its_wald_statistic(problem, index):
    X, Y = problem
    solution, loss = solve_ridge(X, Y)
    expected, reduced_loss = solve_ridge(np.delete(X, index, axis=1), Y)
    assert_same_solution(solution.remove_term(index), expected)
    assert solution.compute_wald_statistics()[index] == pytest.approx(reduced_loss - loss)
