"""The process lifecycle that the worker and the ranker share: start-up, watchdogs and shutdown."""

import asyncio
import logging
import signal
from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

from streamsel.protocol.chunks import Record
from streamsel.service.health import Health, start_http_server
from streamsel.service.settings import AgentSettings
from streamsel.service.watchdog import monitor_membership
from streamsel.transport import topics
from streamsel.transport.faust_consumer import FaustConsumer, OffsetReset, ShutdownEvent
from streamsel.transport.hung_calls import monitor_kafka_calls

log = logging.getLogger(__name__)


class Agent(ABC):
    """A member of the consumer `group` on `topic`. It implements `RecordHandler`."""

    group: ClassVar[str]
    topic: ClassVar[str]
    offset_reset: ClassVar[OffsetReset]
    """The start position on a partition that has no committed offset."""
    health: Health

    @abstractmethod
    async def handle_record(self, partition_index: int, record: Record, is_last: bool) -> None:
        """Process a record. `is_last` is true if no later one is known on its partition."""

    async def handle_assignment(self, partition_indices: set[int]) -> None:
        """Apply a rebalance, and report that the process has joined its group."""
        log.info("%s is ready, with partitions %s.", self.group, sorted(partition_indices))
        self.set_partitions(partition_indices)
        self.health.set_component_error("group", None)

    @abstractmethod
    def set_partitions(self, partition_indices: set[int]) -> None:
        """Replace the assigned partitions. It runs on the event loop, and must not block."""

    @abstractmethod
    async def run_periodic_tasks(self) -> None:
        """Run the work that no record triggers, until cancelled."""

    @abstractmethod
    async def flush(self) -> None:
        """Commit pending work before a clean exit."""


def run_agent(agent: Agent, settings: AgentSettings) -> int:
    """Run `agent` until SIGTERM, SIGINT or a failure, and return the exit code."""
    start_http_server(agent.health, settings.metrics_host, settings.metrics_port)
    topics.create_missing_topics(settings, settings.partitions)
    topics.apply_missing_settings(settings)
    return asyncio.new_event_loop().run_until_complete(_run_until_shutdown(agent, settings))


async def _run_until_shutdown(agent: Agent, settings: AgentSettings) -> int:
    loop = asyncio.get_running_loop()
    shutdown = ShutdownEvent()
    consumer = FaustConsumer(
        settings,
        agent,
        shutdown,
        group=agent.group,
        topic=agent.topic,
        offset_reset=agent.offset_reset,
        session_timeout=settings.session_timeout,
    )
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, shutdown.set)
    # The consumer is not cancelled: it stays in the group until the last commit is done.
    _consumer_task, *background_tasks = [
        loop.create_task(shutdown.run_guarded(function))
        for function in (
            consumer.consume_records,
            agent.run_periodic_tasks,
            partial(monitor_membership, settings, agent.group, consumer.client_id, agent.health),
            partial(monitor_kafka_calls, settings.stall_timeout),
        )
    ]

    await shutdown.wait()
    agent.health.set_component_error("process", "The process is shutting down.")
    for task in background_tasks:
        task.cancel()
    if not shutdown.failures:
        await shutdown.run_guarded(lambda: asyncio.wait_for(agent.flush(), settings.stall_timeout))
    for error in shutdown.failures:
        log.error("%s failed, and will resume from its last commit.", agent.group, exc_info=error)
    # After the session timeout, the group reassigns the partitions even if this has not finished.
    await asyncio.wait([loop.create_task(consumer.close())], timeout=settings.session_timeout)
    return 1 if shutdown.failures else 0
