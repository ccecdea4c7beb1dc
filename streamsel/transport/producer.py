"""Writing records, with or without transactions."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from kafka.errors import KafkaConnectionError, KafkaTimeoutError
from kafka.structs import OffsetAndMetadata

from streamsel.transport.cluster import Cluster
from streamsel.transport.connection import create_producer, wrap_kafka_errors
from streamsel.transport.partitions import TopicPartition, to_kafka_partition

_ADD_PARTITIONS_TIMEOUT_SECONDS = 30
_ADD_PARTITIONS_POLL_SECONDS = 0.01


class ProducerRecord(NamedTuple):
    """A record to send. Without `partition_index`, the hash of `key` determines the partition."""

    topic: str
    value: bytes | None
    key: bytes | None = None
    partition_index: int | None = None


class Delivery:
    """The pending result of sending one record."""

    def __init__(self, cluster: Cluster, future: Any) -> None:
        self._cluster = cluster
        self._future = future

    @property
    def is_done(self) -> bool:
        """Whether the record has been acknowledged or has failed."""
        return bool(self._future.is_done)

    def wait_for_offset(self, timeout: float | None = None) -> int:
        """Return the acknowledged offset. Raise `BrokerError` on failure or after `timeout` s."""
        with wrap_kafka_errors(self._cluster, "deliver to"):
            return int(self._future.get(timeout=timeout).offset)


class _BaseProducer:
    def __init__(self, cluster: Cluster, **settings: Any) -> None:
        self._cluster = cluster
        self._producer = create_producer(cluster, **settings)

    def send_record(self, record: ProducerRecord) -> Delivery:
        """Queue `record` without waiting for its acknowledgement."""
        with self._wrap_errors():
            future = self._producer.send(
                record.topic, record.value, record.key, partition=record.partition_index
            )
        return Delivery(self._cluster, future)

    def close(self, timeout: float) -> None:
        """Disconnect, and discard the records that are not delivered within `timeout` seconds."""
        with self._wrap_errors():
            try:
                self._producer.close(timeout=timeout)
            except KafkaTimeoutError:
                # kafka-python raises before it stops its sender thread, which would keep retrying.
                self._producer._sender.force_close()

    def _wrap_errors(self) -> AbstractContextManager[None]:
        return wrap_kafka_errors(self._cluster, "deliver to")


class Producer(_BaseProducer):
    """An idempotent producer. Every method raises `BrokerError` if Kafka fails.

    Parameters
    ----------
    cluster : Cluster
    max_record_bytes : int, default=None
        The size limit of a record. None keeps kafka-python's default.
    delivery_timeout_ms : int, default=None
        The time limit for a record, including retries. None keeps kafka-python's default.
    """

    def __init__(
        self,
        cluster: Cluster,
        *,
        max_record_bytes: int | None = None,
        delivery_timeout_ms: int | None = None,
    ) -> None:
        settings = {}
        if max_record_bytes is not None:
            settings["max_request_size"] = max_record_bytes
        if delivery_timeout_ms is not None:
            settings["delivery_timeout_ms"] = delivery_timeout_ms
            settings["request_timeout_ms"] = delivery_timeout_ms // 2
        super().__init__(cluster, **settings)


class TransactionalProducer(_BaseProducer):
    """A producer with transactions. After any `BrokerError`, close it and create a new one."""

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str,
        *,
        transaction_timeout_ms: int,
        max_record_bytes: int,
    ) -> None:
        super().__init__(
            cluster,
            transactional_id=transactional_id,
            transaction_timeout_ms=transaction_timeout_ms,
            max_request_size=max_record_bytes,
        )
        self.transactional_id = transactional_id
        self._enable_coordinator_retries()

    def init_transactions(self) -> None:
        """Fence earlier producers with this transactional id, and end their last transaction."""
        with self._wrap_errors():
            self._producer.init_transactions()

    def begin_transaction(self) -> None:
        """Start a transaction."""
        with self._wrap_errors():
            self._producer.begin_transaction()

    def send_offset(
        self, group: str, partition: TopicPartition, offset: int, metadata: str
    ) -> None:
        """Add the commit of `group`'s offset on `partition` to the current transaction."""
        offsets = {to_kafka_partition(partition): OffsetAndMetadata(offset, metadata, -1)}
        with self._wrap_errors():
            self._producer.send_offsets_to_transaction(offsets, group)

    def add_partitions(self, partitions: Iterable[TopicPartition]) -> None:
        """Add `partitions` to the current transaction without sending records to them."""
        with self._wrap_errors():
            manager = self._producer._transaction_manager
            for partition in partitions:
                manager.maybe_add_partition_to_transaction(to_kafka_partition(partition))
            self._producer._sender.wakeup()
            # Wait for the coordinator, because an abort drops the partitions that are still queued.
            deadline = time.monotonic() + _ADD_PARTITIONS_TIMEOUT_SECONDS
            while (
                manager.has_partitions_to_add()
                and not manager.has_error()
                and time.monotonic() < deadline
            ):
                time.sleep(_ADD_PARTITIONS_POLL_SECONDS)

    def commit_transaction(self) -> None:
        """Commit the current transaction."""
        with self._wrap_errors():
            self._producer.commit_transaction()

    def abort_transaction(self) -> None:
        """Abort the current transaction."""
        with self._wrap_errors():
            self._producer.abort_transaction()

    def _enable_coordinator_retries(self) -> None:
        """Make transactional requests survive a restart of their coordinator.

        If `await_ready` raises for a coordinator, kafka-python 3.0 drops the request, and the
        caller blocks indefinitely. If it returns False, kafka-python looks up the coordinator
        again and resends the request.
        """
        network_client = self._producer._sender._client
        await_ready = network_client.await_ready

        def is_node_ready(*args: Any, **kwargs: Any) -> bool:
            try:
                return bool(await_ready(*args, **kwargs))
            except KafkaConnectionError:
                return False

        network_client.await_ready = is_node_ready
