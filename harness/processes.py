"""Running `streamsel` commands as child processes, and observing them over Kafka and HTTP."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from streamsel.local.broker import Broker, find_free_port

TIMEOUT_SECONDS = 180
_TERMINATE_TIMEOUT_SECONDS = 60


class RunningServices(NamedTuple):
    """A local broker and its worker processes. `directory` holds their data and logs."""

    directory: Path
    bootstrap: str
    workers: list[subprocess.Popen]


def wait_until(condition, description):
    """Poll until `condition()` is true, and fail with `description` after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, (
            f"Timed out after {TIMEOUT_SECONDS} s waiting for {description}."
        )
        time.sleep(0.1)


@contextmanager
def run_command(directory, command, *arguments, ready_message, program=("-m", "streamsel")):
    """Yield a command's process once it has printed `ready_message`, and terminate it on exit.

    `program` is the Python interpreter's arguments before `command`. The process runs in
    `directory`, and its output goes to `COMMAND-TIMESTAMP.log` there.
    """
    log_path = directory / f"{command}-{time.monotonic_ns()}.log"
    command_line = [sys.executable, *program, command, *map(str, arguments)]
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(command_line, stdout=log_file, stderr=log_file, cwd=directory)
    try:
        wait_until(
            lambda: ready_message in log_path.read_text() or process.poll() is not None,
            f"{ready_message!r} in {log_path}",
        )
        assert process.poll() is None, log_path.read_text()
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_TERMINATE_TIMEOUT_SECONDS)
        finally:
            process.kill()


@contextmanager
def run_agent_process(directory, command, bootstrap, *arguments, **options):
    """Run `worker` or `ranker` with `run_command`. The process has a `metrics_port` attribute."""
    metrics_port = find_free_port()
    arguments = ("--bootstrap", bootstrap, "--metrics-port", metrics_port, *arguments)
    with run_command(
        directory, command, *arguments, ready_message="is ready", **options
    ) as process:
        process.metrics_port = metrics_port
        yield process


@contextmanager
def run_services(n_workers):
    """Run a broker and `n_workers` workers in a temporary directory; yield `RunningServices`."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bootstrap = stack.enter_context(Broker(directory / "kafka", find_free_port())).address
        workers = [
            stack.enter_context(run_agent_process(directory, "worker", bootstrap))
            for _ in range(n_workers)
        ]
        yield RunningServices(directory, bootstrap, workers)


def fetch_metrics_text(process):
    """Return an agent's metrics in the Prometheus text format."""
    with urlopen(f"http://127.0.0.1:{process.metrics_port}/metrics") as response:
        return response.read().decode()


def get_metric(process, name):
    """Return the sum of an agent's metric over all label values."""
    families = text_string_to_metric_families(fetch_metrics_text(process))
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name)


def delete_topic_records(bootstrap, topic):
    """Delete all records of a topic, to simulate expiry by retention."""
    with closing(KafkaAdminClient(bootstrap_servers=bootstrap)) as admin:
        partition_count = len(admin.describe_topics([topic])[0]["partitions"])
        admin.delete_records({TopicPartition(topic, index): -1 for index in range(partition_count)})


def read_json_records(bootstrap, topic, job, is_last):
    """Return a job's committed JSON records, up to the first that satisfies `is_last`.

    It uses only kafka-python, so it shows duplicate events, which `subscribe` would skip.
    """
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=bootstrap,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        consumer_timeout_ms=TIMEOUT_SECONDS * 1000,
    )
    values = []
    with closing(consumer):
        for record in consumer:
            if record.key == job.encode():
                values.append(json.loads(record.value))
                if is_last(values[-1]):
                    return values
    raise AssertionError(
        f"No record on {topic} for {TIMEOUT_SECONDS} s. Job {job!r} has {len(values)} records, "
        f"ending with {values[-1:]}."
    )


def read_json_events(bootstrap, job):
    """Return a job's events as dicts, up to and including `job_finished`."""
    return read_json_records(
        bootstrap, "streamsel.events", job, lambda event: event["type"] == "job_finished"
    )


def read_final_json_ranking(bootstrap, job):
    """Return a job's final ranking as a dict."""
    rankings = read_json_records(
        bootstrap, "streamsel.rankings", job, lambda ranking: ranking["final"]
    )
    return rankings[-1]
