"""Construction of kafka-python clients, and translation of their exceptions.

The clients are for the wrappers in this package, and for tests and benchmarks that need a baseline.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

from streamsel.errors import BrokerError
from streamsel.transport.cluster import Cluster

IsolationLevel = Literal["read_committed", "read_uncommitted"]

MAX_PARTITION_FETCH_BYTES = 8 << 20

_BOOTSTRAP_TIMEOUT_MS = 5000
_AUTHENTICATION_HINT = (
    "A broker closes the connection if authentication fails: "
    "check sasl_username, sasl_password and sasl_mechanism."
)
_HINTS_BY_PROTOCOL = {
    "PLAINTEXT": "Check the address, or start a local broker with `streamsel broker`.",
    "SSL": "Check the address and the certificates.",
    "SASL_PLAINTEXT": f"Check the address. {_AUTHENTICATION_HINT}",
    "SASL_SSL": f"Check the address and the certificates. {_AUTHENTICATION_HINT}",
}


@contextmanager
def wrap_kafka_errors(cluster: Cluster, action: str) -> Iterator[None]:
    """Convert kafka-python's exceptions to a `BrokerError`: "Could not {action} Kafka at ..."."""
    try:
        yield
    except KafkaError as error:
        raise BrokerError(f"Could not {action} Kafka at {cluster.bootstrap}: {error}.") from error


def create_admin(cluster: Cluster, **settings: Any) -> KafkaAdminClient:
    """Connect an admin client. `settings` are passed to kafka-python."""
    return _connect_client(KafkaAdminClient, cluster, **settings)


@contextmanager
def open_admin(cluster: Cluster) -> Iterator[KafkaAdminClient]:
    """Connect an admin client for a block, in which its exceptions become `BrokerError`."""
    with wrap_kafka_errors(cluster, "reach"):
        admin = create_admin(cluster)
        try:
            yield admin
        finally:
            admin.close()


def create_producer(cluster: Cluster, **settings: Any) -> KafkaProducer:
    """Connect an idempotent producer with acks=all. `settings` are passed to kafka-python."""
    return _connect_client(
        KafkaProducer, cluster, allow_auto_create_topics=False, metrics_enabled=False, **settings
    )


def create_consumer(
    cluster: Cluster, isolation_level: IsolationLevel = "read_committed", group: str | None = None
) -> KafkaConsumer:
    """Connect a consumer for manual assignment. It can query `group`'s offsets, but never joins."""
    return _connect_client(
        KafkaConsumer,
        cluster,
        isolation_level=isolation_level,
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        allow_auto_create_topics=False,
        metrics_enabled=False,
        max_partition_fetch_bytes=MAX_PARTITION_FETCH_BYTES,
        fetch_max_wait_ms=100,
    )


class _ConnectionErrorRecorder(logging.Handler):
    """Captures the cause of a failed connection. kafka-python logs it, but raises a timeout."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last_error = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.ERROR and isinstance(record.args, tuple):
            errors = (str(argument) for argument in record.args if isinstance(argument, Exception))
            self.last_error = next(errors, self.last_error)


def _connect_client(client_type: Any, cluster: Cluster, **settings: Any) -> Any:
    recorder = _ConnectionErrorRecorder()
    connection_logger = logging.getLogger("kafka.net.manager")
    connection_logger.addHandler(recorder)
    try:
        return client_type(
            bootstrap_servers=cluster.addresses,
            bootstrap_timeout_ms=_BOOTSTRAP_TIMEOUT_MS,
            client_id="streamsel",
            reconnect_backoff_max_ms=1000,
            security_protocol=cluster.protocol,
            ssl_context=cluster.create_ssl_context(),
            sasl_mechanism=cluster.sasl_mechanism if cluster.sasl_username else None,
            sasl_plain_username=cluster.sasl_username,
            sasl_plain_password=cluster.password,
            **settings,
        )
    except KafkaError as error:
        raise BrokerError(
            f"Could not connect to Kafka at {cluster.bootstrap} ({recorder.last_error or error}). "
            f"{_HINTS_BY_PROTOCOL[cluster.protocol]}"
        ) from error
    finally:
        connection_logger.removeHandler(recorder)
