"""Commands that check many jobs, long columns and long streams."""

import subprocess
import time
from typing import Annotated

import numpy as np
import typer

import streamsel
from benchmarks.speed.inputs import make_noise_batch
from harness.datasets import make_bernoulli
from harness.job_checks import check_interleaved_jobs, check_job
from harness.processes import get_metric, run_services, wait_until

_COLUMNS_PER_BATCH = 2000
_NOISE_ROW_COUNT = 1024


def check_many_jobs(
    job_count: Annotated[int, typer.Option("--count")] = 50,
    worker_count: Annotated[int, typer.Option("--workers")] = 3,
) -> None:
    """Check that interleaved jobs on several workers match their in-process results."""
    with run_services(worker_count) as (_, bootstrap, workers):
        check_interleaved_jobs(bootstrap, [f"job{index}" for index in range(job_count)])
        column_counts = [round(get_metric(worker, "streamsel_columns_total")) for worker in workers]
    print(f"All {job_count} jobs match. Columns per worker: {column_counts}.")


def check_long_columns(row_count: Annotated[int, typer.Option("--count")] = 10_000_000) -> None:
    """Send float64 columns with many rows through a broker with default size limits."""
    rng = np.random.default_rng(0)
    columns = {"noise": rng.normal(size=row_count), "cause": rng.normal(size=row_count)}
    y = columns["cause"] + rng.normal(size=row_count) > 0
    with run_services(n_workers=1) as (_, bootstrap, _):
        start_time = time.monotonic()
        check_job(bootstrap, "job", y, {name: {name: values} for name, values in columns.items()})
        fetched_columns = streamsel.fetch_columns(bootstrap, job="job")
    assert np.array_equal(fetched_columns["cause"], columns["cause"])
    duration = time.monotonic() - start_time
    print(f"Selecting and fetching columns of {row_count:,} rows took {duration:.0f} s.")


def measure_worker_memory(
    column_count: Annotated[int, typer.Option("--columns")] = 10_000_000,
) -> None:
    """Print a worker's resident memory after 10% and after 100% of a stream of noise columns."""
    rng = np.random.default_rng(0)
    early_column_count = column_count // 10
    resident_megabytes = []
    with (
        run_services(n_workers=1) as (_, bootstrap, (worker,)),
        streamsel.Publisher(bootstrap, job="job") as publisher,
    ):
        publisher.set_target(make_bernoulli(rng, _NOISE_ROW_COUNT))
        for published_count in range(_COLUMNS_PER_BATCH, column_count + 1, _COLUMNS_PER_BATCH):
            indices = range(published_count - _COLUMNS_PER_BATCH, published_count)
            publisher.publish_batch(make_noise_batch(rng, indices, _NOISE_ROW_COUNT))
            if published_count in (early_column_count, column_count):
                _wait_for_column_count(worker, published_count)
                resident_megabytes.append(get_metric(worker, "process_resident_memory_bytes") / 1e6)
    early_megabytes, final_megabytes = resident_megabytes
    print(
        f"{early_megabytes:.0f} MB after {early_column_count:,} columns, "
        f"{final_megabytes:.0f} MB after {column_count:,}."
    )


def _wait_for_column_count(worker: subprocess.Popen, column_count: int) -> None:
    wait_until(
        lambda: get_metric(worker, "streamsel_columns_total") == column_count,
        f"the worker to process {column_count:,} columns",
    )
