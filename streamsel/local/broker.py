"""A single-node Apache Kafka cluster on the loopback interface."""

import base64
import os
import socket
import subprocess
import time
import uuid
from collections import deque
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from streamsel.errors import BrokerError
from streamsel.local.kafka_jars import find_jars, find_java
from streamsel.local.subprocesses import start_process, stop_process

_HOST = "127.0.0.1"
_START_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05
_LOG_TAIL_CHARACTERS = 2000
_READY_LOG_MESSAGE = b"Kafka Server started"

_SERVER_PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}
advertised.listeners=PLAINTEXT://{host}:{port}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{host}:{controller_port}
log.dirs=data
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=4
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
"""

_LOG_PROPERTIES = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m (%c)%n
rootLogger=WARN, out
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
"""

_recent_ports: deque[int] = deque(maxlen=1000)


def find_free_port() -> int:
    """Return an unused loopback port that no recent call has returned. It is not reserved."""
    # Until its caller binds a port, the operating system can assign the same one again.
    while True:
        with socket.create_server((_HOST, 0)) as server:
            port = int(server.getsockname()[1])
        if port not in _recent_ports:
            _recent_ports.append(port)
            return port


class Broker:
    """A context manager that runs one KRaft node as both broker and controller.

    Parameters
    ----------
    data_dir : Path
        Directory for the topics, the configuration and `broker.log`. Topics survive a restart.
    port : int
        The client port on 127.0.0.1.
    kafka_home : Path or None, default=None
        An unpacked Kafka distribution. With None, Maven downloads the jars.
    properties : str, default=""
        Lines to append to `server.properties`. They may use the placeholders `{host}`, `{port}`
        and `{controller_port}`.
    """

    def __init__(
        self, data_dir: Path, port: int, kafka_home: Path | None = None, properties: str = ""
    ) -> None:
        self.address = f"{_HOST}:{port}"
        self._port = port
        self._properties_template = _SERVER_PROPERTIES + properties
        self._directory = data_dir.resolve()
        self._log_path = self._directory / "broker.log"
        self._lock = FileLock(self._directory / "broker.lock")
        self._kafka_home = kafka_home
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self._start_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._process is not None:
            stop_process(self._process)
        self._lock.release()

    def kill_process(self) -> None:
        """Send SIGKILL to Kafka, to simulate a crash."""
        assert self._process is not None
        self._process.kill()

    def wait_for_exit(self) -> None:
        """Block until Kafka exits, and then raise `BrokerError`."""
        assert self._process is not None
        self._process.wait()
        self.raise_if_exited()

    def raise_if_exited(self) -> None:
        """Raise `BrokerError` if Kafka has exited."""
        if self._process and self._process.poll() is not None:
            raise self._create_error(f"Kafka stopped with exit code {self._process.returncode}.")

    def _start_server(self) -> None:
        java_command = [find_java(), "-cp", str(find_jars(self._kafka_home).resolve() / "*")]
        java_command += ["-Xmx1g", "-Dlog4j2.configurationFile=log4j2.properties"]
        # Both come before any write, which would corrupt the files of a running broker.
        self._validate_port()
        self._lock_directory()
        self._write_configuration()
        self._log_path.write_bytes(b"")
        if not (self._directory / "data" / "meta.properties").exists():
            self._format_storage(java_command)
        process = self._start_logged_process([*java_command, "kafka.Kafka", "server.properties"])
        self._wait_until_ready(process)

    def _validate_port(self) -> None:
        try:
            socket.create_server((_HOST, self._port)).close()
        except OSError as error:
            raise BrokerError(
                f"Cannot listen on {self.address}: {os.strerror(error.errno or 0)}. "
                "Pass another --port."
            ) from error

    def _lock_directory(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout as error:
            raise BrokerError(
                f"Another broker is using {self._directory}. Pass another --data-dir."
            ) from error

    def _write_configuration(self) -> None:
        server_properties = self._properties_template.format(
            host=_HOST, port=self._port, controller_port=find_free_port()
        )
        (self._directory / "server.properties").write_text(server_properties)
        (self._directory / "log4j2.properties").write_text(_LOG_PROPERTIES)

    def _format_storage(self, java_command: list[str]) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        command = [*java_command, "kafka.tools.StorageTool", "format"]
        command += ["--config=server.properties", f"--cluster-id={cluster_id}"]
        if self._start_logged_process(command).wait():
            raise self._create_error("Kafka could not format its data directory.")

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while _READY_LOG_MESSAGE not in self._log_path.read_bytes():
            if process.poll() is not None or time.monotonic() > deadline:
                raise self._create_error("Kafka did not start.")
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _start_logged_process(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self._log_path.open("ab") as log_file:
            self._process = start_process(
                command, cwd=self._directory, stdout=log_file, stderr=log_file
            )
        return self._process

    def _create_error(self, message: str) -> BrokerError:
        log_tail = self._log_path.read_text(errors="replace")[-_LOG_TAIL_CHARACTERS:]
        return BrokerError(f"{message} Last lines of {self._log_path}:\n{log_tail}")
