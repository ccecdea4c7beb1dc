"""Round-trip latency from publishing a group to receiving its event, through a real broker."""

import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing import get_context

import numpy as np
from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata

import streamsel
from benchmarks.report import print_table
from benchmarks.speed.formatting import format_ratio
from harness.datasets import make_bernoulli
from harness.processes import TIMEOUT_SECONDS, run_services
from streamsel.transport import connection

_N_ROWS = 10_000
_WARMUP_ROUND_TRIPS = 50
_MEASURED_ROUND_TRIPS = 300
_IDLE_SECONDS = 0.04  # Before each round trip.
_PERCENTILES = {"Median": 50, "p99": 99}


def benchmark_latency() -> None:
    """Print the worker's round-trip latency, compared with a bare transactional echo."""
    rng = np.random.default_rng(0)
    y = make_bernoulli(rng, _N_ROWS)
    with (
        run_services(1) as (_, bootstrap, _),
        streamsel.Publisher(bootstrap, job="job") as publisher,
    ):
        cluster = streamsel.Cluster.from_bootstrap(bootstrap)
        with closing(connection.create_admin(cluster)) as admin:
            admin.create_topics({"ping": {"num_partitions": 1}, "pong": {"num_partitions": 1}})
        echo_process = get_context("spawn").Process(
            target=_run_echo_service, args=(bootstrap,), daemon=True
        )
        echo_process.start()
        ping_producer = connection.create_producer(cluster)
        pong_consumer = connection.create_consumer(cluster)
        pong_consumer.assign([TopicPartition("pong", 0)])
        publisher.set_target(y, max_features=1, coverage=None)
        events = streamsel.subscribe(bootstrap, job="job", timeout=TIMEOUT_SECONDS)
        row_ranks = rng.permutation(_N_ROWS)

        def run_worker_round_trip(step: int) -> None:
            # Each column differs from `y` in fewer rows than the previous one, so it is selected.
            publisher.publish_feature(f"x{step}", y ^ (row_ranks < 3000 - 8 * step))
            next(event for event in events if event.type == "group_selected")

        def run_echo_round_trip(_step: int) -> None:
            ping_producer.send("ping", bytes(_N_ROWS // 8))  # The size of a bit-packed column.
            next(pong_consumer)

        worker_latencies, echo_latencies = [], []
        for step in range(_WARMUP_ROUND_TRIPS + _MEASURED_ROUND_TRIPS):
            worker_latencies.append(_measure_milliseconds(run_worker_round_trip, step))
            echo_latencies.append(_measure_milliseconds(run_echo_round_trip, step))
        echo_process.kill()

    rows = []
    for label, percentile in _PERCENTILES.items():
        worker_ms = np.percentile(worker_latencies[_WARMUP_ROUND_TRIPS:], percentile)
        echo_ms = np.percentile(echo_latencies[_WARMUP_ROUND_TRIPS:], percentile)
        rows.append([label, f"{worker_ms:.1f}", f"{echo_ms:.1f}", format_ratio(worker_ms, echo_ms)])
    print_table(["Round trip", "streamsel, ms", "Bare echo, ms", "Ratio"], rows)


def _measure_milliseconds(run_round_trip: Callable[[int], None], step: int) -> float:
    time.sleep(_IDLE_SECONDS)
    start_time = time.perf_counter()
    run_round_trip(step)
    return 1000 * (time.perf_counter() - start_time)


def _run_echo_service(bootstrap: str) -> None:
    """Copy each record from the topic "ping" to "pong", with one transaction per record."""
    cluster = streamsel.Cluster.from_bootstrap(bootstrap)
    ping_partition = TopicPartition("ping", 0)
    consumer = connection.create_consumer(cluster)
    producer = connection.create_producer(cluster, transactional_id="echo")
    consumer.assign([ping_partition])
    producer.init_transactions()
    for record in consumer:
        producer.begin_transaction()
        producer.send("pong", record.value)
        producer.send_offsets_to_transaction(
            {ping_partition: OffsetAndMetadata(record.offset + 1, "", -1)}, "echo"
        )
        producer.commit_transaction()
