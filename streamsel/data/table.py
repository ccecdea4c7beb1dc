"""Conversion of the caller's arrays, sparse matrices, mappings and dataframes to blocks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamsel.data.blocks import Block, Columns, count_words, create_numeric_block
from streamsel.data.column_names import GeneratedNames, validate_unique_names
from streamsel.data.dataframes import create_dataframe_reader
from streamsel.errors import DataError
from streamsel.typing import Array
lazy from streamsel.data.arrow import convert_arrow_column

# Sparse matrices and dataframes are converted in chunks, so that they are never copied whole.
_CHUNK_BYTES = 16 << 20
_MAX_CHUNK_COLUMNS = 1 << 14


class ColumnSource:
    """Named columns that are read on demand."""

    names: Sequence[str]

    def read_columns(self, start: int, stop: int) -> Columns:
        """Return a non-empty prefix of the columns `start:stop`, limited by its size in memory."""
        raise NotImplementedError


class Table:
    """A table of any supported type. Iterating over it yields consecutive chunks of columns.

    Parameters
    ----------
    X : array, sparse matrix, dataframe, mapping, Columns or ColumnSource
        A matrix has shape (n_rows, n_columns). A 1-D input is one column.
    prefix : str, default="x"
        Columns without names are named by this prefix and their index, as in `x0`.
    """

    def __init__(self, X: Any, prefix: str = "x") -> None:
        self._source: ColumnSource
        if isinstance(X, ColumnSource):
            self._source = X
        elif hasattr(X, "tocsc"):
            self._source = _SparseSource(X.tocsc(), prefix)
        elif is_dataframe(X):
            self._source = _DataFrameSource(X)
        else:
            self._source = _DenseSource(_convert_dense_table(X, prefix))
        self.names = self._source.names

    @property
    def is_in_memory(self) -> bool:
        """Whether every chunk is a view of columns that the table holds."""
        return isinstance(self._source, _DenseSource)

    def __iter__(self) -> Iterator[Columns]:
        start = 0
        while start < len(self.names):
            chunk = self._source.read_columns(start, len(self.names))
            yield chunk
            start += len(chunk)

    def read_all_columns(self) -> Columns:
        """Return all chunks concatenated."""
        if isinstance(self._source, _DenseSource):
            return self._source.columns
        return Columns.concatenate_columns(list(self))

    def take_columns(self, indices: Sequence[int]) -> Columns:
        """Return the columns with these indices."""
        parts = [self._source.read_columns(index, index + 1) for index in indices]
        return Columns.concatenate_columns(parts)

    def parse_group_labels(self, feature_groups: Iterable[object] | None) -> list[str] | None:
        """Return the labels as strings, or raise `DataError` unless there is one per column."""
        if feature_groups is None:
            return None
        if isinstance(feature_groups, dict):
            raise DataError("feature_groups is a dict. Pass one label per column, in column order.")
        labels = list(map(str, feature_groups))
        if len(labels) != len(self.names):
            raise DataError(
                f"feature_groups has {len(labels):,} labels but X has {len(self.names):,} columns. "
                "Pass one label per column."
            )
        return labels


class _DenseSource(ColumnSource):
    def __init__(self, columns: Columns) -> None:
        self.columns, self.names = columns, columns.names

    def read_columns(self, start: int, stop: int) -> Columns:
        return self.columns.slice_columns(start, stop)


class _SparseSource(ColumnSource):
    """A CSC matrix. If all its stored values are 1, it is packed without a dense copy."""

    def __init__(self, matrix: Any, prefix: str) -> None:
        self._matrix, self.names = matrix, GeneratedNames(prefix, range(matrix.shape[1]))
        self._is_binary = matrix.has_canonical_format and bool((matrix.data == 1).all())

    def read_columns(self, start: int, stop: int) -> Columns:
        n_rows = self._matrix.shape[0]
        if self._is_binary:
            stop = min(stop, start + compute_chunk_width(8 * count_words(n_rows)))
            block = self._pack_columns(start, stop)
        else:
            stop = min(stop, start + compute_chunk_width(n_rows * self._matrix.dtype.itemsize))
            block = create_numeric_block(self._matrix[:, start:stop].toarray("F").T)
        return Columns(self.names[start:stop], [block])

    def _pack_columns(self, start: int, stop: int) -> Block:
        n_rows = self._matrix.shape[0]
        column_bytes = 8 * count_words(n_rows)
        indptr = self._matrix.indptr[start : stop + 1]
        rows = self._matrix.indices[indptr[0] : indptr[-1]]
        packed = np.zeros((stop - start, column_bytes), np.uint8)
        column_offsets = column_bytes * np.arange(stop - start)
        byte_indices = np.repeat(column_offsets, np.diff(indptr)) + (rows >> 3)
        # Canonical format has no duplicate entries, so adding the bits is a bitwise OR.
        np.add.at(packed.reshape(-1), byte_indices, (1 << (rows & 7)).astype(np.uint8))
        return Block("bits", packed.view(np.uint64), n_rows)


class _DataFrameSource(ColumnSource):
    """Reads adjacent numeric columns of one dtype as a block, since single columns are slow."""

    def __init__(self, dataframe: Any) -> None:
        self._reader = create_dataframe_reader(dataframe)
        self.names = self._reader.names

    def read_columns(self, start: int, stop: int) -> Columns:
        reader, blocks = self._reader, list[Block]()
        run_start, remaining_bytes = start, _CHUNK_BYTES
        while run_start < stop and remaining_bytes > 0:
            column_bytes = reader.estimate_column_bytes(run_start)
            max_stop = min(stop, run_start + compute_chunk_width(column_bytes))
            run_stop = reader.find_run_end(run_start, max_stop)
            matrix = reader.read_matrix(run_start, run_stop) if run_stop - run_start > 1 else None
            if matrix is None:
                blocks += [
                    convert_column(reader.get_column(index), f"Feature {self.names[index]!r}")
                    for index in range(run_start, run_stop)
                ]
            else:
                blocks.append(create_numeric_block(matrix.T))
            remaining_bytes -= (run_stop - run_start) * column_bytes
            run_start = run_stop
        return Columns(self.names[start:run_start], blocks)


def is_dataframe(data: Any) -> bool:
    """Return whether `data` is a dataframe."""
    # Checked on the type, because Arrow's `columns` property creates an object per column.
    return hasattr(type(data), "columns") and not isinstance(data, Mapping)


def is_table(data: Any) -> bool:
    """Return whether `data` is a mapping, a dataframe or a matrix, rather than a single column."""
    return isinstance(data, Mapping) or len(getattr(data, "shape", ())) == 2


def compute_chunk_width(column_bytes: int) -> int:
    """Return the number of columns of `column_bytes` each to convert at a time."""
    return max(1, min(_MAX_CHUNK_COLUMNS, _CHUNK_BYTES // max(1, column_bytes)))


def convert_column(values: Any, description: str) -> Block:
    """Convert one column. `description` names it in error messages, as in "Feature 'age'"."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf":
        return create_numeric_block(values[None])
    if isinstance(values, Block):
        return values
    if isinstance(values, list | tuple | range):
        values = _convert_sequence(values, description)
    if getattr(values, "shape", ())[1:] == (1,):
        return _convert_dense_table(values, description).blocks[0]
    if isinstance(getattr(values, "dtype", None), np.dtype):
        if values.ndim != 1:
            raise DataError(f"{description} has shape {values.shape}. Pass one value per row.")
        if _is_numeric(values):
            return create_numeric_block(np.asarray(values)[None, :])
    return convert_arrow_column(values, description)


def validate_row_counts(columns: Columns, n_rows: int, reference_name: str = "the target") -> None:
    """Raise `DataError` for the first column that lacks the `n_rows` rows of `reference_name`."""
    offset = 0
    for block in columns.blocks:
        if block.n_rows != n_rows and len(block):
            raise DataError(
                f"Feature {columns.names[offset]!r} has {block.n_rows:,} rows but "
                f"{reference_name} has {n_rows:,}. Pass one value per row, in the same order."
            )
        offset += len(block)


def _convert_dense_table(X: Any, prefix: str) -> Columns:
    if isinstance(X, Columns):
        return X
    if isinstance(X, Mapping):
        return _convert_named_columns(X.items())
    if isinstance(X, list | tuple):
        X = _convert_sequence(X, "X")
    elif not hasattr(X, "ndim") and hasattr(X, "__arrow_c_stream__"):
        return _convert_named_columns([(f"{prefix}0", X)])
    if getattr(X, "ndim", None) == 1 or hasattr(X, "__arrow_c_array__"):
        return _convert_named_columns([(f"{prefix}0", X)])
    matrix = X if np.ma.isMaskedArray(X) else np.asarray(X)
    if matrix.ndim != 2:
        raise DataError(
            f"X must be a 2-D array, a dataframe or a mapping of columns, but this "
            f"{type(X).__name__} has {matrix.ndim} dimensions."
        )
    names = GeneratedNames(prefix, range(matrix.shape[1]))
    if _is_numeric(matrix):
        return Columns(names, [create_numeric_block(matrix.T)])
    return _convert_named_columns(zip(names, matrix.T, strict=True))


def _convert_named_columns(items: Iterable[tuple[object, Any]]) -> Columns:
    pairs = [(str(name), values) for name, values in items]
    names = [name for name, _ in pairs]
    validate_unique_names(names)
    return Columns(names, [convert_column(values, f"Feature {name!r}") for name, values in pairs])


def _convert_sequence(values: Sequence[Any], description: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(
            f"{description} has rows of different lengths. Pass the same number of values per row."
        ) from error
    # If any element is a string, NumPy converts the numbers and NaN to strings too.
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def _is_numeric(array: Any) -> bool:
    return array.dtype.kind in "biuf" and not np.ma.isMaskedArray(array)
