"""A prefilter that avoids sorting the columns that are clearly irrelevant.

Sorting is most of the cost of screening a float column, and noise does not need exact quantiles.
So each column is first counted, on all rows, with the bin edges of a subsample.
"""

import numpy as np

from streamsel.data.binning import NO_EDGES_YET, BinningParameters, fill_edges_by_sorting
from streamsel.jit import jit_kernel
from streamsel.stats.contingency import TableBuilder
from streamsel.stats.independence import compute_g_statistic, compute_p_value
from streamsel.typing import Array

PREFILTER_MIN_ROWS = 4000
PREFILTER_P_VALUE = 0.15
_SUBSAMPLE_ROWS = 400
_MAX_BIN_IMBALANCE = 0.5  # The largest relative deviation of a bin count from the mean.


def count_irrelevant_columns(builder: TableBuilder) -> None:
    """Give subsample bin edges and tables to the columns that pass as irrelevant with them.

    A column passes if the subsample has more than `max_levels` distinct values and gives it `bins`
    bins, their counts are within 50% of the mean, and its p-value is at least `PREFILTER_P_VALUE`.
    The other columns remain without edges. Blocks with fewer than `PREFILTER_MIN_ROWS` rows are
    left unchanged.
    """
    block, n_bins = builder.block, builder.binning.bins
    if block.n_rows < PREFILTER_MIN_ROWS:
        return
    stride = block.n_rows // _SUBSAMPLE_ROWS
    subsample = block.values[:, ::stride]
    columns = fill_edges_by_sorting(subsample, BinningParameters(n_bins, n_bins), builder.bin_edges)
    edge_counts = builder.bin_edges.edge_counts
    edge_counts[columns[edge_counts[columns] != n_bins - 1]] = NO_EDGES_YET
    max_levels = builder.binning.max_levels
    _invalidate_discrete_columns(block.values, stride, columns, max_levels, edge_counts)
    builder.count_binned_columns()
    _invalidate_sampled_edges(
        columns, builder.tables, builder.target.class_counts, builder.level_counts, edge_counts
    )


@jit_kernel
def _invalidate_discrete_columns(
    values: Array, stride: int, columns: Array, max_levels: int, edge_counts: Array
) -> None:
    """Discard the edges of each column whose subsample has at most `max_levels` values.

    Such a column may get one level per value, and quantile bins would hide an effect that
    alternates between adjacent values.
    """
    distinct_values = np.empty(max_levels + 1, values.dtype)
    for column in columns:
        if edge_counts[column] == NO_EDGES_YET:
            continue
        n_distinct = 0
        for row in range(0, values.shape[1], stride):
            value = values[column, row]
            is_new = value == value  # False for NaN.
            for index in range(n_distinct):
                is_new &= distinct_values[index] != value
            distinct_values[n_distinct] = value
            n_distinct += is_new
            if n_distinct > max_levels:
                break
        if n_distinct <= max_levels:
            edge_counts[column] = NO_EDGES_YET


@jit_kernel
def _invalidate_sampled_edges(
    columns: Array, tables: Array, class_counts: Array, level_counts: Array, edge_counts: Array
) -> None:
    """Discard the edges and the table of each column with imbalanced bins or a small p-value."""
    for column in columns:
        if not level_counts[column]:
            continue
        table = tables[column, : level_counts[column]]
        bins = table[: edge_counts[column] + 1]  # Without the level of missing values.
        mean_count, is_imbalanced = bins.sum() / len(bins), False
        for level in range(len(bins)):
            is_imbalanced |= abs(bins[level].sum() - mean_count) > _MAX_BIN_IMBALANCE * mean_count
        g = compute_g_statistic(table, class_counts)
        if is_imbalanced or compute_p_value(table, class_counts, g) < PREFILTER_P_VALUE:
            level_counts[column], edge_counts[column] = 0, NO_EDGES_YET
