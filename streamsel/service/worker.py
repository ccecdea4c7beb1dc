"""The selection agent. It dispatches each input record to the processor of its partition."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streamsel.errors import BrokerError, StreamselError
from streamsel.protocol.chunks import Record
from streamsel.protocol.messages import TICK
from streamsel.service.agent import Agent, run_agent
from streamsel.service.gauges import JobGauges
from streamsel.service.health import Health
from streamsel.service.metrics import WorkerMetrics
from streamsel.service.partition_processor import PartitionProcessor
from streamsel.service.settings import WorkerSettings
from streamsel.service.watchdog import RetryDeadline
from streamsel.transport import topics
from streamsel.transport.producer import Producer, ProducerRecord

_MAINTENANCE_INTERVAL_SECONDS = 0.05
_PROGRESS_CHECK_INTERVAL_SECONDS = 1.0
# The delay before a partition is reloaded. If another worker has fenced this one, the rebalance
# arrives during the delay, so this one does not fence it in return.
_RELOAD_BACKOFF_SECONDS = 2.0
# Readiness fails after this many seconds with lag above 0 and no delivered record.
_READINESS_STALL_SECONDS = 10.0


def run_worker(settings: WorkerSettings) -> int:
    """Run until a signal or a failure, and return the exit code."""
    return run_agent(_Worker(settings), settings)


@dataclass
class _Assignment:
    """An assigned partition. It outlives its processor, which is replaced after an error."""

    partition_index: int
    retry_deadline: RetryDeadline
    processor: PartitionProcessor | None = None
    reload_time: float = 0.0
    """The monotonic time before which no new processor is created."""
    delivered_offset: int = 0
    """The offset after the last record from the consumer."""
    checked_offset: int = 0
    """`delivered_offset` at the last progress check."""
    stalled_since: float | None = None
    lag: int = 0

    @property
    def is_ready(self) -> bool:
        """Whether the partition is loaded and not stalled."""
        stall_duration = time.monotonic() - self.stalled_since if self.stalled_since else 0.0
        return self.processor is not None and stall_duration <= _READINESS_STALL_SECONDS

    def close_processor(self) -> None:
        if self.processor:
            self.processor.close()
        self.processor = None

    def schedule_reload(self, reason: object) -> None:
        """Discard the processor. Raise `BrokerError` if reloads have failed for too long."""
        self.close_processor()
        self.reload_time = time.monotonic() + _RELOAD_BACKOFF_SECONDS
        self.retry_deadline.record_failure(
            f"Partition {self.partition_index} must be reloaded from its checkpoint. {reason}"
        )


class _Worker(Agent):
    """All processing runs on one thread, so it is ordered and does not block the event loop."""

    group = topics.WORKER_GROUP
    topic = topics.FEATURES
    offset_reset = "earliest"

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._metrics = WorkerMetrics()
        self._job_gauges = JobGauges(self._metrics)
        self.health = Health(settings.stall_timeout)
        self._executor = ThreadPoolExecutor(1, "worker")
        # The event loop replaces the indices. The processing thread updates the assignments.
        self._assigned_indices: set[int] = set()
        self._assignments: dict[int, _Assignment] = {}
        self._idle_since = 0.0  # Infinity while a record is being processed.
        self._next_progress_check_time = 0.0

    async def handle_record(self, partition_index: int, record: Record, is_last: bool) -> None:
        self._idle_since = math.inf
        await self._run_in_executor(self._process_record, partition_index, record, is_last)
        self._idle_since = time.monotonic()

    def set_partitions(self, partition_indices: set[int]) -> None:
        self._assigned_indices = partition_indices
        self.health.set_component_error("partitions", "The assigned partitions are not loaded.")

    async def run_periodic_tasks(self) -> None:
        while True:
            sleep_start_time = time.monotonic()
            await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)
            is_idle = self._idle_since < sleep_start_time
            await self._run_in_executor(self._run_maintenance, is_idle)

    async def flush(self) -> None:
        for partition_index in list(self._assignments):
            await self._run_in_executor(
                self._call_processor, partition_index, PartitionProcessor.commit_transaction
            )

    @cached_property
    def _tick_producer(self) -> Producer:
        return Producer(self._settings)

    async def _run_in_executor(self, function: Callable[..., None], *args: Any) -> None:
        await asyncio.get_running_loop().run_in_executor(self._executor, function, *args)

    def _process_record(self, partition_index: int, record: Record, is_last: bool) -> None:
        self._call_processor(partition_index, lambda processor: processor.process_record(record))
        self._commit_if_due(partition_index, is_idle=is_last)
        if partition_index in self._assignments:
            self._assignments[partition_index].delivered_offset = record.offset + 1

    def _run_maintenance(self, is_idle: bool) -> None:
        """Release revoked partitions, load new ones, commit, and update metrics and health."""
        for partition_index in self._assignments.keys() - self._assigned_indices:
            self._assignments.pop(partition_index).close_processor()
        for partition_index in sorted(self._assigned_indices):
            self._commit_if_due(partition_index, is_idle=is_idle)
        if time.monotonic() >= self._next_progress_check_time:
            for partition_index in list(self._assignments):
                self._call_processor(partition_index, self._check_partition_progress)
            self._update_gauges()
            self._next_progress_check_time = time.monotonic() + _PROGRESS_CHECK_INTERVAL_SECONDS
        self._update_readiness()
        self.health.record_heartbeat()

    def _commit_if_due(self, partition_index: int, *, is_idle: bool) -> None:
        self._call_processor(
            partition_index,
            lambda processor: processor.commit_if_due(len(self._assigned_indices), is_idle=is_idle),
        )

    def _update_gauges(self) -> None:
        assignments = self._assignments.values()
        self._metrics.consumer_lag.values = {
            str(assignment.partition_index): assignment.lag for assignment in assignments
        }
        self._job_gauges.update_gauges(
            [assignment.processor.state for assignment in assignments if assignment.processor]
        )

    def _update_readiness(self) -> None:
        unready_indices = sorted(
            index
            for index in self._assigned_indices
            if index not in self._assignments or not self._assignments[index].is_ready
        )
        error = None
        if unready_indices:
            error = (
                f"Partitions {unready_indices} are not loaded or have received no records for "
                f"{_READINESS_STALL_SECONDS:g} s."
            )
        self.health.set_component_error("partitions", error)

    def _check_partition_progress(self, processor: PartitionProcessor) -> None:
        """Update the lag. On an idle partition, detect stalled delivery and trigger expiry."""
        partition_index, now = processor.state.partition_index, time.monotonic()
        assignment = self._assignments[partition_index]
        is_idle = assignment.checked_offset == assignment.delivered_offset
        assignment.checked_offset = assignment.delivered_offset
        assignment.lag = processor.get_lag()
        if is_idle and assignment.lag:
            assignment.stalled_since = assignment.stalled_since or now
            timeout = self._settings.stall_timeout
            # The lag may consist only of transaction markers, which are never delivered, so it is
            # a failure only if a direct read finds records.
            if now - assignment.stalled_since > timeout and processor.process_missed_records(None):
                raise StreamselError(
                    f"The consumer has stopped delivering partition {partition_index}: lag is "
                    f"{assignment.lag}, but no record arrived within stall_timeout={timeout:g} s."
                )
        else:
            assignment.stalled_since = None
        # Expiry uses record timestamps, so an idle partition needs a record to advance its time.
        if is_idle and processor.state.is_overdue(round(1000 * time.time())):
            tick = ProducerRecord(topics.FEATURES, TICK, partition_index=partition_index)
            self._tick_producer.send_record(tick)

    def _call_processor(
        self, partition_index: int, operation: Callable[[PartitionProcessor], None]
    ) -> None:
        """Apply `operation` to the partition's processor, which is loaded first if necessary.

        The operation is skipped if the partition is revoked or awaits a reload, and is abandoned
        if Kafka fails or fences the processor. The next processor repeats the uncommitted work.
        """
        if partition_index not in self._assigned_indices:
            return
        if partition_index not in self._assignments:
            retry_deadline = RetryDeadline(self._settings.stall_timeout)
            self._assignments[partition_index] = _Assignment(partition_index, retry_deadline)
        assignment = self._assignments[partition_index]
        if time.monotonic() < assignment.reload_time:
            return
        try:
            processor = assignment.processor or self._load_processor(assignment)
            if processor is not None:
                operation(processor)
        except BrokerError as error:
            assignment.schedule_reload(error)
        else:
            if processor is None:
                assignment.schedule_reload("Recovery has ended a hanging transaction.")

    def _load_processor(self, assignment: _Assignment) -> PartitionProcessor | None:
        """Recover a partition up to its delivered offset. None means that it must be retried."""
        processor = assignment.processor = PartitionProcessor.from_checkpoint(
            self._settings, assignment.partition_index, self._metrics
        )
        if processor is not None:
            processor.process_missed_records(assignment.delivered_offset)
            processor.commit_transaction()
            assignment.retry_deadline.record_success()
        return processor
