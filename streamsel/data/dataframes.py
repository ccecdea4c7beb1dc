"""Dataframe readers, which use each library's fastest conversion of many columns at once."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import narwhals

from streamsel.data.column_names import validate_unique_names
from streamsel.errors import DataError
from streamsel.typing import Array

_DEFAULT_ITEMSIZE = 8
# By Arrow's type name, or Polars' in lower case.
_ITEMSIZES = {f"{prefix}{8 * size}": size for prefix in ("int", "uint") for size in (1, 2, 4, 8)}
_ITEMSIZES |= {"float32": 4, "float": 4, "float64": 8, "double": 8, "boolean": 1}


class DataFrameReader:
    """Reads any dataframe that Narwhals supports, one column at a time.

    Subclasses also read runs of columns that have the same primitive numeric dtype as a matrix.
    """

    def __init__(self, dataframe: Any) -> None:
        self._dataframe = dataframe
        self.names = list(map(str, self._get_column_labels()))
        validate_unique_names(self.names)

    def get_column(self, index: int) -> Any:
        """Return one column, as the library's native series or array type."""
        return self._narwhals_frame[:, index].to_native()

    def estimate_column_bytes(self, index: int) -> int:
        """Estimate the size of one column after conversion."""
        return len(self._dataframe) * (self._get_itemsize(index) or _DEFAULT_ITEMSIZE)

    def find_run_end(self, start: int, stop: int) -> int:
        """Return the end, at most `stop`, of the run of columns with the dtype of column `start`.

        The result is `start + 1` unless that dtype is primitive and numeric.
        """
        if not self._get_itemsize(start):
            return start + 1
        dtypes, dtype = self._dtypes, self._dtypes[start]
        if dtypes[stop - 1] == dtype and dtypes[start:stop].count(dtype) == stop - start:
            return stop
        return next(index for index in range(start, stop) if dtypes[index] != dtype)

    def read_matrix(self, start: int, stop: int) -> Array | None:
        """Return a run as an (n_rows, n_columns) array, or None if nulls prevent that."""
        raise NotImplementedError

    @cached_property
    def _narwhals_frame(self) -> Any:
        try:
            return narwhals.from_native(self._dataframe, eager_only=True)
        except TypeError as error:
            raise DataError(
                f"Cannot read columns from a {type(self._dataframe).__name__}. "
                "Pass an in-memory pandas, Polars or Arrow table."
            ) from error

    @cached_property
    def _dtypes(self) -> Sequence[Any]:
        return list(self._dataframe.dtypes)

    def _get_column_labels(self) -> Sequence[object]:
        return list(self._narwhals_frame.columns)

    def _get_itemsize(self, index: int) -> int:
        """Return the bytes per value of a primitive numeric column, and 0 for any other."""
        return 0


class _PandasReader(DataFrameReader):
    def get_column(self, index: int) -> Any:
        return self._dataframe.iloc[:, index]

    def read_matrix(self, start: int, stop: int) -> Array:
        return np.asarray(self._dataframe.iloc[:, start:stop].to_numpy())

    @cached_property
    def _dtypes(self) -> Sequence[Any]:
        return list(self._dataframe.dtypes.tolist())

    def _get_column_labels(self) -> Sequence[object]:
        return list(self._dataframe.columns.tolist())

    def _get_itemsize(self, index: int) -> int:
        dtype = self._dtypes[index]
        return dtype.itemsize if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else 0


class _PolarsReader(DataFrameReader):
    def get_column(self, index: int) -> Any:
        return self._dataframe.to_series(index)

    def read_matrix(self, start: int, stop: int) -> Array | None:
        run = self._dataframe[:, start:stop]
        matrix: Array = run.to_numpy(order="fortran")
        # One null converts all columns to floats, which would round large integers in the others.
        return matrix if matrix.dtype == run.to_series()[:0].to_numpy().dtype else None

    def _get_column_labels(self) -> Sequence[object]:
        return list(self._dataframe.columns)

    def _get_itemsize(self, index: int) -> int:
        return _ITEMSIZES.get(str(self._dtypes[index]).lower(), 0)


class _ArrowReader(DataFrameReader):
    def get_column(self, index: int) -> Any:
        return self._dataframe.column(index)

    def read_matrix(self, start: int, stop: int) -> Array | None:
        run = self._dataframe.select(range(start, stop))
        batches = run.to_batches() if hasattr(run, "to_batches") else [run]
        try:
            parts = [batch.to_tensor(row_major=False).to_numpy() for batch in batches]
        except TypeError:  # The run has nulls.
            return None
        if not parts:
            return None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @cached_property
    def _dtypes(self) -> Sequence[Any]:
        return list(self._dataframe.schema.types)

    def _get_column_labels(self) -> Sequence[object]:
        return list(self._dataframe.schema.names)

    def _get_itemsize(self, index: int) -> int:
        return _ITEMSIZES.get(str(self._dtypes[index]), 0)


_READER_TYPES = {"pandas": _PandasReader, "polars": _PolarsReader, "pyarrow": _ArrowReader}


def create_dataframe_reader(dataframe: Any) -> DataFrameReader:
    """Create the reader for the dataframe's library, without importing any library."""
    for base_class in type(dataframe).__mro__:
        if base_class.__name__ in ("DataFrame", "Table", "RecordBatch"):
            package = base_class.__module__.partition(".")[0]
            return _READER_TYPES.get(package, DataFrameReader)(dataframe)
    return DataFrameReader(dataframe)
