"""Plug-in mutual information and the G-test from scalar histograms, for the baseline selectors.

`columns` is always an array of non-negative integer codes of shape (n_columns, n_rows). `y` and
`condition` are codes of shape (n_rows,).
"""

import numba
import numpy as np

from streamsel.data.binning import BinningParameters, compute_bin_edges, compute_levels
from streamsel.typing import Array


def discretize_columns(X: Array, n_bins: int = 5) -> Array:
    """Return uint8 codes of shape (n_columns, n_rows), from streamsel's tie-aware quantile bins."""
    columns = np.ascontiguousarray(X.T)
    bin_edges = compute_bin_edges(columns, BinningParameters(n_bins, n_bins))
    codes = [
        compute_levels(column, bin_edges.get_column_edges(column_index))
        for column_index, column in enumerate(columns)
    ]
    return np.stack(codes).astype(np.uint8)


def combine_codes(first_codes: Array, second_codes: Array) -> Array:
    """Return the codes of the joint variable: a distinct integer for each pair of codes."""
    return first_codes.astype(np.int64) * (int(second_codes.max()) + 1) + second_codes


@numba.njit(cache=True)
def compute_mi(columns: Array, y: Array) -> Array:
    """Return the plug-in estimate of I(x; y), in nats, for each column x."""
    mi_values = np.zeros(len(columns))
    n_rows, n_y_levels = len(y), np.int64(y.max()) + 1
    for column_index, x in enumerate(columns):
        table = np.zeros((np.int64(x.max()) + 1, n_y_levels))
        for row in range(n_rows):
            table[x[row], y[row]] += 1
        x_totals, y_totals = table.sum(axis=1), table.sum(axis=0)
        for (x_level, y_level), count in np.ndenumerate(table):
            if count:
                ratio = count * n_rows / (x_totals[x_level] * y_totals[y_level])
                mi_values[column_index] += count / n_rows * np.log(ratio)
    return mi_values


def compute_cmi(columns: Array, y: Array, condition: Array) -> Array:
    """Return the plug-in estimate of I(x; y | condition), in nats, for each column x."""
    return compute_mi(columns, combine_codes(condition, y)) - compute_mi(columns, condition)


@numba.njit(cache=True)
def compute_g_statistic(
    columns: Array, level_counts: Array, column_index: int, y: Array, condition_indices: Array
) -> tuple[float, int]:
    """Compute the G statistic for the conditional independence of one column and `y`.

    Parameters
    ----------
    level_counts : int array of shape (n_columns,)
        The maximum code of each column, plus one.
    column_index : int
        The column to test.
    condition_indices : int array of shape (n_conditions,)
        The columns whose joint levels define the strata. It may be empty.

    Returns
    -------
    g_statistic : float
    degrees_of_freedom : int
        Summed over the strata, counting only the levels that occur in each stratum.
    """
    strata = np.zeros(len(y), np.int32)
    for index in condition_indices:
        for row in range(len(y)):
            strata[row] = strata[row] * level_counts[index] + columns[index, row]
    tables = np.zeros((strata.max() + 1, level_counts[column_index], y.max() + 1))
    for row in range(len(y)):
        tables[strata[row], columns[column_index, row], y[row]] += 1
    g_statistic, degrees_of_freedom = 0.0, 0
    for table in tables:
        stratum_size = table.sum()
        x_totals, y_totals = table.sum(axis=1), table.sum(axis=0)
        if stratum_size:
            degrees_of_freedom += ((x_totals > 0).sum() - 1) * ((y_totals > 0).sum() - 1)
        for x_level in range(len(x_totals)):
            for y_level in range(len(y_totals)):
                count = table[x_level, y_level]
                if count:
                    ratio = count * stratum_size / (x_totals[x_level] * y_totals[y_level])
                    g_statistic += 2 * count * np.log(ratio)
    return g_statistic, degrees_of_freedom
