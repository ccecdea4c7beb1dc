"""The commands and settings of the Compose services, run without containers on loopback ports."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pytest
import yaml

import streamsel
from harness.datasets import flip_bits, make_bernoulli
from harness.processes import TIMEOUT_SECONDS, fetch_metrics_text, get_metric, wait_until
from streamsel.local.broker import Broker, find_free_port
from tests.support.cli_runner import STREAMSEL
from tests.support.deployment import DEPLOY_DIRECTORY, load_compose_services, load_dashboard_queries
from tests.support.programs import require_program

pytestmark = pytest.mark.kafka

KAFKA_HOST_PORT = 9092
KAFKA_INTERNAL_PORTS = (19092, 19093)
METRICS_PORTS = {"worker": 9464, "ranker": 9465}


class Agent(NamedTuple):
    metrics_port: int
    log_path: Path
    health_check_command: list[str]


class Stack(NamedTuple):
    broker: Broker
    worker: Agent
    ranker: Agent
    demo_command: list[str]
    port_map: dict[int, int]
    """The loopback port that replaces each port in docker-compose.yml."""


@contextmanager
def run_process(command_line, log_path, **popen_options):
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(command_line, stdout=log_file, stderr=log_file, **popen_options)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def rewrite_addresses(text, port_map):
    for compose_port, local_port in port_map.items():
        text = text.replace(f":{compose_port}", f":{local_port}")
    for host in ("0.0.0.0", "kafka"):
        text = text.replace(f"{host}:", "127.0.0.1:")
    return text


def build_broker_properties(service, port_map):
    """Convert KAFKA_* variables to server.properties, as the apache/kafka image does."""
    lines = []
    for name, value in (service["environment"] | {"KAFKA_LOG_DIRS": "data"}).items():
        key = name.removeprefix("KAFKA_").lower().replace("_", ".")
        lines.append(f"{key}={rewrite_addresses(value, port_map)}\n")
    return "".join(lines)


@contextmanager
def run_compose_agent(name, service, port_map, directory):
    metrics_port = port_map[METRICS_PORTS[name]]
    environment = os.environ | {
        **{key: rewrite_addresses(text, port_map) for key, text in service["environment"].items()},
        "STREAMSEL_METRICS_HOST": "127.0.0.1",
        "STREAMSEL_METRICS_PORT": str(metrics_port),
        "STREAMSEL_INTERVAL": "1",
    }
    _cmd, _python, *check_arguments = service["healthcheck"]["test"]
    check_arguments = [rewrite_addresses(argument, port_map) for argument in check_arguments]
    log_path = directory / f"{name}.log"
    with run_process([*STREAMSEL, *service["command"]], log_path, env=environment):
        yield Agent(metrics_port, log_path, [sys.executable, *check_arguments])


@contextmanager
def run_stack(directory):
    services = load_compose_services()
    compose_ports = (*KAFKA_INTERNAL_PORTS, KAFKA_HOST_PORT, *METRICS_PORTS.values())
    port_map = {port: find_free_port() for port in compose_ports}
    properties = build_broker_properties(services["kafka"], port_map)
    demo_arguments = [
        rewrite_addresses(argument, port_map) for argument in services["demo-producer"]["command"]
    ]
    with ExitStack() as exit_stack:
        broker = exit_stack.enter_context(
            Broker(directory / "kafka", port_map[KAFKA_HOST_PORT], properties=properties)
        )
        worker, ranker = (
            exit_stack.enter_context(run_compose_agent(name, services[name], port_map, directory))
            for name in ("worker", "ranker")
        )
        wait_until(lambda: is_healthy(worker), "the worker's health check")
        wait_until(lambda: is_healthy(ranker), "the ranker's health check")
        yield Stack(broker, worker, ranker, [*STREAMSEL, *demo_arguments], port_map)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with run_stack(tmp_path_factory.mktemp("stack")) as shared_stack:
        yield shared_stack


@pytest.fixture
def isolated_stack(tmp_path):
    """A stack for a test that kills the broker."""
    with run_stack(tmp_path) as new_stack:
        yield new_stack


@pytest.fixture
def prometheus_port(stack, tmp_path):
    """The port of a Prometheus server that has scraped both agents of `stack`."""
    config = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    for scrape_config in config["scrape_configs"]:
        (dns_config,) = scrape_config.pop("dns_sd_configs")
        target = f"127.0.0.1:{stack.port_map[dns_config['port']]}"
        scrape_config["static_configs"] = [{"targets": [target]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY_DIRECTORY / "prometheus/alerts.yml", tmp_path)
    port = find_free_port()
    command_line = [
        require_program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=metrics",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with run_process(command_line, tmp_path / "prometheus.log", cwd=tmp_path):
        # rate() and increase() see only the increments that follow a counter's first sample.
        wait_until(lambda: has_scraped_agents(port), "the first scrape of both agents")
        yield port


def is_healthy(agent):
    return subprocess.run(agent.health_check_command, capture_output=True).returncode == 0


def has_scraped_agents(prometheus_port):
    try:
        return query_prometheus(prometheus_port, "up") == [1, 1]
    except URLError:  # Prometheus is still starting.
        return False


def fetch_http_status(agent, path):
    try:
        with urlopen(f"http://127.0.0.1:{agent.metrics_port}{path}") as response:
            return response.status
    except HTTPError as error:
        return error.code


def query_prometheus(port, query):
    with urlopen(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}") as response:
        samples = [series["value"] for series in json.load(response)["data"]["result"]]
    return [float(value) for _timestamp, value in samples]


def wait_for_finite_value(prometheus_port, query):
    wait_until(lambda: np.isfinite(query_prometheus(prometheus_port, query)).any(), query)


def test_demo_producer_finds_planted_columns(stack):
    initial_columns = get_metric(stack.worker, "streamsel_columns_total")
    initial_decisions = get_metric(stack.worker, "streamsel_decisions_total")
    output = subprocess.check_output(
        [*stack.demo_command, "--duration", "3"], text=True, timeout=TIMEOUT_SECONDS
    )
    assert "Found 4 of 4" in output
    assert get_metric(stack.worker, "streamsel_columns_total") - initial_columns == 20_000
    decision_count = get_metric(stack.worker, "streamsel_decisions_total") - initial_decisions
    assert decision_count == pytest.approx(20_000, abs=30)


def test_dashboard_and_alerts_track_job_until_it_finishes(stack, prometheus_port, rng):
    y = make_bernoulli(rng, 2000)
    with streamsel.Publisher(stack.broker.address, job="watched") as publisher:
        publisher.set_target(y)
        for _ in range(2):  # The second column is rejected as a duplicate name.
            publisher.publish_feature("secret_name", flip_bits(rng, y, 0.2))

        for query in load_dashboard_queries():
            wait_for_finite_value(prometheus_port, query.replace("$__rate_interval", "5m"))
        pool_size_query = 'streamsel_job_pool_features{job_name="watched"}'
        assert query_prometheus(prometheus_port, pool_size_query) == [1]
        wait_for_finite_value(
            prometheus_port, 'ALERTS{alertname="StreamselInputRejected", alertstate="firing"}'
        )

        for agent in (stack.worker, stack.ranker):
            metrics_text = fetch_metrics_text(agent)
            assert "secret_name" not in metrics_text
            lint_command = [require_program("promtool"), "check", "metrics"]
            subprocess.run(lint_command, input=metrics_text.encode(), check=True)
        publisher.finish()
    wait_until(
        lambda: not query_prometheus(prometheus_port, '{job_name!=""}'),
        "the removal of the finished job's series",
    )


def test_agents_stay_live_but_not_ready_and_log_json_without_broker(isolated_stack):
    agents = (isolated_stack.worker, isolated_stack.ranker)
    assert [fetch_http_status(agent, "/readyz") for agent in agents] == [200, 200]
    isolated_stack.broker.kill_process()
    for agent in agents:
        wait_until(lambda agent=agent: not is_healthy(agent), "the health check to fail")
        assert fetch_http_status(agent, "/readyz") == 503
        assert fetch_http_status(agent, "/healthz") == 200
        assert get_metric(agent, "streamsel_ready") == 0
        *complete_lines, _partial_line = agent.log_path.read_text().split("\n")
        log_entries = [json.loads(line) for line in complete_lines]
        assert any("is ready" in entry["message"] for entry in log_entries)
