"""The in-memory representation of columns: blocks of bits, numbers or labels."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal

import numpy as np

from streamsel.data.transpose import copy_contiguous, is_row_major
from streamsel.typing import Array

# A thread's task is large enough to amortize Python's overhead, and small enough to stay in cache.
_MAX_TASK_BYTES = 4 << 20
_MAX_TASK_COLUMNS = 2048
_MAX_FAST_PATH_BLOCKS = 64
# Row-major input is read in multiples of this many bytes per row, since less wastes cache lines.
_ROW_READ_BYTES = 256
_MAX_ROW_MAJOR_TASK_BYTES = 32 << 20
# Transposing this many adjacent row-major columns costs as much as reading one with a stride.
_MAX_TRANSPOSED_RATIO = 6
_EARLY_EXIT_ROWS = 64


def count_words(n_rows: int) -> int:
    """Return the number of 64-bit words that hold one bit per row."""
    return (n_rows + 63) // 64


def pack_bits(flags: Array) -> Array:
    """Pack an (n_columns, n_rows) 0/1 array into uint64 words, lowest bit first, zero-padded."""
    packed = np.zeros((len(flags), 8 * count_words(flags.shape[1])), np.uint8)
    packed[:, : (flags.shape[1] + 7) // 8] = np.packbits(flags, axis=1, bitorder="little")
    return packed.view(np.uint64)


@dataclass(slots=True, eq=False)
class Block:
    """Columns with the same representation and dtype. The length is the column count.

    Attributes
    ----------
    kind : {"bits", "numbers", "labels"}
    values : array
        For "bits", 0/1 columns from `pack_bits`, of shape (n_columns, n_words). For "numbers",
        integers or floats of shape (n_columns, n_rows), where NaN is missing. For "labels", int32
        indices into `levels` of shape (1, n_rows), where -1 is missing.
    n_rows : int
    levels : sequence of str
        The distinct labels of a "labels" block.
    """

    kind: Literal["bits", "numbers", "labels"]
    values: Array
    n_rows: int
    levels: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values)

    def slice_columns(self, start: int, stop: int) -> Block:
        """Return a view of the columns `start:stop`."""
        return Block(self.kind, self.values[start:stop], self.n_rows, self.levels)

    def copy(self) -> Block:
        """Return a block with a copy of the values."""
        return Block(self.kind, self.values.copy(), self.n_rows, self.levels)

    def unpack_values(self) -> Array:
        """Return the values with shape (n_columns, n_rows). Bits become uint8."""
        if self.kind != "bits":
            return self.values
        as_bytes = self.values.view(np.uint8)
        return np.unpackbits(as_bytes, axis=1, count=self.n_rows, bitorder="little")

    def pack_binary_columns(self) -> list[Block]:
        """Return the same columns in order, with each run of 0/1 columns as a "bits" block."""
        if self.kind != "numbers":
            return [self]
        values = self.values
        # The first rows reject most non-binary columns.
        if not _find_binary_columns(values[:, :_EARLY_EXIT_ROWS]).any():
            return [self]
        blocks, stop = [], 0
        for is_binary, run in groupby(_find_binary_columns(values).tolist()):
            start, stop = stop, stop + len(list(run))
            block = self.slice_columns(start, stop)
            if is_binary:
                flags = block.values if values.itemsize == 1 else block.values != 0
                block = Block("bits", pack_bits(flags), self.n_rows)
            blocks.append(block)
        return blocks

    def take_columns(self, columns: Array) -> Block:
        """Return a copy of the columns with these indices."""
        return Block(self.kind, self.values[columns], self.n_rows, self.levels)

    def take_rows(self, rows: Array) -> Block:
        """Return a copy of the rows with these indices. Bits become numbers."""
        values = self.unpack_values().take(rows, axis=1)
        return Block(
            "labels" if self.kind == "labels" else "numbers", values, len(rows), self.levels
        )


@dataclass(eq=False)
class Columns:
    """A sequence of named columns, stored in any mix of blocks."""

    names: Sequence[str]
    blocks: Sequence[Block]

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def concatenate_columns(cls, parts: Sequence[Columns]) -> Columns:
        """Concatenate several sequences of columns, without copying their values."""
        names = [name for part in parts for name in part.names]
        return cls(names, [block for part in parts for block in part.blocks])

    @cached_property
    def _block_offsets(self) -> list[int]:
        return list(accumulate(map(len, self.blocks), initial=0))

    def get_column(self, index: int) -> Block:
        """Return a view of one column."""
        block_index = bisect_right(self._block_offsets, index) - 1
        start = index - self._block_offsets[block_index]
        return self.blocks[block_index].slice_columns(start, start + 1)

    def slice_columns(self, start: int, stop: int) -> Columns:
        """Return a view of the columns `start:stop`."""
        if (start, stop) == (0, len(self)):
            return self
        blocks = []
        for index in range(bisect_right(self._block_offsets, start) - 1, len(self.blocks)):
            offset = self._block_offsets[index]
            if max(offset, start) >= stop:
                break
            blocks.append(self.blocks[index].slice_columns(max(start - offset, 0), stop - offset))
        return Columns(self.names[start:stop], blocks)

    def take_columns(self, indices: Iterable[int]) -> Columns:
        """Return a view of the columns with these indices."""
        parts = [self.slice_columns(index, index + 1) for index in indices]
        return Columns.concatenate_columns(parts)

    def gather_blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        """Yield copies of the columns with these ascending indices, one for each source block."""
        offsets = self._block_offsets
        for block_index, run in groupby(indices, lambda index: bisect_right(offsets, index) - 1):
            block, columns = self.blocks[block_index], np.array(list(run)) - offsets[block_index]
            start, stop = columns[0], columns[-1] + 1
            if is_row_major(block.values) and stop - start <= _MAX_TRANSPOSED_RATIO * len(columns):
                block, columns = stack_blocks([block.slice_columns(start, stop)]), columns - start
            yield block.take_columns(columns)

    def split_into_tasks(self) -> list[list[Block]]:
        """Split the columns, in order, into cache-sized lists of blocks for `stack_blocks`."""
        if len(self.blocks) <= _MAX_FAST_PATH_BLOCKS and _is_single_task(self.blocks):
            return [list(self.blocks)]
        runs = groupby(self.blocks, _get_stacking_key)
        return [task for _, run in runs for task in _iter_tasks(list(run))]


def create_numeric_block(values: Array) -> Block:
    """Wrap an (n_columns, n_rows) array, converting a dtype that the kernels do not support."""
    if values.dtype == np.bool_:
        values = values.view(np.uint8)
    elif values.dtype.kind == "f" and values.itemsize not in (4, 8):
        values = values.astype(np.float32 if values.itemsize < 4 else np.float64)
    elif not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return Block("numbers", values, values.shape[1])


def stack_blocks(blocks: Sequence[Block]) -> Block:
    """Join blocks of the same `kind` and dtype into one C-contiguous, read-only block."""
    first = blocks[0]
    values = first.values if len(blocks) == 1 else np.concatenate([b.values for b in blocks])
    values = values.view() if values.flags.c_contiguous else copy_contiguous(values)
    values.setflags(write=False)  # Numba compiles separately for writable and read-only arrays.
    return Block(first.kind, values, first.n_rows, first.levels)


def _find_binary_columns(values: Array) -> Array:
    """Return a mask of the columns that contain only 0 and 1."""
    if values.dtype.kind == "u":
        return np.asarray(values.max(axis=1) <= 1)
    return np.asarray(((values == 0) | (values == 1)).all(axis=1))


def _get_stacking_key(block: Block) -> object:
    """Return a key that is equal for blocks that can be stacked. Labels cannot be."""
    return block if block.kind == "labels" else (block.kind, block.values.dtype, block.n_rows)


def _is_single_task(blocks: Sequence[Block]) -> bool:
    n_bytes = n_columns = 0
    for block in blocks:
        n_bytes, n_columns = n_bytes + block.values.nbytes, n_columns + len(block.values)
    return (
        0 < n_columns <= _MAX_TASK_COLUMNS
        and n_bytes <= _MAX_TASK_BYTES
        and len(set(map(_get_stacking_key, blocks))) == 1
    )


def _choose_task_width(values: Array) -> int:
    """Return the number of columns per task for a block with these values."""
    column_bytes = max(1, values.shape[1] * values.itemsize)
    width = min(max(1, _MAX_TASK_BYTES // column_bytes), _MAX_TASK_COLUMNS)
    if not is_row_major(values):
        return width
    read_width = _ROW_READ_BYTES // values.itemsize
    min_width = min(read_width, _MAX_ROW_MAJOR_TASK_BYTES // column_bytes)
    return max(width - width % read_width, min_width, 1)


def _iter_tasks(blocks: list[Block]) -> Iterator[list[Block]]:
    """Split blocks with the same stacking key into tasks of equal width, except for the last."""
    capacity = task_width = _choose_task_width(blocks[0].values)
    task: list[Block] = []
    for block in blocks:
        start = 0
        while start < len(block):
            width = min(capacity, len(block) - start)
            task.append(block if width == len(block) else block.slice_columns(start, start + width))
            start += width
            capacity -= width
            if not capacity:
                yield task
                task, capacity = [], task_width
    if task:
        yield task
