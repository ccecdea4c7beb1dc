"""Heartbeats that keep the open groups of a slow `Publisher` from expiring."""

import threading
from contextlib import suppress

from streamsel.client.sender import MessageSender
from streamsel.client.status_poller import StatusPoller
from streamsel.data.batch import Batch
from streamsel.errors import BrokerError
from streamsel.protocol.messages import HeartbeatMessage, encode_message

_MAX_INTERVAL_SECONDS = 20.0
_HEARTBEATS_PER_TIMEOUT = 4


class HeartbeatSender:
    """Tracks a publisher's open groups, and sends heartbeats for them from a daemon thread.

    The thread starts with the first open group, and stops when `closed` is set. Call every public
    method with `lock` held.
    """

    def __init__(
        self,
        sender: MessageSender,
        status_poller: StatusPoller,
        lock: threading.RLock,
        closed: threading.Event,
    ) -> None:
        self._sender = sender
        self._status_poller = status_poller
        self._lock = lock
        self._closed = closed
        self._open_groups: dict[str, None] = {}  # An ordered set.
        self._thread: threading.Thread | None = None

    @property
    def _interval_seconds(self) -> float:
        group_timeout = self._status_poller.group_timeout
        return min(_MAX_INTERVAL_SECONDS, group_timeout / _HEARTBEATS_PER_TIMEOUT)

    def update_open_groups(self, batch: Batch) -> None:
        """Add the groups that a sent batch leaves open, and remove those that it closes."""
        if self._open_groups or "add" in batch.actions:
            for group, action in zip(batch.groups, batch.actions, strict=True):
                self._open_groups.pop(group, None)
                if action == "add":
                    self._open_groups[group] = None
        if self._open_groups and self._thread is None:
            self._thread = threading.Thread(target=self._send_heartbeats, daemon=True)
            self._thread.start()

    def clear_open_groups(self) -> None:
        """Stop the heartbeats for all groups."""
        self._open_groups.clear()

    def _send_heartbeats(self) -> None:
        with self._lock, suppress(BrokerError):
            if not self._closed.is_set():
                self._status_poller.discover_group_timeout()
        while not self._closed.wait(self._interval_seconds):
            # The sender stores a delivery error, and the publisher's next call raises it.
            with self._lock, suppress(BrokerError):
                if self._open_groups and not self._closed.is_set():
                    heartbeat = HeartbeatMessage(list(self._open_groups))
                    self._sender.send_message(encode_message(heartbeat))
