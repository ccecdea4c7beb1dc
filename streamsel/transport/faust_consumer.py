"""A Faust app that provides consumer group membership and record delivery, and nothing else.

Faust's acknowledgements, tables and exactly-once mode are not used, because each can lose or
duplicate a record.
"""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Protocol

import faust

from streamsel.errors import BrokerError
from streamsel.protocol.chunks import Record
from streamsel.transport.cluster import Cluster
from streamsel.transport.connection import MAX_PARTITION_FETCH_BYTES

OffsetReset = Literal["earliest", "latest"]

_PREFETCH_BACKOFF_SECONDS = 10.0


class RecordHandler(Protocol):
    """The callbacks of a `FaustConsumer`. An exception in one shuts the process down."""

    async def handle_record(self, partition_index: int, record: Record, is_last: bool) -> None:
        """Process a record. `is_last` is true if it is just below the known high watermark."""

    async def handle_assignment(self, partition_indices: set[int]) -> None:
        """Replace the assigned partitions after a rebalance."""


class ShutdownEvent(asyncio.Event):
    """Set when the process must stop: on a signal, or on the first of its `failures`."""

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[Exception] = []

    async def run_guarded(self, function: Callable[[], Awaitable[None]]) -> None:
        """Await `function()`. If it raises, record the exception and set this event."""
        try:
            await function()
        except Exception as error:
            self.failures.append(error)
            self.set()


class FaustConsumer:
    """A member of a consumer group that passes records to `handler` and commits no offsets.

    Create it inside the running event loop.

    Parameters
    ----------
    cluster : Cluster
    handler : RecordHandler
    shutdown : ShutdownEvent
        Receives the exceptions of `handler`. Once it is set, no more records are delivered.
    group, topic : str
    offset_reset : {"earliest", "latest"}
        The start position on a partition that has no committed offset.
    session_timeout : float
        Seconds without a heartbeat after which the coordinator removes this member.
    """

    def __init__(
        self,
        cluster: Cluster,
        handler: RecordHandler,
        shutdown: ShutdownEvent,
        *,
        group: str,
        topic: str,
        offset_reset: OffsetReset,
        session_timeout: float,
    ) -> None:
        self.client_id = f"{group}-{uuid.uuid4().hex}"
        self._handler = handler
        self._shutdown = shutdown
        self._topic = topic
        self._app = _DisklessApp(
            group,
            broker=[f"kafka://{address}" for address in cluster.addresses],
            broker_client_id=self.client_id,
            broker_credentials=_create_credentials(cluster),
            broker_session_timeout=session_timeout,
            broker_heartbeat_interval=1,
            consumer_auto_offset_reset=offset_reset,
            consumer_max_fetch_size=MAX_PARTITION_FETCH_BYTES,
            # A starting broker lists no topics. A group leader that has this metadata assigns no
            # partitions until its next metadata refresh.
            consumer_metadata_max_age_ms=2000,
            stream_buffer_maxsize=16,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            stream_processing_timeout=3600,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        # By default Faust pauses a partition whose buffer is full and sleeps for a second. Without
        # this callback, a full buffer blocks the fetcher only until a slot is free.
        self._app.consumer.on_buffer_full = lambda _partition: None
        channel = self._app.topic(topic, key_serializer="raw", value_serializer="raw", acks=False)
        self._app.agent(channel, name=group)(self._consume_stream)
        self._app.on_partitions_assigned.connect(self._deliver_assignment)

    async def consume_records(self) -> None:
        """Join the group and deliver records. Raise `BrokerError` if Faust stops by itself."""
        try:
            await self._app.start()
            await self._app.wait_until_stopped()
        except Exception as error:
            raise BrokerError(f"The consumer of {self._topic} failed: {error!r}") from error
        if not self._shutdown.is_set():
            cause = self._app.crash_reason
            raise BrokerError(
                f"The consumer of {self._topic} stopped unexpectedly: crash_reason={cause!r}"
            ) from cause

    async def close(self) -> None:
        """Leave the group, so that it rebalances without waiting for the session timeout."""
        await self._app.stop()

    async def _consume_stream(self, stream: Any) -> None:
        async for event in stream.events():
            if not self._shutdown.is_set():
                # On an exception, Faust would log it, restart its agent and skip the record.
                await self._shutdown.run_guarded(partial(self._deliver_record, event.message))

    async def _deliver_record(self, message: Any) -> None:
        high_watermark = None
        with suppress(AssertionError):  # aiokafka raises it if the partition was just revoked.
            high_watermark = self._app.consumer.highwater(message.tp)
        record = Record(message.offset, round(message.timestamp * 1000), message.key, message.value)
        is_last = high_watermark == message.offset + 1
        await self._handler.handle_record(message.partition, record, is_last)

    async def _deliver_assignment(self, _app: Any, partitions: Any, **_: Any) -> None:
        # While one partition has buffered records, aiokafka fetches only the others after this
        # backoff. If they are idle, that request blocks all fetching for Faust's fixed 1.5 s.
        fetcher = self._app.consumer._thread._consumer._fetcher
        fetcher._prefetch_backoff = _PREFETCH_BACKOFF_SECONDS
        indices = {
            partition.partition for partition in partitions if partition.topic == self._topic
        }
        await self._shutdown.run_guarded(partial(self._handler.handle_assignment, indices))


class _DisklessApp(faust.App):  # type: ignore[misc]
    logger = logging.getLogger("faust.app")

    def _create_directories(self) -> None:
        """Do not create Faust's table directories in the working directory."""


def _create_credentials(cluster: Cluster) -> Any:
    ssl_context = cluster.create_ssl_context()
    if cluster.sasl_username is None:
        return faust.SSLCredentials(ssl_context) if ssl_context else None
    return faust.SASLCredentials(
        username=cluster.sasl_username,
        password=cluster.password,
        mechanism=cluster.sasl_mechanism,
        ssl_context=ssl_context,
    )
