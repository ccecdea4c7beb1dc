"""Pair tests within a group, for columns that are informative only jointly, as in an XOR.

Each column is split at the bin edge nearest to its median. The interaction statistic of a pair is
G(a, b; y) - G(a; y) - G(b; y).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsel.constants import MAX_PAIR_TEST_GROUP_SIZE
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.parallel import get_thread_count, map_threads
from streamsel.stats.bitsets import count_plane_by_class
from streamsel.stats.chi_square import compute_chi2_sf
from streamsel.stats.independence import compute_g_statistic
from streamsel.typing import Array

_MIN_PARALLEL_WORDS = 1 << 16
_TASKS_PER_THREAD = 4
_TIE_RTOL = 1e-9


class Interactions(NamedTuple):
    """The pair tests of some groups. P-values are Bonferroni-corrected for a group's pairs.

    Attributes
    ----------
    median_split_bits : uint64 array of shape (n_columns, n_words)
        The rows above each column's split.
    partners : int array of shape (n_columns,)
        The column with which each has the largest interaction statistic, or -1.
    p_values : float array of shape (n_columns,)
        The p-value of that pair, or 1.
    group_p_values : float array of shape (n_groups,)
        The smallest p-value in each group, or NaN if it has no testable pair.
    """

    median_split_bits: Array
    partners: Array
    p_values: Array
    group_p_values: Array

    def iter_mutual_pairs(self, columns: range) -> Iterator[tuple[int, int]]:
        """Yield the pairs in `columns` in which each column is the other's partner."""
        for column in columns:
            partner = int(self.partners[column])
            if partner > column and self.partners[partner] == column:
                yield column, partner


def find_interactions(
    median_split_bits: Array, group_offsets: Array, discretizer: Discretizer
) -> Interactions:
    """Test all pairs within each group of 2 to `MAX_PAIR_TEST_GROUP_SIZE` columns."""
    n_columns, n_groups = len(median_split_bits), len(group_offsets) - 1
    result = Interactions(
        median_split_bits, np.empty(n_columns, np.int64), np.empty(n_columns), np.empty(n_groups)
    )
    is_large = median_split_bits.size > _MIN_PARALLEL_WORDS
    groups_per_task = -(-n_groups // (_TASKS_PER_THREAD * get_thread_count() if is_large else 1))
    target = discretizer.encoded_target

    def run_task(start: int) -> None:
        stop = min(start + groups_per_task, n_groups)
        _test_pairs(result, group_offsets, start, stop, target.planes, target.class_counts)

    map_threads(run_task, range(0, n_groups, groups_per_task))
    return result


@jit_kernel
def _test_pairs(
    result: Interactions,
    group_offsets: Array,
    start_group: int,
    stop_group: int,
    class_planes: Array,
    class_counts: Array,
) -> None:
    """Fill in `result` for the groups from `start_group` up to `stop_group`."""
    splits, partners, p_values = result.median_split_bits, result.partners, result.p_values
    n_classes = len(class_counts)
    intersection = np.empty(splits.shape[1], np.uint64)
    margins = np.empty((MAX_PAIR_TEST_GROUP_SIZE, 2, n_classes), np.int64)
    marginal_g = np.empty(MAX_PAIR_TEST_GROUP_SIZE)
    max_statistics = np.empty(MAX_PAIR_TEST_GROUP_SIZE)
    table = np.empty((4, n_classes), np.int64)  # Row 2a + b counts the rows with splits a and b.
    for group in range(start_group, stop_group):
        start, size = group_offsets[group], group_offsets[group + 1] - group_offsets[group]
        partners[start : start + size], p_values[start : start + size] = -1, 1.0
        max_statistics[:], result.group_p_values[group], n_pairs = 0.0, np.nan, 0
        if not 2 <= size <= MAX_PAIR_TEST_GROUP_SIZE:
            continue
        for a in range(size):
            count_plane_by_class(splits[start + a], class_planes, margins[a, 1])
            for class_index in range(n_classes):
                margins[a, 0, class_index] = class_counts[class_index] - margins[a, 1, class_index]
            marginal_g[a] = compute_g_statistic(margins[a], class_counts).value
            for b in range(a):
                overlap = np.uint64(0)
                for word in range(len(intersection)):
                    intersection[word] = splits[start + a, word] & splits[start + b, word]
                    overlap |= intersection[word]
                if not overlap:
                    continue
                count_plane_by_class(intersection, class_planes, table[3])
                if not _complete_pair_table(table, margins[a], margins[b]):
                    continue
                n_pairs += 1
                joint_g = compute_g_statistic(table, class_counts).value
                statistic = joint_g - marginal_g[a] - marginal_g[b]
                if statistic > marginal_g[a] + marginal_g[b]:
                    for column, partner in ((a, b), (b, a)):
                        if statistic > max_statistics[column] * (1 + _TIE_RTOL):
                            max_statistics[column] = statistic
                            partners[start + column] = start + partner
        if n_pairs:
            # The statistic is at most G(a; y | b), which has these degrees of freedom.
            degrees, min_p_value = 2.0 * (n_classes - 1), 1.0
            for a in range(size):
                p_value = min(1.0, n_pairs * compute_chi2_sf(max_statistics[a], degrees))
                p_values[start + a], min_p_value = p_value, min(min_p_value, p_value)
            result.group_p_values[group] = min_p_value


@jit_no_refcount
def _complete_pair_table(table: Array, margins_a: Array, margins_b: Array) -> bool:
    """Derive rows 0 to 2 of `table` from row 3, and return whether none of them is empty.

    One is empty for two dummies of the same factor, whose joint effect is not an interaction.
    """
    n_only_a = n_only_b = n_neither = 0
    for class_index in range(table.shape[1]):
        table[2, class_index] = margins_a[1, class_index] - table[3, class_index]
        table[1, class_index] = margins_b[1, class_index] - table[3, class_index]
        table[0, class_index] = margins_a[0, class_index] - table[1, class_index]
        n_only_a += table[2, class_index]
        n_only_b += table[1, class_index]
        n_neither += table[0, class_index]
    return min(n_only_a, n_only_b, n_neither) > 0
