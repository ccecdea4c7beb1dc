"""Quantile binning of numeric columns.

Quantile bins depend only on the ranks and the counts of a column's values, so the dtype, the row
order, outliers and increasing transformations do not change which rows are in the same bin.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.typing import Array

NO_EDGES_YET = -1
"""The edge count of a column whose edges have not been computed."""

_MAX_LINEAR_SEARCH_EDGES = 32
_EARLY_EXIT_ROWS = 64
_SLICE_ROWS = 1024


@dataclass(frozen=True, slots=True)
class BinningParameters:
    """The choice between one level per distinct value and `bins` quantile bins.

    A column has one level per value if it has at most `bins` distinct values, or if it has at most
    `max_levels` and each occurs at least `min_count` times. With `integers_only`, the second case
    also requires integers.
    """

    bins: int
    max_levels: int
    min_count: int = 1
    integers_only: bool = False


class BinEdges(NamedTuple):
    """The ascending edges of each column. A value's level is the number of edges below it."""

    edges: Array  # (n_columns, max_edges), with the dtype of the columns.
    edge_counts: Array  # (n_columns,) The edges in use, or NO_EDGES_YET.

    def get_column_edges(self, column: int) -> Array:
        """Return a view of one column's edges."""
        return self.edges[column, : self.edge_counts[column]]


def compute_bin_edges(values: Array, binning: BinningParameters) -> BinEdges:
    """Compute the edges of each column of a contiguous (n_columns, n_rows) array.

    >>> values = np.array([[5.0, 1.5, 2.5, 9.0]])
    >>> compute_bin_edges(values, BinningParameters(bins=2, max_levels=2)).get_column_edges(0)
    array([2.5])
    """
    bin_edges = allocate_edges(values, binning)
    if values.dtype.kind != "f":
        _fill_small_range_edges(values, binning.bins, bin_edges.edges, bin_edges.edge_counts)
    fill_edges_by_sorting(values, binning, bin_edges)
    return bin_edges


def allocate_edges(values: Array, binning: BinningParameters) -> BinEdges:
    """Allocate the edges of an (n_columns, n_rows) array, with every count at `NO_EDGES_YET`."""
    edges = np.zeros((len(values), max(binning.bins, binning.max_levels) - 1), values.dtype)
    edge_counts = np.empty(len(values), np.int64)
    edge_counts.fill(NO_EDGES_YET)
    return BinEdges(edges, edge_counts)


def fill_edges_by_sorting(values: Array, binning: BinningParameters, bin_edges: BinEdges) -> Array:
    """Compute the edges of the columns that have none yet, and return those columns' indices."""
    columns: Array = (bin_edges.edge_counts == NO_EDGES_YET).nonzero()[0]
    if not len(columns):
        return columns
    # NumPy sorts with SIMD, many times faster than Numba, but only types of 32 bits or more.
    sort_dtype = values.dtype if values.itemsize >= 4 else np.int32
    sorted_values = values[columns].astype(sort_dtype, copy=False)
    sorted_values.sort(axis=1)
    _fill_edges_from_sorted(
        sorted_values,
        columns,
        binning.bins,
        binning.max_levels,
        binning.min_count,
        binning.integers_only,
        bin_edges.edges,
        bin_edges.edge_counts,
    )
    return columns


def compute_sorted_edges(sorted_values: Array, binning: BinningParameters) -> Array:
    """Compute the edges of one column from its values in ascending order."""
    edges = np.empty((1, max(binning.bins, binning.max_levels) - 1), sorted_values.dtype)
    edge_counts = np.empty(1, np.int64)
    _fill_edges_from_sorted(
        sorted_values[None],
        np.zeros(1, np.int64),
        binning.bins,
        binning.max_levels,
        binning.min_count,
        binning.integers_only,
        edges,
        edge_counts,
    )
    return edges[0, : edge_counts[0]]


@jit_kernel
def write_levels(values: Array, edges: Array, levels: Array) -> None:
    """Write the level of each value of one column. Missing values get level `len(edges) + 1`."""
    if len(edges) > _MAX_LINEAR_SEARCH_EDGES:
        for row in range(len(values)):
            low, size = 0, len(edges)
            while size > 1:  # A branchless binary search: branches would be mispredicted.
                half = size // 2
                low += half * (edges[low + half - 1] < values[row])
                size -= half
            levels[row] = low + (edges[low] < values[row])
    else:
        # Counters as wide as a float32 are vectorized without shuffles, and a slice stays in cache.
        counts = np.empty(_SLICE_ROWS, np.int32)
        for start in range(0, len(values), _SLICE_ROWS):
            part, part_levels = values[start : start + _SLICE_ROWS], levels[start:]
            counts[:] = 0
            for edge in edges:
                for row in range(len(part)):
                    counts[row] += part[row] > edge
            for row in range(len(part)):
                part_levels[row] = counts[row]
    for row in range(len(values)):
        if values[row] != values[row]:
            levels[row] = len(edges) + 1


def compute_levels(values: Array, edges: Array) -> Array:
    """Return the uint16 level of each value of one column, as `write_levels` defines it."""
    levels = np.empty(len(values), np.uint16)
    contiguous = np.ascontiguousarray(values).view()
    contiguous.flags.writeable = False  # Reuses the kernel that is compiled for `stack_blocks`.
    write_levels(contiguous, edges, levels)
    return levels


@jit_no_refcount
def write_small_range_edges(x: Array, max_levels: int, edges: Array) -> int:
    """Give an integer column one level per integer from its minimum to its maximum, without a sort.

    Return the number of edges, or `NO_EDGES_YET` if that would exceed `max_levels` levels.
    """
    low = high = x[0]
    span = np.uint64(0)
    # The first rows reject most columns with a large range.
    for part in (x[:_EARLY_EXIT_ROWS], x[_EARLY_EXIT_ROWS:]):
        for row in range(len(part)):
            low = min(low, part[row])
            high = max(high, part[row])
        span = np.uint64(high) - np.uint64(low)  # Wraps to the true difference for signed types.
        if span >= max_levels:
            return NO_EDGES_YET
    for step in range(span):
        edges[step] = np.uint64(low) + np.uint64(step)
    return np.int64(span)  # type: ignore[return-value]


@jit_kernel
def _fill_small_range_edges(
    values: Array, max_levels: int, edges: Array, edge_counts: Array
) -> None:
    for column in range(len(values)):
        edge_counts[column] = write_small_range_edges(values[column], max_levels, edges[column])


@jit_kernel
def _fill_edges_from_sorted(
    sorted_values: Array,
    columns: Array,
    bins: int,
    max_levels: int,
    min_count: int,
    integers_only: bool,
    edges: Array,
    edge_counts: Array,
) -> None:
    """Write the edges of column `columns[i]` from its values in `sorted_values[i]`."""
    level_ends = np.empty(edges.shape[1] + 1, np.int64)
    for index, column in enumerate(columns):
        stop = sorted_values.shape[1]
        while stop and sorted_values[index, stop - 1] != sorted_values[index, stop - 1]:
            stop -= 1  # NaN sorts last.
        x = sorted_values[index, :stop]
        n_levels = _write_distinct_value_ends(
            x, bins, max_levels, min_count, integers_only, level_ends
        )
        if n_levels < 0:
            n_levels = _write_quantile_ends(x, bins, level_ends)
        edge_counts[column] = max(n_levels - 1, 0)
        for level in range(n_levels - 1):
            edges[column, level] = x[level_ends[level] - 1]


@jit_no_refcount
def _find_equal_range(x: Array, index: int) -> tuple[int, int]:
    """Return the `(start, stop)` of the values that equal `x[index]` in sorted `x`."""
    start, stop = index, index + 1
    step = len(x)
    while step > 1:
        step = (step + 1) // 2
        if start >= step and x[start - step] == x[index]:
            start -= step
        if stop + step <= len(x) and x[stop + step - 1] == x[index]:
            stop += step
    return start, stop


@jit_no_refcount
def _write_distinct_value_ends(
    x: Array, bins: int, max_levels: int, min_count: int, integers_only: bool, level_ends: Array
) -> int:
    """Write the end index of each distinct value in sorted `x`, and return their number.

    Return -1 if the column needs quantile bins, by the rule of `BinningParameters`.
    """
    n_levels = start = 0
    is_discrete = True
    while start < len(x):
        _, stop = _find_equal_range(x, start)
        is_allowed = not integers_only or x[start] == np.floor(x[start])
        is_discrete = is_discrete and is_allowed and stop - start >= min_count
        if n_levels >= (max(bins, max_levels) if is_discrete else bins):
            return -1
        level_ends[n_levels] = start = stop
        n_levels += 1
    return n_levels


@jit_kernel
def _write_quantile_ends(x: Array, bins: int, level_ends: Array) -> int:
    """Write the end index of each weighted-quantile bin in sorted `x`, and return their number.

    A distinct value's weight is its count, capped at `ceil(len(x) / bins)`, so a column of mostly
    zeros has its other bins for the non-zero values. Each value goes to the bin that contains the
    midpoint of its weight.
    """
    max_weight = -(-len(x) // bins)
    capped_starts, capped_stops = np.empty((2, bins + 1), np.int64)
    n_capped, total_weight = 0, len(x)
    for probe in range(0, len(x), max_weight):  # Every capped run contains a probe.
        start, stop = _find_equal_range(x, probe)
        if stop - start > max_weight and (n_capped == 0 or capped_starts[n_capped - 1] != start):
            capped_starts[n_capped], capped_stops[n_capped] = start, stop
            n_capped += 1
            total_weight -= stop - start - max_weight
    n_levels = 0
    for boundary in range(1, bins):
        # A cumulative weight, which becomes an index as the excess of capped runs is added back.
        position = boundary * total_weight / bins
        for run in range(n_capped):
            if position < capped_starts[run] + max_weight:
                break
            position += capped_stops[run] - capped_starts[run] - max_weight
        start, stop = _find_equal_range(x, min(int(position), len(x) - 1))
        midpoint = start + min(stop - start, max_weight) / 2
        # A tie goes towards the median, so that x and -x get mirrored bins.
        is_above = midpoint > position or (midpoint == position and 2 * boundary < bins)
        end = start if is_above else stop
        if 0 < end < len(x) and (n_levels == 0 or end > level_ends[n_levels - 1]):
            level_ends[n_levels] = end
            n_levels += 1
    level_ends[n_levels] = len(x)
    return n_levels + 1
