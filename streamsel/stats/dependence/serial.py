"""Serial dependence: adjacent rows that are correlated, as in a time series or a sorted panel."""

from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.jit import jit_kernel
from streamsel.stats.chi_square import compute_excess_z_score
from streamsel.stats.dependence.design_effect import DesignEffect, compute_f_sf
from streamsel.typing import Array

_MIN_BLOCKS = 16
_BLOCKS_PER_DEGREE = 1.5  # More than 1, because the correlation of the blocks is estimated too.
_SCALE_GROWTH = 4
_MAX_AUTOCORRELATION = 0.95
_STRONG_AUTOCORRELATION = 0.5
_MIN_STRONG_Z = 1.9  # Four pairs of adjacent rows, as one subject gives a sparse column.
# Each value of a stationary series enters two differences, which have a correlation of -1/2.
_MIN_DIFFERENCE_EFFECT = 1.5


class Autocorrelation(NamedTuple):
    """The serial dependence of one series.

    Attributes
    ----------
    variance_ratio : float
        Its long-run variance over its variance.
    degrees : float
        The degrees of freedom of that estimate.
    lag_one : float
        The correlation of adjacent rows.
    block_length : int
        The number of rows whose sums gave the estimate, or 0 if there is no significant dependence.
    """

    variance_ratio: float
    degrees: float
    lag_one: float
    block_length: int


type AutocorrelationPair = tuple[Autocorrelation, Autocorrelation]


def measure_autocorrelation(
    series: Array, n_parameters: int = 0, max_length: int = 0
) -> Autocorrelation | None:
    """Return the dependence of a centered float64 series, or None unless it is significant.

    For residuals, each of the `n_parameters` that were fitted takes one effective block. Unless
    `max_length` is 0, dependence over more than about twice that many rows is ignored.
    """
    result = _measure_autocorrelation(series, constants.MIN_DEPENDENCE_Z, max_length)
    degrees = result.degrees - n_parameters / _BLOCKS_PER_DEGREE
    return result._replace(degrees=degrees) if result.block_length else None


def normalize_series(values: Array) -> Array:
    """Return float64 values of magnitude at most 1, in which any that is not finite is the mean."""
    series = values.astype(np.float64)
    is_finite = np.isfinite(series)
    series /= np.abs(series).max(where=is_finite, initial=1e-300)
    return series if is_finite.all() else np.where(is_finite, series, series.mean(where=is_finite))


def bound_design_effect(series: Autocorrelation, other: Autocorrelation) -> DesignEffect:
    """Bound the design effect of the products of two series, by the long-run variance of one.

    The bound holds even if both change at the same rows, as in a panel, where Bartlett's formula is
    too low. No two rows of `other` are correlated by more than twice its `lag_one`.
    """
    ratio = 1 + (series.variance_ratio - 1) * min(1.0, 2 * abs(other.lag_one))
    return DesignEffect(ratio, series.degrees)


@jit_kernel
def _measure_autocorrelation(series: Array, min_z_score: float, max_length: int) -> Autocorrelation:
    """Sum blocks of 1, 2, 4, ... rows, and use the length after the last with correlated sums.

    The remaining correlation r of adjacent sums multiplies their variance by (1 + r) / (1 - r).
    """
    sums, squares = series.copy(), series * series
    result, lag_one, was_correlated = Autocorrelation(1.0, np.inf, 0.0, 0), 0.0, False
    n_blocks, block_length = len(series), 1
    while n_blocks >= _MIN_BLOCKS and not 0 < max_length < block_length:
        covariance = variance = row_variance = square_sum = neighbor_sum = 1e-300
        for block in range(n_blocks):
            variance += sums[block] ** 2
            row_variance += squares[block]
            square_sum += squares[block] ** 2
            if block:
                covariance += sums[block] * sums[block - 1]
                neighbor_sum += squares[block] * squares[block - 1]
        ratio, correlation = variance / row_variance, covariance / variance
        z_score = covariance / (ratio * np.sqrt(neighbor_sum))
        if block_length == 1:
            # Two series that both alternate have positively correlated products.
            lag_one, correlation, z_score = correlation, abs(correlation), abs(z_score)
            min_z = _MIN_STRONG_Z if correlation > _STRONG_AUTOCORRELATION else min_z_score
            is_correlated = z_score > min_z and correlation * np.sqrt(n_blocks) > min_z_score
        else:
            is_correlated = z_score > min_z_score
        n_effective = row_variance**2 / square_sum
        is_larger = compute_excess_z_score(ratio / result.variance_ratio, n_effective) > min_z_score
        if is_correlated or is_larger or (was_correlated and lag_one > 0):
            correlation = min(
                correlation + 2 / n_blocks, 1 / 3 if max_length else _MAX_AUTOCORRELATION
            )
            inflation = max(1.0, (1 + correlation) / (1 - correlation))
            degrees = n_effective / inflation / _BLOCKS_PER_DEGREE
            result = Autocorrelation(max(1.0, ratio * inflation), degrees, lag_one, block_length)
        was_correlated, n_blocks, block_length = is_correlated, n_blocks // 2, 2 * block_length
        for block in range(n_blocks):
            sums[block] = sums[2 * block] + sums[2 * block + 1]
            squares[block] = squares[2 * block] + squares[2 * block + 1]
    return result


@jit_kernel
def compute_difference_p_value(
    left: Array, right: Array, weights: Array, degrees: float, min_z_score: float
) -> float:
    """Test whether two series change together. This stays valid for trends and random walks.

    For blocks of 1, 4, 16, ... rows, the differences between adjacent block means of one are
    regressed on those of the other. The p-value has a Bonferroni correction.

    Parameters
    ----------
    left, right : float64 array of shape (n_rows,)
    weights : float64 array of shape (n_rows,), or empty
    degrees : float
        The number of parameters that were fitted to obtain the two series.
    """
    min_p_value, n_tests, block_length = 1.0, 0, 1
    while len(left) // block_length > _MIN_BLOCKS * min(block_length, _SCALE_GROWTH):
        n_blocks = len(left) // block_length
        blocks = np.zeros((3, n_blocks))
        for block in range(n_blocks):
            for row in range(block * block_length, (block + 1) * block_length):
                blocks[0, block] += left[row]
                blocks[1, block] += right[row]
                blocks[2, block] += weights[row] if len(weights) else 1.0
        steps = np.empty((2, n_blocks - 1))
        for series in range(2):
            drift = (blocks[series, -1] - blocks[series, 0]) / (n_blocks - 1)
            for block in range(n_blocks - 1):
                weight = np.sqrt(min(blocks[2, block], blocks[2, block + 1]))
                steps[series, block] = (
                    blocks[series, block + 1] - blocks[series, block] - drift
                ) * weight
        min_p_value = min(min_p_value, _test_slope(steps[0], steps[1], degrees, min_z_score))
        n_tests, block_length = n_tests + 1, block_length * _SCALE_GROWTH
    return min(1.0, min_p_value * max(1, n_tests))


@jit_kernel
def _test_slope(left: Array, right: Array, degrees: float, min_z_score: float) -> float:
    """Return the p-value of the regression of `left` on `right`, with a robust variance."""
    total = right_squares = right_fourths = 1e-300
    for index in range(len(left)):
        total += left[index] * right[index]
        right_squares += right[index] ** 2
        right_fourths += right[index] ** 4
    residuals = left - total / right_squares * right
    variance = residual_squares = 1e-300
    for index in range(len(left)):
        # The jackknife's correction for a row's leverage.
        leverage = min(right[index] ** 2 / right_squares, 0.9)
        variance += (residuals[index] * right[index] / (1 - leverage)) ** 2
        residual_squares += residuals[index] ** 2
    variance = max(variance, right_squares * residual_squares / len(left))
    ratio, n_changes = _MIN_DIFFERENCE_EFFECT, right_squares**2 / right_fourths - 1
    first = _measure_autocorrelation(residuals, min_z_score, 0)
    second = _measure_autocorrelation(right, min_z_score, 0)
    if first.lag_one > 0 and second.lag_one > 0:  # The differences of smooth series persist.
        lower = first if first.variance_ratio < second.variance_ratio else second
        ratio, n_changes = max(ratio, lower.variance_ratio), min(n_changes, lower.degrees)
    return compute_f_sf(total**2 / (variance * ratio), degrees, max(0.5, n_changes))
