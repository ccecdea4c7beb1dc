"""Detection of an agent that makes no progress, so that it exits and can be restarted."""

import asyncio
import logging
import time
from typing import NoReturn

from streamsel.errors import BrokerError
from streamsel.service.health import Health
from streamsel.service.settings import AgentSettings
from streamsel.transport.groups import GroupMembershipClient

_CHECK_INTERVAL_SECONDS = 2.0
_REQUEST_TIMEOUT_MS = 5000

log = logging.getLogger(__name__)


class RetryDeadline:
    """Limits a sequence of consecutive failures to `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._first_failure_time: float | None = None

    def record_failure(self, cause: object) -> None:
        """Start the deadline on the first failure, and raise `BrokerError` on one after it."""
        if self._first_failure_time is None:
            self._first_failure_time = time.monotonic()
            log.warning("Retrying for up to %g s: %s", self._timeout, cause)
        elif time.monotonic() - self._first_failure_time > self._timeout:
            raise BrokerError(f"Retries exceeded stall_timeout={self._timeout:g} s: {cause}")

    def record_success(self) -> None:
        """Clear the deadline."""
        self._first_failure_time = None


async def monitor_membership(
    settings: AgentSettings, group: str, client_id: str, health: Health
) -> NoReturn:
    """Raise `BrokerError` once `group` has not listed `client_id` for the stall timeout.

    It queries the broker, because after some errors Faust keeps running but never rejoins.
    """
    retry_deadline = RetryDeadline(settings.stall_timeout)
    client = await asyncio.to_thread(GroupMembershipClient, settings, group, _REQUEST_TIMEOUT_MS)
    while True:
        await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
        try:
            is_member = await client.has_member(client_id)
            message = None if is_member else f"Consumer group {group} does not list this process."
        except BrokerError as error:
            message = str(error)
        health.set_component_error("membership", message)
        if message:
            retry_deadline.record_failure(message)
        else:
            retry_deadline.record_success()
