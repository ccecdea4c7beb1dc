"""Querying jobs, fetching their selected columns, and deleting them."""

from contextlib import closing
from typing import NamedTuple

lazy import pyarrow as pa

from streamsel.client.sender import MessageSender
from streamsel.client.topic_reader import JobTopicReader, decode_record
from streamsel.data.blocks import Block
from streamsel.errors import JobError
from streamsel.gfsfs.state import EngineState
from streamsel.protocol import messages
from streamsel.protocol.checkpoints import CheckpointReader, parse_job_name
from streamsel.protocol.job_state import JobState
from streamsel.protocol.limits import encode_job_key
from streamsel.protocol.status import JobStatus
from streamsel.transport import topics
from streamsel.transport.cluster import Bootstrap, Cluster
from streamsel.transport.groups import GroupOffsetReader, count_group_members
from streamsel.transport.partitions import TopicPartition
from streamsel.transport.reader import Reader
lazy from streamsel.data.arrow import build_arrow_table


class JobCheckpoint(NamedTuple):
    """The stored state of a job that has a target."""

    state: JobState
    engine: EngineState
    columns: dict[int, Block]
    """The retained columns by stream index, and those that `engine.restore_target` reads."""


def job_status(bootstrap: Bootstrap = None, *, job: str) -> JobStatus:
    """Return the status of a job as of the worker's last commit.

    Parameters
    ----------
    bootstrap : str or Cluster, default=None
        Kafka's addresses or connection settings. With None, they are read from the environment.
    job : str
        The name of the job.

    Returns
    -------
    JobStatus

    Raises
    ------
    JobError
        If no worker has committed a record of the job.
    BrokerError
        If Kafka cannot be reached.
    """
    cluster = _prepare_cluster(bootstrap)
    with create_status_reader(cluster, job) as status_reader:
        status = status_reader.read_latest_value()
    if status is None:
        raise JobError(
            f"No worker has seen a job named {job!r} at {cluster.bootstrap}. "
            "Check the name, and that `streamsel worker` is running."
        )
    return status


def list_jobs(bootstrap: Bootstrap = None) -> list[JobStatus]:
    """Return the status of every job that is not deleted.

    Parameters
    ----------
    bootstrap : str or Cluster, default=None
        Kafka's addresses or connection settings. With None, they are read from the environment.

    Returns
    -------
    list of JobStatus
        Sorted by job name.

    Raises
    ------
    BrokerError
        If Kafka cannot be reached.
    """
    with Reader(_prepare_cluster(bootstrap)) as reader:
        latest_records = {
            record.key: record
            for partition in reader.list_partitions(topics.JOBS)
            for record in reader.read_range(partition, 0)
        }
    statuses = (
        decode_record(record, topics.JOBS, JobStatus)
        for record in latest_records.values()
        if record.value
    )
    return sorted(
        (status for status in statuses if status.phase != "deleted"), key=lambda status: status.job
    )


def fetch_columns(bootstrap: Bootstrap = None, *, job: str) -> pa.Table:
    """Return the values of a job's selected columns as of the worker's last commit.

    Parameters
    ----------
    bootstrap : str or Cluster, default=None
        Kafka's addresses or connection settings. With None, they are read from the environment.
    job : str
        The name of the job.

    Returns
    -------
    pyarrow.Table of shape (n_rows, n_selected)
        The columns in stream order. They have all rows, including test rows.

    Raises
    ------
    JobError
        If the job does not exist, has no target or was deleted.
    BrokerError
        If Kafka cannot be reached.
    """
    checkpoint = fetch_checkpoint(Cluster.from_bootstrap(bootstrap), job)
    features = checkpoint.engine.get_selected_features()
    return build_arrow_table(
        {feature.name: checkpoint.columns[feature.index] for feature in features}
    )


def delete_job(
    bootstrap: Bootstrap = None, *, job: str, force: bool = False, timeout: float | None = 60
) -> None:
    """Delete a job's target, row metadata, columns and ranking, and wait for the worker.

    The job's events are kept, and its name cannot be used again.

    Parameters
    ----------
    bootstrap : str or Cluster, default=None
        Kafka's addresses or connection settings. With None, they are read from the environment.
    job : str
        The name of the job.
    force : bool, default=False
        Whether to delete a job that has not finished.
    timeout : float or None, default=60
        The maximum number of seconds without a new status of the job. None waits indefinitely.

    Raises
    ------
    JobError
        If the worker rejects the request, for example for a running job without `force`.
    TimeoutError
        If `timeout` expires.
    BrokerError
        If Kafka cannot be reached.
    """
    cluster = _prepare_cluster(bootstrap)
    with (
        create_status_reader(cluster, job) as status_reader,
        closing(MessageSender(cluster, encode_job_key(job))) as sender,
    ):
        status_reader.read_latest_value()  # Skip the statuses that precede the request.
        sender.send_message(messages.encode_message(messages.DeleteMessage(force)))
        sender.flush()
        statuses = status_reader.follow_records(timeout)
        response = next(status for status in statuses if status.offset >= sender.last_offset)
    if response.phase != "deleted":
        raise JobError(f"Job {job!r} was not deleted. {response.last_rejection}")


def fetch_checkpoint(cluster: Cluster, job: str) -> JobCheckpoint:
    """Read a job's last committed checkpoint. Raise `JobError` if it holds no columns."""
    partition = TopicPartition(topics.STATE, job_status(cluster, job=job).partition)
    checkpoints = CheckpointReader()
    with Reader(cluster) as reader:
        for record in reader.read_range(partition, 0):
            if record.key and parse_job_name(record.key) == job:
                checkpoints.load_record(record.key, record.value)
    state = checkpoints.get_job_state(job)
    if state.engine is None:
        raise JobError(f"Job {job!r} has no columns. {state.error or 'Its target is not set.'}")
    return JobCheckpoint(state, state.engine, checkpoints.get_columns(job))


def get_input_lag(bootstrap: Bootstrap = None) -> dict[int, int]:
    """Return the number of input records that no worker has committed, by partition index."""
    with GroupOffsetReader(_prepare_cluster(bootstrap), topics.WORKER_GROUP) as reader:
        return reader.get_lags(topics.FEATURES)


def count_agents(cluster: Cluster) -> dict[str, int]:
    """Return the number of workers and of rankers, by the name of their consumer group."""
    return count_group_members(cluster, [topics.WORKER_GROUP, topics.RANKER_GROUP])


def create_status_reader(cluster: Cluster, job: str) -> JobTopicReader[JobStatus]:
    """Return a reader of the statuses of `job`."""
    return JobTopicReader(cluster, topics.JOBS, job, JobStatus)


def _prepare_cluster(bootstrap: Bootstrap) -> Cluster:
    """Resolve the connection settings, and create the topics if they do not exist."""
    cluster = Cluster.from_bootstrap(bootstrap)
    topics.create_missing_topics(cluster)
    return cluster
