"""Terms: columns as 12-bit integers, whose dot products are exact on every machine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.models.objective import sum_products
from streamsel.typing import Array

MAX_TERM_VALUE = 2047
_MEAN, _NORM, _ADDRESS = range(3)  # The columns of a `TermMatrix`'s records.
_INT32_SUM_LENGTH = 512  # The most products of two values whose sum fits in an int32.
_NO_WEIGHTS = np.zeros(0, np.int32)


class Term(NamedTuple):
    """A vector that stands for `(values - mean) / norm`, which has mean 0 and length 1.

    `values` is a contiguous int16 array of shape (n_rows,). A constant has an infinite `norm`.
    `address` is that of its memory, so a term cannot be copied or pickled.

    `weights` is from `quantize_weights`. Every mean, length and product of terms is weighted by
    them, scaled to a mean of 1, so the terms of a product must have the same ones.
    """

    values: Array
    mean: float
    norm: float
    address: int
    weights: Array | None = None

    @classmethod
    def from_values(cls, values: Array, weights: Array | None = None) -> Term:
        """Standardize quantized values."""
        return cls(values, *_describe_values(values, _replace_none(weights)), weights)

    def take_rows(self, rows: Array, weights: Array | None = None) -> Term:
        """Return the term of some rows, standardized again with the `weights` of those."""
        return Term.from_values(self.values.take(rows), weights)


class TermMatrix:
    """Terms as the columns of a matrix U. Kernels read them by address, so none is copied.

    W is the diagonal matrix of the terms' weights, or the identity.
    """

    def __init__(self, terms: Sequence[Term], n_rows: int, records: Array | None = None) -> None:
        self.terms, self.n_rows = terms, n_rows
        if records is None:
            # An address is exact in a float64. Numba is slow to dispatch on a structured array.
            records = np.array([term[1:4] for term in terms], np.float64).reshape(-1, 3)
        self._records = records
        self._weights = _replace_none(terms[0].weights if terms else None)

    def __len__(self) -> int:
        return len(self.terms)

    def take_terms(self, positions: Sequence[int]) -> TermMatrix:
        """Return the matrix of the terms at `positions`."""
        terms = [self.terms[position] for position in positions]
        return TermMatrix(terms, self.n_rows, self._records[list(positions)])

    def append_term(self, term: Term) -> TermMatrix:
        """Return the matrix with one more term."""
        records = np.concatenate([self._records, [term[1:4]]])
        return TermMatrix([*self.terms, term], self.n_rows, records)

    def correlate_term(self, term: Term) -> Array:
        """Return `U.T @ W @ term`, of shape (n_terms,)."""
        return _correlate_term(self._records, term.values, term.mean, term.norm, self._weights)

    def compute_correlations(self) -> Array:
        """Return `U.T @ W @ U`."""
        correlations = np.full((len(self), len(self)), np.nan)
        self.fill_correlations(correlations)
        return correlations

    def fill_correlations(self, correlations: Array) -> None:
        """Replace each NaN in a symmetric (n_terms, n_terms) array by that of `U.T @ W @ U`."""
        _fill_correlations(self._records, self.n_rows, self._weights, correlations)

    def project_vectors(self, vectors: Array) -> Array:
        """Return `U.T @ W @ vectors.T` for float32 `vectors` of shape (n_vectors, n_rows)."""
        return _project_vectors(self._records, vectors, self._weights)

    def sum_weighted_squares(self, row_weights: Array) -> Array:
        """Return `(U ** 2).T @ row_weights` for float32 `row_weights` of shape (n_rows,)."""
        return _sum_weighted_squares(self._records, row_weights)

    def combine_terms(self, weights: Array) -> Array:
        """Return `(U @ weights).T` as float32, for `weights` of shape (n_terms, n_vectors)."""
        return _combine_terms(self._records, self.n_rows, weights)


def create_term(
    values: Array, low: float, high: float, fill_value: float = 0.0, weights: Array | None = None
) -> Term:
    """Clip a contiguous column to `[low, high]` and quantize it. NaN becomes `fill_value`."""
    return Term.from_values(_quantize_values(values, low, high, fill_value), weights)


def create_unclipped_term(values: Array, weights: Array | None = None) -> tuple[Term, float]:
    """Quantize a finite vector, and return the term with the norm of the centered vector."""
    low, high = float(values.min()), float(values.max())
    term = create_term(values, low, high, weights=weights)
    return term, term.norm * (high - low) / (2 * MAX_TERM_VALUE) if high > low else 0.0


def _replace_none(weights: Array | None) -> Array:
    """Return an empty array for None, so that a kernel is compiled once."""
    return _NO_WEIGHTS if weights is None else weights


def _define_pointer(_context: Any, address: Any) -> Any:
    """Convert an integer address to a pointer to int16."""
    pointer_type = types.CPointer(types.int16)

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer_type))

    return pointer_type(types.int64), emit_ir


_get_pointer = intrinsic(_define_pointer)


@jit_no_refcount
def _compute_dot_product(left: Array, right: Array) -> int:
    total = 0
    for start in range(0, len(left), _INT32_SUM_LENGTH):
        a, b = left[start : start + _INT32_SUM_LENGTH], right[start : start + _INT32_SUM_LENGTH]
        partial_sum = np.int32(0)
        for row in range(len(a)):
            partial_sum = np.int32(partial_sum + np.int32(a[row]) * np.int32(b[row]))
        total += int(partial_sum)
    return total


@jit_no_refcount
def _compute_wide_dot_product(left: Array, right: Array) -> int:
    total = np.int64(0)
    for row in range(len(left)):
        total += np.int64(left[row]) * np.int64(right[row])
    return int(total)


@jit_kernel
def _weight_values(values: Array, weights: Array) -> tuple[Array, int, int]:
    """Return the int32 products of `values` and `weights`, their sum and that of `weights`."""
    products, total, total_weight = np.empty(len(weights), np.int32), 0, 0
    for row in range(len(weights)):
        products[row] = weights[row] * values[row]
        total += products[row]
        total_weight += weights[row]
    return products, total, total_weight


@jit_kernel
def _quantize_values(values: Array, low: float, high: float, fill_value: float) -> Array:
    quantized = np.empty(len(values), np.int16)
    half_range = high / 2 - low / 2  # The range itself can overflow.
    center, scale = low + half_range, MAX_TERM_VALUE / half_range if half_range > 1e-300 else 0.0
    for row in range(len(values)):
        value = np.float64(values[row]) if values[row] == values[row] else fill_value
        quantized[row] = np.int32(np.rint((min(max(value, low), high) - center) * scale))
    return quantized


@jit_kernel
def _describe_values(values: Array, weights: Array) -> tuple[float, float, int]:
    """Return the `mean`, the `norm` and the `address` of a term's values."""
    if len(weights):
        weighted_values, total, total_weight = _weight_values(values, weights)
        square_sum = _compute_wide_dot_product(weighted_values, values)
    else:
        total, total_weight, square_sum = 0, len(values), _compute_dot_product(values, values)
        for row in range(len(values)):
            total += values[row]
    mean = total / total_weight
    squared_norm = square_sum - total * mean
    norm = np.sqrt(squared_norm * (len(values) / total_weight)) if squared_norm > 0.25 else np.inf
    return mean, norm, values.ctypes.data


@jit_kernel
def _correlate_term(
    records: Array, values: Array, mean: float, norm: float, weights: Array
) -> Array:
    correlations = np.empty(len(records))
    weighted_values, _, total_weight = _weight_values(values, weights)
    for position, record in enumerate(records):
        covariance = _compute_covariance(record, values, mean, weighted_values, total_weight)
        correlations[position] = covariance / (norm * record[_NORM])
    return correlations


@jit_kernel
def _compute_covariance(
    record: Array, values: Array, mean: float, weighted_values: Array, total_weight: int
) -> float:
    """Return the product of two centered terms. The last arguments are from `_weight_values`."""
    n_rows = len(values)
    other = numba.carray(_get_pointer(int(record[_ADDRESS])), n_rows)
    if not total_weight:
        return float(_compute_dot_product(values, other) - n_rows * (mean * record[_MEAN]))
    product = _compute_wide_dot_product(weighted_values, other)
    return float(n_rows * (product / total_weight - mean * record[_MEAN]))


@jit_kernel
def _fill_correlations(records: Array, n_rows: int, weights: Array, correlations: Array) -> None:
    for a, record in enumerate(records):
        values = numba.carray(_get_pointer(int(record[_ADDRESS])), n_rows)
        correlations[a, a] = record[_NORM] < np.inf
        weighted_values, _, total_weight = _weight_values(values, weights)
        for b in range(a):
            if np.isnan(correlations[a, b]):
                covariance = _compute_covariance(
                    records[b], values, record[_MEAN], weighted_values, total_weight
                )
                correlation = covariance / (record[_NORM] * records[b, _NORM])
                correlations[a, b] = correlations[b, a] = correlation


@jit_kernel
def _project_vectors(records: Array, vectors: Array, weights: Array) -> Array:
    projections = np.empty((len(records), len(vectors)))
    for index in range(len(vectors)):
        vector, bound = vectors[index], np.int32(0)
        magnitude_bits = vector.view(np.int32)  # Integer maxima are vectorized, unlike float ones.
        for row in range(len(vector)):
            bound = max(bound, np.int32(magnitude_bits[row] & 0x7FFFFFFF))
        limit = np.float64(np.int32(bound).view(np.float32))
        values = _quantize_values(vector, -limit, limit, 0.0)
        mean, _, _ = _describe_values(values, weights)
        products = _correlate_term(records, values, mean, 1.0, weights)
        for position in range(len(records)):
            projections[position, index] = products[position] * limit / MAX_TERM_VALUE
    return projections


@jit_kernel
def _sum_weighted_squares(records: Array, row_weights: Array) -> Array:
    sums, squares = np.empty(len(records)), np.empty_like(row_weights)
    for position, record in enumerate(records):
        values = numba.carray(_get_pointer(int(record[_ADDRESS])), len(squares))
        mean = np.float32(record[_MEAN])
        for row in range(len(squares)):
            squares[row] = (np.float32(values[row]) - mean) * (np.float32(values[row]) - mean)
        sums[position] = sum_products(squares, row_weights) / record[_NORM] ** 2
    return sums


@jit_kernel
def _combine_terms(records: Array, n_rows: int, weights: Array) -> Array:
    vectors = np.zeros((weights.shape[1], n_rows), np.float32)
    for position, record in enumerate(records):
        values, mean = (
            numba.carray(_get_pointer(int(record[_ADDRESS])), n_rows),
            np.float32(record[_MEAN]),
        )
        for index in range(len(vectors)):
            vector, weight = vectors[index], np.float32(weights[position, index] / record[_NORM])
            for row in range(n_rows):
                vector[row] += weight * (np.float32(values[row]) - mean)
    return vectors
