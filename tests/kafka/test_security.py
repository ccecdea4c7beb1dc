"""Clients and agents against a broker that requires TLS or SASL."""

import logging
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from kafka import KafkaAdminClient
from kafka.admin import UserScramCredentialUpsertion

import streamsel
from harness.processes import TIMEOUT_SECONDS, fetch_metrics_text, run_agent_process
from streamsel import BrokerError, Cluster
from streamsel.local.broker import Broker, find_free_port
from streamsel.local.kafka_jars import find_java

pytestmark = pytest.mark.kafka

PASSWORD = "correct-horse"
WRONG_PASSWORD = "wrong-pony"
SCRAM_MECHANISMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
BROKER_PROPERTIES = """
listeners=PLAINTEXT://{{host}}:{{port}},CONTROLLER://{{host}}:{{controller_port}},{secure_listeners}
advertised.listeners=PLAINTEXT://{{host}}:{{port}},{secure_listeners}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
ssl.keystore.location=../broker.p12
ssl.keystore.password=for-a-test
ssl.keystore.type=PKCS12
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={security_package}.plain.PlainLoginModule required user_ann="{password}";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={security_package}.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security_package}.scram.ScramLoginModule required;
"""  # noqa: E501


class ListenerSettings(NamedTuple):
    """The client settings for each secure listener."""

    sasl: dict
    tls: dict


def create_keystore(directory):
    """Write a self-signed key pair to broker.p12, and its certificate to ca.pem."""
    keytool = Path(find_java()).resolve().with_name("keytool")
    keystore_options = ["-keystore", "broker.p12", "-storepass", "for-a-test", "-alias", "broker"]
    for arguments in (
        ["-genkeypair", "-keyalg", "EC", "-dname", "CN=test", "-ext", "san=ip:127.0.0.1"],
        ["-exportcert", "-rfc", "-file", "ca.pem"],
    ):
        command = [keytool, *arguments, *keystore_options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def listeners(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secure_broker")
    create_keystore(directory)
    sasl_address, tls_address = (f"127.0.0.1:{find_free_port()}" for _ in range(2))
    properties = BROKER_PROPERTIES.format(
        secure_listeners=f"SASL_SSL://{sasl_address},SSL://{tls_address}",
        security_package="org.apache.kafka.common.security",
        password=PASSWORD,
    )
    with Broker(directory / "kafka", find_free_port(), properties=properties) as broker:
        with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
            for mechanism in SCRAM_MECHANISMS:
                upsertion = UserScramCredentialUpsertion("ann", mechanism, PASSWORD)
                admin.alter_user_scram_credentials([upsertion])
        tls_settings = {"bootstrap": tls_address, "ssl_cafile": directory / "ca.pem"}
        credentials = {"sasl_username": "ann", "sasl_password": PASSWORD}
        yield ListenerSettings(
            sasl=tls_settings | credentials | {"bootstrap": sasl_address}, tls=tls_settings
        )


def set_environment(monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"STREAMSEL_{name.upper()}", str(value))


@pytest.mark.parametrize(
    ("mechanism", "with_ranker"),
    [("PLAIN", False), ("SCRAM-SHA-256", False), ("SCRAM-SHA-512", True), (None, False)],
)
def test_clients_connect_with_environment_settings_and_never_log_password(
    listeners, mechanism, with_ranker, job, tmp_path, monkeypatch, caplog
):
    settings = listeners.sasl | {"sasl_mechanism": mechanism} if mechanism else listeners.tls
    set_environment(monkeypatch, settings)
    caplog.set_level(logging.INFO)
    with run_agent_process(tmp_path, "worker", settings["bootstrap"]) as worker:
        with streamsel.Publisher(job=job) as publisher:
            publisher.set_target([0, 1] * 50)
            publisher.publish_feature("x", [0, 1] * 50)
            publisher.finish()
        assert streamsel.fold(streamsel.subscribe(job=job, timeout=TIMEOUT_SECONDS)) == ["x"]
        metrics_text = fetch_metrics_text(worker)
    if with_ranker:
        with run_agent_process(tmp_path, "ranker", settings["bootstrap"]):
            ranking = next(streamsel.subscribe_rankings(job=job, timeout=TIMEOUT_SECONDS))
        assert ranking[0].features == ["x"]
    agent_logs = [log_file.read_text() for log_file in tmp_path.iterdir()]
    for output in (metrics_text, caplog.text, repr(Cluster()), *agent_logs):
        assert PASSWORD not in output


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_authentication_error_names_setting_and_omits_password(listeners, mechanism):
    overrides = {"sasl_password": WRONG_PASSWORD, "sasl_mechanism": mechanism}
    cluster = Cluster(**listeners.sasl | overrides)
    with pytest.raises(BrokerError, match=f"{cluster.bootstrap}.*password") as exc_info:
        streamsel.Publisher(cluster, job="job")
    assert WRONG_PASSWORD not in str(exc_info.getrepr(style="short"))


def test_worker_exits_on_authentication_error(listeners, monkeypatch):
    set_environment(monkeypatch, listeners.sasl | {"sasl_password": WRONG_PASSWORD})
    command = [sys.executable, "-m", "streamsel", "worker", "--metrics-port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 1
    assert "password" in result.stderr.splitlines()[-1]
    assert WRONG_PASSWORD not in result.stderr


def test_untrusted_broker_certificate_is_rejected(listeners):
    with pytest.raises(BrokerError, match="CERTIFICATE_VERIFY_FAILED"):
        streamsel.Publisher(Cluster(**listeners.sasl | {"ssl_cafile": None}), job="job")
