"""The output of `streamsel status`. The field names are the keys of its JSON output."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from streamsel.client.jobs import count_agents, get_input_lag, list_jobs
from streamsel.gfsfs.summary import Summary
from streamsel.protocol.status import JobStatus
from streamsel.text_table import TextTable
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster


class _JobSummary(msgspec.Struct):
    job: str
    phase: str
    columns_seen: int
    selected: int
    coverage: float | None
    rejections: int
    lag: int
    """Unprocessed records on the job's input partition, including those of other jobs."""
    error: str | None
    suspected_leaks: list[str]
    summary: list[str]
    """The sentences on suspected leaks, the test score and row dependence."""


class ClusterStatus(msgspec.Struct):
    """The jobs, the total input lag in records, and the agent counts of a cluster."""

    jobs: list[_JobSummary]
    lag: int
    workers: int
    rankers: int

    def to_text_table(self) -> TextTable:
        """Return one row per job, with the summaries, the last errors and the totals as notes."""
        rows = [
            [
                job.job,
                job.phase,
                f"{job.columns_seen:,}",
                f"{job.selected:,}",
                _format_coverage(job),
                f"{job.rejections:,}",
                f"{job.lag:,}",
            ]
            for job in self.jobs
        ]
        notes = [
            f"{job.job}: {line}" for job in self.jobs for line in [*job.summary, job.error] if line
        ]
        notes.append(
            f"Jobs: {len(rows):,}. Workers: {self.workers}. Rankers: {self.rankers}. "
            f"Records waiting for a worker: {self.lag:,}."
        )
        headings = ["job", "phase", "columns", "selected", "coverage", "rejected", "lag"]
        return TextTable(headings, rows, notes)


def summarize_status(status: JobStatus) -> Summary:
    """Return the summary of a running or finished job."""
    summary = Summary.from_job_events(status.summary)
    task_option = status.options.selection.task if status.options else "auto"
    return replace(
        summary,
        task=summary.task if task_option == "auto" else task_option,
        columns_seen=status.columns_seen,
        coverage=status.coverage,
        coverage_reached=status.coverage_reached,
    )


def fetch_cluster_status(cluster: Cluster) -> ClusterStatus:
    """Query Kafka for the job statuses, the input lag and the consumer group sizes."""
    lag_by_partition, agent_counts = get_input_lag(cluster), count_agents(cluster)
    return ClusterStatus(
        jobs=[_summarize_job(status, lag_by_partition) for status in list_jobs(cluster)],
        lag=sum(lag_by_partition.values()),
        workers=agent_counts[topics.WORKER_GROUP],
        rankers=agent_counts[topics.RANKER_GROUP],
    )


def _summarize_job(status: JobStatus, lag_by_partition: Mapping[int, int]) -> _JobSummary:
    summary = summarize_status(status)
    return _JobSummary(
        job=status.job,
        phase=status.phase,
        columns_seen=status.columns_seen,
        selected=len(status.features),
        coverage=status.coverage,
        rejections=status.rejections,
        lag=0 if status.finished_event else lag_by_partition[status.partition],
        error=status.error or status.last_rejection,
        suspected_leaks=status.suspected_leaks,
        summary=[
            *summary.describe_leaks(),
            *summary.describe_test_score(),
            *summary.describe_dependence(),
        ],
    )


def _format_coverage(job: _JobSummary) -> str:
    if job.coverage is None:
        return ""
    return f"{job.coverage:.1%}{' with leaks' if job.suspected_leaks else ''}"
