"""Repair of a hanging transaction: one that its coordinator has ended, but a partition has not.

A broker that restarts during a commit can lose the transaction markers of some partitions. Fencing
does not end such a transaction. The producer's next commit would commit it as well, and so
duplicate its events.
"""

import logging

from streamsel.client.topic_reader import decode_record
from streamsel.gfsfs.events import Event
from streamsel.jobs.partition import PartitionState
from streamsel.protocol.checkpoints import parse_job_name
from streamsel.protocol.status import JobStatus
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster
from streamsel.transport.partitions import TopicPartition
from streamsel.transport.producer import TransactionalProducer
from streamsel.transport.reader import Reader
from streamsel.transport.transactions import find_open_transaction

log = logging.getLogger(__name__)


def find_hanging_transaction(
    cluster: Cluster, reader: Reader, transactional_id: str, partition_index: int
) -> dict[TopicPartition, int]:
    """Return the first offset of the hanging transaction on each partition where it is open.

    Call it directly after fencing, when any open transaction of `transactional_id` is hanging.
    """
    output_partitions = [
        TopicPartition(topics.STATE, partition_index),
        *reader.list_partitions(topics.EVENTS),
        *reader.list_partitions(topics.JOBS),
    ]
    return find_open_transaction(cluster, transactional_id, output_partitions)


def is_transaction_committed(
    cluster: Cluster,
    reader: Reader,
    start_offsets: dict[TopicPartition, int],
    state: PartitionState,
) -> bool:
    """Return whether the hanging transaction was committed on the partitions where it ended.

    Parameters
    ----------
    cluster : Cluster
    reader : Reader
        A reader of committed records.
    start_offsets : dict
        The result of `find_hanging_transaction`.
    state : PartitionState
        The state in the last readable checkpoint.
    """
    state_partition = TopicPartition(topics.STATE, state.partition_index)
    with Reader(cluster, "read_uncommitted") as uncommitted_reader:
        if state_partition not in start_offsets:
            return _is_in_checkpoint(uncommitted_reader, start_offsets, state)
        records = uncommitted_reader.read_range(state_partition, start_offsets[state_partition])
        jobs = {job for record in records if record.key and (job := parse_job_name(record.key))}
    return _has_events_after_checkpoint(reader, jobs, state)


def end_hanging_transaction(
    producer: TransactionalProducer, partitions: list[TopicPartition], *, commit: bool
) -> None:
    """Write the missing commit or abort markers with an empty transaction on `partitions`."""
    log.warning(
        "%s a hanging transaction on %s.",
        "Committing" if commit else "Aborting",
        ", ".join(map(str, partitions)),
    )
    producer.begin_transaction()
    producer.add_partitions(partitions)
    if commit:
        producer.commit_transaction()
    else:
        producer.abort_transaction()


def _is_in_checkpoint(
    uncommitted_reader: Reader, start_offsets: dict[TopicPartition, int], state: PartitionState
) -> bool:
    """Return whether the checkpoint already covers the transaction's first event or status."""
    partition = min(start_offsets)  # The events topic sorts before the jobs topic.
    record = next(uncommitted_reader.read_range(partition, start_offsets[partition]))
    if partition.topic == topics.EVENTS:
        event: Event = decode_record(record, topics.EVENTS, Event)
        return event.seq < _get_next_seq(state, event.job)
    status: JobStatus = decode_record(record, topics.JOBS, JobStatus)
    return status.offset < state.next_offset


def _has_events_after_checkpoint(reader: Reader, jobs: set[str], state: PartitionState) -> bool:
    """Return whether one of `jobs` has a committed event that the checkpoint does not cover."""
    next_seqs = {job.encode(): _get_next_seq(state, job) for job in jobs}
    return any(
        decode_record(record, topics.EVENTS, Event).seq >= next_seqs[record.key]
        for partition in {reader.find_partition(topics.EVENTS, key) for key in next_seqs}
        for record in reader.read_range(partition, 0)
        if record.key in next_seqs
    )


def _get_next_seq(state: PartitionState, job: str) -> int:
    return state.jobs[job].event_log.next_seq if job in state.jobs else 0
