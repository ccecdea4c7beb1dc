"""The design effect, its cluster-robust estimate, and the p-value of a corrected statistic."""

import math
from typing import NamedTuple

import numpy as np

from streamsel.jit import jit_kernel
from streamsel.stats.chi_square import compute_chi2_sf
from streamsel.typing import Array

_MIN_DEGREES = 0.5
_MAX_UNBALANCED_FRACTION = 0.7
_MAX_FRACTION_STEPS = 10_000
_RELATIVE_TOLERANCE = 1e-12


class DesignEffect(NamedTuple):
    """A statistic's variance over that with independent rows, and the degrees of its estimate."""

    ratio: float
    degrees: float

    def compute_p_value(self, statistic: float, degrees: int) -> float:
        """Correct a chi-square statistic as Rao and Scott do, and refer it to F."""
        return compute_f_sf(statistic / self.ratio, float(degrees), max(self.degrees, _MIN_DEGREES))


INDEPENDENT = DesignEffect(1.0, math.inf)


@jit_kernel
def compute_f_sf(statistic: float, degrees: float, denominator_degrees: float) -> float:
    """Return P(degrees * F >= statistic). With infinite `denominator_degrees` it is chi-square's.

    This is the regularized incomplete beta function, from its continued fraction by Lentz's method.
    """
    if statistic <= 0 or denominator_degrees == np.inf:
        return compute_chi2_sf(statistic, degrees)
    a, b = denominator_degrees / 2, degrees / 2
    x, y = 1 / (1 + statistic / denominator_degrees), 1 / (1 + denominator_degrees / statistic)
    is_reflected = x > (a + 1) / (a + b + 2)
    if is_reflected:
        a, b, x, y = b, a, y, x
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    result = math.exp(a * np.log(x) + b * np.log(y) - log_beta) / a
    numerator_ratio, denominator_ratio = 1.0, 0.0
    for step in range(1, _MAX_FRACTION_STEPS):
        m = step // 2
        coefficient = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        coefficient *= x / ((a + step - 1) * (a + step))
        denominator_ratio = 1 / (1 + coefficient * denominator_ratio)
        numerator_ratio = 1 + coefficient / numerator_ratio
        result /= numerator_ratio * denominator_ratio
        if abs(numerator_ratio * denominator_ratio - 1) < _RELATIVE_TOLERANCE:
            break
    return 1 - result if is_reflected else result


class Clusters(NamedTuple):
    """Groups of rows: each row's index, each group's fraction of the weight, and the Kish count."""

    groups: Array
    fractions: Array
    effective_count: float

    @classmethod
    def from_groups(cls, groups: Array, weights: Array | None) -> Clusters:
        """Measure the int32 `groups`."""
        totals = np.bincount(groups, weights)
        fractions = totals / totals.sum()
        return cls(groups, fractions, float(1 / np.square(fractions).sum()))

    def estimate_design_effect(self, scores: Array, response: Array) -> DesignEffect:
        """Return the design effect of the sum of the products of two centered float64 series.

        It is the larger of two estimates. The sandwich estimate compares the variance of the
        groups' sums with that of the rows. It is too low if a sparse column happens to miss the
        large groups, which Moulton's, from the column's intraclass correlation, allows for.
        """
        ratios = _compute_variance_ratios(scores, response, self.groups, self.fractions)
        return DesignEffect(max(1.0, *ratios), self.effective_count - 1)

    @property
    def is_unbalanced(self) -> bool:
        """Whether the groups are so unequal that `test_group_means` can have more power."""
        return self.effective_count < _MAX_UNBALANCED_FRACTION * len(self.fractions)

    def test_group_means(self, scores: Array, response: Array, degrees: int) -> float:
        """Return the p-value of the correlation of the groups' means, which count equally.

        `degrees` parameters were fitted to obtain the two series.
        """
        n_groups = len(self.fractions)
        statistic = _compute_group_mean_statistic(scores, response, self.groups, n_groups)
        effect = DesignEffect(n_groups / max(1, n_groups - 2), n_groups - 2.0)
        return effect.compute_p_value(statistic, degrees)


@jit_kernel
def _compute_group_mean_statistic(
    scores: Array, response: Array, groups: Array, n_groups: int
) -> float:
    left, right, sizes = np.zeros((3, n_groups))
    for row, group in enumerate(groups):
        left[group] += scores[row]
        right[group] += response[row]
        sizes[group] += 1
    for group, size in enumerate(sizes):
        left[group], right[group] = left[group] / size, right[group] / size
    left_mean, right_mean = left.mean(), right.mean()
    total = product_squares = left_squares = right_squares = 0.0
    for group in range(n_groups):
        a, b = left[group] - left_mean, right[group] - right_mean
        total, product_squares = total + a * b, product_squares + (a * b) ** 2
        left_squares, right_squares = left_squares + a**2, right_squares + b**2
    # The larger of the sandwich variance and the usual one, as in `estimate_design_effect`.
    variance = max(product_squares, left_squares * right_squares / n_groups) - total**2 / n_groups
    return total**2 / max(variance, 1e-9)


@jit_kernel
def _compute_variance_ratios(
    scores: Array, response: Array, groups: Array, fractions: Array
) -> tuple[float, float]:
    sums = np.zeros((len(fractions), 4))  # Of the products, the scores, the response and the rows.
    total = product_squares = score_squares = response_squares = 1e-300
    for row, group in enumerate(groups):
        score, value = scores[row], response[row]
        sums[group, 0] += score * value
        sums[group, 1] += score
        sums[group, 2] += value
        sums[group, 3] += 1
        total, product_squares = total + score * value, product_squares + (score * value) ** 2
        score_squares, response_squares = score_squares + score**2, response_squares + value**2
    group_variance, within_squares, response_variance, n_within = (
        0.0,
        score_squares,
        0.0,
        len(groups),
    )
    for group, fraction in enumerate(fractions):
        # A group's leverage is its fraction, by which centering shrinks its variance.
        group_variance += (sums[group, 0] - fraction * total) ** 2 / max(1 - fraction, 1e-9)
        within_squares -= sums[group, 1] ** 2 / max(sums[group, 3], 1.0)
        response_variance += sums[group, 2] ** 2
        n_within -= sums[group, 3] > 0
    # The floors keep the rounding errors of a constant from giving any ratio.
    row_variance = max(product_squares - total**2 / len(groups), 1e-9 * product_squares)
    residual_squares = max(score_squares - total**2 / response_squares, 1e-9 * score_squares)
    correlation = 1 - within_squares / max(n_within, 1) / (residual_squares / len(groups))
    excess = max(0.0, response_variance / response_squares - 1)
    return group_variance / row_variance, 1 + min(correlation, 1.0) * excess
