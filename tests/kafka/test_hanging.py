"""No event is lost or duplicated when a broker loses some of a transaction's markers."""

import uuid
from contextlib import closing

import pytest
from kafka.producer.transaction_manager import TransactionManager

import streamsel
from harness.processes import read_json_records
from streamsel import Cluster, Publisher
from streamsel.local.broker import Broker, find_free_port
from streamsel.service.metrics import WorkerMetrics
from streamsel.service.partition_processor import PartitionProcessor
from streamsel.transport import topics
from streamsel.transport.topics import EVENTS, JOBS, STATE

pytestmark = pytest.mark.kafka

Y = [0, 1] * 50


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A broker that accepts transactional records for partitions not added to the transaction."""
    properties = "transaction.partition.verification.enable=false\n"
    data_directory = tmp_path_factory.mktemp("unverified")
    with Broker(data_directory, find_free_port(), properties=properties) as broker:
        settings = Cluster.from_bootstrap(broker.address)
        topics.create_missing_topics(settings, 1)
        yield settings


@pytest.fixture(scope="module")
def metrics():
    return WorkerMetrics()


def drop_transaction_markers(patch, hanging_topics):
    """Do not register the partitions of `hanging_topics`, so that they get no markers."""
    add_partition = TransactionManager.maybe_add_partition_to_transaction

    def add_partition_unless_hanging(manager, partition):
        if partition.topic not in hanging_topics:
            add_partition(manager, partition)

    patch.setattr(
        TransactionManager, "maybe_add_partition_to_transaction", add_partition_unless_hanging
    )
    patch.setattr(TransactionManager, "is_send_to_partition_allowed", lambda *_: True)


@pytest.mark.parametrize("end_method", ["commit_transaction", "abort_transaction"])
@pytest.mark.parametrize(
    "hanging_topics",
    [[STATE], [EVENTS], [JOBS], [STATE, EVENTS, JOBS], [EVENTS, JOBS]],
    ids="+".join,
)
def test_recovery_ends_hanging_transaction_with_exactly_once_events(
    cluster, metrics, monkeypatch, hanging_topics, end_method
):
    job = uuid.uuid4().hex
    with Publisher(cluster, job=job) as publisher:
        publisher.set_target(Y, coverage=None)
        publisher.publish_feature("x", Y)
        publisher.flush()
        with closing(PartitionProcessor.from_checkpoint(cluster, 0, metrics)) as processor:
            processor.process_missed_records(None)
            with monkeypatch.context() as patch:
                drop_transaction_markers(patch, hanging_topics)
                producer = processor._producer
                patch.setattr(producer, "commit_transaction", getattr(producer, end_method))
                processor.commit_transaction()
        publisher.finish()

    assert PartitionProcessor.from_checkpoint(cluster, 0, metrics) is None
    with closing(PartitionProcessor.from_checkpoint(cluster, 0, metrics)) as processor:
        processor.process_missed_records(None)
        processor.commit_transaction()

    events = read_json_records(
        cluster.bootstrap, EVENTS, job, lambda event: event["type"] == "job_finished"
    )
    assert [event["seq"] for event in events] == [0, 1, 2]
    assert streamsel.fetch_columns(cluster, job=job).column_names == ["x"]
