"""Reading records by partition and offset, outside any consumer group."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Self

from kafka.partitioner import murmur2

from streamsel.errors import BrokerError
from streamsel.protocol.chunks import Record
from streamsel.transport.cluster import Cluster
from streamsel.transport.connection import IsolationLevel, create_consumer, wrap_kafka_errors
from streamsel.transport.partitions import TopicPartition, to_kafka_partition

_READ_TIMEOUT_SECONDS = 60
_POLL_TIMEOUT_MS = 20


class Reader:
    """Reads one partition at a time. Use it in a `with` block, or call `close`.

    Every method raises `BrokerError` if Kafka fails. `group` only selects whose committed offsets
    can be queried.
    """

    def __init__(
        self,
        cluster: Cluster,
        isolation_level: IsolationLevel = "read_committed",
        group: str | None = None,
    ) -> None:
        self._cluster = cluster
        self._consumer = create_consumer(cluster, isolation_level, group)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect."""
        with self._wrap_errors():
            self._consumer.close()

    def list_partitions(self, topic: str) -> list[TopicPartition]:
        """Return the partitions of `topic`, sorted by index."""
        with self._wrap_errors():
            indices = self._consumer.partitions_for_topic(topic)
        if not indices:
            raise BrokerError(
                f"Kafka lists no partitions for topic {topic}. The broker may still be starting."
            )
        return [TopicPartition(topic, index) for index in sorted(indices)]

    def find_partition(self, topic: str, key: bytes) -> TopicPartition:
        """Return the partition to which Kafka's default partitioner assigns `key`."""
        partitions = self.list_partitions(topic)
        key_hash: int = murmur2(key) & 0x7FFFFFFF
        return partitions[key_hash % len(partitions)]

    def get_first_offset(self, partition: TopicPartition) -> int:
        """Return the log start offset: the oldest one that retention has not deleted."""
        kafka_partition = to_kafka_partition(partition)
        with self._wrap_errors():
            return int(self._consumer.beginning_offsets([kafka_partition])[kafka_partition])

    def get_end_offset(self, partition: TopicPartition) -> int:
        """Return the last stable offset, or the high watermark with "read_uncommitted"."""
        kafka_partition = to_kafka_partition(partition)
        with self._wrap_errors():
            return int(self._consumer.end_offsets([kafka_partition])[kafka_partition])

    def seek_offset(self, partition: TopicPartition, offset: int) -> None:
        """Assign only `partition`, and make `offset` the position of the next poll."""
        kafka_partition = to_kafka_partition(partition)
        with self._wrap_errors():
            self._consumer.assign([kafka_partition])
            self._consumer.seek(kafka_partition, offset)

    def poll_records(self, partition: TopicPartition, timeout_ms: int) -> list[Record]:
        """Return the next records of the assigned `partition`: none if `timeout_ms` expires."""
        with self._wrap_errors():
            records_by_partition = self._consumer.poll(timeout_ms=timeout_ms)
        return [
            Record(record.offset, record.timestamp, record.key, record.value)
            for record in records_by_partition.get(to_kafka_partition(partition), ())
        ]

    def read_range(
        self, partition: TopicPartition, start: int, stop: int | None = None
    ) -> Iterator[Record]:
        """Yield the retained records with `start <= offset < stop`.

        `stop` defaults to the end offset. Do not seek or read another range during the iteration.
        """
        if stop is None:
            stop = self.get_end_offset(partition)
        if start >= stop:
            return
        self.seek_offset(partition, start)
        position, deadline = start, time.monotonic() + _READ_TIMEOUT_SECONDS
        while position < stop:
            records = self.poll_records(partition, _POLL_TIMEOUT_MS)
            yield from (record for record in records if record.offset < stop)
            # Unlike the records' offsets, the position also advances past transaction markers.
            with self._wrap_errors():
                new_position = self._consumer.position(to_kafka_partition(partition))
            if new_position > position:
                position, deadline = new_position, time.monotonic() + _READ_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise BrokerError(
                    f"Reading {partition} timed out at offset {position} of {stop}: Kafka sent "
                    f"no records for {_READ_TIMEOUT_SECONDS} s."
                )

    def _wrap_errors(self) -> AbstractContextManager[None]:
        return wrap_kafka_errors(self._cluster, "read from")
