"""Candidate columns as feature-engineering tools generate them, with fixed seeds.

Each function takes and returns a float32 array with one row per sample.
"""

import numpy as np

from streamsel.typing import Array

_DENOMINATOR_OFFSET = 0.01
_MIN_DUMMY_FREQUENCY = 0.02
_KERNEL_LENGTH = 9


def append_arithmetic_features(X: Array, max_new_columns: int = 4000) -> Array:
    """Impute medians, and append a random subset of the scaled columns' pairwise +, -, *, /."""
    imputed = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    scaled = imputed / (imputed.std(axis=0) + 1e-9)
    left_indices, right_indices = np.triu_indices(X.shape[1], 1)
    pairs, operations = np.divmod(_sample_indices(4 * len(left_indices), max_new_columns), 4)
    left, right = scaled[:, left_indices[pairs]], scaled[:, right_indices[pairs]]
    ratios = left / (np.abs(right) + _DENOMINATOR_OFFSET)
    new_columns = np.choose(operations, [left + right, left - right, left * right, ratios])
    return np.asfortranarray(np.hstack([imputed, new_columns]), np.float32)


def append_nested_arithmetic_features(X: Array) -> Array:
    """Apply `append_arithmetic_features` twice."""
    return append_arithmetic_features(append_arithmetic_features(X), max_new_columns=3000)


def build_conjunction_features(X: Array, max_new_columns: int = 6000) -> Array:
    """Return the frequent dummies of categorical columns, and a random subset of their products."""
    dummies = np.hstack([column[:, None] == np.unique(column) for column in X.T])
    dummies = dummies[:, dummies.mean(axis=0) > _MIN_DUMMY_FREQUENCY]
    left_indices, right_indices = np.triu_indices(dummies.shape[1], 1)
    pairs = _sample_indices(len(left_indices), max_new_columns)
    products = dummies[:, left_indices[pairs]] & dummies[:, right_indices[pairs]]
    return np.asfortranarray(np.hstack([dummies, products]), np.float32)


def build_convolution_features(series: Array, n_kernels: int = 1500) -> Array:
    """Return two pooled responses to each random dilated kernel, as in ROCKET.

    They are the fraction of responses above a random threshold, and the maximum response.
    """
    rng = np.random.default_rng(0)
    n_rows, length = series.shape
    features = np.empty((n_rows, 2 * n_kernels), np.float32, order="F")
    for kernel in range(n_kernels):
        weights = rng.normal(size=_KERNEL_LENGTH).astype(np.float32)
        dilation = int(2 ** rng.uniform(0, np.log2((length - 1) / (_KERNEL_LENGTH - 1))))
        padding = _KERNEL_LENGTH // 2 * dilation
        padded = np.pad(series, ((0, 0), (padding, padding)))
        responses = np.zeros_like(series)
        for tap, weight in enumerate(weights - weights.mean()):
            responses += weight * padded[:, tap * dilation : tap * dilation + length]
        threshold = np.quantile(responses[rng.integers(n_rows)], rng.uniform(0.1, 0.9))
        features[:, 2 * kernel] = np.mean(responses > threshold, axis=1)
        features[:, 2 * kernel + 1] = responses.max(axis=1)
    return features


def _sample_indices(population_size: int, max_size: int) -> Array:
    return np.random.default_rng(0).permutation(population_size)[:max_size]
