"""The state of a job, as it is stored in a checkpoint."""

from typing import Literal

import msgspec

from streamsel.gfsfs.events import CoverageReached, JobFinished
from streamsel.gfsfs.state import EngineState
from streamsel.options import JobOptions
from streamsel.protocol.checkpoint_keys import get_buffered_message_key
from streamsel.protocol.producer_sequence import ProducerMetadata

# The ranker compares this text with the `error` of stored rankings, so it must not change.
JOB_DELETED_ERROR = "The job was deleted."

type Phase = Literal["unknown", "waiting", "running", "finished", "failed", "deleted"]


class RecordMetadata(msgspec.Struct, frozen=True, array_like=True):
    """The position of a record in `streamsel.features`, and its timestamp in milliseconds."""

    partition: int
    offset: int
    timestamp: int


class JobState(msgspec.Struct, kw_only=True):
    """A job's state, without the values of its columns.

    Version 1 of the checkpoint has only the first four fields.
    """

    next_seq: int = 0
    options: JobOptions | None = None
    engine: EngineState | None = None
    finished: bool = False
    """Also true for a failed or deleted job."""
    deleted: bool = False
    target_hash: str | None = msgspec.field(name="target", default=None)
    last_offset: int = msgspec.field(name="offset", default=-1)
    """The offset of the job's last processed record."""
    buffered_messages: list[RecordMetadata] = msgspec.field(name="early", default_factory=list)
    """The messages that arrived before the target. Each is stored as a column of bytes."""
    producers: dict[str, ProducerMetadata] = {}
    """The metadata expected in the next message of each named producer."""
    last_heartbeats: dict[str, RecordMetadata] = msgspec.field(name="heard", default_factory=dict)
    """The last segment or heartbeat of each open group, least recent first."""
    expired_groups: dict[str, None] = msgspec.field(name="expired", default_factory=dict)
    """An ordered set of the groups that timed out, which a restarted named producer may resend."""
    coverage_event: CoverageReached | None = msgspec.field(name="covered", default=None)
    finished_event: JobFinished | None = msgspec.field(name="ending", default=None)
    rejection_count: int = msgspec.field(name="rejections", default=0)
    last_rejection: str | None = None
    column_sizes: dict[int, int] = msgspec.field(name="sizes", default_factory=dict)
    """The stored byte count by column key. `CheckpointWriter` sets it in the copy it encodes."""

    @property
    def error(self) -> str | None:
        """The error of a failed or deleted job."""
        if self.deleted:
            return JOB_DELETED_ERROR
        return self.finished_event.error if self.finished_event else None

    @property
    def phase(self) -> Phase:
        """The lifecycle phase. It is "unknown" if all input so far was rejected."""
        if self.finished:
            return "deleted" if self.deleted else "failed" if self.error else "finished"
        return "running" if self.options else "waiting" if self.buffered_messages else "unknown"

    def get_column_keys(self) -> set[int]:
        """Return the keys of all columns that the state refers to."""
        message_keys = {
            get_buffered_message_key(record.offset) for record in self.buffered_messages
        }
        return message_keys | (self.engine.get_column_keys() if self.engine else set())
