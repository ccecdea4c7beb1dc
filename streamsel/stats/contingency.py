"""Contingency tables of many columns against one target."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamsel.data.binning import (
    NO_EDGES_YET,
    BinEdges,
    BinningParameters,
    allocate_edges,
    fill_edges_by_sorting,
    write_levels,
    write_small_range_edges,
)
from streamsel.data.blocks import Block, count_words, pack_bits, stack_blocks
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.stats.bitsets import count_intersection, count_plane_by_class, pack_levels
from streamsel.typing import Array

# Bit planes cost one popcount per table cell and 64 rows, a histogram one increment per row.
# Above these sizes, the histogram is faster.
_MAX_PACKED_CELLS = 256
_MAX_CLASS_PLANES = 128
_NO_PLANES = np.zeros((0, 0), np.uint64)


class EncodedTarget:
    """The class of each row, in the forms that the counting kernels read.

    Attributes
    ----------
    codes : int32 array of shape (n_rows,)
        Class indices from 0, without gaps.
    class_counts : int64 array of shape (n_classes,)
    """

    def __init__(self, codes: Array) -> None:
        self.codes = np.ascontiguousarray(codes, dtype=np.int32)
        self.class_counts = np.bincount(self.codes)

    def __len__(self) -> int:
        return len(self.class_counts)

    @cached_property
    def planes(self) -> Array:
        """The (n_classes, n_words) bit planes."""
        return np.concatenate([pack_bits(self.codes[None, :] == c) for c in range(len(self))])

    @cached_property
    def counting_planes(self) -> Array:
        """`planes`, or an empty array if there are too many classes to count with popcounts."""
        return self.planes if len(self) <= _MAX_CLASS_PLANES else _NO_PLANES


class ContingencyTables(NamedTuple):
    """A contiguous block with the table of each of its columns against the target.

    Attributes
    ----------
    block : Block
    bin_edges : BinEdges or None
        None for a `bits` block.
    tables : int64 array of shape (n_columns, max_levels, n_classes)
        Column `i` uses `tables[i, : level_counts[i]]`. The level of missing values is the last.
    level_counts : int64 array of shape (n_columns,)
    median_split_bits : uint64 array of shape (n_columns, n_words)
        The rows above the bin edge nearest to the median. `n_words` is 0 unless requested.
    extra_tables : int64 array of shape (n_columns, max_levels, n_extra_planes)
        The rows of each level in each of the `extra_planes`.
    """

    block: Block
    bin_edges: BinEdges | None
    tables: Array
    level_counts: Array
    median_split_bits: Array
    extra_tables: Array


class TableBuilder:
    """Counts a `numbers` block from `stack_blocks` in passes, as its bin edges become available.

    Each pass counts the columns that have edges and a level count of 0. To count a column again,
    set its level count to 0.
    """

    def __init__(
        self,
        block: Block,
        binning: BinningParameters,
        target: EncodedTarget,
        *,
        bin_edges: BinEdges | None = None,
        with_median_splits: bool = False,
        extra_planes: Array | None = None,
    ) -> None:
        self.block, self.binning, self.target = block, binning, target
        self.bin_edges = allocate_edges(block.values, binning) if bin_edges is None else bin_edges
        n_columns = len(block.values)
        n_words = count_words(block.n_rows) if with_median_splits else 0
        self.tables = np.empty((n_columns, binning.bins + 1, len(target.class_counts)), np.int64)
        self.level_counts = np.zeros(n_columns, np.int64)
        self._median_split_bits = np.empty((n_columns, n_words), np.uint64)
        self._extra_planes = _NO_PLANES if extra_planes is None else extra_planes
        self._extra_tables = np.empty((*self.tables.shape[:2], len(self._extra_planes)), np.int64)

    def count_small_range_columns(self) -> bool:
        """Bin and count the integer columns that span at most `bins` values, without sorting.

        Each column is binned and counted while it is in cache. Return True if no column remains.
        """
        return self.block.values.dtype.kind != "f" and not self._run_pass(self.binning.bins)

    def count_binned_columns(self) -> None:
        """Count the columns that have bin edges and no table yet."""
        n_extra_levels = int(self.bin_edges.edge_counts.max()) + 2 - self.tables.shape[1]
        if n_extra_levels > 0:
            self.tables = _append_levels(self.tables, n_extra_levels)
            self._extra_tables = _append_levels(self._extra_tables, n_extra_levels)
        self._run_pass(0)

    def get_tables(self) -> ContingencyTables:
        """Return the result. Every column must have been counted."""
        return ContingencyTables(
            self.block,
            self.bin_edges,
            self.tables,
            self.level_counts,
            self._median_split_bits,
            self._extra_tables,
        )

    def _run_pass(self, small_range_levels: int) -> int:
        return _count_columns(
            self.block.values,
            self.bin_edges.edges,
            self.bin_edges.edge_counts,
            small_range_levels,
            self.target.codes,
            self.target.counting_planes,
            self.target.class_counts,
            self.tables,
            self.level_counts,
            self._median_split_bits,
            self._extra_planes,
            self._extra_tables,
        )


def _append_levels(tables: Array, n_levels: int) -> Array:
    padding = np.empty((len(tables), n_levels, tables.shape[2]), np.int64)
    return np.concatenate([tables, padding], axis=1)


def build_contingency_tables(
    block: Block,
    binning: BinningParameters,
    target: EncodedTarget,
    *,
    bin_edges: BinEdges | None = None,
    with_median_splits: bool = False,
    extra_planes: Array | None = None,
) -> ContingencyTables:
    """Bin and count each column of a block.

    Parameters
    ----------
    block : Block
        A `bits` or `numbers` block from `stack_blocks`, with the same rows as `target`.
    binning : BinningParameters
    target : EncodedTarget
    bin_edges : BinEdges, default=None
        The edges of a `numbers` block. With None, they are computed from all rows.
    with_median_splits : bool, default=False
        Whether to fill `median_split_bits`.
    extra_planes : uint64 array of shape (n_extra_planes, n_words), default=None
        Further sets of rows in which the levels are counted.
    """
    if block.kind == "bits":
        if len(target.class_counts) <= _MAX_CLASS_PLANES:
            bits = block.values
            planes = _NO_PLANES if extra_planes is None else extra_planes
            tables, level_counts, extra_tables = _count_bits(
                bits, target.planes, target.class_counts, planes
            )
            splits = bits.copy() if with_median_splits else np.empty((len(bits), 0), np.uint64)
            return ContingencyTables(block, None, tables, level_counts, splits, extra_tables)
        block = stack_blocks([Block("numbers", block.unpack_values(), block.n_rows)])
    builder = TableBuilder(
        block,
        binning,
        target,
        bin_edges=bin_edges,
        with_median_splits=with_median_splits,
        extra_planes=extra_planes,
    )
    if bin_edges is not None:
        builder.count_binned_columns()
    elif not builder.count_small_range_columns():
        fill_edges_by_sorting(block.values, binning, builder.bin_edges)
        builder.count_binned_columns()
    return builder.get_tables()


@jit_kernel
def add_histogram(levels: Array, classes: Array, table: Array) -> None:
    """Increment `table[levels[row], classes[row]]` for each row."""
    for row in range(len(levels)):
        # With unsigned indices, Numba omits its wraparound check for negative ones.
        table[np.uint32(levels[row]), np.uint32(classes[row])] += 1


@jit_no_refcount
def _count_planes(planes: Array, row_sets: Array, set_sizes: Array, table: Array) -> None:
    """Fill `table` from the planes of levels 1 and above. Level 0 has the remaining rows."""
    for c in range(len(set_sizes)):
        table[0, c] = set_sizes[c]
    for plane in range(len(planes)):
        count_plane_by_class(planes[plane], row_sets, table[plane + 1])
        for c in range(len(set_sizes)):
            table[0, c] -= table[plane + 1, c]


@jit_kernel
def _count_set_sizes(row_sets: Array) -> Array:
    sizes = np.empty(len(row_sets), np.int64)
    for index in range(len(row_sets)):
        sizes[index] = count_intersection(row_sets[index], row_sets[index])
    return sizes


@jit_kernel
def _count_bits(
    bits: Array, class_planes: Array, class_counts: Array, extra_planes: Array
) -> tuple[Array, Array, Array]:
    """Return the tables, the level counts and the extra tables of packed 0/1 columns."""
    tables = np.empty((len(bits), 2, len(class_counts)), np.int64)
    extra_tables = np.empty((len(bits), 2, len(extra_planes)), np.int64)
    extra_sizes = _count_set_sizes(extra_planes)
    for column in range(len(bits)):
        _count_planes(bits[column : column + 1], class_planes, class_counts, tables[column])
        _count_planes(bits[column : column + 1], extra_planes, extra_sizes, extra_tables[column])
    return tables, np.full(len(bits), 2), extra_tables


@jit_kernel
def _count_columns(
    values: Array,
    edges: Array,
    edge_counts: Array,
    small_range_levels: int,
    classes: Array,
    class_planes: Array,
    class_counts: Array,
    tables: Array,
    level_counts: Array,
    median_split_bits: Array,
    extra_planes: Array,
    extra_tables: Array,
) -> int:
    """Count the columns whose level count is 0, and return how many were skipped for lack of edges.

    Unless `small_range_levels` is 0, a column that spans at most that many integers first gets its
    edges. The outputs are as in `ContingencyTables`.
    """
    n_skipped, extra_sizes = 0, _count_set_sizes(extra_planes)
    planes = np.empty((tables.shape[1], (len(classes) + 63) // 64), np.uint64)
    levels = np.empty(0, np.uint16)  # Allocated on first use.
    for column in range(len(values)):
        if level_counts[column]:
            continue
        x, table = values[column], tables[column]
        if small_range_levels:
            edge_counts[column] = write_small_range_edges(x, small_range_levels, edges[column])
        n_edges = edge_counts[column]
        if n_edges == NO_EDGES_YET:
            n_skipped += 1
            continue
        if len(class_planes) and n_edges * len(class_counts) <= _MAX_PACKED_CELLS:
            n_planes = pack_levels(x, edges[column, :n_edges], planes)
            _count_planes(planes[:n_planes], class_planes, class_counts, table)
            level_counts[column] = n_planes + 1
        else:
            levels = levels if len(levels) else np.empty(len(x), np.uint16)
            write_levels(x, edges[column, :n_edges], levels)
            table[: n_edges + 2] = 0
            add_histogram(levels, classes, table)
            level_counts[column] = n_edges + 2
            if len(extra_planes):
                pack_levels(x, edges[column, :n_edges], planes)
        n_planes = level_counts[column] - 1
        _count_planes(planes[:n_planes], extra_planes, extra_sizes, extra_tables[column])
        if median_split_bits.shape[1]:
            edge = _find_median_edge(table[: n_edges + 1], len(x))
            pack_levels(x, edges[column, max(edge, 0) : edge + 1], planes)
            for word in range(median_split_bits.shape[1]):
                median_split_bits[column, word] = planes[0, word] if edge >= 0 else np.uint64(0)
    return n_skipped


@jit_no_refcount
def _find_median_edge(table: Array, n_rows: int) -> int:
    """Return the index of the edge with the most balanced split, or -1 if no edge splits the rows.

    `table` excludes the level of missing values, which count as below every edge.
    """
    best_edge, best_minority_count, n_above = -1, 0, 0
    for edge in range(len(table) - 2, -1, -1):
        for c in range(table.shape[1]):
            n_above += table[edge + 1, c]
        minority_count = min(n_above, n_rows - n_above)
        if minority_count > 0 and minority_count >= best_minority_count:
            best_edge, best_minority_count = edge, minority_count
    return best_edge
