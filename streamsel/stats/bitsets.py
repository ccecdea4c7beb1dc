"""Bit planes: one bitset of rows per level of a column, packed and counted with SIMD.

Row `r` is bit `r % 64` of word `r // 64`. The `_define_*` functions are Numba intrinsics: each
takes Numba types, and returns a signature and a function that emits LLVM IR.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.typing import Array

_MAX_PREFETCH_DISTANCE_BYTES = 1 << 18
_CACHE_LINE_BYTES = 64


def _define_comparison(values: Any, *, test_nan: bool) -> Any:
    """Define `(values, start, edge) -> uint64`, with one result bit for each of 64 values."""
    if values.layout != "C":
        return None

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, start, edge = arguments
        data = context.make_array(values)(context, builder, array).data
        vector_type = ir.VectorType(context.get_data_type(values.dtype), 64)
        address = builder.bitcast(builder.gep(data, [start]), vector_type.as_pointer())
        vector = builder.load(address, align=1)
        first_lane = builder.insert_element(vector_type(ir.Undefined), edge, ir.IntType(32)(0))
        broadcast_mask = ir.VectorType(ir.IntType(32), 64)(None)
        edges = builder.shuffle_vector(first_lane, first_lane, broadcast_mask)
        if isinstance(values.dtype, types.Float):
            if test_nan:
                flags = builder.fcmp_unordered("!=", vector, vector)
            else:
                flags = builder.fcmp_ordered(">", vector, edges)
        elif test_nan:
            return ir.IntType(64)(0)
        elif values.dtype.signed:
            flags = builder.icmp_signed(">", vector, edges)
        else:
            flags = builder.icmp_unsigned(">", vector, edges)
        return builder.bitcast(flags, ir.IntType(64))

    return types.uint64(values, types.int64, values.dtype), emit_ir


def _define_greater_mask(_context: Any, values: Any, start: Any, edge: Any) -> Any:
    """Return the bits of `values[start : start + 64] > edge`."""
    return _define_comparison(values, test_nan=False)


def _define_nan_mask(_context: Any, values: Any, start: Any, unused_edge: Any) -> Any:
    """Return the bits of `isnan(values[start : start + 64])`."""
    return _define_comparison(values, test_nan=True)


def _define_intersection_count(_context: Any, left: Any, right: Any) -> Any:
    """Return `popcount(left & right)` for two contiguous planes of equal length.

    It processes eight words per step and ends with a masked load. Planes are often a few dozen
    words, for which LLVM's auto-vectorized loop would spend most of its time in the scalar tail.
    """
    if left.layout != "C" or right.layout != "C":
        return None

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        int64, mask_type = ir.IntType(64), ir.VectorType(ir.IntType(1), 8)
        vector_type = ir.VectorType(int64, 8)
        arrays = [
            context.make_array(array_type)(context, builder, argument)
            for array_type, argument in zip((left, right), arguments, strict=True)
        ]
        total, n_words = cgutils.alloca_once_value(builder, vector_type(None)), arrays[0].nitems

        def add_popcounts(offset: Any, load_vector: Any) -> None:
            left_words, right_words = (
                load_vector(
                    builder.bitcast(builder.gep(array.data, [offset]), vector_type.as_pointer())
                )
                for array in arrays
            )
            intersection = builder.and_(left_words, right_words)
            counts = _call_llvm(builder, "llvm.ctpop.v8i64", vector_type, intersection)
            builder.store(builder.add(builder.load(total), counts), total)

        tail_offset = builder.and_(n_words, int64(-8))
        with cgutils.for_range_slice(builder, int64(0), tail_offset, int64(8)) as (offset, _):
            add_popcounts(offset, lambda address: builder.load(address, align=8))

        tail_bits = builder.sub(builder.shl(int64(1), builder.sub(n_words, tail_offset)), int64(1))
        tail_mask = builder.bitcast(builder.trunc(tail_bits, ir.IntType(8)), mask_type)

        def load_tail(address: Any) -> Any:
            alignment, zeros = ir.IntType(32)(8), vector_type(None)
            name = "llvm.masked.load.v8i64.p0"
            return _call_llvm(builder, name, vector_type, address, alignment, tail_mask, zeros)

        add_popcounts(tail_offset, load_tail)
        return _call_llvm(builder, "llvm.vector.reduce.add.v8i64", int64, builder.load(total))

    return types.int64(left, right), emit_ir


def _define_prefetch(_context: Any, values: Any, index: Any) -> Any:
    """Prefetch the cache line of `values[index]`. An index out of bounds cannot fault."""

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, offset = arguments
        data = context.make_array(values)(context, builder, array).data
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        for_read, l2_cache, data_cache = map(ir.IntType(32), (0, 2, 1))
        name = "llvm.prefetch.p0"
        _call_llvm(builder, name, ir.VoidType(), address, for_read, l2_cache, data_cache)
        return context.get_dummy_value()

    return types.none(values, types.int64), emit_ir


def _call_llvm(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


count_intersection = intrinsic(_define_intersection_count)
_prefetch_value = intrinsic(_define_prefetch)
_compute_greater_mask = intrinsic(_define_greater_mask)
_compute_nan_mask = intrinsic(_define_nan_mask)


@jit_kernel
def pack_levels(values: Array, edges: Array, planes: Array) -> int:
    """Bin one column and write a bit plane for each level except level 0.

    Parameters
    ----------
    values : contiguous array of shape (n_rows,)
    edges : array of shape (n_edges,)
        Ascending bin edges, with the dtype of `values`.
    planes : uint64 array of shape (at least n_edges + 1, n_words)
        Output. Plane `i` has the rows of level `i + 1`, and plane `n_edges` the missing values.

    Returns
    -------
    int
        The number of planes in use: `n_edges`, plus 1 if any value is missing.
    """
    n_full_words = len(values) // 64
    missing_bits = _pack_words(values, edges, planes, 0)
    n_tail_rows = len(values) - 64 * n_full_words
    if n_tail_rows:
        padded_tail = np.zeros(64, values.dtype)
        for row in range(n_tail_rows):
            padded_tail[row] = values[64 * n_full_words + row]
        missing_bits |= _pack_words(padded_tail, edges, planes, n_full_words)
        for plane in range(len(edges)):
            planes[plane, n_full_words] &= (np.uint64(1) << np.uint64(n_tail_rows)) - np.uint64(1)
    return len(edges) + int(missing_bits != 0)


@jit_no_refcount
def _pack_words(values: Array, edges: Array, planes: Array, word_offset: int) -> np.uint64:
    """Pack all full words of `values`, and return the bitwise OR of their missing-value words."""
    # The next column of a block follows this one in memory, so it is loaded during the packing.
    prefetch_distance = min(len(values), _MAX_PREFETCH_DISTANCE_BYTES // values.itemsize)
    missing_bits = np.uint64(0)
    for word in range(len(values) // 64):
        for line_start in range(0, 64, _CACHE_LINE_BYTES // values.itemsize):
            _prefetch_value(values, 64 * word + line_start + prefetch_distance)
        above_next_edge = np.uint64(0)
        for edge in range(len(edges) - 1, -1, -1):
            above_edge = _compute_greater_mask(values, 64 * word, edges[edge])
            planes[edge, word_offset + word] = above_edge & ~above_next_edge
            above_next_edge = above_edge
        missing = _compute_nan_mask(values, 64 * word, values[0])
        planes[len(edges), word_offset + word] = missing
        missing_bits |= missing
    return missing_bits


@jit_no_refcount
def count_plane_by_class(plane: Array, class_planes: Array, counts: Array) -> None:
    """Write `popcount(plane & class_planes[c])` to `counts[c]` for each class `c`."""
    for c in range(len(class_planes)):
        counts[c] = count_intersection(plane, class_planes[c])
