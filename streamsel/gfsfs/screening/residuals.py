"""The residual test, which finds columns that matter only given the selection.

A row with a large residual is in one of four cells, by the sign of its residual and by whether its
prediction is above the mean. Popcounts of a column's levels in these cells test whether the
residuals' mean, their slope along the prediction or their spread depends on the column.
"""

import numpy as np

from streamsel import constants
from streamsel.data.blocks import pack_bits
from streamsel.jit import jit_kernel
from streamsel.models.objective import project_on_principal_axis
from streamsel.stats.chi_square import compute_excess_z_score
from streamsel.typing import Array

NO_Z_SCORE = -10.0

_N_POWER_ITERATIONS = 8
# The value of each cell in the contrasts for the mean, the slope and the spread. Other rows have 0.
_CONTRASTS = np.array([[1.0, 1, -1, -1], [1, -1, -1, 1], [1, 1, 1, 1]])
N_CONTRASTS = len(_CONTRASTS)


def build_residual_planes(
    residuals: Array, predictions: Array, rows: Array | None, n_rows: int
) -> Array:
    """Return the bit planes of the four cells, of shape (4 * n_axes, n_words).

    Parameters
    ----------
    residuals, predictions : float32 array of shape (n_outputs, n_model_rows)
        Several outputs are projected on the first principal axis of each of the two arrays.
    rows : int array of shape (n_model_rows,), or None
        The indices of these rows among all `n_rows`. None means all.
    """
    planes = []
    for vectors in (residuals, predictions)[: len(residuals)]:
        axis = 1 / np.arange(1.0, len(residuals) + 1)
        project_on_principal_axis(vectors, axis, _N_POWER_ITERATIONS)
        axis_residuals = project_on_principal_axis(residuals, axis, 0)
        axis_predictions = project_on_principal_axis(predictions, axis, 0)
        planes.append(_build_cells(axis_residuals, axis_predictions, rows, n_rows))
    return np.concatenate(planes)


def _build_cells(residuals: Array, predictions: Array, rows: Array | None, n_rows: int) -> Array:
    threshold = constants.RESIDUAL_THRESHOLD * residuals.std()
    is_high = predictions > predictions.mean()
    is_positive, is_negative = residuals > threshold, residuals < -threshold
    cells = np.zeros((4, n_rows), bool)
    cells[:, slice(None) if rows is None else rows] = (
        is_positive & is_high,
        is_positive & ~is_high,
        is_negative & is_high,
        is_negative & ~is_high,
    )
    return pack_bits(cells)


@jit_kernel
def write_residual_z_scores(
    residual_tables: Array, tables: Array, level_counts: Array, z_scores: Array
) -> None:
    """Raise `z_scores` to each column's largest chi-square statistic of the three contrasts.

    With v the centered contrast, the statistic is sum_l (sum of v in level l)**2 / V_l, where V_l
    is the larger of the level's sum of v**2 and its expectation. The first keeps a level of a few
    rows from being significant. The Wilson-Hilferty transformation converts it to a z-score.

    Parameters
    ----------
    residual_tables : int64 array of shape (n_columns, max_levels, 4)
    tables, level_counts
        As in `ContingencyTables`.
    """
    n_rows, cell_totals = tables[0, : level_counts[0]].sum(), np.zeros(4)
    for level in range(level_counts[0]):
        for cell in range(4):
            cell_totals[cell] += residual_tables[0, level, cell]
    large_fraction, means = cell_totals.sum() / n_rows, np.zeros(N_CONTRASTS)
    for contrast in range(N_CONTRASTS):
        for cell in range(4):
            means[contrast] += _CONTRASTS[contrast, cell] * cell_totals[cell] / n_rows
    statistics = np.empty(N_CONTRASTS)
    for column in range(len(tables)):
        statistics[:], degrees = 0.0, -1
        for level in range(level_counts[column]):
            level_rows = n_large = 0
            for class_index in range(tables.shape[2]):
                level_rows += tables[column, level, class_index]
            for cell in range(4):
                n_large += residual_tables[column, level, cell]
            degrees += level_rows > 0
            for contrast in range(N_CONTRASTS):
                total, mean = 0.0, means[contrast]
                for cell in range(4):
                    total += _CONTRASTS[contrast, cell] * residual_tables[column, level, cell]
                observed = n_large - 2 * mean * total + level_rows * mean**2
                variance = max(observed, level_rows * (large_fraction - mean**2), 1e-9)
                statistics[contrast] += (total - level_rows * mean) ** 2 / variance
        if degrees > 0:
            statistic = max(statistics[0], statistics[1], statistics[2])
            z_score = compute_excess_z_score(statistic / degrees, degrees)
            z_scores[column] = max(z_scores[column], z_score)
