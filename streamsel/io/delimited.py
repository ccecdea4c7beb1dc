"""The delimited text reader. DuckDB parses the cells, and this module locates the header."""

import glob
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.errors import DataError
from streamsel.io.file_reader import FileReader
from streamsel.io.options import ReadOptions
from streamsel.io.type_inference import (
    EMPTY_CELL,
    ColumnParser,
    count_numeric_cells,
    is_parsing_lossy,
)
from streamsel.typing import Array

_HEADER_SEARCH_ROWS = 20


class DelimitedReader(FileReader):
    """Holds the whole file in memory as text, and infers a column's type when it is read."""

    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        columns = read_text_columns(path, read_options.encoding, read_options.delimiter)
        cell_counts = _count_nonempty_cells(columns)
        row_indices = np.flatnonzero(cell_counts)
        names = [str(number) for number in range(1, len(columns) + 1)]
        if read_options.header and len(row_indices):
            header_position = _find_header_position(cell_counts[row_indices[:_HEADER_SEARCH_ROWS]])
            names = [column[row_indices[header_position]].as_py() for column in columns]
            row_indices = row_indices[header_position + 1 :]
        if not len(row_indices):
            raise DataError(f"{path} has no rows of data.")
        if len(columns) == 1:
            raise DataError(
                f"{path} was parsed as a single column. Pass --delimiter, or check for an "
                "unclosed quote."
            )
        if read_options.header:
            _validate_header(names, path)
        self._text_table = _build_text_table(columns, names, row_indices)
        _validate_row_widths(self._text_table, names, path, read_options)
        self._parser = ColumnParser(self._text_table, path, read_options)
        self.schema = self._text_table.schema
        self.n_rows = len(row_indices)

    def read_columns(self, indices: list[int]) -> pa.Table:
        """Read the columns at `indices` as numbers, timestamps or text."""
        return self._parser.parse_columns(self._text_table.select(indices))

    def read_columns_for_export(self, indices: list[int]) -> pa.Table:
        """Read the columns at `indices`, keeping as text those that parse lossily, like `007`."""
        text_table, parsed_table = self._text_table.select(indices), self.read_columns(indices)
        columns = [
            pc.if_else(pc.is_null(parsed), None, text) if is_parsing_lossy(text) else parsed
            for text, parsed in zip(text_table.columns, parsed_table.columns, strict=True)
        ]
        return pa.table(columns, text_table.column_names)

    def read_verbatim_column(self, index: int) -> pa.ChunkedArray:
        """Read one column as text with nulls, or parsed if that would print as the same text."""
        text = self._text_table.column(index)
        try:
            parsed = self.read_columns([index]).column(0)
        except DataError:  # The column's type is ambiguous, but its text is not.
            return pc.if_else(pc.equal(text, EMPTY_CELL), None, text)
        text = pc.if_else(pc.is_null(parsed, nan_is_null=True), None, text)
        return parsed if parsed.cast(text.type).equals(text) else text


def read_text_columns(path: Path, encoding: str, delimiter: str | None = None) -> list[pa.Array]:
    """Return every column as stripped strings without nulls, including any header row."""
    query = (
        "FROM read_csv(?, all_varchar = true, header = false, comment = '', "
        # Detecting the quote character takes five times as long on a wide file.
        """quote = '"', escape = '"', """
        "null_padding = true, parallel = false, sample_size = -1, hive_partitioning = false, "
        f"max_line_size = 30000000, encoding = ?{', delim = ?' if delimiter else ''})"
    )
    parameters = [glob.escape(str(path.resolve())), encoding, *([delimiter] if delimiter else [])]
    try:
        with duckdb.connect(
            config={"autoinstall_known_extensions": False, "arrow_large_buffer_size": True}
        ) as database:
            database.execute("SET enable_progress_bar = false")  # DuckDB draws it on stdout.
            table = database.sql(query, params=parameters).to_arrow_table()
    except duckdb.Error as error:
        raise DataError(_describe_duckdb_error(str(error), path, encoding)) from error
    return [
        pc.utf8_trim_whitespace(column.combine_chunks().fill_null(EMPTY_CELL))
        for column in table.columns
    ]


def _describe_duckdb_error(message: str, path: Path, encoding: str) -> str:
    if "Invalid unicode" in message or f"is not {encoding} encoded" in message:
        return f"{path} is not valid {encoding}. Pass its encoding, such as --encoding latin-1."
    if "sniffing" in message:
        return (
            f"Cannot detect the CSV dialect of {path}. Check for mixed line terminators or an "
            "unclosed quote, or pass --delimiter."
        )
    return f"Cannot read {path}: {message.splitlines()[0]}"


def _count_nonempty_cells(columns: list[pa.Array]) -> Array:
    """Return the number of non-empty cells in each row."""
    cell_counts = np.zeros(len(columns[0]), np.int32)
    for column in columns:
        cell_counts += pc.not_equal(column, EMPTY_CELL).to_numpy(zero_copy_only=False)
    return cell_counts


def _find_header_position(cell_counts: Array) -> int:
    """Find the first row with over half the maximum cell count. A title row has fewer cells."""
    return int(np.argmax(cell_counts > cell_counts.max() / 2))


def _format_placeholder_name(column_number: int) -> str:
    return f"(column {column_number})"


def _build_text_table(columns: list[pa.Array], names: list[str], row_indices: Array) -> pa.Table:
    """Return the data rows, without the columns that have neither a name nor a value."""
    table = pa.table(
        columns, [name or _format_placeholder_name(number) for number, name in enumerate(names, 1)]
    )
    is_contiguous = row_indices[-1] - row_indices[0] + 1 == len(row_indices)
    table = (
        table.slice(row_indices[0], len(row_indices)) if is_contiguous else table.take(row_indices)
    )
    return table.select(
        [index for index, name in enumerate(names) if name or pc.max(table[index]).as_py()]
    )


def _validate_header(names: list[str], path: Path) -> None:
    """Reject a header that is all numbers, or mostly numbers with duplicates."""
    nonempty_names = [name for name in names if name]
    n_names = len(nonempty_names)
    n_numeric = count_numeric_cells(pa.array(nonempty_names))
    has_duplicates = len(set(nonempty_names)) < n_names
    if n_numeric > n_names / 2 and (has_duplicates or n_numeric == n_names):
        raise DataError(
            f"The first row of {path} does not look like a header: {n_numeric:,} of its "
            f"{n_names:,} values are numbers. If the file has no header, pass --no-header and "
            "the target's column number, such as --target 3."
        )


def _validate_row_widths(
    table: pa.Table, names: list[str], path: Path, read_options: ReadOptions
) -> None:
    """Reject values after the last named column, since that row's cells may be shifted."""
    header_width = max(number for number, name in enumerate(names, start=1) if name)
    for name in map(_format_placeholder_name, range(header_width + 1, len(names) + 1)):
        if name in table.column_names and name not in (read_options.exclude or ()):
            row_index = pc.index(pc.not_equal(table[name], ""), True).as_py()
            raise DataError(
                f"The header of {path} has {header_width} columns, but data row {row_index + 1:,} "
                f"has the extra value {table[name][row_index].as_py()[:40]!r}. Add the missing "
                f"column name or quote the delimiter. To ignore it, pass --exclude '{name}'."
            )
