"""Bias-corrected conditional mutual information with a target, given one other column.

By the chain rule, I(a; y | b) = I(a, b; y) - I(b; y). Levels are uint8, with shape (n_rows,) or
(n_columns, n_rows), and classes are int32. Weights are float32 of shape (n_rows,), or None.
They sum to the Kish row count, and the cells of a weighted table are rounded.
"""

import math

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.stats.independence import compute_g_statistic
from streamsel.typing import Array

_NO_WEIGHTS = np.zeros(0, np.float32)


def compute_joint_information(
    column: Array, others: Array, classes: Array, weights: Array | None = None
) -> Array:
    """Return I(column, others[j]; y) in bits for each j."""
    weights = _NO_WEIGHTS if weights is None else weights
    return _compute_joint_information(column, others, classes, weights)


@jit_kernel
def _compute_joint_information(
    column: Array, others: Array, classes: Array, weights: Array
) -> Array:
    class_counts, n_levels = np.zeros(classes.max() + 1, np.int64), np.int64(column.max()) + 1
    for class_index in classes:
        class_counts[class_index] += 1
    workspace = np.empty((n_levels * (np.int64(others.max()) + 1), len(class_counts)), np.int64)
    bits = np.empty(len(others))
    for index in range(len(others)):
        other = others[index]
        table = workspace[: n_levels * (np.int64(other.max()) + 1)]
        if len(weights):
            sums = np.zeros(table.shape)
            for row in range(len(column)):
                level = np.uint32(other[row] * n_levels + column[row])
                sums[level, np.uint32(classes[row])] += weights[row]
            _round_table(sums, table, class_counts)
        else:
            table[:] = 0
            for row in range(len(column)):
                table[np.uint32(other[row] * n_levels + column[row]), np.uint32(classes[row])] += 1
        g = compute_g_statistic(table, class_counts)
        bits[index] = (g.value - g.null_mean) / (2 * math.log(2) * max(1, class_counts.sum()))
    return bits


@jit_no_refcount
def _round_table(sums: Array, table: Array, class_counts: Array) -> None:
    """Write the rounded `sums` to `table`, and its column sums to `class_counts`."""
    class_counts[:] = 0
    for level in range(len(table)):
        for class_index in range(len(class_counts)):
            table[level, class_index] = int(sums[level, class_index] + 0.5)
            class_counts[class_index] += table[level, class_index]


def compute_pairwise_cmi(levels: Array, classes: Array, weights: Array | None = None) -> Array:
    """Return the matrix with I(column i; y | column j) at [j, i], and I(column i; y) at [i, i]."""
    joint_bits = np.empty((len(levels), len(levels)))
    for index, column in enumerate(levels):
        row = compute_joint_information(column, levels[: index + 1], classes, weights)
        joint_bits[index, : index + 1] = joint_bits[: index + 1, index] = row
    marginal_bits = joint_bits.diagonal()
    return np.asarray(joint_bits - marginal_bits[:, None] + np.diag(marginal_bits))
