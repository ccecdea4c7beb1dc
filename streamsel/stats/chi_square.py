"""The chi-square survival function for kernels, which Numba cannot cache if they call SciPy."""

import math

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount

_MAX_FINITE_SUM_DEGREES = 64
_MAX_EXPONENT = 700  # exp(-x) underflows slightly above this.
_RELATIVE_TOLERANCE = 1e-15


@jit_no_refcount
def compute_chi2_sf(statistic: float, degrees: float) -> float:
    """Return P(X >= statistic) for a chi-square X with `degrees` degrees of freedom.

    This is the regularized upper incomplete gamma function Q(degrees / 2, statistic / 2).
    `degrees` may be fractional. The result is 1 if either argument is not positive.
    """
    a, x = degrees / 2, statistic / 2
    if a <= 0 or x <= 0:
        return 1.0
    if degrees <= _MAX_FINITE_SUM_DEGREES and degrees == math.floor(degrees) and x < _MAX_EXPONENT:
        # For integer degrees, Q is a finite sum of Poisson terms, plus erfc if they are odd.
        order = a - math.floor(a)
        tail = math.erfc(math.sqrt(x)) if order else 0.0
        term = math.exp(-x) * (2 * math.sqrt(x / math.pi) if order else 1.0)
        while order < a:
            tail += term
            order += 1
            term *= x / order
        return min(tail, 1.0)
    scale = math.exp(a * math.log(x) - x - math.lgamma(a))
    if x < a + 1:  # The power series of the lower tail.
        total = term = 1 / a
        while term > _RELATIVE_TOLERANCE * total:
            a += 1
            term *= x / a
            total += term
        return max(0.0, 1 - scale * total)
    # Legendre's continued fraction, as a sum of the differences between its convergents.
    denominator = x + 1 - a
    total = term = ratio = 1 / denominator
    step = 0
    while abs(term) > _RELATIVE_TOLERANCE * total:
        step += 1
        denominator += 2
        ratio = 1 / (denominator - step * (step - a) * ratio)
        term *= denominator * ratio - 1
        total += term
    return scale * total


@jit_no_refcount
def compute_excess_z_score(ratio: float, degrees: float) -> float:
    """Return the Wilson-Hilferty z-score of a chi-square statistic that is `ratio * degrees`."""
    spread = 2 / (9 * degrees)
    return float((np.cbrt(ratio) - 1 + spread) / np.sqrt(spread))


@jit_kernel
def compute_chi2_isf(p_value: float, degrees: float) -> float:
    """Return the statistic at which `compute_chi2_sf` equals `p_value`, by bisection."""
    low, high = 0.0, 2 * (degrees + _MAX_EXPONENT)
    while high - low > 1e-9:
        middle = (low + high) / 2
        if compute_chi2_sf(middle, degrees) > p_value:
            low = middle
        else:
            high = middle
    return high
