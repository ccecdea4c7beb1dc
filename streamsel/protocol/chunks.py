"""Splitting of messages into records within Kafka's default size limit, and their reassembly."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from crc32c import crc32c

from streamsel.errors import DataError, FormatError
from streamsel.protocol import limits
from streamsel.protocol.envelope import Buffer

CHUNK_BYTES = 768 << 10
CHUNK_TIMEOUT_MS = 10 * 60 * 1000

_MAGIC = b"SSCH"
_VERSION = 1
_HEADER = struct.Struct("<4sI16sII")  # Magic, version, message id, chunk index, chunk count.
_DEDUP_CACHE_SIZE = 256
_HASH_BYTES = 8


class Record(NamedTuple):
    """A Kafka record. The timestamp is in milliseconds."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class AssembledMessage(NamedTuple):
    """An encoded message, and the hash that identifies its retries."""

    data: Buffer
    message_hash: bytes


@dataclass
class PartialMessage:
    """A message whose last chunk has not arrived. `deadline` is a timestamp in milliseconds."""

    job: str
    chunk_count: int
    deadline: int = 0
    byte_count: int = 0
    offsets: list[int] = field(default_factory=list)
    payloads: list[Buffer] = field(default_factory=list)


class _Chunk(NamedTuple):
    message_id: bytes
    chunk_index: int
    chunk_count: int
    payload: memoryview


def split_message(message: bytes, message_id: bytes) -> Iterator[bytes]:
    """Yield the record values for an encoded message. `message_id` is a unique 16-byte id."""
    chunk_count = -(-len(message) // CHUNK_BYTES)
    for index in range(chunk_count):
        payload = memoryview(message)[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]
        yield _HEADER.pack(_MAGIC, _VERSION, message_id, index, chunk_count) + payload


class ChunkAssembler:
    """Reassembles the messages of one partition, on which several producers' chunks interleave.

    A FIFO cache of the hashes of recently completed or rejected messages detects retries.
    """

    def __init__(self) -> None:
        self._partial_messages: dict[bytes, PartialMessage] = {}
        self._dedup_cache: dict[bytes, None] = {}

    @property
    def deadlines(self) -> list[int]:
        """The timestamp in milliseconds after which each partial message expires."""
        return [message.deadline for message in self._partial_messages.values()]

    def get_partial_message_offsets(self) -> list[int]:
        """Return the offsets of the chunks of all partial messages, in ascending order."""
        messages = self._partial_messages.values()
        return sorted(offset for message in messages for offset in message.offsets)

    def add_record(self, job: str, record: Record) -> AssembledMessage | None:
        """Add a chunk, and return its message if that is complete and not a retry.

        Pass a returned message to `acknowledge_message` before the next call.

        Raises
        ------
        FormatError
            If the record has no valid chunk header.
        DataError
            If the chunk is out of order or exceeds a limit. Its message is dropped.
        """
        chunk = _parse_chunk(record.value or b"")
        # A faulty producer may reuse one id, so the hash of a one-chunk message covers its payload.
        checksum = b"%d" % crc32c(chunk.payload) if chunk.chunk_count == 1 else b""
        message_hash = _compute_hash(job.encode(), chunk.message_id, checksum)
        if message_hash in self._dedup_cache:
            return None
        if chunk.chunk_index and _compute_rejection_hash(message_hash) in self._dedup_cache:
            return None
        if chunk.chunk_count == 1:
            return AssembledMessage(chunk.payload, message_hash)
        message = self._partial_messages.get(message_hash) or PartialMessage(job, chunk.chunk_count)
        if chunk.chunk_index < len(message.payloads):
            return None
        self._partial_messages.pop(message_hash, None)
        try:
            self._validate_chunk(chunk, message)
        except DataError:
            # The message's later chunks are then ignored, so that it is rejected only once.
            rejection_hash = _compute_rejection_hash(message_hash)
            if rejection_hash not in self._dedup_cache:
                self._evict_oldest_hash_if_full()
                self._dedup_cache[rejection_hash] = None
            raise
        message.payloads.append(chunk.payload)
        if len(message.payloads) == chunk.chunk_count:
            return AssembledMessage(b"".join(message.payloads), message_hash)
        message.byte_count += len(chunk.payload)
        message.offsets.append(record.offset)
        message.deadline = record.timestamp + CHUNK_TIMEOUT_MS
        self._partial_messages[message_hash] = message
        return None

    def acknowledge_message(self, message: AssembledMessage, *, ignore_retries: bool) -> None:
        """Update the deduplication cache for the message that `add_record` returned."""
        # A full cache evicts even if nothing is added. The cache is checkpointed, so a replay must
        # reproduce it exactly.
        self._evict_oldest_hash_if_full()
        if ignore_retries:
            self._dedup_cache[message.message_hash] = None

    def expire_messages(self, timestamp: int) -> list[PartialMessage]:
        """Remove and return the partial messages whose deadline is before `timestamp`."""
        expired_hashes = [
            message_hash
            for message_hash, message in self._partial_messages.items()
            if timestamp > message.deadline
        ]
        return [self._partial_messages.pop(message_hash) for message_hash in expired_hashes]

    def dump_dedup_cache(self) -> bytes:
        """Return the concatenated hashes in the deduplication cache, oldest first."""
        return b"".join(self._dedup_cache)

    def load_dedup_cache(self, hashes: bytes) -> None:
        """Replace the deduplication cache with a result of `dump_dedup_cache`."""
        starts = range(0, len(hashes), _HASH_BYTES)
        self._dedup_cache = dict.fromkeys(hashes[start : start + _HASH_BYTES] for start in starts)

    def clear_dedup_cache(self) -> None:
        """Accept earlier messages again, so that input that was dropped can be resent."""
        self._dedup_cache.clear()

    def _evict_oldest_hash_if_full(self) -> None:
        if len(self._dedup_cache) >= _DEDUP_CACHE_SIZE:
            del self._dedup_cache[next(iter(self._dedup_cache))]

    def _validate_chunk(self, chunk: _Chunk, message: PartialMessage) -> None:
        """Check the next chunk of `message`, which must not be in `_partial_messages`."""
        if chunk.chunk_index > len(message.payloads) or chunk.chunk_count != message.chunk_count:
            raise DataError(
                f"Received chunk {chunk.chunk_index + 1} of {chunk.chunk_count}, but expected "
                f"chunk {len(message.payloads) + 1} of {message.chunk_count}. "
                "Send the chunks of a message in order."
            )
        # Only the last chunk may be short, so any other gives a lower bound on the message size.
        later_chunk_count = chunk.chunk_count - 1 - chunk.chunk_index
        limits.MAX_MESSAGE_BYTES.check_value(
            message.byte_count + len(chunk.payload) * max(1, later_chunk_count)
        )
        if later_chunk_count:
            messages = [message, *self._partial_messages.values()]
            limits.MAX_PARTIAL_MESSAGES.check_value(len(messages))
            limits.MAX_PENDING_CHUNKS.check_value(
                1 + sum(len(partial.payloads) for partial in messages)
            )
            limits.MAX_PENDING_CHUNK_BYTES.check_value(
                len(chunk.payload) + sum(partial.byte_count for partial in messages)
            )


def _compute_hash(*fields: bytes) -> bytes:
    return blake2b(b"\0".join(fields), digest_size=_HASH_BYTES).digest()


def _compute_rejection_hash(message_hash: bytes) -> bytes:
    """Return a cache entry other than `message_hash`: a resent first chunk must be accepted."""
    return _compute_hash(message_hash)


def _parse_chunk(value: bytes) -> _Chunk:
    if len(value) < _HEADER.size or not value.startswith(_MAGIC):
        raise FormatError(
            f"Not a streamsel record: it must start with a {_HEADER.size}-byte header whose magic "
            f"bytes are {_MAGIC!r}."
        )
    _, version, message_id, chunk_index, chunk_count = _HEADER.unpack_from(value)
    if version != _VERSION:
        raise FormatError(
            f"The record has format version {version}, but this release of streamsel "
            f"reads version {_VERSION}."
        )
    if chunk_index >= chunk_count:
        raise FormatError(
            f"The record's chunk index {chunk_index} is not below its chunk count {chunk_count}."
        )
    return _Chunk(message_id, chunk_index, chunk_count, memoryview(value)[_HEADER.size :])
