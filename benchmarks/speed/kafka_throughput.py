"""Throughput of the Publisher and the worker, with a real broker on the same cores."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from aiokafka import AIOKafkaConsumer

import streamsel
from benchmarks.report import print_table
from benchmarks.speed.formatting import format_ratio
from harness.datasets import flip_bits, make_bernoulli
from harness.processes import TIMEOUT_SECONDS, get_metric, run_agent_process, run_services
from streamsel.data.blocks import Columns, create_numeric_block
from streamsel.data.column_names import GeneratedNames
from streamsel.protocol.chunks import CHUNK_BYTES
from streamsel.transport import connection, topics
from streamsel.typing import Array

_STREAM_BYTES = 600_000_000  # Encoded size of all published columns.
_TABLE_BYTES = 100_000_000  # In-memory size of the table that is published repeatedly.
_MAX_JSON_ROWS = 300_000  # A longer JSON column exceeds the maximum record size.
_BARE_PRODUCER_RECORDS = 150
_NAIVE_BASELINE_PATH = Path(__file__).with_name("naive_baseline.py")


class _ConsumerResult(NamedTuple):
    topic_bytes: int
    bytes_per_second: float


def benchmark_throughput() -> None:
    """Publish noise, then time a bare consumer and the worker as each reads the whole topic."""
    header = [
        "Columns",
        "Bare producer, MB/s",
        "Publisher",
        "Bare consumer",
        "Worker",
        "Worker / bare consumer",
        "Worker, columns/s",
        "Against the naive pipeline",
    ]
    cases = product((1000, 100_000, 10_000_000), ("uint8", "float32"))
    print_table(header, (_measure_throughput(n_rows, dtype) for n_rows, dtype in cases))


def _measure_throughput(n_rows: int, dtype: str) -> list[str]:
    rng = np.random.default_rng(0)
    y = make_bernoulli(rng, n_rows)
    is_binary = dtype == "uint8"
    table_width = _TABLE_BYTES // n_rows // np.dtype(dtype).itemsize
    if is_binary:
        columns = rng.integers(2, size=(table_width, n_rows), dtype=dtype)
        encoded_column_bytes = n_rows // 8 + 40
    else:
        columns = rng.standard_normal((table_width, n_rows), dtype)
        encoded_column_bytes = 4 * n_rows
    n_columns = table_width * (_STREAM_BYTES // (table_width * encoded_column_bytes))

    with run_services(0) as (directory, bootstrap, _):
        producer_bytes_per_second = _measure_bare_producer(bootstrap)
        with streamsel.Publisher(bootstrap, job="job") as publisher:
            publisher.set_target(y)
            publisher.publish_feature("cause", flip_bits(rng, y, 0.3).astype(dtype))
            publish_seconds = _measure_publisher(publisher, columns, n_columns)
        consumer_result = max(asyncio.run(_measure_bare_consumer(bootstrap)) for _ in range(2))
        with run_agent_process(directory, "worker", bootstrap) as worker:
            worker_columns_per_second = _measure_worker(worker, n_columns)
        naive_columns_per_second = np.nan
        if is_binary and n_rows <= _MAX_JSON_ROWS:
            # The naive pipeline is about 1,000 times slower, so it gets a shorter stream.
            n_naive_columns = 20_000_000 // (n_rows + 10_000)
            naive_columns_per_second = _measure_naive_pipeline(
                directory, bootstrap, y, columns[:n_naive_columns]
            )

    worker_bytes_per_second = worker_columns_per_second * consumer_result.topic_bytes / n_columns
    byte_rates = (
        producer_bytes_per_second,
        consumer_result.topic_bytes / publish_seconds,
        consumer_result.bytes_per_second,
        worker_bytes_per_second,
    )
    return [
        f"{n_rows:,} rows, {'binary' if is_binary else dtype}",
        *(f"{bytes_per_second / 1e6:,.0f}" for bytes_per_second in byte_rates),
        f"{worker_bytes_per_second / consumer_result.bytes_per_second:.0%}",
        f"{worker_columns_per_second:,.0f}",
        format_ratio(worker_columns_per_second, naive_columns_per_second),
    ]


def _create_topic(cluster: streamsel.Cluster, topic: str) -> None:
    with closing(connection.create_admin(cluster)) as admin:
        admin.create_topics({topic: {"num_partitions": 1}})


def _measure_bare_producer(bootstrap: str) -> float:
    """Return kafka-python's bytes per second: the best of two runs, as the broker starts cold."""
    cluster = streamsel.Cluster.from_bootstrap(bootstrap)
    _create_topic(cluster, "bare")
    payload, durations = bytes(CHUNK_BYTES), []
    with closing(connection.create_producer(cluster)) as producer:
        for _ in range(2):
            start_time = time.perf_counter()
            for _ in range(_BARE_PRODUCER_RECORDS):
                producer.send("bare", payload)
            producer.flush()
            durations.append(time.perf_counter() - start_time)
    return _BARE_PRODUCER_RECORDS * len(payload) / min(durations)


def _measure_publisher(publisher: streamsel.Publisher, columns: Array, n_columns: int) -> float:
    """Return the seconds to publish `n_columns` columns, repeating `columns` under new names."""
    start_time = time.perf_counter()
    for start in range(0, n_columns, len(columns)):
        names = GeneratedNames("x", range(start, start + len(columns)))
        publisher.publish_table(Columns(names, [create_numeric_block(columns)]))
    publisher.flush()
    return time.perf_counter() - start_time


async def _measure_bare_consumer(bootstrap: str) -> _ConsumerResult:
    """Read the whole features topic with aiokafka."""
    async with AIOKafkaConsumer(
        topics.FEATURES,
        bootstrap_servers=bootstrap,
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=8 << 20,
    ) as consumer:
        topic_bytes, start_time, end_time = 0, time.perf_counter(), 0.0
        while batches := await consumer.getmany(timeout_ms=1500):
            topic_bytes += sum(len(record.value) for batch in batches.values() for record in batch)
            end_time = time.perf_counter()
    return _ConsumerResult(topic_bytes, topic_bytes / (end_time - start_time))


def _measure_worker(worker: subprocess.Popen, n_columns: int) -> float:
    """Return columns per second after the first fifth, in which the worker loads its kernels."""
    start_count = _wait_for_column_count(worker, n_columns // 5)
    start_time = time.perf_counter()
    end_count = _wait_for_column_count(worker, n_columns)
    return (end_count - start_count) / (time.perf_counter() - start_time)


def _wait_for_column_count(worker: subprocess.Popen, min_count: int) -> float:
    while (column_count := get_metric(worker, "streamsel_columns_total")) < min_count:
        time.sleep(0.2)
    return column_count


def _measure_naive_pipeline(directory: Path, bootstrap: str, y: Array, columns: Array) -> float:
    """Return the columns per second of naive_baseline.py."""
    cluster = streamsel.Cluster.from_bootstrap(bootstrap)
    _create_topic(cluster, "json")
    with closing(connection.create_producer(cluster)) as producer:
        for values in [y, *columns]:
            producer.send("json", json.dumps(values.tolist()).encode()).get()
    command = [sys.executable, _NAIVE_BASELINE_PATH, bootstrap, "json", str(len(columns))]
    output = subprocess.check_output(command, cwd=directory, timeout=TIMEOUT_SECONDS)
    return float(output.split()[-1])  # Faust's terminal output precedes the result.
