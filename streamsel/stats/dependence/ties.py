"""Repeated values: rows that share a value of a column may be rows of one subject.

If they are, the target differs between neighboring values by more than independent rows allow.
"""

import math
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.stats.dependence.design_effect import DesignEffect
from streamsel.typing import Array

MIN_SAMPLE_TIES = 8
_SAMPLE_ROWS_PER_ROOT = 16  # If every row occurs twice, a sample of 16 sqrt(n) has 128 ties.
# Integers with a smaller range than either bound are codes or counts, which repeat by chance.
_MAX_CODE_RANGE = 255  # So that columns of one byte need not be read.
_MIN_ROWS_PER_CODE = 16
_GROUPS_PER_SEGMENT = 8
_MAX_SEGMENTS = 64
_MAX_PAIRS_PER_VALUE = 8
_MIN_CORRELATION = 0.25  # Below this, the values have irregular effects in independent rows.


class TieGroups(NamedTuple):
    """The rows of each distinct value. Adjacent values form segments, with a line fitted to each.

    Attributes
    ----------
    groups : int32 array of shape (n_rows,)
    segments : int array of shape (n_groups,)
    positions : float array of shape (n_groups,)
        The rank of the value, standardized over the rows of its segment.
    sizes, leverages : float array of shape (n_groups,)
    """

    groups: Array
    segments: Array
    positions: Array
    sizes: Array
    leverages: Array

    def estimate_design_effect(self, response: Array) -> DesignEffect | None:
        """Return the overdispersion of the groups' sums around the lines, if it is significant."""
        result = _Overdispersion(
            *_measure_overdispersion(*self, response, constants.MIN_DETECTED_GROUPS)
        )
        if result.z_score > constants.MIN_DEPENDENCE_Z and result.correlation > _MIN_CORRELATION:
            return DesignEffect(result.ratio, result.degrees)
        return None


class _Overdispersion(NamedTuple):
    """A variance ratio, and the intraclass correlation in which all groups count equally."""

    ratio: float
    degrees: float
    correlation: float
    z_score: float


def count_sample_rows(n_rows: int) -> int:
    """Return the size of a random sample in which repeated rows show."""
    return min(n_rows, int(_SAMPLE_ROWS_PER_ROOT * math.sqrt(n_rows)))


def find_tie_groups(values: Array) -> TieGroups | None:
    """Group the rows of a column that `find_tied_columns` returned. None if it has few values."""
    values = np.add(values, 0.0, dtype=np.float64)  # Turns -0.0 into 0.0.
    groups, first_rows = number_keys(values.view(np.uint64))
    if len(first_rows) < constants.MIN_DETECTED_GROUPS:
        return None
    order = np.argsort(values[first_rows])
    # Numba is slow to convert a named tuple, so the kernels take and return plain ones.
    return TieGroups(groups, *_build_segments(groups, order, constants.MIN_DETECTED_GROUPS))


@jit_no_refcount
def hash_key(key: np.uint64) -> np.uint64:
    """Mix the bits of `key`, by the finalizer of SplitMix64."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@jit_kernel
def number_keys(keys: Array) -> tuple[Array, Array]:
    """Return int32 indices of the distinct uint64 `keys` by first appearance, and those rows."""
    mask = 1
    while mask < 2 * len(keys):
        mask = 2 * mask + 1
    table, first_rows = np.zeros(mask + 1, np.int32), np.empty(len(keys), np.int32)
    numbers, n_distinct = np.empty(len(keys), np.int32), 0
    for row, key in enumerate(keys):
        slot = np.int64(hash_key(key) & np.uint64(mask))
        while table[slot] and keys[first_rows[table[slot] - 1]] != key:
            slot = (slot + 1) & mask
        if not table[slot]:
            first_rows[n_distinct] = row
            table[slot] = n_distinct = n_distinct + 1
        numbers[row] = table[slot] - 1
    return numbers, first_rows[:n_distinct]


@jit_kernel
def find_tied_columns(values: Array, columns: Array, sample_rows: Array, response: Array) -> Array:
    """Return a mask of the `columns` that may repeat with a centered `response` in the sample."""
    is_tied, sample = np.zeros(len(columns), np.bool_), np.empty(len(sample_rows))
    max_code_range = max(_MAX_CODE_RANGE, values.shape[1] / _MIN_ROWS_PER_CODE)
    for index, column in enumerate(columns):
        low, high, is_integer = np.inf, -np.inf, True
        for position, row in enumerate(sample_rows):
            sample[position] = value = np.float64(values[column, row])
            if value == value:
                low, high = min(low, value), max(high, value)
                is_integer &= value == np.floor(value)
        if not is_integer or high - low > max_code_range:
            is_tied[index] = _has_correlated_ties(sample, response)
    return is_tied


@jit_kernel
def _has_correlated_ties(values: Array, response: Array) -> bool:
    """Return False if there are few ties, or if their correlation is significantly too low."""
    groups, previous_rows = number_keys(values.view(np.uint64))
    counts = np.zeros(len(previous_rows), np.int32)
    covariance = squares = variance = 0.0
    for row, group in enumerate(groups):
        if 0 < counts[group] <= _MAX_PAIRS_PER_VALUE:
            left, right = response[row], response[previous_rows[group]]
            covariance, squares = covariance + left * right, squares + (left * right) ** 2
            variance += (left**2 + right**2) / 2
        counts[group] += 1
        previous_rows[group] = row
    upper_bound = covariance + 2 * np.sqrt(squares)
    return (
        len(values) - len(counts) >= MIN_SAMPLE_TIES and upper_bound > _MIN_CORRELATION * variance
    )


@jit_kernel
def _build_segments(
    groups: Array, order: Array, min_groups: int
) -> tuple[Array, Array, Array, Array]:
    sizes = np.zeros(len(order))
    for group in groups:
        sizes[group] += 1
    # The cap leaves segments for the other values of a column of mostly zeros.
    max_size, total, total_square = len(groups) / min_groups, 0.0, 0.0
    for size in sizes:
        total += min(size, max_size)
        total_square += min(size, max_size) ** 2
    n_segments = min(_MAX_SEGMENTS, 1 + int(total**2 / total_square / _GROUPS_PER_SEGMENT))
    segments, positions, rank = np.empty(len(order), np.int64), np.empty(len(order)), 0.0
    counts, means, squares = np.zeros(n_segments), np.zeros(n_segments), np.zeros(n_segments)
    for group in order:
        positions[group] = rank + min(sizes[group], max_size) / 2
        segments[group] = int(positions[group] * n_segments / total)
        rank += min(sizes[group], max_size)
        counts[segments[group]] += sizes[group]
        means[segments[group]] += sizes[group] * positions[group]
    for group, segment in enumerate(segments):
        positions[group] -= means[segment] / counts[segment]
        squares[segment] += sizes[group] * positions[group] ** 2
    leverages = np.empty(len(order))
    for group, segment in enumerate(segments):
        positions[group] *= np.sqrt(counts[segment] / max(squares[segment], 1e-3))
        leverages[group] = sizes[group] * (1 + positions[group] ** 2) / counts[segment]
    return segments, positions, sizes, leverages


@jit_kernel
def _measure_overdispersion(
    groups: Array,
    segments: Array,
    positions: Array,
    sizes: Array,
    leverages: Array,
    response: Array,
    min_groups: int,
) -> tuple[float, float, float, float]:
    """Ignore each value that has more than `1 / min_groups` of the rows: it is a category."""
    sums, squares = np.zeros(len(sizes)), np.zeros(len(sizes))
    for row, group in enumerate(groups):
        sums[group] += response[row]
    counts, intercepts, slopes = np.zeros((3, _MAX_SEGMENTS))
    for group, segment in enumerate(segments):
        counts[segment] += sizes[group]
        intercepts[segment] += sums[group]
        slopes[segment] += sums[group] * positions[group]
    fitted = np.empty(len(sizes))
    for group, segment in enumerate(segments):
        fitted[group] = (intercepts[segment] + slopes[segment] * positions[group]) / counts[segment]
    for row, group in enumerate(groups):
        squares[group] += (response[row] - fitted[group]) ** 2
    observed = expected = free_rows = free_squares = 1e-300
    covariance_sum = covariance_squares = variance_sum = 1e-300
    for group, size in enumerate(sizes):
        if size * min_groups > len(groups):
            continue
        excess, free_fraction = (sums[group] - size * fitted[group]) ** 2, 1 - leverages[group]
        # Centering shrinks the sum, and so the part of `squares` that the sum accounts for.
        variance = excess / size + (squares[group] - excess / size) * free_fraction
        observed, expected = observed + excess, expected + variance
        free_rows += size * free_fraction
        free_squares += (size * free_fraction) ** 2
        if size > 1:
            covariance = (excess - variance) / (size * (size - 1))
            covariance_sum += covariance
            covariance_squares += covariance**2
            variance_sum += variance / size
    return (
        observed / expected,
        free_rows**2 / free_squares * (1 - leverages.mean()),
        covariance_sum / variance_sum,
        covariance_sum / np.sqrt(covariance_squares),
    )
