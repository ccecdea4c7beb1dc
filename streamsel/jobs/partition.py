"""The state machine of one input partition, which consumes records and produces commits."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from streamsel.data.batch import Batch
from streamsel.errors import DataError, FormatError
from streamsel.gfsfs.events import Event
from streamsel.jobs.job import Job
from streamsel.protocol import checkpoint_v1, limits, messages
from streamsel.protocol.checkpoints import (
    CheckpointReader,
    CheckpointWriter,
    PartitionOffsets,
    StateRecord,
)
from streamsel.protocol.chunks import CHUNK_TIMEOUT_MS, AssembledMessage, ChunkAssembler, Record
from streamsel.protocol.job_state import JobState, Phase, RecordMetadata
from streamsel.protocol.producer_sequence import ProducerMetadata
from streamsel.protocol.status import JobStatus


@dataclass(frozen=True)
class Commit:
    """The output that must be written in one transaction."""

    next_offset: int
    is_base: bool
    """Whether recovery can start at the first of the `state_records`."""
    events: list[Event] = field(default_factory=list)
    statuses: list[JobStatus] = field(default_factory=list)
    state_records: list[StateRecord] = field(default_factory=list)
    rejection_counts: Counter[str] = field(default_factory=Counter)
    """The counts of the columns that were not selected, by reason. Only metrics use them."""


class PartitionState:
    """The jobs of one partition. It is deterministic: replay from any commit gives the same events.

    After construction, pass the records in `replay_ranges` to `replay_record`, and then every
    record from `next_offset` on to `process_record`.

    Parameters
    ----------
    partition_index : int
    checkpoints : CheckpointReader
        The partition's state records. Their columns are released once they are loaded.
    timestamp : int, default=0
        The current time in milliseconds. It is used only to migrate a version 1 checkpoint.
    """

    def __init__(
        self, partition_index: int, checkpoints: CheckpointReader, timestamp: int = 0
    ) -> None:
        self.partition_index = partition_index
        self.jobs: dict[str, Job] = {}
        self._changed_jobs: dict[str, Job] = {}
        self._committed_offsets = checkpoints.get_offsets()
        self.next_offset = self._committed_offsets.next_offset
        self.replay_ranges = self._committed_offsets.get_replay_ranges()
        self._assembler = ChunkAssembler()
        self._assembler.load_dedup_cache(self._committed_offsets.recent_message_hashes)
        job_states = {name: checkpoints.get_job_state(name) for name in checkpoints.list_jobs()}
        self._checkpoint_writer = CheckpointWriter(checkpoints, job_states)
        for name, state in job_states.items():
            self._restore_job(name, state, checkpoints, timestamp)
        self._phase_counts: Counter[Phase] = Counter(job.phase for job in self.jobs.values())
        # A lower bound, since deadlines can be extended. `is_overdue` recomputes it when it passes.
        self._min_job_deadline = self._compute_min_job_deadline()

    @property
    def has_progress(self) -> bool:
        """Whether there is anything to commit."""
        return bool(self._changed_jobs) or self.next_offset > self._committed_offsets.next_offset

    @property
    def has_events(self) -> bool:
        """Whether there are uncommitted events."""
        return any(job.event_log.pending_events for job in self._changed_jobs.values())

    def get_running_jobs(self) -> dict[str, Job]:
        """Return the jobs that have a target and have not finished, by name."""
        return {name: job for name, job in self.jobs.items() if job.phase == "running"}

    def measure_coverage(self, name: str) -> None:
        """Measure the coverage of a running job, and include its status in the next commit."""
        with self._update_job(name) as job:
            job.measure_coverage()

    def is_overdue(self, timestamp: int) -> bool:
        """Return whether a record with `timestamp`, in milliseconds, would expire any input."""
        if timestamp > self._min_job_deadline:
            self._min_job_deadline = self._compute_min_job_deadline()
        return timestamp > min([self._min_job_deadline, *self._assembler.deadlines])

    def replay_record(self, record: Record) -> None:
        """Restore a chunk in `replay_ranges`. Its events are committed, so none are emitted."""
        self._assembler.expire_messages(record.timestamp)
        # The committed cache includes later records, which must not affect this one.
        self._assembler.clear_dedup_cache()
        with suppress(DataError, FormatError):
            self._assembler.add_record(_decode_job_key(record.key), record)
        self._assembler.load_dedup_cache(self._committed_offsets.recent_message_hashes)

    def process_record(self, record: Record) -> int:
        """Process the next record, and return the column count of the message that it completes."""
        self.next_offset = record.offset + 1
        metadata = RecordMetadata(self.partition_index, record.offset, record.timestamp)
        if self.is_overdue(record.timestamp):
            self._expire_input(record.timestamp)
        if not record.key and record.value == messages.TICK:
            return 0
        name = None
        try:
            name = _decode_job_key(record.key)
            assembled = self._assembler.add_record(name, record)
            return 0 if assembled is None else self._dispatch_message(name, assembled, metadata)
        except (DataError, FormatError) as error:
            self._reject_input(name, str(error), metadata)
            return 0

    def handle_data_loss(self, first_lost_offset: int, first_retained_offset: int) -> None:
        """Skip unprocessed records that retention deleted, and fail each job they may belong to."""
        error = (
            f"Kafka deleted offsets {first_lost_offset:,} to {first_retained_offset - 1:,} before "
            "a worker had processed them, so this job may have lost columns. Increase the "
            "topic's retention."
        )
        record = RecordMetadata(self.partition_index, first_lost_offset, timestamp=0)
        for name in sorted(self.jobs):
            if self.jobs[name].phase in ("waiting", "running"):
                with self._update_job(name) as job:
                    job.finish_with_error(error, record)
        # The lost records may include entire jobs, whose names are unknown.
        self._reject_input(None, error, record)
        self.next_offset = max(self.next_offset, first_retained_offset)

    def create_commit(self) -> Commit:
        """Drain the output since the last commit. If writing it fails, discard this object."""
        writer = self._checkpoint_writer
        commit = Commit(self.next_offset, is_base=writer.begin_commit())
        for name, job in (self.jobs if commit.is_base else self._changed_jobs).items():
            commit.rejection_counts.update(job.drain_rejection_counts())
            checkpoint = job.create_checkpoint()
            commit.events.extend(checkpoint.events)
            commit.state_records.extend(
                writer.encode_job(
                    name, checkpoint.state, checkpoint.columns, is_base=commit.is_base
                )
            )
            if name in self._changed_jobs:
                commit.statuses.append(
                    JobStatus.from_state(name, self.partition_index, checkpoint.state, job.coverage)
                )
        self._changed_jobs.clear()
        self._committed_offsets = PartitionOffsets(
            next_offset=self.next_offset,
            partial_message_offsets=self._assembler.get_partial_message_offsets(),
            recent_message_hashes=self._assembler.dump_dedup_cache(),
        )
        commit.state_records.extend(writer.encode_offsets(self._committed_offsets))
        return commit

    def _restore_job(
        self, name: str, state: JobState, checkpoints: CheckpointReader, timestamp: int
    ) -> None:
        columns = {} if state.finished_event else checkpoints.get_columns(name)
        needs_migration = checkpoint_v1.is_version_1(state)
        if needs_migration:
            last_record = RecordMetadata(self.partition_index, self.next_offset - 1, timestamp)
            state = checkpoint_v1.migrate_job_state(name, state, columns, last_record)
        self.jobs[name] = Job(name, state, columns)
        if needs_migration:
            self._changed_jobs[name] = self.jobs[name]
        checkpoints.release_columns(name)

    def _dispatch_message(
        self, name: str, assembled: AssembledMessage, record: RecordMetadata
    ) -> int:
        message, producer_metadata = self._decode_and_acknowledge_message(assembled)
        phase = self.jobs[name].phase if name in self.jobs else "unknown"
        if phase == "unknown" and isinstance(message, messages.HeartbeatMessage):
            return 0
        if phase == "unknown" and isinstance(message, messages.DeleteMessage):
            raise DataError("There is no such job to delete.")
        if phase in ("unknown", "waiting"):
            self._check_job_limits(message, phase, len(assembled.data))
        with self._update_job(name) as job:
            job.apply_message(message, producer_metadata, assembled.data, record)
        return len(message.columns) if isinstance(message, Batch) else 0

    def _decode_and_acknowledge_message(
        self, assembled: AssembledMessage
    ) -> tuple[messages.Message, ProducerMetadata]:
        try:
            message, producer_metadata = messages.decode_message(assembled.data)
        except DataError, FormatError:
            self._assembler.acknowledge_message(assembled, ignore_retries=True)
            raise
        # The job deduplicates a named producer's messages by sequence number. It must receive
        # their duplicates, because those restore the groups that have expired.
        is_anonymous = producer_metadata.producer is None
        self._assembler.acknowledge_message(assembled, ignore_retries=is_anonymous)
        return message, producer_metadata

    def _check_job_limits(self, message: messages.Message, phase: Phase, byte_count: int) -> None:
        """Check the partition's limits for a message to a job that has no target yet."""
        counts = self._phase_counts
        if isinstance(message, messages.TargetMessage):
            limits.MAX_RUNNING_JOBS.check_value(counts["running"] + 1)
            stored_count = counts["running"] + counts["finished"] + counts["failed"]
            limits.MAX_STORED_JOBS.check_value(stored_count + 1)
        elif isinstance(message, Batch | messages.FinishMessage):
            limits.MAX_WAITING_JOBS.check_value(counts["waiting"] + (phase == "unknown"))
            buffered_bytes = sum(job.buffered_bytes for job in self.jobs.values())
            limits.MAX_BUFFERED_BYTES.check_value(buffered_bytes + byte_count)

    def _expire_input(self, timestamp: int) -> None:
        # Otherwise a message that resends the expired input would be ignored as a retry.
        self._assembler.clear_dedup_cache()
        for message in self._assembler.expire_messages(timestamp):
            error = (
                f"A partial message expired after {len(message.payloads)} of "
                f"{message.chunk_count} chunks: no chunk arrived within "
                f"{CHUNK_TIMEOUT_MS // 60_000} minutes. Send it again."
            )
            first_record = RecordMetadata(self.partition_index, message.offsets[0], timestamp)
            self._reject_input(message.job, error, first_record)
        for name in sorted(name for name, job in self.jobs.items() if timestamp > job.deadline):
            with self._update_job(name) as job:
                job.expire_input(timestamp)

    def _reject_input(self, name: str | None, error: str, record: RecordMetadata) -> None:
        """Emit the rejection under job `name`, or under the partition's placeholder job."""
        is_at_limit = self._phase_counts["unknown"] >= limits.MAX_UNKNOWN_JOBS
        if name is not None and name not in self.jobs and is_at_limit:
            name, error = None, f"Job {name!r}: {error}"
        with self._update_job(name or f"(no job, partition {self.partition_index})") as job:
            job.reject_input(error, record)

    @contextmanager
    def _update_job(self, name: str) -> Iterator[Job]:
        """Yield a job, created if missing, and then update the phase counts and the deadline."""
        if name in self.jobs:
            self._phase_counts[self.jobs[name].phase] -= 1
        else:
            self.jobs[name] = Job(name, JobState(), {})
        job = self._changed_jobs[name] = self.jobs[name]
        yield job
        self._phase_counts[job.phase] += 1
        self._min_job_deadline = min(self._min_job_deadline, job.deadline)

    def _compute_min_job_deadline(self) -> float:
        return min((job.deadline for job in self.jobs.values()), default=math.inf)


def _decode_job_key(key: bytes | None) -> str:
    try:
        return limits.encode_job_key((key or b"").decode()).decode()
    except (UnicodeDecodeError, DataError) as error:
        raise FormatError(f"The record key is not a valid job name: {error}") from error
