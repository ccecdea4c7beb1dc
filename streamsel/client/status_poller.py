"""Rate-limited polling of a job's status, for `Publisher`."""

import math
import time

from streamsel.client.jobs import create_status_reader
from streamsel.client.topic_reader import JobTopicReader
from streamsel.protocol.status import JobStatus
from streamsel.transport.cluster import Cluster

_POLL_INTERVAL_SECONDS = 0.25


class StatusPoller:
    """Caches a job's latest status and its `group_timeout`. It connects on first use.

    Call every method with the publisher's lock held.
    """

    def __init__(self, cluster: Cluster, job: str) -> None:
        self._cluster = cluster
        self._job = job
        self._reader: JobTopicReader[JobStatus] | None = None
        self._next_poll_time = 0.0
        self._has_local_group_timeout = False
        self.status: JobStatus | None = None
        self.group_timeout = math.inf
        """In seconds. It is infinite until a status or `record_group_timeout` provides it."""

    def fetch_status(self) -> JobStatus | None:
        """Read the latest status from Kafka, and return it."""
        self._reader = self._reader or create_status_reader(self._cluster, self._job)
        self.status = self._reader.read_latest_value()
        self._next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
        if self.status and self.status.options:
            self.group_timeout = self.status.options.group_timeout
        return self.status

    def refresh_status_if_due(self) -> None:
        """Update `status` unless it is newer than `_POLL_INTERVAL_SECONDS`."""
        if time.monotonic() >= self._next_poll_time:
            self.fetch_status()

    def record_group_timeout(self, group_timeout: float) -> None:
        """Record the timeout that this publisher sent. The job's may be shorter, and then stays."""
        self.group_timeout = min(self.group_timeout, group_timeout)
        self._has_local_group_timeout = True

    def discover_group_timeout(self) -> None:
        """Read the timeout that another producer set, unless this publisher sent the target."""
        if not self._has_local_group_timeout:
            self.fetch_status()

    def close(self) -> None:
        """Disconnect."""
        if self._reader:
            self._reader.close()
