"""Supervision of a worker and a ranker that run as child processes against a local broker."""

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from http import HTTPStatus
from http.client import HTTPConnection
from typing import NoReturn

from streamsel.errors import StreamselError
from streamsel.local.broker import Broker
from streamsel.local.subprocesses import start_process, stop_process

_POLL_INTERVAL_SECONDS = 0.2
_PROBE_TIMEOUT_SECONDS = 5


def run_agents(
    broker: Broker, metrics_ports: Mapping[str, int], on_ready: Callable[[], None]
) -> NoReturn:
    """Run agents until one of them or the broker exits. Any exception stops all the agents.

    Parameters
    ----------
    broker : Broker
        A running broker.
    metrics_ports : mapping from str to int
        The metrics port of each agent to run, by command name: "worker" or "ranker".
    on_ready : callable
        Called once, when every agent passes its readiness probe.
    """
    with ExitStack() as stack:
        processes = {}
        for name, port in metrics_ports.items():
            options = ["--bootstrap", broker.address, "--metrics-port", str(port)]
            processes[name] = start_process(
                [sys.executable, "-P", "-m", "streamsel", name, *options]
            )
            stack.callback(stop_process, processes[name])
        is_ready = False
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            broker.raise_if_exited()
            for name, process in processes.items():
                if process.poll() is not None:
                    raise StreamselError(f"The {name} stopped with exit code {process.returncode}.")
            if not is_ready and all(map(_is_agent_ready, metrics_ports.values())):
                is_ready = True
                on_ready()


def _is_agent_ready(port: int) -> bool:
    with closing(HTTPConnection("127.0.0.1", port, timeout=_PROBE_TIMEOUT_SECONDS)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == HTTPStatus.OK
        except OSError:
            return False
