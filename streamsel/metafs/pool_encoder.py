"""Conversion of a table and a target to the minibatches of a search."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from streamsel.data.blocks import Block, Columns
from streamsel.data.splits import assign_folds
from streamsel.data.table import Table, validate_row_counts
from streamsel.data.target import Target
from streamsel.data.target_rows import create_test_target, get_classes, get_training_rows
from streamsel.errors import DataError
from streamsel.metafs.effective_rows import count_effective_rows
from streamsel.metafs.encoding import (
    encode_column,
    estimate_input_count,
    standardize_target,
    whiten_inputs,
)
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.row_layout import RowLayout, count_folds_per_class, create_row_layout
from streamsel.parallel import map_threads
from streamsel.stats.row_structure import infer_fold_groups
from streamsel.typing import Array

_MIN_SEARCH_ROWS = 8
# Rows are subsampled to `_MAX_INPUT_VALUES / n_inputs`, clipped to these limits.
_MIN_ROW_LIMIT = 1000
_MAX_ROW_LIMIT = 200_000  # About the total that one search samples; more would only take memory.
_MAX_INPUT_VALUES = 100_000_000


class EncodedRows(NamedTuple):
    """The search rows or the test rows. `layout.rows` are indices into `targets` and `groups`."""

    minibatches: FoldMinibatches  # On the search's device.
    layout: RowLayout
    targets: Array
    groups: Array | None


class EncodedPool(NamedTuple):
    """A pool's rows as network inputs."""

    search_rows: EncodedRows
    test_rows: EncodedRows | None
    folds: Array  # Of all training rows, including those outside of the subsample.
    feature_widths: list[int]


class PoolEncoder:
    """Encodes successive pools for one target. Pools with equal row groups have equal folds.

    Parameters
    ----------
    target : Target
        Its training rows are the search rows.
    seed : int
        Seed of the folds and of the row subsample.
    device : torch.device

    Raises
    ------
    DataError
        If the rows or the row groups are too few for cross-validation.
    """

    def __init__(self, target: Target, seed: int, device: torch.device) -> None:
        self._target = target
        self._seed = seed
        self._device = device
        self._n_outputs = 1 if target.task == "regression" else int(target.values.max()) + 1
        self._validate_target()

    def encode_pool(self, table: Table, feature_columns: Iterable[list[int]]) -> EncodedPool:
        """Encode `table`. `feature_columns` lists the column indices of each feature."""
        target, test_target = self._target, create_test_target(self._target)
        max_rows = self._compute_row_limit(table)
        groups = infer_fold_groups(_TableColumns(table), target)
        folds = assign_folds(get_classes(target), groups, self._seed)
        layout = self._create_layout(target, folds, max_rows)
        output_rows = get_training_rows(target)[layout.rows.ravel()]
        fit_rows = np.unique(output_rows)
        if test_target is not None:
            # No network is trained on a test row, so its fold only selects which one predicts it.
            test_folds = assign_folds(get_classes(test_target), seed=self._seed)
            test_layout = self._create_layout(test_target, test_folds, max_rows)
            output_rows = np.append(output_rows, get_training_rows(test_target)[test_layout.rows])

        column_inputs = _encode_columns(table, fit_rows, output_rows)
        n_search_slots = layout.rows.size
        # `pop` frees a column's inputs as soon as they are copied.
        feature_inputs = [
            whiten_inputs(
                np.concatenate([column_inputs.pop(index) for index in column_indices]),
                n_fit_rows=n_search_slots,
            )
            for column_indices in feature_columns
        ]
        search_inputs = [values[:, :n_search_slots] for values in feature_inputs]
        search_rows = self._create_encoded_rows(target, groups, layout, search_inputs)
        test_rows = None
        if test_target is not None:
            test_groups = infer_fold_groups(_TableColumns(table), test_target)
            test_inputs = [values[:, n_search_slots:] for values in feature_inputs]
            test_rows = self._create_encoded_rows(
                test_target, test_groups, test_layout, test_inputs
            )
        return EncodedPool(search_rows, test_rows, folds, list(map(len, feature_inputs)))

    def _validate_target(self) -> None:
        target, n_rows = self._target, len(self._target.values)
        if n_rows < _MIN_SEARCH_ROWS:
            raise DataError(
                f"Ranking needs at least {_MIN_SEARCH_ROWS} rows for cross-validation, but y has "
                f"{n_rows} non-missing values with a positive weight outside test_rows. Pass more "
                "rows."
            )
        if target.task == "regression":
            return
        if self._n_outputs == n_rows:
            raise DataError(
                "Ranking needs at least 2 classes, one of them with at least 2 rows, but outside "
                f"test_rows y has {n_rows:,} distinct values in {n_rows:,} rows. Pass more rows, "
                "or task='regression' if y is numeric."
            )
        if target.groups is not None:
            folds = assign_folds(target.values, target.groups, self._seed)
            n_classes = np.count_nonzero(count_folds_per_class(folds, target.values) > 1)
            if n_classes < 2:
                raise DataError(
                    "Ranking needs at least 2 classes that each occur in several folds, but with "
                    f"the {target.groups.max() + 1:,} row_groups outside test_rows, {n_classes} of "
                    f"the {self._n_outputs:,} classes of y do. Pass more groups of each class."
                )

    def _compute_row_limit(self, table: Table) -> int:
        """Return the size of the row subsample. The same pass validates the columns' row counts."""
        n_inputs, fit_rows = 0, get_training_rows(self._target)
        for columns in table:
            validate_row_counts(columns, self._target.source.n_rows)
            n_inputs += sum(estimate_input_count(block, fit_rows) for block in columns.blocks)
        return max(_MIN_ROW_LIMIT, min(_MAX_ROW_LIMIT, _MAX_INPUT_VALUES // n_inputs))

    def _create_layout(self, target: Target, folds: Array, max_rows: int) -> RowLayout:
        return create_row_layout(folds, get_classes(target), target.weights, max_rows, self._seed)

    def _create_encoded_rows(
        self, target: Target, groups: Array | None, layout: RowLayout, inputs: list[Array]
    ) -> EncodedRows:
        values = target.values
        if target.task == "regression":
            values = standardize_target(self._target.values, self._target.weights, values)
        if groups is not None:
            # A network can memorize groups, so they need the weight decay of that many rows.
            n_rows = count_effective_rows(values, groups, target.weights)
            layout = layout._replace(n_effective_rows=min(layout.n_effective_rows, n_rows))
        slot_targets = values[layout.rows.ravel()]
        minibatches = FoldMinibatches.from_arrays(layout, inputs, slot_targets, self._n_outputs)
        return EncodedRows(minibatches.to_device(self._device), layout, values, groups)


class _TableColumns(Sequence[Block]):
    """A table's columns as single-column blocks. A sparse table is never densified as a whole."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table.names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[column_index] for column_index in range(len(self))[index]]
        return self._table.take_columns([range(len(self))[index]]).get_column(0)

    def __iter__(self) -> Iterator[Block]:
        for columns in self._table:
            yield from map(columns.get_column, range(len(columns)))


def _encode_columns(table: Table, fit_rows: Array, output_rows: Array) -> dict[int, Array]:
    """Return the (width, n_output_rows) inputs of every column, by column index."""

    def encode_table_column(columns: Columns, index: int) -> Array:
        return encode_column(columns.get_column(index), fit_rows, output_rows)

    encoded_chunks = (
        map_threads(partial(encode_table_column, columns), range(len(columns))) for columns in table
    )
    return dict(enumerate(chain.from_iterable(encoded_chunks)))
