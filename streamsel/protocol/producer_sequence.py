"""Producer metadata, and deduplication of a named producer's segments by sequence number."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Annotated, NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from streamsel.data.batch import MAX_NAME_LENGTH, Batch
from streamsel.data.blocks import Block
from streamsel.data.row_metadata import NO_ROW_METADATA, RowMetadata
from streamsel.errors import DataError
from streamsel.protocol import limits
from streamsel.protocol.envelope import Count

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class ProducerMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `origin` field of a message. All of its fields are optional."""

    target: Name | None = None
    """The `hash_target` of the target that the producer's rows are aligned with."""
    producer: Name | None = None
    sent: Count = 0
    """The sequence number: the count of segments that the producer sent before this message."""
    checksum: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)] = 0
    """The CRC-32 of the column names of those segments, each followed by a zero byte."""

    def advance_sequence(self, batch: Batch) -> ProducerMetadata:
        """Return the metadata of the message that follows `batch`."""
        if self.producer is None:
            return self
        checksum = crc32("\0".join([*batch.columns.names, ""]).encode(), self.checksum)
        return msgspec.structs.replace(self, sent=self.sent + len(batch), checksum=checksum)


ANONYMOUS_PRODUCER = ProducerMetadata()


class DeduplicationResult(NamedTuple):
    """The result of `deduplicate_segments`."""

    duplicate_count: int
    """The number of leading segments that the job has already received."""
    producer_updates: Mapping[str, ProducerMetadata]
    """The entry to update in `producers` if the batch is accepted. It may be empty."""


def hash_target(target: Block, row_metadata: RowMetadata = NO_ROW_METADATA) -> str:
    """Return a BLAKE2b hash of a target's values, levels and row metadata, for any dtypes.

    Checkpoints store the hash, so that of a given input must never change.
    """
    hasher = blake2b(_normalize_values(target), digest_size=16)
    hasher.update(msgspec.json.encode(list(target.levels)))
    for name, block in row_metadata.to_blocks().items():
        hasher.update(name.encode())
        hasher.update(_normalize_values(block))
    return hasher.hexdigest()


def _normalize_values(column: Block) -> memoryview:
    """Return a column as little-endian float64, with one bit pattern for each value."""
    values = column.unpack_values()[0].astype("<f8") + 0.0  # The addition turns -0.0 into 0.0.
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns.
    data: memoryview = values.data
    return data


def deduplicate_segments(
    producers: Mapping[str, ProducerMetadata], metadata: ProducerMetadata, batch: Batch
) -> DeduplicationResult:
    """Find the leading segments of `batch` that its producer has sent before.

    Parameters
    ----------
    producers : mapping from producer names to ProducerMetadata
        The metadata expected in each producer's next message. It is not modified.
    metadata : ProducerMetadata
        The metadata that `batch` arrived with.
    batch : Batch
        Empty for a finish message.

    Raises
    ------
    DataError
        If the sequence has a gap, the checksums differ, or `MAX_PRODUCERS` is exceeded.
    """
    name = metadata.producer
    if name is None:
        return DeduplicationResult(0, {})
    if name not in producers:
        limits.MAX_PRODUCERS.check_value(len(producers) + 1)
    expected = producers.get(name, ANONYMOUS_PRODUCER)
    duplicate_count = expected.sent - metadata.sent
    if duplicate_count < 0:
        raise DataError(
            f"Producer {name!r} sent sequence number {metadata.sent:,}, but the job expects "
            f"{expected.sent:,}. Restart the producer from its first call."
        )
    if duplicate_count > len(batch) > 0:
        # The stored checksum also covers later segments, so a later message is compared with it.
        return DeduplicationResult(len(batch), {})
    if (
        duplicate_count > len(batch)
        or metadata.advance_sequence(batch.slice_segments(0, duplicate_count)).checksum
        != expected.checksum
    ):
        raise DataError(
            f"Producer {name!r} sent different columns than in its previous run, and its first "
            f"{expected.sent:,} segments were skipped as duplicates. Send the same columns, or use "
            "a new producer name."
        )
    return DeduplicationResult(duplicate_count, {name: metadata.advance_sequence(batch)})
