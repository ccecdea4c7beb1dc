"""Subscriptions to a job's events and rankings."""

from collections.abc import Iterator

from streamsel.client.jobs import create_status_reader
from streamsel.client.topic_reader import JobTopicReader
from streamsel.errors import JobError
from streamsel.gfsfs.events import Event, JobFinished
from streamsel.protocol.status import JobStatus
from streamsel.ranking import JobRanking
from streamsel.transport import topics
from streamsel.transport.cluster import Bootstrap, Cluster


def subscribe(
    bootstrap: Bootstrap = None, *, job: str, from_seq: int = 0, timeout: float | None = None
) -> Iterator[Event]:
    """Yield a job's committed events in order, up to and including `job_finished`.

    Parameters
    ----------
    bootstrap : str, Cluster or None, default=None
        Kafka's addresses, or a `Cluster` with security settings. None reads the environment.
    job : str
        The job's name.
    from_seq : int, default=0
        The `seq` of the first event. If it is 0 and retention has deleted the first events, events
        for the current selection replace them, with `seq=-1`.
    timeout : float or None, default=None
        The maximum seconds to wait for each event. None waits indefinitely.

    Yields
    ------
    Event

    Raises
    ------
    JobError
        After the `job_finished` event of a failed job, or if retention has deleted a required
        event.
    TimeoutError
        If no event arrives within `timeout`.
    BrokerError
        If Kafka is unreachable.
    """
    for event in _iter_contiguous_events(Cluster.from_bootstrap(bootstrap), job, from_seq, timeout):
        if event.seq >= from_seq or event.seq < 0:
            yield event
        if isinstance(event, JobFinished):
            if event.error:
                raise JobError(f"Job {job!r} has no result. {event.error}")
            return


def subscribe_rankings(
    bootstrap: Bootstrap = None, *, job: str, timeout: float | None = None
) -> Iterator[JobRanking]:
    """Yield a job's rankings up to the final one. Compaction may have removed all but the latest.

    Parameters
    ----------
    bootstrap : str, Cluster or None, default=None
        Kafka's addresses, or a `Cluster` with security settings. None reads the environment.
    job : str
        The job's name.
    timeout : float or None, default=None
        The maximum seconds to wait for each ranking. None waits indefinitely.

    Yields
    ------
    JobRanking

    Raises
    ------
    TimeoutError
        If no ranking arrives within `timeout`.
    BrokerError
        If Kafka is unreachable.
    """
    cluster = Cluster.from_bootstrap(bootstrap)
    topics.create_missing_topics(cluster)
    with JobTopicReader[JobRanking](cluster, topics.RANKINGS, job, JobRanking) as reader:
        for ranking in reader.follow_records(timeout):
            yield ranking
            if ranking.final:
                return


def _iter_contiguous_events(
    cluster: Cluster, job: str, next_seq: int, timeout: float | None
) -> Iterator[Event]:
    """Yield the events from `next_seq` on without gaps, and a `job_finished` before `next_seq`."""
    topics.create_missing_topics(cluster)
    with JobTopicReader[Event](cluster, topics.EVENTS, job, Event) as reader:
        if reader.is_trimmed() and (status := _fetch_status(cluster, job)):
            oldest_event, finished_event = reader.read_first_value(), status.finished_event
            first_retained_seq = oldest_event.seq if oldest_event else status.next_seq
            if first_retained_seq > next_seq:
                if next_seq:
                    raise _create_retention_error(job, next_seq)
                yield from status.summary
                next_seq = status.next_seq
            elif finished_event and (oldest_event is None or finished_event.seq < next_seq):
                yield finished_event
        for event in reader.follow_records(timeout):
            if event.seq > next_seq:
                raise _create_retention_error(job, next_seq)
            if event.seq == next_seq or isinstance(event, JobFinished):
                yield event
            next_seq = max(next_seq, event.seq + 1)


def _fetch_status(cluster: Cluster, job: str) -> JobStatus | None:
    with create_status_reader(cluster, job) as reader:
        return reader.read_latest_value()


def _create_retention_error(job: str, seq: int) -> JobError:
    return JobError(
        f"Kafka no longer has event {seq:,} of job {job!r}. "
        "Subscribe with from_seq=0 to start again from the current selection."
    )
