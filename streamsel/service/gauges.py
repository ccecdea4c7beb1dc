"""Updating the gauges of a worker's running jobs, at a bounded cost."""

import time
from collections.abc import Mapping, Sequence

from streamsel.jobs.job import Job
from streamsel.jobs.partition import PartitionState
from streamsel.service.metrics import WorkerMetrics

# Measuring coverage fits a model. A cooldown of 50 times its duration limits it to 2% of the time.
_COOLDOWN_FACTOR = 50
_MAX_COOLDOWN_SECONDS = 60.0
_MIN_JOB_INTERVAL_SECONDS = 5.0  # Between two measurements of the same job.


class JobGauges:
    """Sets the per-job gauges, and measures the coverage of changed jobs in round-robin order."""

    def __init__(self, metrics: WorkerMetrics) -> None:
        self._metrics = metrics
        self._cooldown_end = 0.0
        self._measurement_times: dict[str, float] = {}

    def update_gauges(self, partitions: Sequence[PartitionState]) -> None:
        """Measure at most one job's coverage and set the gauges. Call it about once a second."""
        partitions_by_job = {
            name: partition for partition in partitions for name in partition.get_running_jobs()
        }
        jobs = {name: partition.jobs[name] for name, partition in partitions_by_job.items()}
        self._measure_next_job(jobs, partitions_by_job)
        pool_sizes = {name: job.engine.n_selected for name, job in jobs.items() if job.engine}
        self._metrics.running_jobs.set(len(pool_sizes))
        self._metrics.pool_features.set(sum(pool_sizes.values()))
        self._metrics.job_pool_features.values = pool_sizes
        self._metrics.job_coverage.values = {
            name: job.coverage for name, job in jobs.items() if job.coverage is not None
        }

    def _measure_next_job(
        self, jobs: Mapping[str, Job], partitions_by_job: Mapping[str, PartitionState]
    ) -> None:
        """Measure the changed job that was measured least recently, if the intervals allow it."""
        start_time = time.monotonic()
        self._measurement_times = {name: self._measurement_times.get(name, 0.0) for name in jobs}
        changed_jobs = [
            name for name, job in jobs.items() if job.measured_seq < job.event_log.next_seq
        ]
        if not changed_jobs:
            return
        name = min(changed_jobs, key=self._measurement_times.__getitem__)
        job_due_time = self._measurement_times[name] + _MIN_JOB_INTERVAL_SECONDS
        if start_time < max(self._cooldown_end, job_due_time):
            return
        partitions_by_job[name].measure_coverage(name)
        self._measurement_times[name] = end_time = time.monotonic()
        cooldown = min(_MAX_COOLDOWN_SECONDS, _COOLDOWN_FACTOR * (end_time - start_time))
        self._cooldown_end = end_time + cooldown
