"""The input front end of `select`, `OnlineSelector` and `Publisher`: user data in, batches out."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from streamsel.data.alignment import IndexValidator
from streamsel.data.batch import PINNED_GROUP, Action, Batch
from streamsel.data.row_metadata import RowMetadata
from streamsel.data.table import Table, convert_column
from streamsel.data.target import Target
from streamsel.options import TaskOption


class InputConverter:
    """Converts user data to batches, and checks each pandas index against the target's.

    Every method raises `DataError` for invalid input.

    Parameters
    ----------
    y : array-like or None, default=None
        The target as the user passed it. Only its pandas index is kept, if it has one.
    """

    def __init__(self, y: Any = None) -> None:
        self._index_validator = IndexValidator(y)

    @property
    def target_index(self) -> Any:
        """The pandas index of the target, or None."""
        return self._index_validator.index

    @classmethod
    def convert_target(
        cls,
        y: Any,
        task: TaskOption,
        row_groups: Any = None,
        sample_weight: Any = None,
        test_rows: Any = None,
    ) -> tuple[Target, Self]:
        """Return the validated target, with its row metadata, and a converter for its columns."""
        source, converter = convert_column(y, "The target"), cls(y)
        row_metadata = RowMetadata.from_arguments(
            source.n_rows, row_groups, sample_weight, test_rows
        )
        converter._index_validator.validate_index(row_groups, "row_groups")
        converter._index_validator.validate_index(sample_weight, "sample_weight")
        if getattr(test_rows, "dtype", None) == np.dtype(bool):
            converter._index_validator.validate_index(test_rows, "test_rows")
        return Target.from_block(source, task, row_metadata), converter

    def convert_table(
        self, X: Any, feature_groups: Iterable[object] | None
    ) -> tuple[Table, list[str] | None]:
        """Return `X` as a table, and its group labels as text. `iter_batches` takes both."""
        self._index_validator.validate_index(X)
        table = Table(X)
        return table, table.parse_group_labels(feature_groups)

    def convert_group(self, group: object, columns: Any, action: Action = "close") -> Batch:
        """Return the batch for a whole group, given as a mapping, a dataframe or a matrix."""
        self._index_validator.validate_index(columns)
        return Batch.from_group(group, columns, action)

    def convert_pinned(self, columns: Any) -> Batch:
        """Return the batch that pins `columns`."""
        return self.convert_group(PINNED_GROUP, columns, "pin")

    def convert_feature(self, name: object, values: Any, group: object) -> Batch:
        """Return the batch for one column of an open group; with `group=None`, of its own group."""
        self._index_validator.validate_index(values)
        return Batch.from_feature(name, values, group)
