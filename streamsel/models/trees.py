"""One regression tree on binned columns, grown from histograms of Newton statistics."""

from typing import NamedTuple

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.typing import Array

LEAF_PENALTY = 1.0  # Added to the curvature of a leaf.
_FIXED_POINT_LIMIT = 1 << 30  # Bounds a sum of residuals or curvatures, so both fit in an int64.


class Tree(NamedTuple):
    """A binary heap of nodes: the root is 1, and the children of `i` are `2 i` and `2 i + 1`.

    Attributes
    ----------
    columns : int array of shape (n_nodes,)
        The column on which a node splits, or -1.
    thresholds : int array of shape (n_nodes,)
        A row goes left if its level is at most this.
    surrogate_ratios : float array of shape (n_nodes,)
        The best gain of any other column, over the gain of the split.
    histograms : int64 array of shape (n_nodes / 2, n_bins)
        Workspace. An entry has a sum of residuals in its upper half, and of curvatures below.
    """

    columns: Array
    thresholds: Array
    surrogate_ratios: Array
    histograms: Array


@jit_kernel
def allocate_tree(depth: int, n_bins: int) -> Tree:
    """Allocate a tree for columns with `n_bins` levels in total."""
    n_nodes = 2 << depth
    return Tree(
        np.empty(n_nodes, np.int64),
        np.zeros(n_nodes, np.int64),
        np.zeros(n_nodes),
        np.empty((n_nodes // 2, n_bins), np.int64),
    )


@jit_kernel
def grow_tree(
    row_levels: Array,
    bin_offsets: Array,
    rows: Array,
    residuals: Array,
    curvatures: Array,
    root_column: int,
    tree: Tree,
) -> None:
    """Choose the splits of `tree` that maximize sum(residuals)**2 / (sum(curvatures) + 1).

    Parameters
    ----------
    row_levels : uint8 array of shape (n_rows, n_columns)
    bin_offsets : uint32 array of shape (n_columns + 1,)
        The cumulative level counts of the columns.
    rows : int array
        The rows to grow on. They are reordered.
    residuals, curvatures : float32 array of shape (n_rows,)
    root_column : int
        Unless it is -1, the root splits this column at its median.
    """
    statistics, total = np.empty(len(residuals), np.int64), 1e-30
    for row in rows:
        total += abs(residuals[row]) + curvatures[row]
    scale = _FIXED_POINT_LIMIT / total
    for row in rows:
        statistics[row] = (int(residuals[row] * scale) << 32) + int(curvatures[row] * scale)
    starts, stops = np.zeros(len(tree.columns), np.int64), np.zeros(len(tree.columns), np.int64)
    stops[1], tree.columns[:] = len(rows), -1
    for node in range(1, len(tree.histograms)):
        if node > 1 and tree.columns[node // 2] < 0:
            continue
        if node == 1 or node % 2 == 0:
            # Only the smaller sibling is counted. The other is the difference from the parent.
            is_larger = node > 1 and 2 * stops[node] > starts[node] + stops[node + 1]
            smaller = node + is_larger
            histogram, node_rows = tree.histograms[smaller], rows[starts[smaller] : stops[smaller]]
            _fill_histogram(row_levels, bin_offsets, node_rows, statistics, histogram)
            parent, sibling = tree.histograms[node // 2], tree.histograms[smaller ^ 1]
            for index in range(len(histogram) if node > 1 else 0):
                sibling[index] = parent[index] - histogram[index]
        _find_best_split(bin_offsets, LEAF_PENALTY * scale, root_column, node, tree)
        column, boundary = tree.columns[node], starts[node]
        if column < 0 or 2 * node >= len(tree.histograms):
            continue
        for index in range(starts[node], stops[node]):  # A branchless Lomuto partition.
            row = rows[index]
            rows[index], rows[boundary] = rows[boundary], row
            boundary += row_levels[row, column] <= tree.thresholds[node]
        starts[2 * node], stops[2 * node] = starts[node], boundary
        starts[2 * node + 1], stops[2 * node + 1] = boundary, stops[node]


@jit_kernel
def write_leaves(column_levels: Array, tree: Tree, leaves: Array) -> None:
    """Write each row's leaf to uint8 `leaves`. `column_levels` has shape (n_columns, n_rows)."""
    leaves[:] = 1
    for node in range(1, len(tree.histograms)):
        if tree.columns[node] >= 0:
            levels, threshold = column_levels[tree.columns[node]], np.uint8(tree.thresholds[node])
            parent, left, right = np.uint8(node), np.uint8(2 * node), np.uint8(2 * node + 1)
            for row in range(len(leaves)):
                child = right if levels[row] > threshold else left
                leaves[row] = child if leaves[row] == parent else leaves[row]


@jit_no_refcount
def _fill_histogram(
    row_levels: Array, bin_offsets: Array, rows: Array, statistics: Array, histogram: Array
) -> None:
    histogram[:] = 0
    for row in rows:
        levels, statistic = row_levels[row], statistics[row]
        for column in range(len(levels)):
            # With unsigned indices, Numba omits its wraparound check for negative ones.
            histogram[bin_offsets[column] + levels[column]] += statistic


@jit_no_refcount
def _find_best_split(
    bin_offsets: Array, penalty: float, root_column: int, node: int, tree: Tree
) -> None:
    histogram, total = tree.histograms[node], 0
    for index in range(bin_offsets[1]):
        total += histogram[index]
    residual, curvature = float(total >> 32), float(total & 0xFFFFFFFF)
    if curvature < penalty and node > 1:
        return
    is_forced = node == 1 and root_column >= 0
    parent_score = 0.0 if is_forced else residual**2 / (curvature + penalty)
    best_score = second_score = parent_score
    first_column = root_column if is_forced else 0
    for column in range(first_column, first_column + 1 if is_forced else len(bin_offsets) - 1):
        bins = histogram[bin_offsets[column] : bin_offsets[column + 1] - 1]
        left, column_score, threshold = 0, 0.0, 0
        for level in range(len(bins)):
            left += bins[level]
            left_residual, left_curvature = float(left >> 32), float(left & 0xFFFFFFFF)
            left_weight = left_curvature + penalty
            right_weight = curvature - left_curvature + penalty
            score = left_weight * right_weight
            if not is_forced:
                right_residual = residual - left_residual
                score = (left_residual**2 * right_weight + right_residual**2 * left_weight) / score
            threshold = level if score > column_score else threshold
            column_score = max(column_score, score)
        second_score = max(second_score, min(column_score, best_score))
        if column_score > best_score * (1 + 1e-12):
            best_score, tree.columns[node], tree.thresholds[node] = column_score, column, threshold
    tree.surrogate_ratios[node] = (second_score - parent_score) / (best_score - parent_score)
