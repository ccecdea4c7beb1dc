"""Type inference for text columns: numbers, timestamps or text.

A numeric column that is read as text has thousands of categories and is rejected as noise. A column
that is almost entirely numeric is therefore either parsed as numbers or reported as an error.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.errors import DataError
from streamsel.io.options import DateOrder, DecimalStyle, ReadOptions
from streamsel.parallel import map_threads

EMPTY_CELL = pa.scalar("", pa.large_string())


class _Separators(NamedTuple):
    thousands: str
    decimal: str


_NULL_CELL = pa.scalar(None, pa.large_string())
_MISSING_MARKERS = ["", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "none"]

_SEPARATORS: dict[DecimalStyle, _Separators] = {
    "point": _Separators(thousands=",", decimal="."),
    "comma": _Separators(thousands=".", decimal=","),
}
# T and D are placeholders for the thousands separator and the decimal separator.
_NUMBER_TEMPLATE = r"^[+-]?(((\d+|[1-9]\d{0,2}(T\d{3})+)(D\d*)?|D\d+)(e[+-]?\d+)?|inf(inity)?)$"
_NUMBER_PATTERNS = {
    style: _NUMBER_TEMPLATE.replace("T", f"[{thousands}]").replace("D", f"[{decimal}]")
    for style, (thousands, decimal) in _SEPARATORS.items()
}
# Units and digit grouping. Removing them does not change the order of a column's values.
_IGNORED_CHARACTERS_PATTERN = r"[$€£¥%'\s\x{a0}\x{202f}]"
# Leading zeros, more digits than int64 always holds, or a unit.
_LOSSY_NUMBER_PATTERN = r"^0\d+$|^\d{19,}$|\d.*[$€£¥%]|[$€£¥].*\d"
_AMBIGUOUS_COMMA_PATTERN = r"^-?[1-9]\d{0,2},\d{3}$"

_AMBIGUOUS_DATE_FORMATS: dict[DateOrder, str] = {"day-first": "%d %m %Y", "month-first": "%m %d %Y"}
_UNAMBIGUOUS_DATE_FORMATS = ["%Y %m %d", "%d %b %Y", "%b %d %Y"]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S"]

# A text column is an error if at least this fraction of its non-missing cells, and at least this
# many of its distinct values, are numbers.
_MIN_NUMERIC_FRACTION = 0.9
_MIN_DISTINCT_NUMBERS = 21

_PROBE_ROWS = 16
_DECIMAL_DETECTION_CELLS = 100_000
_MAX_SINGLE_THREADED_ROWS = 10_000  # On shorter columns, threads only contend for the GIL.


class ColumnParser:
    """Parses the text columns of one file.

    Parameters
    ----------
    text_table : pyarrow.Table
        All of the file's columns, from which the decimal separator is detected.
    path : Path
        Used in error messages.
    read_options : ReadOptions
    """

    def __init__(self, text_table: pa.Table, path: Path, read_options: ReadOptions) -> None:
        self._text_table = text_table
        self._path = path
        self._options = read_options
        extra_markers = [marker.strip().lower() for marker in read_options.missing or ()]
        self._missing_markers = pa.array(_MISSING_MARKERS + extra_markers, pa.large_string())

    def parse_columns(self, text_table: pa.Table) -> pa.Table:
        """Convert each column of `text_table` to numbers, timestamps or nullable text."""
        columns, names = text_table.columns, text_table.column_names
        map_function = map_threads if len(text_table) > _MAX_SINGLE_THREADED_ROWS else map
        parsed_columns = map_function(
            lambda index: self._parse_column(columns[index].combine_chunks(), names[index]),
            range(len(names)),
        )
        return pa.table(list(parsed_columns), names)

    def _parse_column(self, cells: pa.Array, name: str) -> pa.Array:
        if (numbers := self._try_parse_plain_numbers(cells)) is not None:
            return cells if _is_identifier(cells, numbers) else numbers
        encoded = pc.dictionary_encode(cells)
        distinct_values = self._replace_missing_with_null(encoded.dictionary)
        normalized_values = _normalize_numbers(distinct_values)
        matches = _match_number_patterns(normalized_values)
        matching_styles = [
            style for style in self._allowed_styles if pc.all(matches[style], min_count=0).as_py()
        ]
        if matching_styles:
            numbers = self._parse_formatted_numbers(normalized_values, matching_styles, name)
            return numbers.take(encoded.indices)
        if (timestamps := self._try_parse_timestamps(distinct_values, name)) is not None:
            return timestamps.take(encoded.indices)
        self._validate_text_column(distinct_values, encoded.indices, matches, name)
        # In a text column, `NA` or `None` may be a category. Only an empty cell is missing.
        return _replace_empty_with_null(cells)

    @property
    def _allowed_styles(self) -> list[DecimalStyle]:
        return [self._options.decimal] if self._options.decimal else list(_SEPARATORS)

    @cached_property
    def _file_style(self) -> DecimalStyle | None:
        """The `decimal` option, or else the only style for which the first rows have evidence."""
        if self._options.decimal:
            return self._options.decimal
        n_rows = max(_PROBE_ROWS, _DECIMAL_DETECTION_CELLS // self._text_table.num_columns)
        sample_columns = self._text_table[:n_rows].columns
        matches = _match_number_patterns(
            pa.concat_arrays([column.combine_chunks() for column in sample_columns])
        )
        requires_point = pc.any(pc.and_not(matches["point"], matches["comma"])).as_py()
        requires_comma = pc.any(pc.and_not(matches["comma"], matches["point"])).as_py()
        if requires_point == requires_comma:
            return None
        return "point" if requires_point else "comma"

    def _try_parse_plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        """Cast `cells` directly, which is many times faster than matching patterns."""
        if self._options.missing:
            return None
        nullable_cells = _replace_empty_with_null(cells)
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow on a whole column, so probe the first rows.
            nullable_cells[:_PROBE_ROWS].cast(pa.float64())
            numbers = _cast_to_numbers(nullable_cells)
            if pa.types.is_integer(numbers.type) or self._file_style == "point":
                return numbers
        return None

    def _replace_missing_with_null(self, cells: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), self._missing_markers), None, cells)

    def _parse_formatted_numbers(
        self, values: pa.Array, matching_styles: list[DecimalStyle], name: str
    ) -> pa.Array:
        """Parse normalized `values`, or raise if their order depends on the decimal style."""
        if self._file_style in matching_styles:
            return _parse_numbers(values, self._file_style)
        if len(matching_styles) == 1:
            return _parse_numbers(values, matching_styles[0])
        point_numbers = _parse_numbers(values, "point")
        comma_numbers = _parse_numbers(values, "comma")
        if point_numbers.equals(comma_numbers):
            return point_numbers
        # Without a comma, `1.234` has a decimal point. With one, the ambiguity matters only if it
        # changes the order of the values.
        comma_values = values.filter(pc.match_substring(values, ","))
        if len(comma_values) and not pc.rank(point_numbers).equals(pc.rank(comma_numbers)):
            raise DataError(
                f"Column {name!r} of {self._path} has an ambiguous decimal separator, as in "
                f"{comma_values[0].as_py()!r}. Pass --decimal point or --decimal comma."
            )
        return point_numbers

    def _try_parse_timestamps(self, values: pa.Array, name: str) -> pa.Array | None:
        """Return `values` as timestamps if one format matches all of them."""
        normalized = pc.replace_substring_regex(values, r"[-/., T]+", " ")
        # Drop fractional seconds and the UTC designator.
        normalized = pc.replace_substring_regex(normalized, r"(:\d\d)( \d+)?Z?$", r"\1")
        first_value = normalized.drop_null()[:1]
        orders = [self._options.dates] if self._options.dates else list(_AMBIGUOUS_DATE_FORMATS)
        date_formats = _UNAMBIGUOUS_DATE_FORMATS + [_AMBIGUOUS_DATE_FORMATS[key] for key in orders]
        candidates = []
        for timestamp_format in (date + time for date in date_formats for time in _TIME_FORMATS):
            if pc.strptime(first_value, timestamp_format, "s", error_is_null=True).null_count:
                continue
            timestamps = pc.strptime(normalized, timestamp_format, "s", error_is_null=True)
            if timestamps.null_count == values.null_count:
                candidates.append(timestamps)
        if any(not timestamps.equals(candidates[0]) for timestamps in candidates):
            raise DataError(
                f"Column {name!r} of {self._path} has an ambiguous order of day and month, as in "
                f"{values.drop_null()[0].as_py()!r}. Pass --dates day-first or --dates month-first."
            )
        return candidates[0] if candidates else None

    def _validate_text_column(
        self,
        distinct_values: pa.Array,
        value_indices: pa.Array,
        matches: dict[DecimalStyle, pa.Array],
        name: str,
    ) -> None:
        """Raise if a dictionary-encoded column is numeric except for a few values."""
        is_number = pc.or_(matches["point"], matches["comma"])
        if (
            pc.mean(is_number.take(value_indices)).as_py() >= _MIN_NUMERIC_FRACTION
            and pc.sum(is_number).as_py() >= _MIN_DISTINCT_NUMBERS
        ):
            best_style = max(self._allowed_styles, key=lambda style: pc.sum(matches[style]).as_py())
            invalid_value = distinct_values.filter(pc.invert(matches[best_style]))[0].as_py()[:40]
            raise DataError(
                f"Column {name!r} of {self._path} is mostly numeric but contains "
                f"{invalid_value!r}. Correct that value, pass it to --missing, or pass the column "
                "to --exclude."
            )


def count_numeric_cells(cells: pa.Array) -> int:
    """Count the cells that are integers or numbers with a decimal point."""
    is_number = pc.match_substring_regex(_normalize_numbers(cells), _NUMBER_PATTERNS["point"])
    return int(pc.sum(is_number).as_py() or 0)


def is_parsing_lossy(cells: pa.ChunkedArray) -> bool:
    """Return whether parsing drops leading zeros, digits, a unit or an ambiguous comma."""
    if pc.any(pc.match_substring_regex(cells, _LOSSY_NUMBER_PATTERN)).as_py():
        return True
    comma_cells = cells.filter(pc.match_substring(cells, ","))
    return bool(pc.all(pc.match_substring_regex(comma_cells, _AMBIGUOUS_COMMA_PATTERN)).as_py())


def _replace_empty_with_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, EMPTY_CELL), _NULL_CELL, cells)


def _is_identifier(cells: pa.Array, numbers: pa.Array) -> bool:
    """Return whether the column consists of unique integers, some of them zero-padded."""
    if not pa.types.is_integer(numbers.type) or numbers.null_count:
        return False
    if any(len(pc.unique(sample)) < len(sample) for sample in (numbers[:_PROBE_ROWS], numbers)):
        return False
    return bool(pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py())


def _match_number_patterns(cells: pa.Array) -> dict[DecimalStyle, pa.Array]:
    """Return, for each decimal style, a mask of the cells that are numbers in that style."""
    return {
        style: pc.match_substring_regex(cells, pattern)
        for style, pattern in _NUMBER_PATTERNS.items()
    }


def _normalize_numbers(cells: pa.Array) -> pa.Array:
    """Remove units and spacing, and convert the accounting notation `(5)` to `-5`."""
    cells = pc.replace_substring(pc.utf8_lower(cells), "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, _IGNORED_CHARACTERS_PATTERN, "")
    return pc.replace_substring_regex(cells, r"^\(([\d.,]+)\)$", r"-\1")


def _parse_numbers(cells: pa.Array, style: DecimalStyle) -> pa.Array:
    separators = _SEPARATORS[style]
    ungrouped_cells = pc.replace_substring(cells, separators.thousands, "")
    return _cast_to_numbers(pc.replace_substring(ungrouped_cells, separators.decimal, "."))


def _cast_to_numbers(cells: pa.Array) -> pa.Array:
    """Cast to int64 if possible, because float64 would round a long identifier."""
    if "." not in "".join(filter(None, cells[:_PROBE_ROWS].to_pylist())):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    return cells.cast(pa.float64())
