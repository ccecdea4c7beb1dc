"""Validation of the target, and inference of whether the task is classification or regression."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsel.data.blocks import Block
from streamsel.data.row_metadata import NO_ROW_METADATA, RowMetadata, number_by_first_row
from streamsel.errors import DataError
from streamsel.options import Task, TaskOption
from streamsel.typing import Array

MAX_CLASSES = 1000
_MAX_LOW_CARDINALITY = 20
_MIN_ROWS_PER_CLASS = 2
_MAX_CLASS_IMBALANCE = 5  # The ratio of the mean class count to the smallest.
_BINCOUNT_LIMIT = 1 << 16


class HoldoutSet(NamedTuple):
    """The test rows that have a target and a positive weight.

    The fields are those of `Target`. A class that no training row has gets a further index.
    """

    rows: Array
    values: Array
    groups: Array | None
    weights: Array | None


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """A validated target.

    A *training row* has a target and a positive weight, and is not a test row. Only these rows
    determine `task`, `values`, `groups` and `weights`.

    Attributes
    ----------
    source : Block
        A copy of the caller's column, with all rows.
    row_metadata : RowMetadata
        For all rows.
    task : {"classification", "regression"}
    training_rows : int64 array of shape (n_training_rows,), or None
        Their indices. None means all rows.
    values : array of shape (n_training_rows,)
        int32 class indices from 0, or float64 for regression.
    groups : int32 array of shape (n_training_rows,), or None
        Indices from 0, without gaps. None unless some group has several rows.
    weights : float32 array of shape (n_training_rows,), or None
        Positive, with a maximum of 1. None if they are all equal.
    test_set : HoldoutSet or None
    n_missing : int
        The number of rows whose target is missing.
    """

    source: Block
    row_metadata: RowMetadata
    task: Task
    training_rows: Array | None
    values: Array
    groups: Array | None
    weights: Array | None
    test_set: HoldoutSet | None
    n_missing: int

    @classmethod
    def from_block(
        cls, source: Block, task: TaskOption = "auto", row_metadata: RowMetadata = NO_ROW_METADATA
    ) -> Target:
        """Validate a single-column block as a target for `task`, or raise `DataError`."""
        if task not in ("auto", "classification", "regression"):
            raise DataError(f"task must be 'auto', 'classification' or 'regression', not {task!r}.")
        all_values = source.unpack_values()[0]
        is_text = source.kind == "labels"
        is_labeled = all_values >= 0 if is_text else all_values == all_values
        if not is_labeled.any():
            raise DataError("The target has no values. Pass one value per row.")
        rows, test_rows = _partition_rows(is_labeled, row_metadata)
        values = all_values if rows is None else all_values[rows]
        unique = _find_unique_values(values)
        n_unique = len(unique.values)
        if n_unique == 1:
            label = source.levels[unique.values[0]] if is_text else unique.values[0].item()
            scope = "" if len(values) == is_labeled.sum() else " outside of the excluded rows"
            raise DataError(
                f"The target has only one class ({label!r}){scope}, so no column can predict it. "
                "Pass a target with at least two distinct values."
            )
        if task == "auto":
            task = "classification" if is_text else _infer_task(unique.values, unique.counts)
        if task == "regression":
            test_values = all_values[test_rows].astype(np.float64)
            if is_text or not (np.isfinite(unique.values).all() and np.isfinite(test_values).all()):
                raise DataError("A regression target must hold finite numbers, or NaN if missing.")
            values = values.astype(np.float64)
        elif n_unique > MAX_CLASSES or (
            n_unique > _MAX_LOW_CARDINALITY and unique.counts.max() == 1
        ):
            raise DataError(
                f"The target has {n_unique:,} classes in {len(values):,} rows. Classes must "
                f"repeat, and the limit is {MAX_CLASSES:,}. Check that the target is not an "
                "identifier, or numbers stored as text."
            )
        else:
            # The order of text labels is that of their first rows, which may be excluded ones.
            is_renumbered = is_text and len(values) < is_labeled.sum()
            values, test_values = _number_classes(unique, all_values[test_rows], is_renumbered)
        test_set = None
        if len(test_rows):
            test_set = HoldoutSet(test_rows, test_values, *_take_metadata(row_metadata, test_rows))
        groups, weights = _take_metadata(row_metadata, rows)
        if groups is not None and not groups.any():
            raise DataError(
                f"row_groups has a single group in the {len(values):,} rows that are used for "
                "training. Pass at least two groups, or omit row_groups."
            )
        n_missing = len(is_labeled) - int(is_labeled.sum())
        return cls(
            source.copy(), row_metadata, task, rows, values, groups, weights, test_set, n_missing
        )


def _partition_rows(is_labeled: Array, row_metadata: RowMetadata) -> tuple[Array | None, Array]:
    """Return the training rows, or None if all are, and the usable test rows."""
    is_training, test_rows = is_labeled, np.zeros(0, np.int64)
    if row_metadata.sample_weight is not None:
        is_training = is_training & (row_metadata.sample_weight > 0)
        if not is_training.any():
            raise DataError("sample_weight is zero in every row with a target. Pass some above 0.")
    if row_metadata.test_rows is not None:
        test_rows = np.flatnonzero(is_training & row_metadata.test_rows)
        is_training = is_training & ~row_metadata.test_rows
        if not len(test_rows) or not is_training.any():
            raise DataError(
                f"test_rows has {'all' if len(test_rows) else 'none'} of the rows with a target "
                "and a positive weight. Both training rows and test rows are required."
            )
    return None if is_training.all() else np.flatnonzero(is_training), test_rows


def _take_metadata(
    row_metadata: RowMetadata, rows: Array | None
) -> tuple[Array | None, Array | None]:
    """Return the `groups` and the `weights` of some rows, in the form of `Target`."""
    groups, weights = row_metadata.row_groups, row_metadata.sample_weight
    if groups is not None:
        groups = groups if rows is None else number_by_first_row(groups[rows])
        groups = None if groups.max() + 1 == len(groups) else groups
    if weights is not None:
        weights = weights if rows is None else weights[rows]
        # The rounding to float32 removes the rounding errors of a common factor.
        weights = (weights / weights.max()).astype(np.float32).clip(np.finfo(np.float32).tiny)
        weights = None if weights.min() == 1 else weights
    return groups, weights


def _number_classes(
    unique: _UniqueValues, test_values: Array, by_first_row: bool
) -> tuple[Array, Array]:
    """Return the class indices of the training rows and of the test rows."""
    codes, indices = unique.codes, np.arange(len(unique.values), dtype=np.int32)
    if by_first_row:
        codes = number_by_first_row(unique.codes)
        indices[unique.codes] = codes
    positions = unique.values.searchsorted(test_values).clip(max=len(indices) - 1)
    test_codes, is_unseen = indices[positions], unique.values[positions] != test_values
    test_codes[is_unseen] = len(indices) + np.unique(test_values[is_unseen], return_inverse=True)[1]
    return codes, test_codes


class _UniqueValues(NamedTuple):
    values: Array  # (n_unique,) In ascending order.
    codes: Array  # (n_rows,) int32 indices into `values`.
    counts: Array  # (n_unique,)


def _find_unique_values(values: Array) -> _UniqueValues:
    """Compute `np.unique`, without a sort if the values are small non-negative integers."""
    is_integer = values.dtype.kind != "f"
    if is_integer and len(values) and 0 <= values.min() <= values.max() < _BINCOUNT_LIMIT:
        indices = values.astype(np.intp, copy=False)
        histogram = np.bincount(indices)
        unique = np.flatnonzero(histogram)
        ranks = np.cumsum(histogram > 0, dtype=np.int32) - 1
        return _UniqueValues(unique, ranks[indices], histogram[unique])
    unique, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return _UniqueValues(unique, codes.astype(np.int32), counts)


def _infer_task(unique: Array, counts: Array) -> Task:
    if len(unique) == 2:
        return "classification"
    is_integer = bool((unique == np.floor(unique)).all())
    has_few_values = len(unique) <= _MAX_LOW_CARDINALITY and counts.mean() >= _MIN_ROWS_PER_CLASS
    # Class indices are consecutive from 0 or 1 and none is rare, whereas integer quantities such
    # as counts and ages have rare values in their tails.
    is_class_index = (
        len(unique) <= MAX_CLASSES
        and float(unique[0]) in (0, 1)
        and float(unique[-1]) - float(unique[0]) == len(unique) - 1
        and counts.min() >= max(_MIN_ROWS_PER_CLASS, counts.mean() / _MAX_CLASS_IMBALANCE)
    )
    return "classification" if is_integer and (has_few_values or is_class_index) else "regression"
