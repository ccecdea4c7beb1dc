"""Conversion through Arrow, for columns with text, categories, dates or nulls."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.blocks import Block
from streamsel.errors import DataError


def convert_arrow_column(values: Any, description: str) -> Block:
    """Convert any column that Arrow can read. `description` names it in error messages."""
    if isinstance(values, str | bytes | dict | set) or not hasattr(values, "__len__"):
        raise DataError(
            f"{description} is a {type(values).__name__}. Pass a sequence with one value per row."
        )
    try:
        return _convert_array(_to_arrow(values))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"{description} must hold only numbers, only text or only dates, with None or NaN "
            f"for missing values ({error})."
        ) from error


def build_arrow_table(columns: Mapping[str, Block]) -> pa.Table:
    """Build a table from single-column blocks. Missing values become nulls, and bits uint8."""
    arrays = {}
    for name, column in columns.items():
        values = column.unpack_values()[0]
        if column.kind == "labels":
            indices = pa.array(values, mask=values < 0)
            arrays[name] = pa.array(column.levels, pa.string()).take(indices)
        else:
            arrays[name] = pa.array(values, from_pandas=True)
    return pa.table(arrays)


def _to_arrow(values: Any) -> pa.Array:
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "index"):
        values = pa.chunked_array(values)
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _convert_array(array: pa.Array) -> Block:
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        return _create_label_block(array.dictionary.cast(pa.large_string()).take(array.indices))
    if pa.types.is_temporal(dtype):
        array = array.view(pa.int32() if dtype.bit_width == 32 else pa.int64())
    elif pa.types.is_boolean(dtype):
        array = array.cast(pa.uint8())
    elif pa.types.is_null(dtype) or pa.types.is_decimal(dtype) or pa.types.is_float16(dtype):
        array = array.cast(pa.float64())
    elif not (pa.types.is_integer(dtype) or pa.types.is_floating(dtype)):
        return _create_label_block(array.cast(pa.large_string()))
    return Block("numbers", array.to_numpy(zero_copy_only=False)[None, :], len(array))


def _create_label_block(strings: pa.Array) -> Block:
    # Codes follow the order of first appearance, so text and categorical input get the same ones.
    encoded = pc.dictionary_encode(strings)
    codes = np.asarray(encoded.indices.fill_null(-1), dtype=np.int32)
    return Block("labels", codes[None, :], len(strings), encoded.dictionary.to_pylist())
