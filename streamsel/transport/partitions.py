"""The identifier of a partition, and its conversion to and from kafka-python's."""

from typing import NamedTuple

import kafka


class TopicPartition(NamedTuple):
    """One partition of a topic."""

    topic: str
    partition_index: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition_index}"


def to_kafka_partition(partition: TopicPartition) -> kafka.TopicPartition:
    """Convert to kafka-python's type, which must not leave this package."""
    return kafka.TopicPartition(partition.topic, partition.partition_index)


def from_kafka_partition(partition: kafka.TopicPartition) -> TopicPartition:
    """Convert from kafka-python's type."""
    return TopicPartition(partition.topic, partition.partition)
