"""The Prometheus metrics of the agents.

No label contains a column name. A job has its own series only while it is running.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamsel.gfsfs.events import FeatureDeselected, FeatureSelected, InputRejected, Reason
from streamsel.jobs.partition import Commit
from streamsel.ranking import JobRanking

_JOB_LABEL = "job_name"  # Prometheus reserves `job` for the scrape target.
_DURATION_BUCKETS_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_REASONS_BY_DECISION = {
    "selected": ("informative", "interaction", "pinned", "whole_group"),
    "deselected": get_args(Reason),
    "passed_over": ("irrelevant", *get_args(Reason)),
}


class GaugeSet(Collector):
    """A gauge with one label, whose series are all replaced by assigning to `values`.

    `transform` is applied to each value at scrape time.
    """

    def __init__(
        self, name: str, description: str, label: str, transform: Callable[[float], float] = float
    ) -> None:
        self._name = name
        self._description = description
        self._label = label
        self._transform = transform
        self.values: Mapping[str, float] = {}
        REGISTRY.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the current series for a scrape."""
        family = GaugeMetricFamily(self._name, self._description, labels=[self._label])
        for label_value, value in self.values.items():
            family.add_metric([label_value], self._transform(value))
        yield family


class WorkerMetrics:
    """The worker's metrics. They are registered globally, so create one instance per process."""

    def __init__(self) -> None:
        self.columns = Counter("streamsel_columns", "Columns processed.")
        self.input_bytes = Counter("streamsel_input_bytes", "Bytes of input records processed.")
        self.recoveries = Counter("streamsel_recoveries", "Partitions loaded from a checkpoint.")
        self.running_jobs = Gauge("streamsel_running_jobs", "Unfinished jobs that have a target.")
        self.pool_features = Gauge("streamsel_pool_features", "Selected features of running jobs.")
        self.job_pool_features = GaugeSet(
            "streamsel_job_pool_features", "Selected features of the job.", _JOB_LABEL
        )
        self.job_coverage = GaugeSet(
            "streamsel_job_coverage_ratio", "Fraction of the target that is explained.", _JOB_LABEL
        )
        self.consumer_lag = GaugeSet(
            "streamsel_consumer_lag_records", "Input records not yet processed.", "partition"
        )
        self.selection_seconds = _create_histogram(
            "streamsel_selection_seconds", "Time to process a record."
        )
        self.commit_seconds = _create_histogram(
            "streamsel_commit_seconds", "Time to commit a transaction."
        )
        self.event_latency_seconds = _create_histogram(
            "streamsel_event_latency_seconds", "Time from a record's append to its event's commit."
        )
        self._events = Counter("streamsel_events", "Events committed.", ["type"])
        self._rejected_input = Counter("streamsel_rejected_input", "input_rejected events.")
        self._decisions = Counter(
            "streamsel_decisions", "Selection decisions on columns.", ["decision", "reason"]
        )
        # Initialize every series to 0, because rate() ignores the first sample of a new series.
        for decision, reasons in _REASONS_BY_DECISION.items():
            for reason in reasons:
                self._decisions.labels(decision, reason)

    def record_commit(self, commit: Commit) -> None:
        """Count the events and decisions of a committed transaction."""
        for reason, count in commit.rejection_counts.items():
            self._decisions.labels("passed_over", reason).inc(count)
        for event in commit.events:
            self._events.labels(event.type).inc()
            if isinstance(event, FeatureSelected | FeatureDeselected):
                self._decisions.labels(event.type.removeprefix("feature_"), event.reason).inc()
            elif isinstance(event, InputRejected):
                self._rejected_input.inc()


class RankerMetrics:
    """The ranker's metrics. They are registered globally, so create one instance per process."""

    def __init__(self) -> None:
        self._rankings = Counter("streamsel_rankings", "Rankings published.", ["device"])
        self._failures = Counter("streamsel_ranking_failures", "Rankings published with an error.")
        self.retrain_seconds = _create_histogram(
            "streamsel_retrain_seconds", "Time to rank a pool."
        )
        self._last_ranking_timestamp = Gauge(
            "streamsel_last_ranking_timestamp_seconds", "Unix time of the last published ranking."
        )
        self._device_info = GaugeSet(
            "streamsel_ranker_device_info", "Device of the last search.", "device"
        )
        self.best_scores = GaugeSet(
            "streamsel_ranking_best_score", "Best balanced accuracy or R2.", _JOB_LABEL
        )
        # These two hold Unix times, and export the seconds since then.
        self.ranking_timestamps = GaugeSet(
            "streamsel_ranking_age_seconds",
            "Time since the job's last ranking.",
            _JOB_LABEL,
            _get_seconds_since,
        )
        self.outdated_timestamps = GaugeSet(
            "streamsel_ranking_outdated_seconds",
            "Time since the job's pool first differed from its last ranking.",
            _JOB_LABEL,
            _get_seconds_since,
        )

    def record_ranking(self, ranking: JobRanking) -> None:
        """Count a published ranking, and mark its job as up to date."""
        self._rankings.labels(ranking.device).inc()
        self._failures.inc(ranking.error is not None)
        self._last_ranking_timestamp.set_to_current_time()
        if not ranking.error:
            self._device_info.values = {ranking.device: 1}
        self.outdated_timestamps.values = {
            job: timestamp
            for job, timestamp in self.outdated_timestamps.values.items()
            if job != ranking.job
        }


def _create_histogram(name: str, description: str) -> Histogram:
    return Histogram(name, description, buckets=_DURATION_BUCKETS_SECONDS)


def _get_seconds_since(timestamp: float) -> float:
    return max(0.0, time.time() - timestamp)
