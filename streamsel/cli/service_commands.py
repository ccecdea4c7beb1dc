"""The commands that run until they are stopped: `up`, `broker`, `worker` and `ranker`."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
lazy import platformdirs

from streamsel.cli.interrupts import raise_on_signals
from streamsel.cli.options import BOOTSTRAP_HELP
from streamsel.errors import StreamselError
from streamsel.options import (
    DEFAULT_BOOTSTRAP,
    DEFAULT_RANKER_METRICS_PORT,
    DEFAULT_RANKING_INTERVAL,
    DEFAULT_WORKER_METRICS_PORT,
)
lazy from streamsel.local.broker import Broker
lazy from streamsel.local.supervisor import run_agents
lazy from streamsel.service.logs import start_logging
lazy from streamsel.service.ranker import run_ranker
lazy from streamsel.service.settings import RankerSettings, WorkerSettings
lazy from streamsel.service.worker import run_worker

_DEFAULT_BROKER_PORT = int(DEFAULT_BOOTSTRAP.rpartition(":")[2])

_METRICS_PORT_HELP = "Port for Prometheus metrics and health checks."

# An agent's options default to None, so that its settings can come from the environment.
_AgentBootstrapOption = Annotated[
    str | None, typer.Option(help=BOOTSTRAP_HELP, show_default=DEFAULT_BOOTSTRAP)
]
_MetricsPortOption = Annotated[int, typer.Option(min=1, max=65535, help=_METRICS_PORT_HELP)]


@dataclass(frozen=True)
class _BrokerOptions:
    port: Annotated[int, typer.Option(min=1, max=65535, help="Kafka's port on 127.0.0.1.")] = (
        _DEFAULT_BROKER_PORT
    )
    data_dir: Annotated[
        Path | None,
        typer.Option(help="Directory for Kafka's data.", show_default="the user's data directory"),
    ] = None
    kafka_home: Annotated[
        Path | None,
        typer.Option(help="An unpacked Kafka 4.x distribution to use instead of a Maven download."),
    ] = None


def start_local_stack(
    worker_port: _MetricsPortOption = DEFAULT_WORKER_METRICS_PORT,
    ranker_port: _MetricsPortOption = DEFAULT_RANKER_METRICS_PORT,
    *,
    broker_options: _BrokerOptions,
) -> None:
    """Run a broker, a worker and a ranker until Ctrl-C. Requires Java 17 or later."""
    metrics_ports = {"worker": worker_port, "ranker": ranker_port}
    if find_spec("torch") is None:
        del metrics_ports["ranker"]
        print(
            'Skipping the ranker, which requires torch. To install it, run: pip install ".[torch]"',
            file=sys.stderr,
        )
    with _run_broker(broker_options) as broker:
        run_agents(
            broker,
            metrics_ports,
            on_ready=lambda: print("The stack is up. Press Ctrl-C to stop it.", flush=True),
        )


def start_broker(broker_options: _BrokerOptions) -> None:
    """Run a local Apache Kafka broker in the foreground. Requires Java 17 or later."""
    with _run_broker(broker_options) as broker:
        broker.wait_for_exit()


def start_worker(
    bootstrap: _AgentBootstrapOption = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(help=_METRICS_PORT_HELP, show_default=str(DEFAULT_WORKER_METRICS_PORT)),
    ] = None,
) -> None:
    """Run the selection agent. It creates any missing topics."""
    settings = WorkerSettings.from_optional_values(bootstrap=bootstrap, metrics_port=metrics_port)
    _run_agent(run_worker, settings)


def start_ranker(
    bootstrap: _AgentBootstrapOption = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(help=_METRICS_PORT_HELP, show_default=str(DEFAULT_RANKER_METRICS_PORT)),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(
            help="Minimum seconds between two rankings of a job.",
            show_default=str(DEFAULT_RANKING_INTERVAL),
        ),
    ] = None,
) -> None:
    """Run the ranking agent. Requires the torch extra."""
    settings = RankerSettings.from_optional_values(
        bootstrap=bootstrap, metrics_port=metrics_port, interval=interval
    )
    _run_agent(run_ranker, settings)


@contextmanager
def _run_broker(options: _BrokerOptions) -> Iterator[Broker]:
    """Run Kafka for the duration of the block. A signal ends the block without an error."""
    start_logging(as_json=False)
    directory = options.data_dir or platformdirs.user_data_path("streamsel") / "broker"
    with raise_on_signals(), Broker(directory, options.port, options.kafka_home) as broker:
        print(f"Kafka is ready on {broker.address}, with its data in {directory}.", flush=True)
        with suppress(KeyboardInterrupt):
            yield broker


def _run_agent(entry_point: Callable[[Any], int], settings: Any) -> NoReturn:
    is_json_log = settings.log_format == "json"
    start_logging(as_json=is_json_log)
    try:
        exit_code = entry_point(settings)
    except StreamselError as error:
        if not is_json_log:
            raise
        logging.getLogger(__name__).error("%s", error)
        exit_code = 1
    # `sys.exit` would wait for a running search, and for threads blocked on an unreachable broker.
    logging.shutdown()
    sys.stdout.flush()
    os._exit(exit_code)
