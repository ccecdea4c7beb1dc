"""The target of a file, with its row groups, weights and test rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamsel.data.blocks import Block
from streamsel.data.row_metadata import ROW_FIELDS
from streamsel.data.splits import sample_test_rows, take_latest_rows
from streamsel.data.table import Table, convert_column
from streamsel.data.target import Target
from streamsel.errors import DataError
from streamsel.io.dataset import FileDataset
from streamsel.io.row_columns import rename_parameters_in_errors
from streamsel.options import TaskOption
from streamsel.typing import Array
lazy from streamsel.stats.row_structure import infer_fold_groups

# The columns that are examined for dependent rows: `_MAX_SAMPLE_VALUES / n_rows`, within limits.
_MAX_SAMPLE_VALUES = 1 << 24
_MIN_SAMPLE_COLUMNS = 4
_MAX_SAMPLE_COLUMNS = 64


def create_file_target(dataset: FileDataset, task: TaskOption) -> Target:
    """Validate the target, and choose the test rows as `dataset.row_options` specifies."""
    test_fraction = dataset.row_options.test_fraction
    source = convert_column(dataset.y, "The target")
    with rename_parameters_in_errors(dataset.row_options):
        target = Target.from_block(source, task, dataset.row_metadata)
        if not test_fraction or not (is_test_row := _choose_test_rows(dataset, target)).any():
            return target
        return Target.from_block(source, task, replace(dataset.row_metadata, test_rows=is_test_row))


def get_row_arguments(target: Target) -> dict[str, Any]:
    """Return the row metadata as keyword arguments of `select`, `rank` and `set_target`."""
    return {name: getattr(target.row_metadata, name) for name in ROW_FIELDS}


def _choose_test_rows(dataset: FileDataset, target: Target) -> Array:
    """Split the training rows of `target`, and return the test rows as a mask of all rows."""
    options, is_test_row = dataset.row_options, np.zeros(target.source.n_rows, bool)
    rows = slice(None) if target.training_rows is None else target.training_rows
    if dataset.time_ranks is None:
        groups = target.groups
        if groups is None:
            groups = infer_fold_groups(_read_column_sample(dataset), target)
        is_test_row[rows] = sample_test_rows(
            len(target.values), options.test_fraction, options.seed, groups
        )
        return is_test_row
    times = dataset.time_ranks[rows]
    if times.min() == times.max():
        raise DataError(
            f"--time {options.time!r} has a single value, so there are no latest rows to hold out. "
            "Pass another column, or omit --time."
        )
    is_test_row[rows] = take_latest_rows(times, options.test_fraction, target.groups)
    return is_test_row


def _read_column_sample(dataset: FileDataset) -> list[Block]:
    """Read evenly spaced features, as single-column blocks."""
    names = dataset.feature_names
    max_count = max(_MIN_SAMPLE_COLUMNS, _MAX_SAMPLE_VALUES // len(dataset.y))
    count = min(len(names), max_count, _MAX_SAMPLE_COLUMNS)
    source = dataset.get_column_source([names[i * len(names) // count] for i in range(count)])
    return list(map(Table(source).read_all_columns().get_column, range(count)))
