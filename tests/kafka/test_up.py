"""`streamsel up`, which supervises a broker, a worker and a ranker."""

import signal
import socket
from pathlib import Path

import pytest

from harness.processes import run_command, wait_until
from streamsel.local.broker import find_free_port
from tests.support.cli_runner import run_cli

pytestmark = pytest.mark.kafka


@pytest.fixture
def ports():
    return {option: find_free_port() for option in ("--port", "--worker-port", "--ranker-port")}


@pytest.fixture
def up_process(tmp_path, ports):
    arguments = ["--data-dir", tmp_path / "kafka"]
    for option, port in ports.items():
        arguments += [option, port]
    with run_command(tmp_path, "up", *arguments, ready_message="is up") as process:
        yield process


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_up_serves_demo_and_stops_all_services_on_sigint(up_process, ports, tmp_path):
    assert "Found 4 of 4" in run_cli("demo", "--bootstrap", f"127.0.0.1:{ports['--port']}")
    up_process.send_signal(signal.SIGINT)
    assert up_process.wait(timeout=90) == 0
    assert not any(map(is_listening, ports.values()))
    assert "Traceback" not in next(tmp_path.glob("up-*.log")).read_text()


@pytest.mark.skipif(not Path("/proc").exists(), reason="the parent-death signal needs Linux")
def test_child_processes_exit_when_up_is_killed(up_process, ports):
    assert all(map(is_listening, ports.values()))
    up_process.kill()
    wait_until(lambda: not any(map(is_listening, ports.values())), "the child processes to exit")
