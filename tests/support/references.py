"""Naive reference implementations, which share no code with the kernels that they check."""

from collections import Counter
from math import log, log2

import numpy as np


def compute_naive_entropy(*columns):
    """Return the joint entropy in bits. NaN is a value like any other."""
    values = (["missing" if v != v else v for v in column.tolist()] for column in columns)
    counts = Counter(zip(*values, strict=True))
    return -sum(c / counts.total() * log2(c / counts.total()) for c in counts.values())


def compute_naive_cmi(x, y, *z):
    """Return I(x; y | z) in bits, or I(x; y) without `z`."""
    z = z or (np.zeros(len(x)),)
    return (
        compute_naive_entropy(x, *z)
        + compute_naive_entropy(y, *z)
        - compute_naive_entropy(x, y, *z)
        - compute_naive_entropy(*z)
    )


def compute_naive_corrected_mi(y, *columns):
    """Return I(columns; y) in bits, with the Miller-Madow bias correction."""
    n_levels = len(set(zip(*(column.tolist() for column in columns), strict=True)))
    degrees = (n_levels - 1) * (len(set(y.tolist())) - 1)
    plug_in_bits = (
        compute_naive_entropy(*columns)
        + compute_naive_entropy(y)
        - compute_naive_entropy(y, *columns)
    )
    return plug_in_bits - degrees / (2 * len(y) * log(2))


def standardize_columns(X):
    """Return the columns of an (n_rows, n_columns) array with mean 0 and length 1."""
    centered = X - X.mean(axis=0)
    return centered / np.linalg.norm(centered, axis=0)


def compute_naive_quantile_levels(x, bins):
    """Assign each value to the bin of its midpoint, with counts capped at one bin's size."""
    _, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
    weights = np.minimum(counts, -(-len(x) // bins))
    midpoints = (weights.cumsum() - weights / 2) * bins / weights.sum()
    nearest = np.round(midpoints)
    bin_indices = np.where(
        np.isclose(midpoints, nearest), nearest - (2 * nearest >= bins), midpoints // 1
    )
    return np.unique(bin_indices, return_inverse=True)[1][codes]
