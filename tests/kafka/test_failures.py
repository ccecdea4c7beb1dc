"""Transient Kafka failures are retried, and permanent ones raise or exit with code 1."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaConnectionError
from kafka.net.compat import KafkaNetClient

import streamsel
from harness.processes import TIMEOUT_SECONDS, delete_topic_records, run_agent_process
from streamsel import BrokerError, Cluster, JobError, Publisher
from streamsel.client import sender
from streamsel.local.broker import Broker, find_free_port
from streamsel.transport import topics
from streamsel.transport.producer import TransactionalProducer

pytestmark = pytest.mark.kafka

Y = [0, 1] * 50

# Each of these scripts patches one fault into a worker process, and then runs the command line.
EMPTY_METADATA_SCRIPT = """
from aiokafka.consumer.group_coordinator import GroupCoordinator
from streamsel.cli.main import main

perform_assignment = GroupCoordinator._perform_assignment

async def assign_once_without_metadata(self, response):
    GroupCoordinator._perform_assignment = perform_assignment
    await self._client.force_metadata_update()
    self._cluster._partitions = {}
    return await perform_assignment(self, response)

GroupCoordinator._perform_assignment = assign_once_without_metadata
main()
"""
HUNG_CALL_SCRIPT = """
from kafka.producer.transaction_manager import TransactionalRequestResult, TransactionManager
from streamsel.cli.main import main

unresolved_result = TransactionalRequestResult()
TransactionManager.send_offsets_to_transaction = lambda *_: unresolved_result
main()
"""
NO_DELIVERY_SCRIPT = """
from streamsel.cli.main import main
from streamsel.service.worker import _Worker

async def discard_record(*_):
    pass

_Worker.handle_record = discard_record
main()
"""


@pytest.fixture
def broker(tmp_path):
    """A broker for one test, which may kill it or delete its records."""
    with Broker(tmp_path / "kafka", find_free_port()) as running_broker:
        yield running_broker


def run_patched_worker(directory, bootstrap, script):
    return run_agent_process(directory, "worker", bootstrap, program=("-c", script))


def read_worker_log(directory):
    return next(directory.glob("worker*.log")).read_text()


def test_worker_configures_existing_topic_and_retention_loss_fails_job(broker, tmp_path):
    address = broker.address
    with closing(KafkaAdminClient(bootstrap_servers=address)) as admin:
        admin.create_topics({topics.FEATURES: {"num_partitions": 1}})  # Without configuration.
        with Publisher(address, job="job") as publisher:
            publisher.set_target(Y, coverage=None)
            publisher.publish_feature("x", Y)
            with run_agent_process(tmp_path, "worker", address) as worker:
                next(streamsel.subscribe(address, job="job", timeout=TIMEOUT_SECONDS))
            publisher.publish_feature("lost", Y)
        configs = admin.describe_configs([ConfigResource("topic", topics.FEATURES)])
    assert configs["topic"][topics.FEATURES]["compression.type"]["value"] == "uncompressed"
    assert worker.returncode == 0
    delete_topic_records(address, topics.FEATURES)

    with (
        run_agent_process(tmp_path, "worker", address),
        run_agent_process(tmp_path, "ranker", address),
    ):
        with pytest.raises(JobError, match="Kafka deleted offsets 2 to 2"):
            list(streamsel.subscribe(address, job="job", timeout=TIMEOUT_SECONDS))
        *_, final_ranking = streamsel.subscribe_rankings(
            address, job="job", timeout=TIMEOUT_SECONDS
        )
    assert len(final_ranking) == 0
    assert final_ranking.error.startswith("Kafka deleted")


def test_broker_loss_makes_worker_exit_and_publisher_raise(broker, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEL_STALL_TIMEOUT", "3")
    monkeypatch.setattr(sender, "_DELIVERY_TIMEOUT_MS", 3000)
    with run_agent_process(tmp_path, "worker", broker.address) as worker:
        publisher = Publisher(broker.address, job="job")
        publisher.set_target(Y)
        broker.kill_process()
        publisher.publish_feature("x", Y)
        with pytest.raises(BrokerError, match=broker.address):
            publisher.finish()
        with pytest.raises(BrokerError, match="not delivered"):
            publisher.close()
        assert worker.wait(TIMEOUT_SECONDS) == 1


def test_metadata_refresh_assigns_partitions_after_empty_assignment(broker, tmp_path):
    with run_patched_worker(tmp_path, broker.address, EMPTY_METADATA_SCRIPT):
        with Publisher(broker.address, job="job") as publisher:
            publisher.set_target(Y)
            publisher.publish_feature("x", Y)
        first_event = next(streamsel.subscribe(broker.address, job="job", timeout=TIMEOUT_SECONDS))
    assert first_event.feature == "x"
    assert "with partitions []" in read_worker_log(tmp_path)


def test_transactional_request_is_resent_after_coordinator_connection_error(
    bootstrap, job, monkeypatch
):
    await_ready, failed_nodes = KafkaNetClient.await_ready, []

    def fail_first_coordinator_connection(client, node, **kwargs):
        if str(node).startswith("coordinator") and not failed_nodes:
            failed_nodes.append(node)
            raise KafkaConnectionError("coordinator unavailable")
        return await_ready(client, node, **kwargs)

    monkeypatch.setattr(KafkaNetClient, "await_ready", fail_first_coordinator_connection)
    producer = TransactionalProducer(
        Cluster.from_bootstrap(bootstrap),
        job,
        transaction_timeout_ms=60_000,
        max_record_bytes=topics.MAX_RESULT_BYTES,
    )
    try:
        producer.init_transactions()
    finally:
        producer.close(timeout=TIMEOUT_SECONDS)
    assert failed_nodes


def test_worker_exits_on_hung_kafka_call(broker, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEL_STALL_TIMEOUT", "8")
    with run_patched_worker(tmp_path, broker.address, HUNG_CALL_SCRIPT) as worker:
        with Publisher(broker.address, job="job") as publisher:
            publisher.set_target(Y)
        assert worker.wait(TIMEOUT_SECONDS) == 1
    assert "KafkaProducer.send_offsets_to_transaction has not returned" in read_worker_log(tmp_path)


def test_worker_exits_when_consumer_stops_delivering(bootstrap, job, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEL_STALL_TIMEOUT", "3")
    with run_patched_worker(tmp_path, bootstrap, NO_DELIVERY_SCRIPT) as worker:
        with Publisher(bootstrap, job=job) as publisher:
            publisher.set_target(Y)
        assert worker.wait(TIMEOUT_SECONDS) == 1
    (log_file,) = tmp_path.iterdir()  # The worker creates no files in its working directory.
    assert "stopped delivering" in log_file.read_text()
