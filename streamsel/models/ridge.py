"""Ridge regression in precision form, updated one term at a time.

With A the penalized Hessian and B the products of the terms with the response, the precision is
P = inverse(A) and the weights are W = P @ B. Removing term j raises the penalized loss by
sum(W[j] ** 2) / P[j, j], its Wald statistic.
"""

from typing import NamedTuple

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.typing import Array

MIN_LAPACK_SIZE = 256  # Below this, LAPACK's threads spin for longer than they compute.


class Extension(NamedTuple):
    """A new term's regression on the others, its remaining variance and its remaining products."""

    coefficients: Array
    variance: float
    products: Array
    loss_reduction: float


class RidgeSolution(NamedTuple):
    """The precision, of shape (n_terms, n_terms), and the weights, (n_terms, n_outputs)."""

    precision: Array
    weights: Array

    def compute_wald_statistics(self) -> Array:
        """Return the increase of the loss for the removal of each term."""
        return np.asarray(np.square(self.weights).sum(axis=1) / self.precision.diagonal())

    def evaluate_term(self, hessian_row: Array, diagonal: float, products: Array) -> Extension:
        """Evaluate a new term from its entries of A and B."""
        return Extension(*_evaluate_term(*self, hessian_row, diagonal, products))

    def add_term(self, extension: Extension) -> RidgeSolution:
        """Return the solution with the evaluated term appended."""
        coefficients, variance, products, _ = extension
        return RidgeSolution(*_add_term(*self, coefficients, variance, products))

    def remove_term(self, position: int) -> RidgeSolution:
        """Return the solution without one term."""
        return RidgeSolution(*_remove_term(*self, position))

    def find_survivors(self, is_fixed: Array, n_survivors: int) -> Array:
        """Return a mask of the terms that backward elimination by the Wald statistic leaves."""
        return _find_survivors(*self, is_fixed, n_survivors)


def invert_matrix(matrix: Array) -> Array:
    """Return the inverse of a symmetric positive definite matrix."""
    return np.linalg.inv(matrix) if len(matrix) >= MIN_LAPACK_SIZE else _invert_matrix(matrix)


def apply_precision(precision: Array, products: Array) -> Array:
    """Return `precision @ products`. It uses the symmetry to run along the longer axis."""
    return multiply_matrices(products.T.copy(), precision).T.copy()


@jit_kernel
def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right`, in an order that depends on no thread count or instruction set."""
    product = np.zeros((len(left), right.shape[1]))
    for row in range(len(left)):
        for inner in range(len(right)):
            _add_scaled(product[row], right[inner], left[row, inner])
    return product


@jit_no_refcount
def _add_scaled(total: Array, values: Array, scale: float) -> None:
    for index in range(len(total)):
        total[index] += scale * values[index]


@jit_kernel
def _invert_matrix(matrix: Array) -> Array:
    """Apply the block inversion formula for one more row and column at a time."""
    inverse, coefficients = np.zeros(matrix.shape), np.empty(len(matrix))
    for size in range(len(matrix)):
        variance = _regress_term(inverse, matrix[size, :size], matrix[size, size], coefficients)
        for row in range(size + 1):
            _add_scaled(inverse[row, : size + 1], coefficients, coefficients[row] / variance)
    return inverse


@jit_no_refcount
def _regress_term(
    precision: Array, hessian_row: Array, diagonal: float, coefficients: Array
) -> float:
    """Write `precision @ hessian_row` and then -1, and return the Schur complement."""
    size = len(hessian_row)
    coefficients[:size], coefficients[size] = 0.0, -1.0
    for row in range(size):
        _add_scaled(coefficients[:size], precision[row], hessian_row[row])
    for row in range(size):
        diagonal -= hessian_row[row] * coefficients[row]
    return diagonal


@jit_kernel
def _evaluate_term(
    precision: Array, weights: Array, hessian_row: Array, diagonal: float, products: Array
) -> tuple[Array, float, Array, float]:
    coefficients, remainders = np.empty(len(precision) + 1), products.copy()
    variance = _regress_term(precision, hessian_row, diagonal, coefficients)
    for row in range(len(precision)):
        _add_scaled(remainders, weights[row], -hessian_row[row])
    loss_reduction = 0.0
    for remainder in remainders:
        loss_reduction += remainder**2 / variance
    return coefficients, variance, remainders, loss_reduction


@jit_kernel
def _add_term(
    precision: Array, weights: Array, coefficients: Array, variance: float, products: Array
) -> tuple[Array, Array]:
    size = len(coefficients)
    new_precision, new_weights = np.zeros((size, size)), np.zeros((size, len(products)))
    for row in range(size):
        if row < size - 1:
            _add_scaled(new_precision[row, :-1], precision[row], 1.0)
            _add_scaled(new_weights[row], weights[row], 1.0)
        _add_scaled(new_precision[row], coefficients, coefficients[row] / variance)
        _add_scaled(new_weights[row], products, -coefficients[row] / variance)
    return new_precision, new_weights


@jit_kernel
def _remove_term(precision: Array, weights: Array, removed: int) -> tuple[Array, Array]:
    size, pivot_row = len(precision) - 1, precision[removed]
    new_precision, new_weights = np.empty((size, size)), np.zeros((size, weights.shape[1]))
    for row in range(size):
        source = row + (row >= removed)
        scale = -pivot_row[source] / pivot_row[removed]
        for start, stop, shift in ((0, removed, 0), (removed, size, 1)):
            output = new_precision[row, start:stop]
            values, pivots = precision[source, start + shift :], pivot_row[start + shift :]
            for index in range(len(output)):
                output[index] = values[index] + scale * pivots[index]
        _add_scaled(new_weights[row], weights[source], 1.0)
        _add_scaled(new_weights[row], weights[removed], scale)
    return new_precision, new_weights


@jit_kernel
def _find_survivors(precision: Array, weights: Array, is_fixed: Array, n_survivors: int) -> Array:
    is_survivor, terms = np.ones(len(precision), np.bool_), np.arange(len(precision))
    while len(precision) > n_survivors:
        weakest, min_statistic = 0, np.inf
        for position in range(len(precision)):
            statistic = 0.0
            for weight in weights[position]:
                statistic += weight**2 / precision[position, position]
            if statistic <= min_statistic and not is_fixed[terms[position]]:
                weakest, min_statistic = position, statistic
        is_survivor[terms[weakest]] = False
        for position in range(weakest, len(precision) - 1):
            terms[position] = terms[position + 1]
        precision, weights = _remove_term(precision, weights, weakest)
    return is_survivor
