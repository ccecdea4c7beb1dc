"""The directions in which a contingency table departs from independence."""

import math
from typing import NamedTuple

import numpy as np

from streamsel.jit import jit_kernel
from streamsel.stats.independence import compute_g_statistic, compute_test_statistic
from streamsel.typing import Array

_N_POWER_ITERATIONS = 12
_MIN_UNEXPLAINED_FRACTION = 0.25  # Bins make any two monotone series look equal.


class Contrast(NamedTuple):
    """Centered scores of the levels and of the classes, and their chi-square test."""

    level_scores: Array
    class_scores: Array
    statistic: float
    degrees: int


@jit_kernel
def find_contrasts(table: Array, is_ordered: bool) -> tuple[Contrast, Contrast]:
    """Return the table's test with its first canonical scores, and the test of a linear trend.

    The trend's class scores are linear too if the classes are ordered, and otherwise the best ones.
    """
    level_counts, class_counts = np.zeros(len(table)), np.zeros(table.shape[1], np.int64)
    for level in range(len(table)):
        for c in range(len(class_counts)):
            level_counts[level] += table[level, c]
            class_counts[c] += table[level, c]
    g = compute_g_statistic(table, class_counts)
    statistic, degrees = compute_test_statistic(table, class_counts, g)
    cells, class_totals = table.astype(np.float64), class_counts.astype(np.float64)
    transposed, n_rows = cells.T.copy(), level_counts.sum()
    linear_scores = _standardize_scores(np.arange(len(table)) * 1.0, level_counts)
    trend_scores, trend_degrees = np.arange(len(class_counts)) * 1.0, 1
    if not is_ordered:
        trend_scores = _average_scores(transposed, linear_scores)
        trend_degrees = max(1, int(np.count_nonzero(class_counts)) - 1)
    trend_scores = _standardize_scores(trend_scores, class_totals)
    covariance = (_average_scores(cells, trend_scores) * linear_scores * level_counts).sum()
    # Pearson's statistic overstates a sparse table, so the table's own statistic bounds it.
    explained = min(statistic, covariance**2 / n_rows) / n_rows
    trend_statistic = n_rows * explained / max(1 - explained, _MIN_UNEXPLAINED_FRACTION)
    level_scores = class_scores = 1 / (1.0 + np.arange(len(class_counts)))
    for _ in range(_N_POWER_ITERATIONS):
        level_scores = _standardize_scores(_average_scores(cells, class_scores), level_counts)
        class_scores = _standardize_scores(_average_scores(transposed, level_scores), class_totals)
    return (
        Contrast(level_scores, class_scores, statistic, degrees),
        Contrast(linear_scores, trend_scores, trend_statistic, trend_degrees),
    )


@jit_kernel
def _average_scores(cells: Array, scores: Array) -> Array:
    """Return the mean of `scores` in each row of `cells`."""
    means = np.zeros(len(cells))
    for index, counts in enumerate(cells):
        total = 1e-300
        for position, count in enumerate(counts):
            means[index] += count * scores[position]
            total += count
        means[index] /= total
    return means


@jit_kernel
def _standardize_scores(scores: Array, counts: Array) -> Array:
    total = mean = variance = 0.0
    for index, count in enumerate(counts):
        total += count
        mean += count * scores[index]
    mean /= total
    for index, count in enumerate(counts):
        variance += count * (scores[index] - mean) ** 2 / total
    return (scores - mean) / math.sqrt(variance + 1e-300)
