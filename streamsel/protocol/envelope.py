"""The byte layout that messages, snapshots and checkpoints share. See docs/wire-format.md."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamsel.data.blocks import Block, count_words
from streamsel.errors import FormatError
from streamsel.protocol.limits import Limit

type Buffer = bytes | memoryview
type Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 40)]

_PREFIX = struct.Struct("<4sIQ")  # Magic, version, header byte count.
_ALIGNMENT_BYTES = 8


class BlockHeader(msgspec.Struct, frozen=True, omit_defaults=True):
    """The storage type and the shape of one block of the body."""

    type: Literal[
        "bits",
        "labels",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "float32",
        "float64",
    ]
    columns: Count
    rows: Count
    levels: Sequence[str] = ()


class _Header(msgspec.Struct, frozen=True):
    blocks: list[BlockHeader]
    content: msgspec.Raw


@dataclass(frozen=True)
class Envelope:
    """A versioned format: a prefix, a JSON header, then blocks of little-endian values."""

    name: str
    magic: bytes
    version: int
    """The latest version, which is written by default. Versions from 1 up to it are read."""
    header_limit: Limit | None = None

    def encode_content(
        self, content: object, blocks: Sequence[Block] = (), version: int | None = None
    ) -> bytes:
        """Serialize `content` as JSON with msgspec, followed by the `blocks` that it refers to."""
        block_headers = [_create_block_header(block) for block in blocks]
        header = msgspec.json.encode({"content": content, "blocks": block_headers})
        header += b" " * _count_padding_bytes(len(header))
        self._validate_header_size(len(header))
        prefix = _PREFIX.pack(self.magic, version or self.version, len(header))
        buffers: list[Any] = [prefix, header]
        for block in blocks:
            values = np.ascontiguousarray(block.values, block.values.dtype.newbyteorder("<"))
            buffers += [values, bytes(_count_padding_bytes(values.nbytes))]
        return b"".join(buffers)

    def read_version(self, data: Buffer) -> int:
        """Return the format version of `data`, or raise `FormatError` if it is not supported."""
        if len(data) < _PREFIX.size or data[: len(self.magic)] != self.magic:
            raise FormatError(f"Not a streamsel {self.name}: it must start with {self.magic!r}.")
        version: int = _PREFIX.unpack_from(data)[1]
        if not 1 <= version <= self.version:
            raise FormatError(
                f"The {self.name} has format version {version}, but this release of streamsel "
                f"reads up to version {self.version}."
            )
        return version

    def decode_content[Content](
        self, data: Buffer, content_type: type[Content]
    ) -> tuple[Content, list[Block]]:
        """Return the content and the blocks, which are views of `data`, or raise `FormatError`."""
        self.read_version(data)
        _, _, header_size = _PREFIX.unpack_from(data)
        self._validate_header_size(header_size)
        offset = _PREFIX.size + header_size
        try:
            if header_size % _ALIGNMENT_BYTES or offset > len(data):
                raise ValueError(f"the header of {header_size:,} bytes is truncated or not padded")
            header = msgspec.json.decode(data[_PREFIX.size : offset], type=_Header)
            content = msgspec.json.decode(header.content, type=content_type)
            blocks = []
            for block_header in header.blocks:
                block = _read_block(block_header, data, offset)
                blocks.append(block)
                offset += block.values.nbytes + _count_padding_bytes(block.values.nbytes)
            if offset != len(data):
                raise ValueError(f"the header describes {offset:,} bytes, not {len(data):,}")
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise FormatError(f"The {self.name} is corrupt: {error}.") from error
        return content, blocks

    def _validate_header_size(self, byte_count: int) -> None:
        if self.header_limit and byte_count > self.header_limit.maximum:
            raise FormatError(self.header_limit.format_error(byte_count))


def _count_padding_bytes(byte_count: int) -> int:
    return -byte_count % _ALIGNMENT_BYTES


def _create_block_header(block: Block) -> BlockHeader:
    storage_type: Any = block.values.dtype.name if block.kind == "numbers" else block.kind
    return BlockHeader(storage_type, len(block), block.n_rows, block.levels)


def _read_block(header: BlockHeader, data: Buffer, offset: int) -> Block:
    dtype = np.dtype({"bits": "uint64", "labels": "int32"}.get(header.type, header.type))
    items_per_column = count_words(header.rows) if header.type == "bits" else header.rows
    item_count = header.columns * items_per_column
    if not header.columns or not header.rows:
        raise ValueError(f"a block with columns={header.columns} and rows={header.rows} is empty")
    if offset + item_count * dtype.itemsize > len(data):
        raise ValueError(
            f"a block with columns={header.columns:,} and rows={header.rows:,} is truncated"
        )
    items = np.frombuffer(data, dtype.newbyteorder("<"), item_count, offset)
    values = items.astype(dtype, copy=False).reshape(header.columns, items_per_column)
    if header.type == "bits":
        if header.rows % 64 and (values[:, -1] >> np.uint64(header.rows % 64)).any():
            raise ValueError("the padding bits after the last row are not zero")
        return Block("bits", values, header.rows)
    if header.type == "labels":
        if header.columns != 1 or values.min() < -1 or values.max() >= len(header.levels):
            raise ValueError("a block of labels must be one column of -1 or indices into `levels`")
        return Block("labels", values, header.rows, header.levels)
    return Block("numbers", values, header.rows)
