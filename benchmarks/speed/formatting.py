"""Table cells for durations and ratios. NaN stands for a baseline that did not run."""

import math


def format_milliseconds(seconds: float) -> str:
    """Format a duration in milliseconds, or as "absent" for NaN."""
    return "absent" if math.isnan(seconds) else f"{1000 * seconds:,.1f}"


def format_ratio(numerator: float, denominator: float) -> str:
    """Format a ratio as in "2.5x", or as an empty cell if either value is NaN."""
    ratio = numerator / denominator
    return "" if math.isnan(ratio) else f"{ratio:.1f}x"
