"""Commands that check recovery from process faults and from malformed input."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import streamsel
from benchmarks.report import print_table
from harness.datasets import flip_bits, make_bernoulli
from harness.fault_run import FAULTS, FaultRun
from harness.job_checks import check_job_during_fuzzing
from harness.processes import TIMEOUT_SECONDS, get_metric, run_agent_process, run_services


def check_fault_tolerance(
    fault_count: Annotated[int, typer.Option("--count")] = 100, seed: int = 0, broken: bool = False
) -> None:
    """Inject faults and check the events. With --broken, workers commit events non-atomically."""
    rng = np.random.default_rng(seed)
    faults = rng.permutation(np.resize(FAULTS, fault_count)).tolist()
    with tempfile.TemporaryDirectory() as directory:
        run = FaultRun(Path(directory), seed, break_commit_order=broken)
        results = run.run_faults(faults)
    print_table(["Fault", "Count"], sorted(Counter(faults).items()))
    event_count = sum(result.event_count for result in results)
    print(
        f"\n{event_count:,} events in {len(results)} jobs. "
        f"Unexpected exits: {run.unexpected_exits}."
    )
    mismatches = {result.job: names for result in results if (names := result.find_mismatches())}
    if mismatches:
        raise SystemExit(f"These outputs differ from a run without faults, by job: {mismatches}")
    print("The events of every job equal those of a run without faults.")


def measure_failover_time(trial_count: Annotated[int, typer.Option("--trials")] = 5) -> None:
    """Measure the time from killing a job's worker to its next event, with default settings."""
    rng = np.random.default_rng(0)
    y = make_bernoulli(rng, 10_000)
    durations = []
    with (
        run_services(n_workers=0) as (directory, bootstrap, _),
        streamsel.Publisher(bootstrap, job="job") as publisher,
    ):
        publisher.set_target(y)
        events = streamsel.subscribe(bootstrap, job="job", timeout=TIMEOUT_SECONDS)

        def publish_and_await_event(name: str) -> None:
            publisher.publish_feature(name, flip_bits(rng, y, 0.3))
            next(event for event in events if getattr(event, "feature", None) == name)

        for repetition in range(trial_count):
            with (
                run_agent_process(directory, "worker", bootstrap) as first_worker,
                run_agent_process(directory, "worker", bootstrap) as second_worker,
            ):
                # Wait for the rebalance. The jitter varies the phase of the heartbeats.
                time.sleep(3 + rng.random())
                publish_and_await_event(f"before{repetition}")
                active_worker = next(
                    worker
                    for worker in (first_worker, second_worker)
                    if get_metric(worker, "streamsel_columns_total")
                )
                active_worker.kill()
                start_time = time.monotonic()
                publish_and_await_event(f"after{repetition}")
                durations.append(time.monotonic() - start_time)
    print(f"Failover took {min(durations):.1f} to {max(durations):.1f} s in {trial_count} trials.")


def check_malformed_input(record_count: Annotated[int, typer.Option("--count")] = 100_000) -> None:
    """Check the events of a job whose worker also receives mutated records."""
    with run_services(n_workers=1) as (_, bootstrap, (worker,)):
        check_job_during_fuzzing(bootstrap, "job", record_count)
        rejection_count = sum(status.rejections for status in streamsel.list_jobs(bootstrap))
        assert worker.poll() is None, f"The worker exited with code {worker.returncode}."
    print(
        f"The job is unaffected by {record_count:,} mutated records, "
        f"which caused {rejection_count:,} rejections."
    )
