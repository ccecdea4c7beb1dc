"""Queries about consumer groups: members, committed offsets and lag."""

import asyncio
from typing import NamedTuple

from streamsel.errors import BrokerError
from streamsel.transport.cluster import Cluster
from streamsel.transport.connection import create_admin, open_admin, wrap_kafka_errors
from streamsel.transport.partitions import TopicPartition, to_kafka_partition
from streamsel.transport.reader import Reader


class CommittedOffset(NamedTuple):
    """A group's next offset on a partition, and the string that was committed with it."""

    offset: int
    metadata: str


class GroupOffsetReader(Reader):
    """Queries the committed offsets of `group` without joining it."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        # With "read_committed", a query blocks while an open transaction holds an offset of the
        # group, which is indefinitely for a hanging transaction.
        super().__init__(cluster, "read_uncommitted", group)

    def get_committed_offset(
        self, partition: TopicPartition, timeout_ms: int | None = None
    ) -> CommittedOffset | None:
        """Return the committed offset on `partition`, or None if there is none or it expired."""
        with self._wrap_errors():
            committed = self._consumer.committed(
                to_kafka_partition(partition), metadata=True, timeout_ms=timeout_ms
            )
        return CommittedOffset(committed.offset, committed.metadata or "") if committed else None

    def get_lags(self, topic: str) -> dict[int, int]:
        """Return the number of retained offsets past the committed one, by partition index."""
        partitions = [to_kafka_partition(partition) for partition in self.list_partitions(topic)]
        lags = {}
        with self._wrap_errors():
            first_offsets = self._consumer.beginning_offsets(partitions)
            end_offsets = self._consumer.end_offsets(partitions)
            for partition in partitions:
                position = max(first_offsets[partition], self._consumer.committed(partition) or 0)
                lags[partition.partition] = max(0, end_offsets[partition] - position)
        return lags


class GroupMembershipClient:
    """Queries the members of `group` from an event loop. The constructor blocks to connect."""

    def __init__(self, cluster: Cluster, group: str, timeout_ms: int) -> None:
        self._cluster = cluster
        self._group = group
        self._timeout_seconds = timeout_ms / 1000
        self._admin = create_admin(cluster, request_timeout_ms=timeout_ms)

    async def has_member(self, client_id: str) -> bool:
        """Return whether the coordinator lists `client_id`. Raise `BrokerError` on a timeout."""
        # The thread runs kafka-python's method directly. Below a function of streamsel, a request
        # that was abandoned after its timeout would count as a hung call and stop the process.
        request = asyncio.to_thread(self._admin.describe_groups, [self._group])
        try:
            with wrap_kafka_errors(self._cluster, "reach"):
                descriptions = await asyncio.wait_for(request, self._timeout_seconds)
        except TimeoutError as error:
            raise BrokerError(
                f"Could not reach Kafka at {self._cluster.bootstrap}: describing group "
                f"{self._group} timed out after {self._timeout_seconds:g} s."
            ) from error
        members = descriptions[self._group]["members"]
        return any(member["client_id"] == client_id for member in members)


def count_group_members(cluster: Cluster, groups: list[str]) -> dict[str, int]:
    """Return the number of members of each of `groups`."""
    with open_admin(cluster) as admin:
        descriptions = admin.describe_groups(groups)
    return {group: len(description["members"]) for group, description in descriptions.items()}
