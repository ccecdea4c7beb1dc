"""Inference of the groups of dependent rows from several columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.data.blocks import Block, stack_blocks
from streamsel.data.splits import create_contiguous_blocks
from streamsel.data.target import Target
from streamsel.stats.dependence.repeated_rows import find_repeated_rows, measure_target_effect
from streamsel.stats.dependence.robust_test import RobustTester
from streamsel.stats.dependence.ties import TieGroups, find_tie_groups
from streamsel.typing import Array, DependenceKind

_MAX_EXAMINED_COLUMNS = 16
_MIN_SERIAL_FRACTION = 0.25
_MIN_FOLD_BLOCKS = 16
_BLOCK_LENGTH_FACTOR = 8  # A fold's block is this much longer than the range of the dependence.
_MIN_IMPROVEMENT = 1.1


class RowStructure(NamedTuple):
    """What is known about the dependence of the training rows, beyond `Target.groups`.

    Attributes
    ----------
    groups : int32 array of shape (n_training_rows,), or None
        The groups of repeated rows.
    block_length : int
        The range of the serial dependence in rows, or 0 if there is none.
    """

    groups: Array | None = None
    block_length: int = 0

    def create_tester(self, target: Target, classes: Array) -> RobustTester:
        """Return the tester for `target`, whose classes or quantile bins are `classes`."""
        quantities = target.values if target.task == "regression" else None
        groups = target.groups if self.groups is None else self.groups
        kind: DependenceKind = "row_groups" if self.groups is None else "repeated_rows"
        return RobustTester(classes, quantities, target.weights, groups, kind, self.block_length)

    def store_groups(self, target: Target) -> Block:
        """Return `groups` as a column with all rows, which is 0 outside of the training rows."""
        assert self.groups is not None
        values, rows = np.zeros((1, target.source.n_rows), np.int32), target.training_rows
        values[0, slice(None) if rows is None else rows] = self.groups
        return Block("numbers", values, values.shape[1])

    def create_fold_groups(self, target: Target, classes: Array) -> Array | None:
        """Return the groups that a split must keep on one side, or None."""
        groups = target.groups if self.groups is None else self.groups
        group_length = 0 if groups is None else len(groups) / (groups.max() + 1)
        if self.block_length > 4 * group_length:
            length = min(_BLOCK_LENGTH_FACTOR * self.block_length, len(classes) // _MIN_FOLD_BLOCKS)
            return create_contiguous_blocks(classes, max(1, length))
        return groups


INDEPENDENT_ROWS = RowStructure()


def infer_row_structure(
    previous: RowStructure,
    columns: Sequence[Block],
    tied_columns: Sequence[Block],
    serial_columns: Sequence[Block],
    target: Target,
    tester: RobustTester,
) -> RowStructure:
    """Return `previous` itself, unless single-column blocks with all rows show more dependence.

    Repeated rows are searched in `columns`, and then in `tied_columns`, whose values may be
    constant within a subject while others vary. `serial_columns` are examined for serial order.
    """
    if target.groups is not None:
        return previous
    result, classes = previous, tester.classes
    groups = find_repeated_rows(columns, target.training_rows, tester)
    if groups is None and len(tied_columns) != len(columns):
        groups = find_repeated_rows(tied_columns, target.training_rows, tester)
    if groups is not None and (
        previous.groups is None
        or measure_target_effect(groups, classes)
        > _MIN_IMPROVEMENT * measure_target_effect(previous.groups, classes)
    ):
        result = result._replace(groups=groups)
    block_length = _choose_block_length(serial_columns, target, tester)
    return (
        result._replace(block_length=block_length) if block_length > result.block_length else result
    )


def infer_fold_groups(columns: Sequence[Block], target: Target) -> Array | None:
    """Return the groups of the training rows that folds must keep together, or None.

    `columns` are single-column blocks with all rows.
    """
    if target.groups is not None:
        return target.groups
    classes, previous = target.values, INDEPENDENT_ROWS
    if target.task == "regression":
        ranks = np.sort(target.values).searchsorted(target.values)
        classes = (ranks * constants.MAX_DEFAULT_BINS // len(ranks)).astype(np.int32)
    tester, response = previous.create_tester(target, classes), classes - classes.mean()
    tied_columns = [
        column
        for column in _sample_columns(columns, 4 * _MAX_EXAMINED_COLUMNS)
        if (ties := find_column_ties(column, target.training_rows, tester))
        and ties.estimate_design_effect(response)
    ]
    structure = infer_row_structure(previous, columns, tied_columns, columns, target, tester)
    return structure.create_fold_groups(target, classes)


def find_column_ties(column: Block, rows: Array | None, tester: RobustTester) -> TieGroups | None:
    """Return the tie groups of a single-column block in `rows`, which are those of `tester`."""
    if column.kind != "numbers":
        return None
    values = stack_blocks([column if rows is None else column.take_rows(rows)]).values
    is_tied = tester.find_tied_columns(values, np.zeros(1, np.int64))[0]
    return find_tie_groups(values[0]) if is_tied else None


def _sample_columns(columns: Sequence[Block], max_count: int) -> Sequence[Block]:
    return columns[:: max(1, -(-len(columns) // max_count))]


def _choose_block_length(columns: Sequence[Block], target: Target, tester: RobustTester) -> int:
    if not columns or not tester.target_autocorrelation:
        return 0
    lengths, columns = [], _sample_columns(columns, _MAX_EXAMINED_COLUMNS)
    for column in columns:
        values = column.unpack_values()[0]
        values = values if target.training_rows is None else values[target.training_rows]
        ranks = np.sort(values[tester.sample_rows]).searchsorted(values).astype(np.float64)
        if autocorrelation := tester.measure_column_autocorrelation(ranks):
            lengths.append(autocorrelation.block_length)
    if len(lengths) < _MIN_SERIAL_FRACTION * len(columns):
        return 0
    return min(sorted(lengths)[len(lengths) // 2], tester.target_autocorrelation.block_length)
