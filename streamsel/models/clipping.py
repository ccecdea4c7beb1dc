"""The clipping of outliers in terms and in a regression target."""

import math

import numpy as np

from streamsel import constants
from streamsel.typing import Array


def compute_clipping_bounds(sorted_sample: Array, values: Array) -> tuple[float, float]:
    """Return the range of the finite values, without outliers.

    With w the width between the tail quantiles, a value more than w sqrt(n) / 16 beyond them holds
    a tenth of a normal column's variance. A column with such an outlier is clipped at w / 2 beyond
    them. Others are not, so that sums of their terms are exact. Nor is one with w = 0.
    """
    if len(sorted_sample):
        tail = int(constants.TAIL_FRACTION * len(sorted_sample)) + 1
        tail = min(tail, (len(sorted_sample) - 1) // 2)
        minimum, low, high, maximum = sorted_sample[[0, tail, -1 - tail, -1]].tolist()
        margin = (high - low) * max(0.5, len(sorted_sample) ** 0.5 / 16)
        if minimum < low - margin or maximum > high + margin:
            margin = (high - low) / 2
        bounds = max(low - margin, minimum), min(high + margin, maximum)
        if margin > 0 and math.isfinite(bounds[0]) and math.isfinite(bounds[1]):
            return bounds
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
