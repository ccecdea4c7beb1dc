"""The interface that the reader of each file format implements."""

import re
from abc import ABC, abstractmethod

import pyarrow as pa

_PANDAS_INDEX_NAME = re.compile(r"__index_level_\d+__")


class FileReader(ABC):
    """Random access to the columns of a file. Column `indices` must be in ascending order."""

    schema: pa.Schema
    n_rows: int

    @abstractmethod
    def read_columns(self, indices: list[int]) -> pa.Table:
        """Read the columns at `indices`."""

    def read_columns_for_export(self, indices: list[int]) -> pa.Table:
        """Read the columns at `indices` without any lossy type conversion."""
        return self.read_columns(indices)

    def read_verbatim_column(self, index: int) -> pa.ChunkedArray:
        """Read one column so that values which differ in the file stay distinct."""
        return self.read_columns([index]).column(0)

    def get_column_names(self) -> dict[int, str]:
        """Return the stripped name of each column by index, omitting unnamed pandas indexes."""
        return {
            index: name.strip()
            for index, name in enumerate(self.schema.names)
            if not _PANDAS_INDEX_NAME.fullmatch(name)
        }
