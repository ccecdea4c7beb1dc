"""Conversion of the columns that `--row-groups`, `--weight` and `--time` name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.errors import DataError
from streamsel.io.options import RowOptions
from streamsel.typing import Array

# Microseconds come first, because nanoseconds span only the years 1677 to 2262.
_TEXT_TIME_TYPES = (
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")),
    pa.int64(),
)
_YEAR_MONTH_PATTERN = r"^(\d{4}-\d\d)$"


def encode_group_labels(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return an index per distinct label, or null if it is missing. No label is rounded."""
    if isinstance(labels.type, pa.BaseExtensionType):
        labels = labels.cast(labels.type.storage_type)
    if pa.types.is_dictionary(labels.type):
        labels = _decode_dictionary(labels)
    if pa.types.is_nested(labels.type):
        raise DataError(f"The column has type {labels.type}. Pass one with a label per row.")
    indices = pc.dictionary_encode(labels.combine_chunks()).indices
    return pc.if_else(pc.is_null(labels, nan_is_null=True), None, indices)


def validate_weight_type(weights: pa.ChunkedArray) -> None:
    """Raise `DataError` for dates and times, which would otherwise be converted to numbers."""
    if pa.types.is_temporal(weights.type):
        raise DataError("The column holds dates or times. Pass a column of numbers.")


def try_parse_times(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return `column` in a type that sorts in time order, or None if it has no known order.

    Text must be ISO 8601 or integers. An ordered categorical has the order of its categories.
    """
    if pa.types.is_dictionary(column.type):
        if column.type.ordered:
            return pa.chunked_array([column.combine_chunks().indices])
        column = _decode_dictionary(column)
    if pa.types.is_null(column.type) or pa.types.is_float16(column.type):
        return column.cast(pa.float64())
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = column.cast(pa.large_string())
        text = pc.replace_substring_regex(text, _YEAR_MONTH_PATTERN, r"\1-01")
        for time_type in _TEXT_TIME_TYPES:
            with suppress(pa.ArrowInvalid):
                return text.cast(time_type)
    return None


def compute_time_ranks(times: pa.ChunkedArray) -> Array:
    """Return the dense rank of each of `times`, or raise `DataError` if one is missing."""
    is_missing = pc.is_null(times, nan_is_null=True).to_numpy()
    if is_missing.any():
        raise DataError(
            f"The time is missing in {is_missing.sum():,} of {len(times):,} rows, first at index "
            f"{is_missing.argmax():,}. Pass a value for every row."
        )
    return np.asarray(pc.rank(times, tiebreaker="dense"), np.int64)


def take_table_rows(table: pa.Table, rows: Array) -> pa.Table:
    """Return the rows of `table` with these indices."""
    return pa.table(list(map(_convert_view, table.columns)), table.column_names).take(rows)


@contextmanager
def prefix_errors(option: str, value: object) -> Iterator[None]:
    """Put a command-line option and its value in front of the message of a `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{option} {value!r}: {error}") from error


@contextmanager
def rename_parameters_in_errors(row_options: RowOptions) -> Iterator[None]:
    """In a `DataError` about a row parameter of the library, name its command-line option."""
    options = {
        "row_groups": f"--row-groups {row_options.row_groups!r}",
        "sample_weight": f"--weight {row_options.weight!r}",
        "test_rows": f"--test-share {row_options.test_fraction}",
    }
    try:
        yield
    except DataError as error:
        # Only these messages are certain not to quote a column or a class with such a name.
        if (message := str(error)).startswith(tuple(options)):
            message = re.sub("|".join(options), lambda match: options[match[0]], message)
        elif row_options.row_groups is not None and "row_groups" in message:
            message = f"{options['row_groups']}: {message}"
        else:
            raise
        raise DataError(message) from error


def _decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    chunks = [_convert_view(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
    return pa.chunked_array(chunks or [[]])


def _convert_view(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Convert the view types that Polars writes, for which Arrow does not implement `take`."""
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    return values.cast(pa.large_binary()) if pa.types.is_binary_view(values.type) else values
