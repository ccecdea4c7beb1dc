"""Processing of one input partition, and the transaction that makes its output exactly-once."""

import logging
import time
from collections import deque
from contextlib import ExitStack
from typing import Self

import msgspec

from streamsel.jobs.partition import Commit
from streamsel.protocol.chunks import Record
from streamsel.protocol.status import encode_status
from streamsel.service.commit_policy import is_commit_due
from streamsel.service.metrics import WorkerMetrics
from streamsel.service.recovery import Checkpoint, recover_checkpoint
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster
from streamsel.transport.partitions import TopicPartition
from streamsel.transport.producer import Delivery, ProducerRecord, TransactionalProducer
from streamsel.transport.reader import Reader

_MAX_IN_FLIGHT_RECORDS = 256
# Long enough to write a pool of many gigabytes. It does not delay a failover, because fencing
# aborts the open transaction.
_TRANSACTION_TIMEOUT_MS = 10 * 60_000

log = logging.getLogger(__name__)


class PartitionProcessor:
    """Feeds Kafka records to a `PartitionState`, and commits its output.

    Create it with `from_checkpoint`. After any error, close it and create a new one.
    """

    def __init__(
        self,
        reader: Reader,
        producer: TransactionalProducer,
        checkpoint: Checkpoint,
        metrics: WorkerMetrics,
    ) -> None:
        self.state = checkpoint.state
        self._base_offset = checkpoint.base_offset
        self._reader = reader
        self._producer = producer
        self._metrics = metrics
        self._input_partition = TopicPartition(topics.FEATURES, self.state.partition_index)
        # The timestamp of the record that caused the oldest uncommitted event.
        self._first_event_timestamp_ms: int | None = None
        self._replay_partial_messages()
        self._last_commit_time = time.monotonic()
        self._last_commit_duration = 0.0

    @classmethod
    def from_checkpoint(
        cls, cluster: Cluster, partition_index: int, metrics: WorkerMetrics
    ) -> Self | None:
        """Fence the partition's previous processor, and resume from its last commit.

        Returns None if recovery had to end a hanging transaction. Call this again in that case.
        """
        with ExitStack() as cleanup:
            reader = cleanup.enter_context(Reader(cluster))
            producer = TransactionalProducer(
                cluster,
                f"{topics.WORKER_GROUP}-{partition_index}",
                transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
                max_record_bytes=topics.MAX_RESULT_BYTES,
            )
            cleanup.callback(producer.close, timeout=0)
            # Fence before reading: until then, the previous processor can commit a new checkpoint.
            producer.init_transactions()
            checkpoint = recover_checkpoint(cluster, reader, producer, partition_index)
            if checkpoint is None:
                return None
            processor = cls(reader, producer, checkpoint, metrics)
            cleanup.pop_all()
        metrics.recoveries.inc()
        return processor

    def close(self) -> None:
        """Disconnect without committing. The next processor repeats the uncommitted work."""
        with self._reader:
            self._producer.close(timeout=0)

    def process_record(self, record: Record) -> None:
        """Process a delivered record, after any missed ones before it. Ignore a duplicate."""
        self.process_missed_records(record.offset)
        if record.offset >= self.state.next_offset:
            self._apply_record(record)

    def process_missed_records(self, stop_offset: int | None) -> int:
        """Read and process the records before `stop_offset` that the consumer did not deliver.

        With None, it reads to the end of the partition. Returns the number of records.
        """
        state, n_records = self.state, 0
        for record in self._reader.read_range(
            self._input_partition, state.next_offset, stop_offset
        ):
            n_records += 1
            if record.offset > state.next_offset:
                self._detect_data_loss(state.next_offset)
            self._apply_record(record)
        if stop_offset is not None and stop_offset > state.next_offset:
            self._detect_data_loss(state.next_offset)
        return n_records

    def get_lag(self) -> int:
        """Query Kafka for the number of input offsets that are not yet processed."""
        return max(0, self._reader.get_end_offset(self._input_partition) - self.state.next_offset)

    def commit_if_due(self, n_partitions: int, *, is_idle: bool) -> None:
        """Commit if the commit policy requires it. See `is_commit_due` for the parameters."""
        if is_commit_due(
            time.monotonic() - self._last_commit_time,
            self._last_commit_duration,
            n_partitions,
            has_events=self.state.has_events,
            is_idle=is_idle,
        ):
            self.commit_transaction()

    def commit_transaction(self) -> None:
        """Atomically write the checkpoint, the events, the statuses and the input offset."""
        if not self.state.has_progress:
            return
        start_time = time.monotonic()
        with self._metrics.commit_seconds.time():
            commit = self.state.create_commit()
            self._producer.begin_transaction()
            deliveries = self._send_records(commit)
            if commit.is_base:
                self._base_offset = deliveries[0].wait_for_offset()
            self._producer.send_offset(
                topics.WORKER_GROUP,
                self._input_partition,
                commit.next_offset,
                metadata=str(self._base_offset),  # Recovery reads the state topic from there.
            )
            # A record that fails inside the client does not abort the transaction by itself.
            for delivery in deliveries:
                delivery.wait_for_offset()
            self._producer.commit_transaction()
        self._last_commit_time = time.monotonic()
        self._last_commit_duration = self._last_commit_time - start_time
        self._record_commit_metrics(commit)

    def _send_records(self, commit: Commit) -> list[Delivery]:
        """Send a commit's records. Return the first delivery, then those that are not awaited."""
        first_record, *other_records = _build_records(commit, self.state.partition_index)
        first_delivery = self._producer.send_record(first_record)
        in_flight: deque[Delivery] = deque()
        for record in other_records:
            in_flight.append(self._producer.send_record(record))
            if len(in_flight) > _MAX_IN_FLIGHT_RECORDS:
                in_flight.popleft().wait_for_offset()
        return [first_delivery, *in_flight]

    def _record_commit_metrics(self, commit: Commit) -> None:
        self._metrics.record_commit(commit)
        if self._first_event_timestamp_ms is not None:
            latency = time.time() - self._first_event_timestamp_ms / 1000
            self._metrics.event_latency_seconds.observe(max(0.0, latency))
        self._first_event_timestamp_ms = None

    def _replay_partial_messages(self) -> None:
        """Read the chunks of incomplete messages again. A checkpoint has only their offsets."""
        replay_ranges = self.state.replay_ranges
        for offsets in replay_ranges:
            for record in self._reader.read_range(
                self._input_partition, offsets.start, offsets.stop
            ):
                self.state.replay_record(record)
        self._detect_data_loss(replay_ranges[0].start if replay_ranges else self.state.next_offset)

    def _detect_data_loss(self, required_offset: int) -> None:
        """Fail the unfinished jobs if retention has deleted `required_offset`."""
        first_offset = self._reader.get_first_offset(self._input_partition)
        if first_offset > required_offset:
            log.error(
                "Kafka deleted required offsets %d to %d of %s.",
                required_offset,
                first_offset - 1,
                self._input_partition,
            )
            self.state.handle_data_loss(required_offset, first_offset)

    def _apply_record(self, record: Record) -> None:
        with self._metrics.selection_seconds.time():
            self._metrics.columns.inc(self.state.process_record(record))
        self._metrics.input_bytes.inc(len(record.value or b""))
        if self._first_event_timestamp_ms is None and self.state.has_events:
            self._first_event_timestamp_ms = record.timestamp


def _build_records(commit: Commit, partition_index: int) -> list[ProducerRecord]:
    """Return the records of `commit`. The state records come first, for the base offset."""
    records = [
        ProducerRecord(topics.STATE, record.value, record.key, partition_index)
        for record in commit.state_records
    ]
    records += [
        ProducerRecord(topics.EVENTS, msgspec.json.encode(event), event.job.encode())
        for event in commit.events
    ]
    records += [
        ProducerRecord(topics.JOBS, encode_status(status), status.job.encode())
        for status in commit.statuses
    ]
    return records
