"""The state machine of one job, which consumes messages and emits events."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from streamsel.data.batch import Batch
from streamsel.data.blocks import Block
from streamsel.data.target import Target
from streamsel.errors import DataError
from streamsel.gfsfs.engine import Engine
from streamsel.gfsfs.events import CoverageReached, Event, EventLog, InputRejected, JobFinished
from streamsel.gfsfs.selection import create_finished_event
from streamsel.jobs.ingestion import drop_duplicate_columns, ingest_batch
from streamsel.options import DEFAULT_GROUP_TIMEOUT
from streamsel.protocol import limits
from streamsel.protocol.checkpoint_keys import (
    get_buffered_message_key,
    unwrap_buffered_message,
    wrap_buffered_message,
)
from streamsel.protocol.envelope import Buffer
from streamsel.protocol.job_state import JOB_DELETED_ERROR, JobState, Phase, RecordMetadata
from streamsel.protocol.messages import (
    DeleteMessage,
    FinishMessage,
    HeartbeatMessage,
    Message,
    TargetMessage,
    decode_message,
)
from streamsel.protocol.producer_sequence import ProducerMetadata, deduplicate_segments, hash_target

_MAX_ERROR_LENGTH = 1000  # An error message may quote the input, whose length is unbounded.
_EMPTY_BATCH = Batch.concatenate_batches([])


class JobCheckpoint(NamedTuple):
    """A job's part of a commit."""

    events: list[Event]
    """The events since the previous checkpoint."""
    state: JobState
    """Not a copy: it is read-only, and valid only until the job next changes."""
    columns: dict[int, Block]
    """Those of the state's columns that are in memory, by column key."""


class Job:
    """Buffers input until the target arrives, selects from columns, and finishes.

    Invalid input causes an `input_rejected` event, not an exception.

    Parameters
    ----------
    name : str
    state : JobState
        `JobState()` for a new job, or a checkpointed state. The job takes ownership of it.
    columns : mapping from column keys to Block
        The columns that `state` refers to. A finished job needs none.
    """

    def __init__(self, name: str, state: JobState, columns: Mapping[int, Block]) -> None:
        self.event_log = EventLog(name, state.next_seq)
        self._state = state
        self._buffered_messages = {
            record: columns[get_buffered_message_key(record.offset)]
            for record in state.buffered_messages
        }
        self.buffered_bytes = sum(column.n_rows for column in self._buffered_messages.values())
        self.coverage: float | None = None
        self.measured_seq = 0
        """The value of `event_log.next_seq` when `coverage` was measured."""
        self.engine: Engine | None = None
        if state.engine is not None and state.finished_event is None:
            self.engine = Engine.from_state(state.engine, columns, self.event_log)

    @property
    def phase(self) -> Phase:
        """The lifecycle phase."""
        return self._state.phase

    @property
    def deadline(self) -> float:
        """The timestamp in milliseconds after which buffered messages or an open group expire."""
        state = self._state
        last_activity = (
            state.buffered_messages[-1]
            if state.buffered_messages
            else next(iter(state.last_heartbeats.values()), None)
        )
        return last_activity.timestamp + 1000 * self._group_timeout if last_activity else math.inf

    @property
    def _group_timeout(self) -> float:
        return self._state.options.group_timeout if self._state.options else DEFAULT_GROUP_TIMEOUT

    def create_checkpoint(self) -> JobCheckpoint:
        """Drain the pending events and update the state. A finished job releases its engine.

        Its checkpoint then has no reservoir, because no refit follows.
        """
        state, events = self._state, self.event_log.drain_events()
        columns = {
            get_buffered_message_key(record.offset): column
            for record, column in self._buffered_messages.items()
        }
        if self.engine:
            state.engine, columns = self.engine.get_state()
            if state.finished:
                state.engine = msgspec.structs.replace(state.engine, selector=None, schedule=None)
                columns = {key: columns[key] for key in state.engine.get_column_keys()}
        if state.finished:
            self.engine = None
        state.next_seq = self.event_log.next_seq
        for event in events:
            if isinstance(event, CoverageReached) and not state.deleted:
                state.coverage_event = event
        return JobCheckpoint(events, state, columns)

    def drain_rejection_counts(self) -> Counter[str]:
        """Return and reset the counts of the columns that were not selected, by reason.

        Call it before `create_checkpoint`, which releases the engine of a finished job.
        """
        if self.engine is None:
            return Counter()
        counts: Counter[str] = Counter(self.engine.decision_log.rejection_counts)
        self.engine.decision_log.rejection_counts.clear()
        return counts

    def apply_message(
        self,
        message: Message,
        producer_metadata: ProducerMetadata,
        data: Buffer,
        record: RecordMetadata,
    ) -> None:
        """Apply a message that was decoded from `data`, and whose last chunk was `record`."""
        self._state.last_offset = max(self._state.last_offset, record.offset)
        try:
            if isinstance(message, TargetMessage):
                self._apply_target(message, record)
            elif isinstance(message, DeleteMessage):
                self._apply_delete(message)
            elif isinstance(message, HeartbeatMessage):
                self._refresh_group_deadlines(message.groups, record)
            elif self.phase in ("unknown", "waiting"):
                self._buffer_message(data, record)
            else:
                self._apply_sequenced_message(message, producer_metadata, record)
        except DataError as error:
            self.reject_input(str(error), record)

    def measure_coverage(self) -> None:
        """Update `coverage`. It is only reported, and affects no decision."""
        assert self.engine is not None
        self.coverage = self.engine.get_selection([]).coverage
        self.measured_seq = self.event_log.next_seq

    def reject_input(self, error: str, record: RecordMetadata, group: str | None = None) -> None:
        """Emit an `input_rejected` event for `record`, or for one `group` in it."""
        state, error = self._state, error[:_MAX_ERROR_LENGTH]
        state.rejection_count += 1
        state.last_rejection = error
        state.last_offset = max(state.last_offset, record.offset)
        self.event_log.add_event(
            InputRejected(
                error=error, group=group, partition=record.partition, offset=record.offset
            )
        )

    def expire_input(self, timestamp: int) -> None:
        """Drop the buffered messages or open groups that timed out. `deadline` must have passed."""
        if self.engine is None:
            self._expire_buffered_messages()
        else:
            self._expire_open_groups(self.engine, timestamp)

    def finish_with_error(self, error: str, record: RecordMetadata) -> None:
        """Reject `record` and move the job to the phase "failed"."""
        self.reject_input(error, record)
        self._finish_job(error)

    def _expire_buffered_messages(self) -> None:
        records = self._state.buffered_messages
        self.reject_input(
            f"{len(records):,} buffered messages expired: no target arrived within "
            f"{self._group_timeout:g} seconds of the last one. "
            "Call set_target(), then send them again.",
            records[0],
        )
        self._drain_buffered_messages()

    def _expire_open_groups(self, engine: Engine, timestamp: int) -> None:
        state, cutoff = self._state, timestamp - 1000 * self._group_timeout
        for group, last_heartbeat in list(state.last_heartbeats.items()):
            if last_heartbeat.timestamp >= cutoff:
                break
            del state.last_heartbeats[group]
            column_count = engine.drop_group(group)
            self.reject_input(
                f"The open group expired with {column_count:,} columns: no column or heartbeat "
                f"arrived within group_timeout={self._group_timeout:g} seconds. Send it again.",
                last_heartbeat,
                group,
            )
            if state.producers:
                state.expired_groups[group] = None
        max_count = limits.MAX_OPEN_GROUPS.maximum
        state.expired_groups = dict.fromkeys(list(state.expired_groups)[-max_count:])

    def _apply_target(self, message: TargetMessage, record: RecordMetadata) -> None:
        state, target_hash = self._state, hash_target(message.target, message.row_metadata)
        if self.phase in ("unknown", "waiting"):
            options = message.options.selection
            target = Target.from_block(message.target, options.task, message.row_metadata)
            self.engine = Engine(target, options, self.event_log)
            state.options, state.target_hash = message.options, target_hash
            self._replay_buffered_messages(record.timestamp)
        elif state.error:
            raise self._create_finished_error()
        elif target_hash != state.target_hash:
            raise DataError(
                "The job already has another target, or other row_groups, sample_weight or "
                "test_rows. Use a new job name."
            )
        elif message.options != state.options:
            raise DataError("The job was started with different options. Use a new job name.")

    def _buffer_message(self, data: Buffer, record: RecordMetadata) -> None:
        limits.MAX_BUFFERED_MESSAGES.check_value(len(self._buffered_messages) + 1)
        self._buffered_messages[record] = wrap_buffered_message(data)
        self._state.buffered_messages.append(record)
        self.buffered_bytes += len(data)

    def _drain_buffered_messages(self) -> dict[RecordMetadata, Block]:
        buffered_messages, self._buffered_messages = self._buffered_messages, {}
        self._state.buffered_messages = []
        self.buffered_bytes = 0
        return buffered_messages

    def _replay_buffered_messages(self, timestamp: int) -> None:
        """Apply the buffered messages, starting the timeouts of their groups at `timestamp`."""
        for record, column in self._drain_buffered_messages().items():
            data = unwrap_buffered_message(column)
            message, producer_metadata = decode_message(data)
            replayed_record = msgspec.structs.replace(record, timestamp=timestamp)
            self.apply_message(message, producer_metadata, data, replayed_record)

    def _apply_sequenced_message(
        self,
        message: Batch | FinishMessage,
        producer_metadata: ProducerMetadata,
        record: RecordMetadata,
    ) -> None:
        state = self._state
        if state.error:
            raise self._create_finished_error()
        if producer_metadata.target not in (None, state.target_hash):
            raise DataError("The message's producer has another target. Use a new job name.")
        batch = message if isinstance(message, Batch) else _EMPTY_BATCH
        result = deduplicate_segments(state.producers, producer_metadata, batch)
        if state.finished:
            # A finished job accepts no segment, so no sequence number advances.
            if result.duplicate_count < len(batch):
                raise self._create_finished_error()
            return
        state.producers.update(result.producer_updates)
        if isinstance(message, FinishMessage):
            self._finish_job(None)
        else:
            self._apply_batch(batch, result.duplicate_count, record)

    def _apply_batch(self, batch: Batch, duplicate_count: int, record: RecordMetadata) -> None:
        assert self.engine is not None
        if expired_groups := self._state.expired_groups:
            # The first copy of such a duplicate was dropped when its group expired.
            for index in range(duplicate_count):
                if batch.groups[index] in expired_groups:
                    segment = batch.slice_segments(index, index + 1)
                    self._ingest_segments(drop_duplicate_columns(self.engine, segment), record)
        self._ingest_segments(batch.slice_segments(duplicate_count, len(batch)), record)
        self._refresh_group_deadlines(batch.groups, record)

    def _ingest_segments(self, batch: Batch, record: RecordMetadata) -> None:
        assert self.engine is not None
        rejected_count = 0
        for rejected in ingest_batch(self.engine, batch):
            rejected_count += 1
            if rejected_count <= limits.MAX_REJECTION_EVENTS:
                self.reject_input(rejected.error, record, rejected.group)
        if rejected_count > limits.MAX_REJECTION_EVENTS:
            self.reject_input(
                f"{rejected_count - limits.MAX_REJECTION_EVENTS:,} more segments of this message "
                f"were rejected, beyond MAX_REJECTION_EVENTS={limits.MAX_REJECTION_EVENTS}.",
                record,
            )
        if expired_groups := self._state.expired_groups:
            for group, action in zip(batch.groups, batch.actions, strict=True):
                if action == "close":
                    expired_groups.pop(group, None)

    def _refresh_group_deadlines(self, groups: Iterable[str], record: RecordMetadata) -> None:
        """Restart the timeouts of the open `groups`, and remove those of the closed ones."""
        last_heartbeats = self._state.last_heartbeats
        open_groups = self.engine.open_groups if self.engine else {}
        if not open_groups:
            last_heartbeats.clear()
            return
        for group in groups:
            last_heartbeats.pop(group, None)  # Reinsertion keeps the least recent group first.
            if group in open_groups:
                last_heartbeats[group] = record

    def _apply_delete(self, message: DeleteMessage) -> None:
        if not self._state.finished:
            if not message.force:
                raise DataError("The job has not finished. Call finish(), or pass force=True.")
            self._finish_job(JOB_DELETED_ERROR)
        finished_event = self._state.finished_event
        assert finished_event is not None
        self.engine = None
        self._state = JobState(
            finished=True,
            deleted=True,
            last_offset=self._state.last_offset,
            finished_event=msgspec.structs.replace(
                finished_event, features=[], groups=[], suspected_leaks=[]
            ),
        )

    def _finish_job(self, error: str | None) -> None:
        """Emit `job_finished`. Open groups are closed, or dropped if there is an `error`."""
        if self.engine:
            if error:
                for group in list(self.engine.open_groups):
                    self.engine.drop_group(group)
            else:
                self.engine.finish_stream()
            event = create_finished_event(self.engine.get_selection([]), error)
        else:
            event = JobFinished(features=[], groups=[], coverage=0, columns_seen=0, error=error)
        state = self._state
        state.finished_event = self.event_log.add_event(event)
        state.finished = True
        state.last_heartbeats = {}
        state.expired_groups = {}
        self._drain_buffered_messages()

    def _create_finished_error(self) -> DataError:
        cause = self._state.error or "The job has finished."
        return DataError(f"{cause} Publish under a new job name.")
