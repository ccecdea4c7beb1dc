"""Tests of independence for (levels, classes) contingency tables.

Plug-in mutual information is biased upwards, and the chi-square approximation of G fails where
cells have few rows: rare classes, sparse columns and conditional tables. Both are corrected here.
"""

import math
from typing import NamedTuple

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.stats.chi_square import compute_chi2_sf
from streamsel.typing import Array

_LOOKUP_SIZE = 4096
_X_LOG_X = np.arange(_LOOKUP_SIZE) * np.log(np.arange(_LOOKUP_SIZE).clip(1))
_LOG_FACTORIAL = np.array([math.lgamma(n + 1) for n in range(_LOOKUP_SIZE)])
_BIAS_RESOLUTION = 32  # Lookup entries per unit of expected count.
_BIAS_MAX_EXPECTED_COUNT = 32  # From here on, a cell's bias is replaced by its limit, 1.


class GStatistic(NamedTuple):
    """The likelihood-ratio statistic of one table."""

    value: float
    """G = 2 sum(observed * ln(observed / expected)): 2 ln(2) n_rows times the MI in bits."""
    null_mean: float
    """The expectation of G under independence. It tends to the degrees of freedom."""


class IndependenceTests(NamedTuple):
    """The results for several tables, as float64 arrays of shape (n_tables,)."""

    bits: Array
    """Bias-corrected mutual information: (G - null mean) / (2 ln(2) n_rows). It can be negative."""
    p_values: Array


def _tabulate_cell_bias() -> Array:
    """Tabulate E[2 o ln(o / e)] for o ~ Poisson(e): a cell's term of G under independence."""
    n_entries = _BIAS_RESOLUTION * _BIAS_MAX_EXPECTED_COUNT
    expected = (np.arange(n_entries)[:, None] + 0.5) / _BIAS_RESOLUTION
    observed = np.arange(3 * _BIAS_MAX_EXPECTED_COUNT)[None, :]  # The tail beyond is negligible.
    log_probabilities = observed * np.log(expected) - expected - _LOG_FACTORIAL[observed]
    terms = 2 * (_X_LOG_X[observed] - observed * np.log(expected))
    return np.asarray((np.exp(log_probabilities) * terms).sum(axis=1))


def _tabulate_stirling_remainder() -> Array:
    """Tabulate 2 (ln n! - n ln n + n) - ln(2 pi), which tends to ln n."""
    n = np.arange(_LOOKUP_SIZE)
    return np.asarray(2 * (_LOG_FACTORIAL - _X_LOG_X + n) - math.log(2 * math.pi))


_CELL_BIAS = _tabulate_cell_bias()
_STIRLING_REMAINDER = _tabulate_stirling_remainder()


@jit_no_refcount
def _get_x_log_x(count: int) -> float:
    return float(_X_LOG_X[count]) if count < _LOOKUP_SIZE else count * math.log(count)


@jit_no_refcount
def _get_stirling_remainder(count: int) -> float:
    return float(_STIRLING_REMAINDER[count]) if count < _LOOKUP_SIZE else math.log(count)


@jit_no_refcount
def _get_cell_bias(expected_count: float) -> float:
    if expected_count < _BIAS_MAX_EXPECTED_COUNT:
        return float(_CELL_BIAS[int(expected_count * _BIAS_RESOLUTION)])
    return 1.0


@jit_no_refcount
def compute_g_statistic(table: Array, class_counts: Array) -> GStatistic:
    """Compute G and its null mean. Both are 0 if fewer than two levels have rows.

    With b the Poisson bias of a cell, p_c the frequency of class c and n_l the count of level l,
    the null mean is sum_c (1 - p_c) * (sum_l b(n_l * p_c) - b(n_rows * p_c)).

    Parameters
    ----------
    table : int64 array of shape (n_levels, n_classes)
    class_counts : int64 array of shape (n_classes,)
        The column sums of `table`. They may be 0.
    """
    n_rows = 0
    half_g = 0.0
    for class_total in class_counts:
        n_rows += class_total
        half_g -= _get_x_log_x(class_total)
    if n_rows == 0:
        return GStatistic(0.0, 0.0)
    null_mean = 0.0
    row_weight = 1.0 / n_rows
    for class_total in class_counts:
        frequency = class_total * row_weight
        null_mean -= (1.0 - frequency) * _get_cell_bias(class_total) * (class_total > 0)
    for level in range(len(table)):
        level_total = 0
        for c in range(len(class_counts)):
            level_total += table[level, c]
            half_g += _get_x_log_x(table[level, c])
        if level_total == n_rows:
            return GStatistic(0.0, 0.0)
        half_g -= _get_x_log_x(level_total)
        if level_total:
            for class_total in class_counts:
                frequency = class_total * row_weight
                bias = _get_cell_bias(level_total * frequency)
                null_mean += (1.0 - frequency) * bias * (class_total > 0)
    return GStatistic(max(2.0 * (half_g + _get_x_log_x(n_rows)), 0.0), max(null_mean, 0.0))


@jit_no_refcount
def compute_p_value(table: Array, class_counts: Array, g: GStatistic) -> float:
    """Return the p-value of independence. `g` is `compute_g_statistic(table, class_counts)`."""
    statistic, degrees = compute_test_statistic(table, class_counts, g)
    return compute_chi2_sf(statistic, float(degrees))


@jit_no_refcount
def compute_test_statistic(table: Array, class_counts: Array, g: GStatistic) -> tuple[float, int]:
    """Return a chi-square statistic and its degrees of freedom.

    The statistic is the smaller of Freeman and Halton's and of G, scaled down if its null mean
    exceeds the degrees of freedom. They are anti-conservative on different sparse tables.
    """
    adjustment, degrees = _compute_freeman_halton_adjustment(table, class_counts)
    return min(g.value + adjustment, g.value * degrees / max(g.null_mean, degrees, 1.0)), degrees


@jit_no_refcount
def _compute_freeman_halton_adjustment(table: Array, class_counts: Array) -> tuple[float, int]:
    """Return the Freeman-Halton statistic minus G, and the degrees of freedom.

    That statistic derives from the table's hypergeometric probability. Unlike G, it does not
    overstate the evidence of a rare level whose rows are all in one class.
    """
    n_rows = n_classes = n_levels = 0
    for class_total in class_counts:
        n_rows += class_total
        n_classes += class_total > 0
    adjustment = _get_stirling_remainder(n_rows)
    for level in range(len(table)):
        level_total = 0
        for c in range(len(class_counts)):
            level_total += table[level, c]
        if level_total:
            n_levels += 1
            remainder = _get_stirling_remainder(level_total)
            adjustment -= remainder + (n_classes - 1) * math.log(level_total)
            for c in range(len(class_counts)):
                if class_counts[c]:
                    adjustment += _get_stirling_remainder(table[level, c])
    for class_total in class_counts:
        if class_total:
            remainder = _get_stirling_remainder(class_total)
            adjustment -= remainder + (n_levels - 1) * math.log(class_total)
    adjustment += (n_levels * n_classes - 1) * math.log(n_rows)
    return adjustment, (n_levels - 1) * (n_classes - 1)


@jit_kernel
def compute_independence_tests(tables: Array, level_counts: Array) -> IndependenceTests:
    """Compute the bias-corrected mutual information and the p-value of each table.

    Parameters
    ----------
    tables : int64 array of shape (n_tables, max_levels, n_classes)
        At least one table. All have the same class counts.
    level_counts : int64 array of shape (n_tables,)
        Table `i` is `tables[i, : level_counts[i]]`.
    """
    class_counts = np.zeros(tables.shape[2], np.int64)
    for level in range(level_counts[0]):
        for c in range(len(class_counts)):
            class_counts[c] += tables[0, level, c]
    g_per_bit = 2 * math.log(2) * class_counts.sum()
    bits, p_values = np.empty(len(tables)), np.empty(len(tables))
    for index in range(len(tables)):
        table = tables[index, : level_counts[index]]
        g = compute_g_statistic(table, class_counts)
        bits[index] = (g.value - g.null_mean) / g_per_bit
        p_values[index] = compute_p_value(table, class_counts, g)
    return IndependenceTests(bits, p_values)


def compute_table_bits(levels: Array, classes: Array) -> float:
    """Return the bias-corrected mutual information of two columns of non-negative integers."""
    n_levels, n_classes = int(levels.max()) + 1, int(classes.max()) + 1
    cells = np.bincount(levels.astype(np.int64) * n_classes + classes, None, n_levels * n_classes)
    tables = cells.reshape(1, n_levels, n_classes)
    return float(compute_independence_tests(tables, np.array([n_levels])).bits[0])
