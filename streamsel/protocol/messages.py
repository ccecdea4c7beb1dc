"""The messages that producers send on `streamsel.features`. See docs/wire-format.md."""

from dataclasses import dataclass
from typing import Any

import msgspec

from streamsel.data.batch import Action, Batch
from streamsel.data.blocks import Block, Columns, stack_blocks
from streamsel.data.row_metadata import NO_ROW_METADATA, ROW_FIELDS, RowField, RowMetadata
from streamsel.errors import FormatError
from streamsel.options import DEFAULT_OPTIONS, JobOptions
from streamsel.protocol import limits
from streamsel.protocol.envelope import Buffer, Count, Envelope
from streamsel.protocol.producer_sequence import ANONYMOUS_PRODUCER, ProducerMetadata

TICK = b"SSTK\x01\0\0\0"
"""The value of a keyless record whose only effect is to advance an idle partition's clock."""

# A message has the lowest version that can represent it. A worker of an earlier release thus reads
# every message that it can apply in full, and rejects the others.
_BASE_VERSION = 1
_ROW_METADATA_VERSION = 2
_ENVELOPE = Envelope("message", b"SSMS", _ROW_METADATA_VERSION, limits.MAX_HEADER_BYTES)


@dataclass(frozen=True)
class TargetMessage:
    """Starts a job."""

    target: Block
    options: JobOptions
    row_metadata: RowMetadata = NO_ROW_METADATA


class HeartbeatMessage(msgspec.Struct, frozen=True, tag="alive"):
    """Restarts the timeout of open groups."""

    groups: list[str]


class FinishMessage:
    """Closes the open groups and finishes a job."""


class DeleteMessage(msgspec.Struct, frozen=True, tag="delete"):
    """Deletes the stored data of a finished job or, with `force`, of a job in any phase."""

    force: bool = False


Message = TargetMessage | Batch | HeartbeatMessage | FinishMessage | DeleteMessage


class _TargetHeader(msgspec.Struct, frozen=True, tag="target"):
    options: JobOptions = JobOptions()
    row_fields: list[str] = []
    """The name of each block that follows the target's."""


class _ColumnsHeader(msgspec.Struct, frozen=True, omit_defaults=True, tag="columns"):
    names: list[str]
    groups: list[str]
    sizes: list[Count]
    actions: list[Action]
    origin: ProducerMetadata = ANONYMOUS_PRODUCER


class _FinishHeader(msgspec.Struct, frozen=True, omit_defaults=True, tag="finish"):
    origin: ProducerMetadata = ANONYMOUS_PRODUCER


_HEADER_TYPE: Any = (
    _TargetHeader | _ColumnsHeader | HeartbeatMessage | _FinishHeader | DeleteMessage
)


def serialize_job_options(options: JobOptions) -> dict[str, Any]:
    """Return `options` as built-in types. A default `model` is omitted: 0.2.0 rejects the key."""
    fields: dict[str, Any] = msgspec.to_builtins(options)
    if options.selection.model == DEFAULT_OPTIONS.model:
        del fields["selection"]["model"]
    return fields


def pack_columns(columns: Columns) -> list[Block]:
    """Return the blocks that a message has for `columns`. Binary columns are bit-packed."""
    return [
        block
        for task_blocks in columns.split_into_tasks()
        for block in stack_blocks(task_blocks).pack_binary_columns()
    ]


def encode_message(
    message: Message, producer_metadata: ProducerMetadata = ANONYMOUS_PRODUCER
) -> bytes:
    """Serialize a message. Only a `Batch` and a `FinishMessage` include `producer_metadata`."""
    header: object = message
    blocks, version = [], _BASE_VERSION
    if isinstance(message, TargetMessage):
        fields = {"type": "target", "options": serialize_job_options(message.options)}
        header, blocks = fields, [message.target]
        if row_blocks := message.row_metadata.to_blocks():
            header, version = fields | {"row_fields": list(row_blocks)}, _ROW_METADATA_VERSION
            blocks += [block.pack_binary_columns()[0] for block in row_blocks.values()]
    elif isinstance(message, FinishMessage):
        header = _FinishHeader(producer_metadata)
    elif isinstance(message, Batch):
        header = _ColumnsHeader(
            names=list(message.columns.names),
            groups=list(message.groups),
            sizes=list(message.sizes),
            actions=list(message.actions),
            origin=producer_metadata,
        )
        blocks = pack_columns(message.columns)
    _check_row_limit(blocks)
    data = _ENVELOPE.encode_content(header, blocks, version)
    limits.MAX_MESSAGE_BYTES.check_value(len(data))
    return data


def decode_message(data: Buffer) -> tuple[Message, ProducerMetadata]:
    """Deserialize a message.

    Raises
    ------
    FormatError
        If it is malformed.
    DataError
        If it exceeds `MAX_ROWS`, or its row metadata is invalid.
    """
    header, blocks = _ENVELOPE.decode_content(data, _HEADER_TYPE)
    _check_row_limit(blocks)
    n_columns = sum(map(len, blocks))
    if isinstance(header, HeartbeatMessage | DeleteMessage):
        return header, ANONYMOUS_PRODUCER
    if isinstance(header, _FinishHeader):
        return FinishMessage(), header.origin
    if isinstance(header, _TargetHeader):
        return _decode_target(header, blocks, _ENVELOPE.read_version(data)), ANONYMOUS_PRODUCER
    if not n_columns == len(header.names) == sum(header.sizes):
        raise FormatError(
            f"The message has {n_columns:,} columns, but len(names)={len(header.names):,} and "
            f"sum(sizes)={sum(header.sizes):,}. All three must be equal."
        )
    if not len(header.groups) == len(header.sizes) == len(header.actions):
        raise FormatError(
            f"The message has len(groups)={len(header.groups):,}, "
            f"len(sizes)={len(header.sizes):,} and len(actions)={len(header.actions):,}. "
            "All three must be equal."
        )
    columns = Columns(header.names, blocks)
    return Batch(columns, header.groups, header.sizes, header.actions), header.origin


def _decode_target(header: _TargetHeader, blocks: list[Block], version: int) -> TargetMessage:
    names = header.row_fields
    if names and version < _ROW_METADATA_VERSION:
        raise FormatError(
            f"The target message has row_fields and format version {version}. "
            f"Write it with version {_ROW_METADATA_VERSION}."
        )
    if len(set(names).intersection(ROW_FIELDS)) < len(names):
        raise FormatError(
            f"row_fields must be distinct names among {list(ROW_FIELDS)}, not {names!r:.200}."
        )
    n_columns = sum(map(len, blocks))
    if not n_columns == len(blocks) == 1 + len(names):
        raise FormatError(
            f"A target message must have 1 column for the target and {len(names)} for row_fields, "
            f"each in its own block, not {n_columns:,} columns in {len(blocks):,} blocks."
        )
    target = blocks[0]
    row_blocks: dict[RowField, Block] = {
        name: blocks[1 + names.index(name)] for name in ROW_FIELDS if name in names
    }
    return TargetMessage(target, header.options, RowMetadata.from_blocks(target.n_rows, row_blocks))


def _check_row_limit(blocks: list[Block]) -> None:
    limits.MAX_ROWS.check_value(max((block.n_rows for block in blocks), default=0))
