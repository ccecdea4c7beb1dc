"""A tiled SIMD transpose, which makes row-major columns contiguous many times faster than NumPy."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamsel.jit import jit_kernel
from streamsel.typing import Array

_TILE_SIDE_BYTES = 16  # The SIMD register width that every processor has.
_STRIP_BYTES = 256  # Four cache lines, so that each visit to a column writes whole lines.


def is_row_major(values: Array) -> bool:
    """Return whether adjacent columns of an (n_columns, n_rows) array are adjacent in memory."""
    return len(values) > 1 and values.strides[0] == values.itemsize != values.strides[1]


def copy_contiguous(values: Array) -> Array:
    """Return a C-contiguous copy of an (n_columns, n_rows) array."""
    tile_size = _TILE_SIDE_BYTES // values.itemsize
    if not is_row_major(values) or min(values.shape) < tile_size:
        return values.copy()
    result = np.empty(values.shape, values.dtype)
    unsigned_dtype = f"u{values.itemsize}"  # The kernel is compiled once per itemsize.
    source = values.view(unsigned_dtype)
    source.setflags(write=False)
    _copy_tiles(source, result.view(unsigned_dtype), tile_size)
    return result


def _define_tile_transpose(
    _context: Any, source: Any, destination: Any, column: Any, row: Any
) -> Any:
    """Copy the square tile at `[column, row]` from a row-major array to a C-contiguous one."""
    tile_size = 8 * _TILE_SIDE_BYTES // source.dtype.bitwidth
    half_size = tile_size // 2

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        source_array, destination_array, *tile_origin = arguments
        vector_type = ir.VectorType(context.get_data_type(source.dtype), tile_size)
        int64 = ir.IntType(64)

        def compute_pointer(array_type: Any, array: Any, offsets: tuple[int, int]) -> Any:
            """Return a vector pointer to the element at `tile_origin + offsets`."""
            fields = context.make_array(array_type)(context, builder, array)
            address = builder.ptrtoint(fields.data, int64)
            for axis in range(2):
                index = builder.add(tile_origin[axis], int64(offsets[axis]))
                stride = builder.extract_value(fields.strides, axis)
                address = builder.add(address, builder.mul(index, stride))
            return builder.inttoptr(address, vector_type.as_pointer())

        vectors = [
            builder.load(compute_pointer(source, source_array, (0, offset)), align=1)
            for offset in range(tile_size)
        ]
        # These interleave the lower halves and the upper halves of two vectors.
        masks = [
            ir.VectorType(ir.IntType(32), tile_size)(
                [start + lane // 2 + lane % 2 * tile_size for lane in range(tile_size)]
            )
            for start in (0, half_size)
        ]
        for _ in range(tile_size.bit_length() - 1):  # log2(tile_size) perfect shuffles transpose.
            pairs = zip(vectors[:half_size], vectors[half_size:], strict=True)
            vectors = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for offset, vector in enumerate(vectors):
            pointer = compute_pointer(destination, destination_array, (offset, 0))
            builder.store(vector, pointer, align=1)
        return context.get_dummy_value()

    return types.none(source, destination, types.int64, types.int64), emit_ir


_transpose_tile = intrinsic(_define_tile_transpose)


@jit_kernel
def _copy_tiles(source: Array, destination: Array, tile_size: int) -> None:
    n_columns, n_rows = source.shape
    strip_rows = _STRIP_BYTES // source.itemsize
    for strip_start in range(0, n_rows, strip_rows):
        for column in range(0, n_columns, tile_size):
            for row in range(strip_start, min(strip_start + strip_rows, n_rows), tile_size):
                # The last tile along each axis overlaps the previous one.
                tile_column = min(column, n_columns - tile_size)
                _transpose_tile(source, destination, tile_column, min(row, n_rows - tile_size))
