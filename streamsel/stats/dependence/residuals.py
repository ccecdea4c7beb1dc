"""The residuals of one float64 series given another, whose autocorrelation is then measured."""

import numpy as np

from streamsel.jit import jit_kernel
from streamsel.typing import Array


def center_by_class(values: Array, classes: Array) -> Array:
    """Return `values` less the mean of each row's class."""
    means = np.bincount(classes, values) / np.bincount(classes).clip(1)
    return np.asarray(values - means.take(classes))


@jit_kernel
def remove_linear_part(series: Array, regressor: Array) -> Array:
    """Return the residuals of the linear regression of one float64 series on another."""
    mean, regressor_mean, covariance, variance = series.mean(), regressor.mean(), 0.0, 1e-300
    for row in range(len(series)):
        covariance += (series[row] - mean) * (regressor[row] - regressor_mean)
        variance += (regressor[row] - regressor_mean) ** 2
    residuals = np.empty(len(series))
    for row in range(len(series)):
        residuals[row] = (
            series[row] - mean - covariance / variance * (regressor[row] - regressor_mean)
        )
    return residuals


@jit_kernel
def remove_piecewise_lines(scores: Array, classes: Array, positions: Array) -> Array:
    """Return the residuals of a line per class, in `positions` that are centered by class."""
    counts, means, slopes, squares = np.zeros((4, classes.max() + 1))
    for row, index in enumerate(classes):
        counts[index] += 1
        means[index] += scores[row]
        slopes[index] += scores[row] * positions[row]
        squares[index] += positions[row] ** 2
    for index in range(len(counts)):
        means[index] /= max(counts[index], 1.0)
        slopes[index] /= max(squares[index], 1e-9)
    residuals = np.empty(len(scores))
    for row, index in enumerate(classes):
        residual = scores[row] - means[index] - slopes[index] * positions[row]
        # The rounding errors of an exact function of the target are no series.
        residuals[row] = residual if abs(residual) > 1e-9 * abs(scores[row]) else 0.0
    return residuals
