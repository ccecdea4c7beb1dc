"""The development broker, and the errors for a missing broker or program."""

import shutil
import socket

import pytest

from harness.processes import run_command
from streamsel import BrokerError, Cluster, Publisher
from streamsel.local.broker import Broker, find_free_port
from streamsel.local.kafka_jars import find_jars, find_java
from streamsel.transport import connection, topics

pytestmark = pytest.mark.kafka


@pytest.fixture
def empty_environment(tmp_path, monkeypatch):
    """An environment without Java, Maven or cached Kafka jars."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)


def test_broker_command_locks_data_directory_and_reuses_it_with_kafka_home(tmp_path):
    port = find_free_port()
    cluster = Cluster.from_bootstrap(f"127.0.0.1:{port}")
    data_directory, kafka_home = tmp_path / "my data", tmp_path / "kafka"
    arguments = ("broker", "--port", port, "--data-dir", data_directory)
    with run_command(tmp_path, *arguments, ready_message="is ready") as first_process:
        topics.create_missing_topics(cluster, n_partitions=3)
        with pytest.raises(BrokerError, match="Another broker is using"):
            Broker(data_directory, find_free_port()).__enter__()
    assert first_process.returncode == 0

    shutil.copytree(find_jars(None), kafka_home / "libs")
    with (
        run_command(tmp_path, *arguments, "--kafka-home", kafka_home, ready_message="is ready"),
        connection.create_consumer(cluster) as consumer,
    ):
        assert len(consumer.partitions_for_topic(topics.STATE)) == 3


def test_port_in_use_error_names_address(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        with pytest.raises(BrokerError, match=f"Cannot listen on 127.0.0.1:{port}"):
            Broker(tmp_path, port).__enter__()


@pytest.mark.usefixtures("empty_environment")
def test_missing_java_error_names_package():
    with pytest.raises(BrokerError, match="apt-get install default-jre"):
        find_java()


@pytest.mark.usefixtures("empty_environment")
def test_missing_maven_error_names_package():
    with pytest.raises(BrokerError, match="apt-get install maven"):
        find_jars(None)


@pytest.mark.usefixtures("empty_environment")
def test_kafka_home_without_jars_is_rejected(tmp_path):
    with pytest.raises(BrokerError, match="not a Kafka directory"):
        find_jars(tmp_path)


def test_publisher_error_names_unreachable_address():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        _, port = reserved_socket.getsockname()
        address = f"127.0.0.1:{port}"
        with pytest.raises(BrokerError, match=address):
            Publisher(address, job="job")
