"""A file as a target column and feature columns, which are read in blocks of bounded size."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamsel.data.blocks import Columns
from streamsel.data.column_names import suggest_names
from streamsel.data.row_metadata import RowMetadata
from streamsel.data.table import ColumnSource, Table
from streamsel.errors import DataError
from streamsel.io import row_columns
from streamsel.io.arrow_ipc import ARROW_SUFFIXES, ArrowIpcReader
from streamsel.io.file_reader import FileReader
from streamsel.io.options import DEFAULT_READ_OPTIONS, DEFAULT_ROW_OPTIONS, ReadOptions, RowOptions
from streamsel.io.parquet import PARQUET_SUFFIXES, ParquetReader
from streamsel.typing import Array
lazy from streamsel.io.delimited import DelimitedReader

_MAX_BLOCK_BYTES = 64 << 20
_MAX_BLOCK_COLUMNS = 1 << 14
_VARIABLE_WIDTH_BYTES = 16  # Assumed size of a string or another non-primitive value.
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsx", ".ods", ".zip", ".bz2", ".xz")


class FileDataset:
    """The target and the features of a Parquet, Arrow IPC or delimited text file.

    With `row_options.time`, the rows are stably sorted by time, except in `read_table_for_export`.

    Parameters
    ----------
    path : Path
        Its suffix determines the format. An unknown suffix means delimited text.
    target : str
        The name of the target column.
    read_options : ReadOptions
    row_options : RowOptions

    Attributes
    ----------
    target_name : str
        The target's name as the file spells it.
    row_options : RowOptions
        With the column names as the file spells them.
    feature_names : list of str
        Every column except the target, those of `row_options` and `read_options.exclude`, in file
        order.
    y : pyarrow.ChunkedArray of shape (n_rows,)
        The target's values.
    row_metadata : RowMetadata
        The row groups and the weights, without test rows.
    time_ranks : int array of shape (n_rows,), or None
        The dense rank of each row's time.
    """

    def __init__(
        self,
        path: Path,
        target: str,
        read_options: ReadOptions = DEFAULT_READ_OPTIONS,
        row_options: RowOptions = DEFAULT_ROW_OPTIONS,
    ) -> None:
        self.path = path
        self.read_options = read_options
        try:
            self._reader = _open_reader(path, read_options)
        except pa.ArrowException as error:
            raise DataError(f"Cannot read {path}: {error}") from error
        self._index_by_name = _build_name_index(
            self._reader.get_column_names(), path, number_repeats=read_options.number_repeats
        )
        self.target_name = self.resolve_name(target)
        self.row_options = self._resolve_row_options(row_options)
        excluded_names = {self.target_name, *map(self.resolve_name, read_options.exclude or ())}
        excluded_names.update(self.row_options.column_names.values())
        self.feature_names = [name for name in self._index_by_name if name not in excluded_names]
        if not self.feature_names:
            raise DataError(
                f"{path} has no feature columns: every column is the target "
                f"{self.target_name!r} or is excluded."
            )
        # These are validated before the sort, so that an error has the row's index in the file.
        self._row_order: Array | None = None
        self.row_metadata, self.time_ranks = self._read_row_metadata(), self._read_time_ranks()
        if self.time_ranks is not None and (np.diff(self.time_ranks) < 0).any():
            self._row_order = np.argsort(self.time_ranks, kind="stable")
            self.time_ranks = self.time_ranks[self._row_order]
            blocks = self.row_metadata.to_blocks()
            self.row_metadata = RowMetadata.from_blocks(
                self._reader.n_rows,
                {name: block.take_rows(self._row_order) for name, block in blocks.items()},
            )
        self.y = self.read_table([self.target_name]).column(0)

    def resolve_name(self, name: str) -> str:
        """Return the column name that matches `name`, ignoring case and surrounding whitespace."""
        name = name.strip()
        if name in self._index_by_name:
            return name
        matches = [other for other in self._index_by_name if other.casefold() == name.casefold()]
        if len(matches) == 1:
            return matches[0]
        suggestion = suggest_names(name, self._index_by_name)
        raise DataError(f"{self.path} has no column named {name!r}. {suggestion}")

    def resolve_feature_names(self, names: Iterable[str] | None) -> list[str]:
        """Resolve and deduplicate `names`, and raise `DataError` if one is not a feature."""
        resolved_names = list(dict.fromkeys(map(self.resolve_name, names or ())))
        for option, name in self.row_options.column_names.items():
            if name in resolved_names:
                raise DataError(f"Column {name!r} is not a feature: it is the {option} column.")
        if resolved_names and (invalid_names := set(resolved_names) - set(self.feature_names)):
            raise DataError(
                f"Column {min(invalid_names)!r} is not a feature: it is the target or is excluded."
            )
        return resolved_names

    def get_column_source(self, names: Sequence[str]) -> ColumnSource:
        """Return the named columns as a lazily read `X` for `select`, `rank` or a `Publisher`."""
        types = self._reader.schema.types
        column_bytes = [
            _estimate_value_bytes(types[self._index_by_name[name]]) * self._reader.n_rows
            for name in names
        ]
        return _FileColumnSource(self, names, column_bytes)

    def read_table(self, names: Sequence[str]) -> pa.Table:
        """Read the named columns."""
        table = self._read_columns(names, self._reader.read_columns)
        if self._row_order is None:
            return table
        return row_columns.take_table_rows(table, self._row_order)

    def read_table_for_export(self, feature_names: Sequence[str]) -> pa.Table:
        """Read the features, the columns of `row_options` and the target, in the file's row order.

        Text that would parse lossily stays text.
        """
        names = [*feature_names, self.target_name]
        table = self._read_columns(names, self._reader.read_columns_for_export)
        for name in dict.fromkeys(self.row_options.column_names.values()):
            if name == self.row_options.weight:
                column = self._read_columns([name], self._reader.read_columns_for_export).column(0)
            else:
                column = self._read_verbatim_column(name)
            table = table.add_column(table.num_columns - 1, name, column)
        return table

    def _read_columns(
        self, names: Sequence[str], read_columns: Callable[[list[int]], pa.Table]
    ) -> pa.Table:
        sorted_names = sorted(names, key=self._index_by_name.__getitem__)
        indices = [self._index_by_name[name] for name in sorted_names]
        with self._convert_read_errors():
            table = read_columns(indices).rename_columns(sorted_names)
        return table if sorted_names == names else table.select(names)

    def _read_verbatim_column(self, name: str) -> pa.ChunkedArray:
        with self._convert_read_errors():
            return self._reader.read_verbatim_column(self._index_by_name[name])

    @contextmanager
    def _convert_read_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"Cannot read {self.path}: {error}") from error

    def _resolve_row_options(self, row_options: RowOptions) -> RowOptions:
        names = {}
        for option, name in row_options.column_names.items():
            with row_columns.prefix_errors(option, name):
                names[option] = self.resolve_name(name)
                if names[option] == self.target_name:
                    raise DataError("The column is the target. Pass another column.")
        for option in ("--row-groups", "--time"):
            if option in names and names[option] == names.get("--weight"):
                raise DataError(
                    f"--weight and {option} both name column {names[option]!r}. "
                    "Pass different columns."
                )
        return replace(
            row_options,
            row_groups=names.get("--row-groups"),
            weight=names.get("--weight"),
            time=names.get("--time"),
        )

    def _read_row_metadata(self) -> RowMetadata:
        groups = weights = None
        if (name := self.row_options.row_groups) is not None:
            with row_columns.prefix_errors("--row-groups", name):
                groups = row_columns.encode_group_labels(self._read_verbatim_column(name))
        if (name := self.row_options.weight) is not None:
            with row_columns.prefix_errors("--weight", name):
                weights = self.read_table([name]).column(0)
                row_columns.validate_weight_type(weights)
        with row_columns.rename_parameters_in_errors(self.row_options):
            return RowMetadata.from_arguments(self._reader.n_rows, groups, weights)

    def _read_time_ranks(self) -> Array | None:
        if (name := self.row_options.time) is None:
            return None
        with row_columns.prefix_errors("--time", name):
            # Type inference knows more formats, but it drops fractions of a second.
            times = row_columns.try_parse_times(column := self._read_verbatim_column(name))
            if times is None:
                times = row_columns.try_parse_times(self.read_table([name]).column(0))
            if times is None:
                raise DataError(
                    f"Values such as {str(next(filter(None, column.to_pylist()), ''))[:40]!r} have "
                    "no known order. Pass a column of numbers, or of dates or timestamps in one "
                    "format, such as 2024-03-31 14:30:00."
                )
            return row_columns.compute_time_ranks(times)


class _FileColumnSource(ColumnSource):
    def __init__(self, dataset: FileDataset, names: Sequence[str], column_bytes: list[int]) -> None:
        self.names = names
        self._dataset = dataset
        self._column_bytes = column_bytes

    def read_columns(self, start: int, stop: int) -> Columns:
        stop = min(stop, start + _MAX_BLOCK_COLUMNS)
        end, block_bytes = start + 1, self._column_bytes[start]
        while end < stop and block_bytes + self._column_bytes[end] <= _MAX_BLOCK_BYTES:
            block_bytes += self._column_bytes[end]
            end += 1
        return Table(self._dataset.read_table(self.names[start:end])).read_all_columns()


def _estimate_value_bytes(data_type: pa.DataType) -> int:
    if pa.types.is_primitive(data_type):
        return max(1, int(data_type.bit_width) // 8)
    return _VARIABLE_WIDTH_BYTES


def _open_reader(path: Path, read_options: ReadOptions) -> FileReader:
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return ParquetReader(path)
    if suffix in ARROW_SUFFIXES:
        return ArrowIpcReader(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"Cannot read {suffix} files. Save {path} as CSV, .csv.gz or Parquet.")
    return DelimitedReader(path, read_options)


def _build_name_index(names: dict[int, str], path: Path, *, number_repeats: bool) -> dict[str, int]:
    """Invert `names`. With `number_repeats`, a duplicate `a` becomes the first unused `a (n)`."""
    index_by_name: dict[str, int] = {}
    original_names = set(names.values())
    repeat_counts = Counter[str]()
    for index, name in names.items():
        if name in index_by_name and not number_repeats:
            raise DataError(
                f"Column name {name!r} occurs {list(names.values()).count(name)} times in {path}. "
                "Rename the duplicates, or pass --number-repeats."
            )
        unique_name = name
        while unique_name in index_by_name or (
            unique_name != name and unique_name in original_names
        ):
            repeat_counts[name] += 1
            unique_name = f"{name} ({repeat_counts[name] + 1})"
        index_by_name[unique_name] = index
    return index_by_name
