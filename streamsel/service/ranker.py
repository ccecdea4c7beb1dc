"""The ranking agent. It reads pools from the workers' checkpoints, so it never blocks a worker."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from streamsel.errors import BrokerError, require_extra
from streamsel.jobs.schedule import RankingSchedule
from streamsel.protocol.checkpoints import CheckpointReader
from streamsel.protocol.chunks import Record
from streamsel.protocol.job_state import JobState
from streamsel.ranking import JobRanking
from streamsel.service.agent import Agent, run_agent
from streamsel.service.health import Health
from streamsel.service.metrics import RankerMetrics
from streamsel.service.retraining import Retrainer
from streamsel.service.settings import RankerSettings
from streamsel.service.watchdog import RetryDeadline
from streamsel.transport import topics
from streamsel.transport.partitions import TopicPartition
from streamsel.transport.producer import Producer, ProducerRecord
from streamsel.transport.reader import Reader

_POLL_INTERVAL_SECONDS = 1.0
_DEBOUNCE_SECONDS = 0.2

log = logging.getLogger(__name__)


def run_ranker(settings: RankerSettings) -> int:
    """Run until a signal or a failure, and return the exit code."""
    require_extra("torch", extra="torch", required_by="The ranker")
    return run_agent(_Ranker(settings), settings)


@dataclass
class _CheckpointCache:
    """The committed records of one state partition, up to `next_offset`."""

    checkpoints: CheckpointReader = field(default_factory=CheckpointReader)
    next_offset: int = 0


class _PendingJob(NamedTuple):
    """A job that has no final ranking."""

    partition_index: int
    state: JobState


class _Ranker(Agent):
    """Ranks the jobs on its partitions of the state topic.

    The consumer also delivers records of transactions that later abort. It therefore only assigns
    partitions and signals changes, and the checkpoints are read again with "read_committed".
    """

    group = topics.RANKER_GROUP
    topic = topics.STATE
    offset_reset = "latest"

    def __init__(self, settings: RankerSettings) -> None:
        self._retrainer = Retrainer(settings.device, settings.time_budget)
        self._metrics = RankerMetrics()
        self.health = Health(settings.stall_timeout + settings.time_budget)
        self._schedule = RankingSchedule(settings.interval)
        self._executor = ThreadPoolExecutor(1, "ranker")
        self._reader = Reader(settings)
        self._producer = Producer(settings, max_record_bytes=topics.MAX_RESULT_BYTES)
        self._retry_deadline = RetryDeadline(settings.stall_timeout)
        self._state_changed = asyncio.Event()
        self._assigned_indices: set[int] = set()
        self._caches: dict[int, _CheckpointCache] = {}
        self._pending_jobs: dict[str, _PendingJob] = {}

    async def handle_record(self, partition_index: int, record: Record, is_last: bool) -> None:
        self._state_changed.set()

    def set_partitions(self, partition_indices: set[int]) -> None:
        self._assigned_indices = partition_indices
        self._state_changed.set()

    async def run_periodic_tasks(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if not await loop.run_in_executor(self._executor, self._run_iteration):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._state_changed.wait(), _POLL_INTERVAL_SECONDS)
                await asyncio.sleep(_DEBOUNCE_SECONDS)
                self._state_changed.clear()

    async def flush(self) -> None:
        """Do nothing: the next ranker repeats an interrupted search."""

    def _run_iteration(self) -> bool:
        """Rank the next due job. Return False if there is none, or if Kafka failed."""
        self.health.record_heartbeat()
        try:
            has_ranked = self._rank_next_job()
        except BrokerError as error:
            self.health.set_component_error("pools", f"Cannot read or rank the pools. {error}")
            self._retry_deadline.record_failure(error)
            self._caches.clear()  # A cache may hold only part of a transaction.
            return False
        self._retry_deadline.record_success()
        self.health.set_component_error("pools", None)
        return has_ranked

    def _rank_next_job(self) -> bool:
        """Rank the job that the schedule selects, and return whether there was one."""
        self._refresh_checkpoints()
        states = {job: pending.state for job, pending in self._pending_jobs.items()}
        self._update_gauges(states)
        job = self._schedule.get_next_due_job(states, time.time())
        if job is None:
            return False
        state = states[job]
        columns = {} if state.error else self._get_checkpoints(job).get_columns(job)
        with self._metrics.retrain_seconds.time():
            ranking = self._retrainer.rank_job(job, state, columns)
        # Compaction keeps a job's last ranking, so a stale ranking must not be published after
        # the final ranking of another ranker.
        self._refresh_checkpoints()
        if job in self._pending_jobs and self._pending_jobs[job].state.phase == state.phase:
            self._publish_ranking(ranking)
        return True

    def _publish_ranking(self, ranking: JobRanking) -> None:
        job = ranking.job
        record = ProducerRecord(topics.RANKINGS, msgspec.json.encode(ranking), job.encode())
        self._producer.send_record(record).wait_for_offset()
        self._schedule.record_ranking(ranking, time.time())
        self._metrics.record_ranking(ranking)
        log.info("Ranked %r at seq %d: %d features.", job, ranking.seq, len(ranking.inclusion))
        if ranking.final:
            self._get_checkpoints(job).release_columns(job)
            del self._pending_jobs[job]

    def _get_checkpoints(self, job: str) -> CheckpointReader:
        return self._caches[self._pending_jobs[job].partition_index].checkpoints

    def _update_gauges(self, states: dict[str, JobState]) -> None:
        metrics, schedule = self._metrics, self._schedule
        last_rankings = {
            job: ranking for job in states if (ranking := schedule.get_last_ranking(job))
        }
        metrics.ranking_timestamps.values = {
            job: ranking.timestamp for job, ranking in last_rankings.items()
        }
        metrics.best_scores.values = {
            job: ranking.score
            for job, ranking in last_rankings.items()
            if ranking.score is not None
        }
        metrics.outdated_timestamps.values = {
            job: metrics.outdated_timestamps.values.get(job, time.time())
            for job, state in states.items()
            if schedule.is_outdated(job, state)
        }

    def _refresh_checkpoints(self) -> None:
        """Apply the current assignment, and read the new records of every assigned partition."""
        assigned_indices = self._assigned_indices  # The event loop may replace it concurrently.
        if assigned_indices - self._caches.keys():
            self._load_published_rankings()
        self._caches = {
            index: self._caches.get(index) or _CheckpointCache() for index in assigned_indices
        }
        self._pending_jobs = {
            job: pending
            for job, pending in self._pending_jobs.items()
            if pending.partition_index in assigned_indices
        }
        for partition_index, cache in self._caches.items():
            for job in self._read_new_records(partition_index, cache):
                self._pending_jobs.pop(job, None)
                state = cache.checkpoints.get_job_state(job)
                if not self._schedule.is_ranking_complete(job, state):
                    self._pending_jobs[job] = _PendingJob(partition_index, state)

    def _read_new_records(self, partition_index: int, cache: _CheckpointCache) -> set[str]:
        """Update `cache` to the end of its partition, and return the jobs that changed."""
        partition = TopicPartition(topics.STATE, partition_index)
        end_offset = self._reader.get_end_offset(partition)
        changed_jobs = set()
        for record in self._reader.read_range(partition, cache.next_offset, end_offset):
            if job := cache.checkpoints.load_record(record.key or b"", record.value):
                changed_jobs.add(job)
                if self._schedule.has_final_ranking(job):
                    cache.checkpoints.release_columns(job)
        cache.next_offset = max(cache.next_offset, end_offset)
        return changed_jobs

    def _load_published_rankings(self) -> None:
        """Add the rankings of earlier rankers to the schedule, so that they are not repeated."""
        for partition in self._reader.list_partitions(topics.RANKINGS):
            for record in self._reader.read_range(partition, 0):
                with suppress(msgspec.DecodeError):  # The record was not written by a ranker.
                    ranking = msgspec.json.decode(record.value or b"", type=JobRanking)
                    self._schedule.record_ranking(ranking, record.timestamp / 1000)
