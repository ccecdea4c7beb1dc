"""Loading and validating the last committed checkpoint of an input partition."""

import time
from typing import NamedTuple

from streamsel.errors import FormatError
from streamsel.jobs.partition import PartitionState
from streamsel.protocol.checkpoints import CheckpointReader
from streamsel.service.hanging_transactions import (
    end_hanging_transaction,
    find_hanging_transaction,
    is_transaction_committed,
)
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster
from streamsel.transport.groups import GroupOffsetReader
from streamsel.transport.partitions import TopicPartition
from streamsel.transport.producer import TransactionalProducer
from streamsel.transport.reader import Reader

_OFFSET_FETCH_TIMEOUT_MS = 30_000


class Checkpoint(NamedTuple):
    """The restored state of an input partition."""

    state: PartitionState
    base_offset: int
    """The offset in the state topic from which the checkpoint was read."""


class _CommittedOffsets(NamedTuple):
    input_offset: int = 0
    base_offset: int = 0


def recover_checkpoint(
    cluster: Cluster, reader: Reader, producer: TransactionalProducer, partition_index: int
) -> Checkpoint | None:
    """Load the checkpoint of a partition whose previous processor `producer` has just fenced.

    Returns
    -------
    Checkpoint or None
        None if a hanging transaction was found and ended. That can change which checkpoint is the
        last committed one, so recovery must start again, with a new producer.

    Raises
    ------
    FormatError
        If the checkpoint is inconsistent with the input topic or with the committed input offset.
    """
    input_partition = TopicPartition(topics.FEATURES, partition_index)
    state_partition = TopicPartition(topics.STATE, partition_index)
    hanging_offsets = find_hanging_transaction(
        cluster, reader, producer.transactional_id, partition_index
    )
    committed = _fetch_committed_offsets(cluster, input_partition)
    state = _read_state(reader, state_partition, committed.base_offset)
    is_checkpoint_behind = state.next_offset < committed.input_offset

    if hanging_offsets:
        commit = is_checkpoint_behind or is_transaction_committed(
            cluster, reader, hanging_offsets, state
        )
        end_hanging_transaction(producer, list(hanging_offsets), commit=commit)
        return None
    if is_checkpoint_behind:
        raise FormatError(
            f"Checkpoint offset {state.next_offset} in {state_partition} is below committed input "
            f"offset {committed.input_offset}. Records of the state topic have been lost."
        )
    if (end_offset := reader.get_end_offset(input_partition)) < state.next_offset:
        raise FormatError(
            f"End offset {end_offset} of {input_partition} is below checkpoint offset "
            f"{state.next_offset}. The topic may have been recreated."
        )
    return Checkpoint(state, committed.base_offset)


def _fetch_committed_offsets(
    cluster: Cluster, input_partition: TopicPartition
) -> _CommittedOffsets:
    """Return the committed input offset, and the base offset that is stored as its metadata."""
    with GroupOffsetReader(cluster, topics.WORKER_GROUP) as offset_reader:
        committed = offset_reader.get_committed_offset(input_partition, _OFFSET_FETCH_TIMEOUT_MS)
    if committed is None or not committed.metadata.isdecimal():
        return _CommittedOffsets()  # If the offset has expired, the whole state topic is read.
    return _CommittedOffsets(input_offset=committed.offset, base_offset=int(committed.metadata))


def _read_state(reader: Reader, partition: TopicPartition, base_offset: int) -> PartitionState:
    checkpoints = CheckpointReader()
    for record in reader.read_range(partition, base_offset):
        checkpoints.load_record(record.key or b"", record.value)
    return PartitionState(partition.partition_index, checkpoints, round(1000 * time.time()))
