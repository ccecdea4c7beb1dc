"""The names, configuration and creation of streamsel's topics."""

import logging
from typing import Any

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaError, TopicAlreadyExistsError

from streamsel.errors import BrokerError
from streamsel.transport.cluster import Cluster
from streamsel.transport.connection import open_admin

FEATURES = "streamsel.features"
EVENTS = "streamsel.events"
JOBS = "streamsel.jobs"
RANKINGS = "streamsel.rankings"
STATE = "streamsel.state"

WORKER_GROUP = "streamsel-worker"
RANKER_GROUP = "streamsel-ranker"
DEFAULT_PARTITIONS = 4

# Events, statuses and rankings are not chunked. The largest of them is a ranking with the maximum
# feature count and name length.
MAX_RESULT_BYTES = 64 << 20

_MINUTE_MS = 60_000
_RESULT_CONFIG = {"max.message.bytes": MAX_RESULT_BYTES}
# The lag prevents compaction from deleting a column before a reader that is behind has reached the
# job state that no longer refers to it.
_COMPACTED_CONFIG = {"cleanup.policy": "compact", "min.compaction.lag.ms": 10 * _MINUTE_MS}
_CONFIGS_BY_TOPIC: dict[str, dict[str, Any]] = {
    FEATURES: {
        # Timeouts use the broker's clock and not a producer's.
        "message.timestamp.type": "LogAppendTime",
        # The broker then applies its size limit to the decompressed records.
        "compression.type": "uncompressed",
    },
    EVENTS: {**_RESULT_CONFIG, "retention.ms": -1},
    # Clients read this topic from offset 0, so old records and transaction markers are compacted
    # as early as possible.
    JOBS: {
        **_RESULT_CONFIG,
        "cleanup.policy": "compact",
        "segment.ms": _MINUTE_MS,
        "min.cleanable.dirty.ratio": 0.01,
        "delete.retention.ms": 10 * _MINUTE_MS,
    },
    RANKINGS: {**_RESULT_CONFIG, **_COMPACTED_CONFIG},
    STATE: {
        **_COMPACTED_CONFIG,
        "segment.bytes": 128 << 20,
        "segment.ms": 10 * _MINUTE_MS,
        "delete.retention.ms": 60 * _MINUTE_MS,
    },
}

log = logging.getLogger(__name__)


def create_missing_topics(cluster: Cluster, n_partitions: int = DEFAULT_PARTITIONS) -> None:
    """Create the topics that do not exist.

    `partitions` is the partition count of a new input topic. Every other topic gets the input
    topic's count, because a job's state is stored at the same partition index as its input.
    """
    with open_admin(cluster) as admin:
        missing_topics = _CONFIGS_BY_TOPIC.keys() - set(admin.list_topics())
        for topic in sorted(missing_topics, key=lambda topic: topic != FEATURES):
            n_partitions = n_partitions if topic == FEATURES else _count_partitions(admin, FEATURES)
            config = {name: str(value) for name, value in _CONFIGS_BY_TOPIC[topic].items()}
            try:
                admin.create_topics({topic: {"num_partitions": n_partitions, "configs": config}})
            except TopicAlreadyExistsError:
                continue  # Another client created it concurrently.
        admin.wait_for_topics(list(_CONFIGS_BY_TOPIC))
        n_state_partitions = _count_partitions(admin, STATE)
        n_input_partitions = _count_partitions(admin, FEATURES)
    if n_state_partitions != n_input_partitions:
        raise BrokerError(
            f"{STATE} has {n_state_partitions} partitions, but {FEATURES} has "
            f"{n_input_partitions}. The partition counts must be equal."
        )


def apply_missing_settings(cluster: Cluster) -> None:
    """Set each configuration entry that an existing topic does not set explicitly.

    A failure, such as a missing ACL, is logged and not raised.
    """
    with open_admin(cluster) as admin:
        for topic, config in _CONFIGS_BY_TOPIC.items():
            try:
                result = _add_missing_config(admin, topic, config)
            except KafkaError as error:
                result = str(error)
            if result != "OK":
                log.warning("Could not apply configuration %s to %s: %s", config, topic, result)


def _add_missing_config(admin: KafkaAdminClient, topic: str, config: dict[str, Any]) -> str:
    """Return "OK" or the broker's error message."""
    current_config = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    missing = {name: str(value) for name, value in config.items() if name not in current_config}
    if not missing:
        return "OK"
    resource = ConfigResource("topic", topic, missing)
    return str(admin.alter_configs([resource], raise_on_unknown=False)["topic"][topic])


def _count_partitions(admin: KafkaAdminClient, topic: str) -> int:
    admin.wait_for_topics([topic])
    return len(admin.describe_topics([topic])[0]["partitions"])
