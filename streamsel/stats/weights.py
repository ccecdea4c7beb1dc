"""Importance weights of rows: float32 arrays of shape (n_rows,), where None means equal weights."""

import numpy as np

from streamsel.typing import Array

# A weight times a term's value fits in an int32, and 2**20 products with another value in an int64.
_MAX_INTEGER_WEIGHT = 1 << 20


def normalize_weights(weights: Array | None) -> Array | None:
    """Return the weights with mean 1, after raising the smallest as `quantize_weights` does."""
    if weights is None:
        return None
    weights = weights.clip(weights.max() / _MAX_INTEGER_WEIGHT)
    return np.asarray(weights / weights.mean(dtype=np.float64), np.float32)


def quantize_weights(weights: Array | None) -> Array | None:
    """Return proportional int32 weights from 1 to 2**20, with which dot products are exact."""
    if weights is None:
        return None
    scaled = weights.astype(np.float64) * (_MAX_INTEGER_WEIGHT / float(weights.max()))
    return np.asarray(np.rint(scaled).clip(1), np.int32)


def apply_weights(vectors: Array, weights: Array | None) -> Array:
    """Multiply along the last axis of `vectors`. Without weights, the result is not a copy."""
    return vectors if weights is None else vectors * weights


def compute_kish_row_count(weights: Array) -> float:
    """Return sum(weights) ** 2 / sum(weights ** 2), the equivalent number of equal weights."""
    weights = weights.astype(np.float64)
    return float(weights.sum() ** 2 / np.square(weights).sum())


def sample_rows_by_priority(
    shuffled_rows: Array, weights: Array | None, sample_size: int
) -> tuple[Array, Array | None]:
    """Draw `sample_size` rows, fewer than all, by priority sampling.

    A row's priority is its weight over a uniform number, given by its position in `shuffled_rows`.
    The rows of highest priority are drawn, so a smaller sample is a subset of a larger one. With t
    the highest priority of the others, the weights max(weight, t) give unbiased sums.

    Returns
    -------
    rows : int array of shape (sample_size,)
        In ascending order.
    weights : float32 array of shape (sample_size,), or None
    """
    if weights is None:
        return np.sort(shuffled_rows[:sample_size]), None
    priorities = weights[shuffled_rows] * (len(weights) / np.arange(1, len(weights) + 1))
    order = np.argsort(-priorities, kind="stable")
    rows = np.sort(shuffled_rows[order[:sample_size]])
    return rows, np.maximum(weights[rows], np.float32(priorities[order[sample_size]]))
