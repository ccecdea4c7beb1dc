"""A test on bit planes for whether a column may be serially dependent given the target.

It needs only popcounts, so that rows which are merely sorted by class cost almost nothing more.
"""

from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.data.blocks import count_words
from streamsel.jit import jit_kernel
from streamsel.stats.bitsets import count_intersection, pack_levels
from streamsel.stats.chi_square import compute_excess_z_score
from streamsel.stats.contingency import ContingencyTables
from streamsel.typing import Array

_N_BLOCKS = 64
_MERGED_BLOCKS = 4
_MIN_BLOCK_Z_SCORE = 2.6  # Below that of the exact test, which has more block lengths.


class SerialPrefilter(NamedTuple):
    """The order of a target's classes.

    Attributes
    ----------
    block_words : int
        The length of a block. The last one may be shorter.
    block_counts : float array of shape (n_blocks, n_classes)
    repeat_counts : float array of shape (n_classes,)
        The pairs of adjacent rows that are both of a class.
    min_z_score : float
    """

    block_words: int
    block_counts: Array
    repeat_counts: Array
    min_z_score: float

    @classmethod
    def from_classes(cls, classes: Array, n_classes: int) -> SerialPrefilter:
        """Count the classes of each block."""
        block_words = -(-count_words(len(classes)) // _N_BLOCKS)
        blocks = np.split(classes, range(64 * block_words, len(classes), 64 * block_words))
        counts = np.array([np.bincount(block, minlength=n_classes) for block in blocks], float)
        run_classes = classes[np.append(classes[1:] != classes[:-1], True)]
        repeats = counts.sum(axis=0) - np.bincount(run_classes, minlength=n_classes)
        return cls(block_words, counts, repeats, constants.MIN_DEPENDENCE_Z)

    def find_serial_columns(self, contingency: ContingencyTables, columns: Array) -> Array:
        """Return a mask of the `columns` that need the exact test."""
        values, tables = contingency.block.values, contingency.tables
        if contingency.bin_edges is None:
            return _find_serial_bits(self, values, tables, columns)
        return _find_serial_numbers(self, values, *contingency.bin_edges, tables, columns)


@jit_kernel
def _find_serial_bits(order: SerialPrefilter, bits: Array, tables: Array, columns: Array) -> Array:
    is_serial, planes = np.empty(len(columns), np.bool_), np.empty((1, bits.shape[1]), np.uint64)
    for index, column in enumerate(columns):
        for word in range(bits.shape[1]):
            planes[0, word] = bits[column, word]
        is_serial[index] = _test_planes(order, planes, tables[column])
    return is_serial


@jit_kernel
def _find_serial_numbers(
    order: SerialPrefilter,
    values: Array,
    edges: Array,
    edge_counts: Array,
    tables: Array,
    columns: Array,
) -> Array:
    is_serial = np.empty(len(columns), np.bool_)
    planes = np.empty((edges.shape[1] + 1, (values.shape[1] + 63) // 64), np.uint64)
    for index, column in enumerate(columns):
        n_planes = pack_levels(values[column], edges[column, : edge_counts[column]], planes)
        is_serial[index] = _test_planes(order, planes[:n_planes], tables[column])
    return is_serial


@jit_kernel
def _test_planes(order: SerialPrefilter, planes: Array, table: Array) -> bool:
    """Test the adjacent rows that share a level, and the blocks' sums of the level index.

    Plane `i` has the rows of level `i + 1` of `table`.
    """
    n_blocks, n_classes = order.block_counts.shape
    class_counts, means, mean_squares = np.zeros((3, n_classes))
    for block in range(n_blocks):
        for c in range(n_classes):
            class_counts[c] += order.block_counts[block, c]
    n_rows, shifted = class_counts.sum(), np.empty(planes.shape[1], np.uint64)
    excess, excess_variance, block_sums = 0.0, 1e-12, np.zeros(n_blocks)
    for level in range(1, len(planes) + 1):
        plane, level_rows = planes[level - 1], 0
        for c in range(n_classes):
            frequency = table[level, c] / class_counts[c]
            level_rows += table[level, c]
            means[c] += frequency * level
            mean_squares[c] += frequency * level**2
            excess -= order.repeat_counts[c] * frequency**2
            excess_variance += class_counts[c] * (frequency * (1 - frequency)) ** 2
        for word in range(len(plane) - 1):
            shifted[word] = plane[word] >> np.uint64(1) | plane[word + 1] << np.uint64(63)
        shifted[-1] = plane[-1] >> np.uint64(1)
        excess += count_intersection(plane, shifted)
        excess -= (n_rows - 1 - order.repeat_counts.sum()) * (level_rows / n_rows) ** 2
        for block in range(n_blocks):
            words = plane[block * order.block_words : (block + 1) * order.block_words]
            block_sums[block] += level * count_intersection(words, words)
    if abs(excess) > order.min_z_score * np.sqrt(excess_variance):
        return True
    variances = np.zeros(n_blocks)
    for block in range(n_blocks):
        for c in range(n_classes):
            block_sums[block] -= order.block_counts[block, c] * means[c]
            variances[block] += order.block_counts[block, c] * (mean_squares[c] - means[c] ** 2)
    for length in (1, _MERGED_BLOCKS):
        statistic = degrees = 1e-12
        for start in range(0, n_blocks, length):
            variance = variances[start : start + length].sum()
            if variance > 1e-9:
                statistic += block_sums[start : start + length].sum() ** 2 / variance
                degrees += 1
        if (
            degrees > 1.5
            and compute_excess_z_score(statistic / degrees, degrees) > _MIN_BLOCK_Z_SCORE
        ):
            return True
    return False
