"""Detection of the rows of one subject from several columns, which one column cannot show."""

from collections.abc import Sequence

import numpy as np

from streamsel import constants
from streamsel.data.blocks import Block
from streamsel.data.splits import sample_rows
from streamsel.jit import jit_kernel
from streamsel.stats.dependence.robust_test import RobustTester
from streamsel.stats.dependence.ties import (
    MIN_SAMPLE_TIES,
    count_sample_rows,
    hash_key,
    number_keys,
)
from streamsel.typing import Array

_MIN_SAMPLE_ROWS = 4096
_MIN_DESIGN_EFFECT = 1.25
_MIN_DISTINCT_FRACTION = 0.8
# Columns that are generated from a few discrete ones repeat in independent rows as well. Unless the
# target repeats with them, it takes this many groups for the tests to keep their power.
_MIN_GROUPS_OF_VARYING_TARGET = 100


def find_repeated_rows(
    columns: Sequence[Block], rows: Array | None, tester: RobustTester
) -> Array | None:
    """Return int32 groups of the rows that are equal in all `columns`, or None if they are chance.

    They are not chance if each half of the columns nearly identifies several groups by itself,
    which rules out the frequent patterns of sparse or discrete columns, and if the target is
    correlated within the groups.

    Parameters
    ----------
    columns : sequence of single-column Block
    rows : int array or None
        The rows of `tester` in the columns. None means all.
    """
    n_rows = len(tester.classes)
    if len(columns) < 2:
        return None
    if n_rows > _MIN_SAMPLE_ROWS and _group_rows(columns, _take_sample(rows, n_rows)) is None:
        return None
    groups = _group_rows(columns, np.arange(n_rows) if rows is None else rows)
    if groups is None or measure_target_effect(groups, tester.classes) < _MIN_DESIGN_EFFECT:
        return None
    n_groups = int(groups.max()) + 1
    cells = groups.astype(np.uint64) << np.uint64(32) | tester.classes.astype(np.uint64)
    is_target_repeated = len(number_keys(cells)[1]) == n_groups
    return groups if is_target_repeated or n_groups >= _MIN_GROUPS_OF_VARYING_TARGET else None


def has_distinct_rows(columns: Sequence[Block], rows: Array | None, classes: Array) -> bool:
    """Return whether too few rows are equal in all `columns` to matter for the target `classes`."""
    sample = _take_sample(None, len(classes))
    if (hashes := _hash_rows(columns, sample if rows is None else rows[sample])) is None:
        return True
    patterns, first_rows = _number_patterns(hashes)
    residuals = classes[sample] - classes.mean()
    squares = np.square(residuals).sum()
    # A sample has only its own fraction of each row's copies, and so of their excess variance.
    excess = np.square(np.bincount(patterns, residuals)).sum() - squares
    max_excess = (_MIN_DESIGN_EFFECT - 1) / 2 * squares * len(sample) / len(classes)
    return bool(len(first_rows) > _MIN_DISTINCT_FRACTION * len(sample) and excess < max_excess)


def measure_target_effect(groups: Array, classes: Array) -> float:
    """Return a lower confidence bound on the design effect of `groups` for the class index."""
    residuals = classes - classes.mean()
    squares = np.bincount(groups, np.square(residuals))
    excess = np.square(np.bincount(groups, residuals)).sum() - squares.sum()
    excess_error = np.sqrt(2 * max(0.0, np.square(squares).sum() - (residuals**4).sum()))
    return float(1 + (excess - constants.MIN_DEPENDENCE_Z * excess_error) / squares.sum())


def _take_sample(rows: Array | None, n_rows: int) -> Array:
    sample = sample_rows(n_rows, max(_MIN_SAMPLE_ROWS, count_sample_rows(n_rows)))
    return sample if rows is None else rows[sample]


def _hash_rows(columns: Sequence[Block], rows: Array) -> Array | None:
    """Return each row's hashes of both halves of `columns`, or None if the rows are distinct."""
    hashes, next_check = np.zeros((2, len(rows)), np.uint64), 1
    for index, column in enumerate(columns, 1):
        values = column.unpack_values()[0].take(rows).astype(np.float64)
        _add_to_hashes(values, hashes[index % 2])
        # Distinct rows show after one continuous column, or a few dozen binary ones.
        if index == next_check or index == len(columns):
            if len(rows) - len(_number_patterns(hashes)[1]) < MIN_SAMPLE_TIES:
                return None
            next_check = 3 * index + 1
    return hashes


def _number_patterns(hashes: Array) -> tuple[Array, Array]:
    return number_keys(hashes[0] + np.uint64(3) * hashes[1])


def _group_rows(columns: Sequence[Block], rows: Array) -> Array | None:
    if (hashes := _hash_rows(columns, rows)) is None:
        return None
    patterns, first_rows = _number_patterns(hashes)
    sizes = np.bincount(patterns)
    is_group = (sizes > 1) & (sizes * constants.MIN_DETECTED_GROUPS <= 2 * len(rows))
    is_confirmed = is_group.copy()
    for half_hashes in hashes:
        half_patterns = number_keys(half_hashes)[0]
        is_confirmed &= 2 * sizes > np.bincount(half_patterns)[half_patterns[first_rows]]
    if is_confirmed.sum() < MIN_SAMPLE_TIES:
        return None
    keys = np.where(is_group[patterns], first_rows[patterns], np.arange(len(rows)))
    return number_keys(keys.astype(np.uint64))[0]


@jit_kernel
def _add_to_hashes(values: Array, hashes: Array) -> None:
    for row, value in enumerate(values):
        bits = np.float64(value + 0.0).view(np.uint64) if value == value else np.uint64(1)
        hashes[row] = hash_key(hashes[row] + np.uint64(0x9E3779B97F4A7C15) + bits)
