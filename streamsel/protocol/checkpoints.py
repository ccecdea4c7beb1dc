"""Checkpoints of a partition's jobs in the compacted topic `streamsel.state`.

The topic is a key-value store. A job has one entry for its state and one per retained column, and
each entry is split into parts of at most `CHUNK_BYTES`. A column is written once, and deleted when
the job drops it. See `checkpoint_keys` and docs/wire-format.md.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from streamsel.data.blocks import Block
from streamsel.errors import FormatError
from streamsel.protocol.checkpoint_keys import METADATA_KEY, CheckpointKey
from streamsel.protocol.chunks import CHUNK_BYTES
from streamsel.protocol.envelope import Envelope
from streamsel.protocol.job_state import JobState
from streamsel.protocol.state_validation import validate_engine_state

_ENVELOPE = Envelope("checkpoint", b"SSCP", 3)
_RECORD_OVERHEAD_BYTES = 16 << 10  # The fixed time to read a record, as an equivalent byte count.
_MAX_READ_AMPLIFICATION = 4
_MIN_BASE_INTERVAL_BYTES = 32 << 20

type _Parts = dict[int, bytes]
"""The parts of one entry, by part index."""


class PartitionOffsets(msgspec.Struct, frozen=True):
    """The position in the input partition that a checkpoint corresponds to."""

    next_offset: int = 0
    partial_message_offsets: list[int] = msgspec.field(name="unfinished", default_factory=list)
    """The offsets below `next_offset` of the chunks of partial messages, in ascending order."""
    recent_message_hashes: bytes = msgspec.field(name="recent", default=b"")
    """The `ChunkAssembler`'s deduplication cache."""
    resume_offset: int | None = None
    """Version 1 stored only the first of the `partial_message_offsets`, in this field."""

    def get_replay_ranges(self) -> list[range]:
        """Return the offset ranges to read again in order to restore the partial messages."""
        if self.resume_offset is not None and self.resume_offset < self.next_offset:
            return [range(self.resume_offset, self.next_offset)]
        ranges: list[range] = []
        for offset in self.partial_message_offsets:
            start = ranges.pop().start if ranges and ranges[-1].stop == offset else offset
            ranges.append(range(start, offset + 1))
        return ranges


class StateRecord(NamedTuple):
    """A record for the state topic. A `value` of None is a tombstone, which deletes the key."""

    key: bytes
    value: bytes | None


def parse_job_name(key: bytes) -> str | None:
    """Return the job of a state record's key, or None for the `PartitionOffsets`."""
    return CheckpointKey.from_bytes(key).job


class CheckpointReader:
    """The current entries among the records read from one partition of the state topic."""

    def __init__(self) -> None:
        self.read_cost = 0
        """The bytes loaded so far, plus `_RECORD_OVERHEAD_BYTES` per record."""
        self._entries: dict[str | None, dict[int | None, _Parts]] = defaultdict(dict)

    def load_record(self, key: bytes, value: bytes | None) -> str | None:
        """Apply the next record of the topic, and return its job."""
        job, column_key, part_index = CheckpointKey.from_bytes(key)
        self.read_cost += _RECORD_OVERHEAD_BYTES + len(value or b"")
        parts = self._entries[job].setdefault(column_key, {})
        if value is None:
            parts.pop(part_index, None)
        else:
            parts[part_index] = value
        if not parts:
            del self._entries[job][column_key]
        return job

    def get_offsets(self) -> PartitionOffsets:
        """Return the stored offsets, or those of an unread partition if there are none."""
        if not self._entries[None]:
            return PartitionOffsets()
        offsets, _ = self._decode_entry(None, METADATA_KEY, PartitionOffsets)
        return offsets

    def list_jobs(self) -> list[str]:
        """Return the names of the jobs that have a stored state."""
        return [
            job
            for job, entries in self._entries.items()
            if job is not None and METADATA_KEY in entries
        ]

    def get_job_state(self, job: str) -> JobState:
        """Decode and return a job's state."""
        state, _ = self._decode_entry(job, METADATA_KEY, JobState)
        if state.engine:
            validate_engine_state(state.engine, _ENVELOPE.name)
        return state

    def get_columns(self, job: str) -> dict[int, Block]:
        """Decode and return a job's columns, by column key."""
        columns = {}
        for column_key in self.get_job_state(job).get_column_keys():
            _, blocks = self._decode_entry(job, column_key, int)
            columns[column_key] = blocks[0]
        return columns

    def get_entry_sizes(self, job: str | None) -> dict[int | None, int]:
        """Return the byte count of each loaded entry of `job`, by column key."""
        return {key: sum(map(len, parts.values())) for key, parts in self._entries[job].items()}

    def release_columns(self, job: str) -> None:
        """Free the memory of a job's columns. They remain in the topic."""
        entries = self._entries[job]
        self._entries[job] = {key: parts for key, parts in entries.items() if key is METADATA_KEY}

    def _decode_entry[Content](
        self, job: str | None, column_key: int | None, content_type: type[Content]
    ) -> tuple[Content, list[Block]]:
        parts = self._entries[job].get(column_key)
        if parts is None:
            raise FormatError(f"The checkpoint of job {job!r} has no column key {column_key}.")
        data = b"".join(parts[part_index] for part_index in sorted(parts))
        return _ENVELOPE.decode_content(data, content_type)


class CheckpointWriter:
    """Encodes the records that update the state topic, and tracks the size of each entry.

    Kafka compacts at unpredictable times, so compaction does not bound the recovery time. Recovery
    instead starts at the last base: a commit that rewrites every entry that recovery needs. A base
    is due when the read cost since the last one exceeds
    `_MIN_BASE_INTERVAL_BYTES + _MAX_READ_AMPLIFICATION * (read cost of a new base)`.

    Parameters
    ----------
    reader : CheckpointReader
        The records since the last base, before any call of `release_columns`.
    job_states : mapping from job names to JobState
        The states in `reader`.
    """

    def __init__(self, reader: CheckpointReader, job_states: Mapping[str, JobState]) -> None:
        self._cost_since_base = reader.read_cost
        self._entry_sizes: dict[str | None, dict[int | None, int]] = defaultdict(dict)
        self._entry_sizes[None] = reader.get_entry_sizes(None)
        self._job_base_costs: dict[str, int] = {}
        self._total_base_cost = 0
        for job, state in job_states.items():
            # A finished job's columns may precede the base, so only its state has their sizes.
            self._entry_sizes[job].update(state.column_sizes.items())
            self._entry_sizes[job].update(reader.get_entry_sizes(job))
            self._update_base_cost(job, state)

    def begin_commit(self) -> bool:
        """Start a commit, and return whether it must be a base."""
        max_cost = _MIN_BASE_INTERVAL_BYTES + _MAX_READ_AMPLIFICATION * self._total_base_cost
        is_base = self._cost_since_base > max_cost
        if is_base:
            self._cost_since_base = 0
        return is_base

    def encode_offsets(self, offsets: PartitionOffsets) -> list[StateRecord]:
        """Return the records that store `offsets`."""
        return self._split_entry(None, METADATA_KEY, _ENVELOPE.encode_content(offsets))

    def encode_job(
        self, job: str, state: JobState, columns: Mapping[int, Block], *, is_base: bool
    ) -> list[StateRecord]:
        """Return the records of a job's new columns and state, and tombstones for dropped columns.

        A base also rewrites the stored columns, unless the job has finished: recovery does not
        load those.
        """
        entry_sizes, column_keys = self._entry_sizes[job], state.get_column_keys()
        records = []
        for key in sorted(columns):
            if key not in entry_sizes or (is_base and not state.finished):
                data = _ENVELOPE.encode_content(key, columns[key].pack_binary_columns())
                records += self._split_entry(job, key, data)
        stored_state = msgspec.structs.replace(
            state, column_sizes={key: entry_sizes[key] for key in sorted(column_keys)}
        )
        records += self._split_entry(job, METADATA_KEY, _ENVELOPE.encode_content(stored_state))
        dropped_keys = [
            key for key in entry_sizes if key is not METADATA_KEY and key not in column_keys
        ]
        for dropped_key in dropped_keys:
            records += self._split_entry(job, dropped_key, b"")
            del entry_sizes[dropped_key]
        self._update_base_cost(job, state)
        return records

    def _update_base_cost(self, job: str, state: JobState) -> None:
        entry_sizes = self._entry_sizes[job]
        rewritten_sizes = [entry_sizes[METADATA_KEY]] if state.finished else entry_sizes.values()
        cost = sum(size + _RECORD_OVERHEAD_BYTES * _count_parts(size) for size in rewritten_sizes)
        self._total_base_cost += cost - self._job_base_costs.get(job, 0)
        self._job_base_costs[job] = cost

    def _split_entry(
        self, job: str | None, column_key: int | None, data: bytes
    ) -> list[StateRecord]:
        """Return the parts of `data`, then tombstones for the extra parts of a longer old value."""
        part_count = _count_parts(max(len(data), self._entry_sizes[job].get(column_key, 0)))
        self._entry_sizes[job][column_key] = len(data)
        self._cost_since_base += len(data) + _RECORD_OVERHEAD_BYTES * part_count
        return [
            StateRecord(
                key=CheckpointKey(job, column_key, part_index).to_bytes(),
                value=data[part_index * CHUNK_BYTES : (part_index + 1) * CHUNK_BYTES] or None,
            )
            for part_index in range(part_count)
        ]


def _count_parts(byte_count: int) -> int:
    return -(-byte_count // CHUNK_BYTES)
