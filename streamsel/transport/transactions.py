"""Queries about the state of transactions on the brokers."""

from streamsel.transport.cluster import Cluster
from streamsel.transport.connection import open_admin
from streamsel.transport.partitions import TopicPartition, from_kafka_partition, to_kafka_partition


def find_open_transaction(
    cluster: Cluster, transactional_id: str, partitions: list[TopicPartition]
) -> dict[TopicPartition, int]:
    """Return the first offset of a producer's open transaction on those `partitions` that have one.

    The partition leaders are asked, so this includes a transaction that its coordinator has ended.
    """
    with open_admin(cluster) as admin:
        producer_id = admin.describe_transactions([transactional_id])[transactional_id].producer_id
        descriptions = admin.describe_producers(list(map(to_kafka_partition, partitions)))
    return {
        from_kafka_partition(partition): producer.current_transaction_start_offset
        for partition, description in descriptions.items()
        for producer in description.active_producers
        if producer.producer_id == producer_id and producer.current_transaction_start_offset >= 0
    }
