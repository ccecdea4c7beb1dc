"""Validation of pandas indexes. pandas aligns rows by label, and streamsel by position."""

from collections.abc import Mapping
from typing import Any

from streamsel.errors import DataError


class IndexValidator:
    """Compares the index of columns with that of a pandas target `y`. Other targets always pass."""

    def __init__(self, y: Any = None) -> None:
        self.index = _get_pandas_index(y)

    def validate_index(self, columns: Any, description: str = "the columns") -> None:
        """Raise `DataError` if a dataframe, a series or a mapping of series has another index."""
        if self.index is None:
            return
        for data in columns.values() if isinstance(columns, Mapping) else [columns]:
            index = _get_pandas_index(data)
            # `validate_row_counts` reports a length mismatch, with the name of the column.
            if index is None or len(index) != len(self.index) or self.index.equals(index):
                continue
            raise DataError(
                f"The target's index differs from that of {description}, so their rows may be "
                "misaligned. Use `y.loc[X.index]`, or `y.to_numpy()` if they are in the same order."
            )


def _get_pandas_index(data: Any) -> Any:
    return data.index if hasattr(data, "iloc") else None
