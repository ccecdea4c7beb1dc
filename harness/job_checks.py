"""Checks that jobs published through Kafka emit the same events as `streamsel.select`.

They need a running broker and worker, and raise `AssertionError` on a mismatch.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import count

import msgspec
from kafka import KafkaProducer

import streamsel
from harness.datasets import flatten_groups, make_mixed_stream
from harness.fuzzing import generate_mutated_records
from harness.processes import TIMEOUT_SECONDS
from streamsel.typing import Array

type Groups = dict[str, dict[str, Array]]


def check_job(
    bootstrap: str,
    job: str,
    y: Array,
    groups: Groups,
    after_group: Callable[[], None] | None = None,
) -> None:
    """Publish one job, calling `after_group` after each group, and check its events."""
    with streamsel.Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y)
        for group, columns in groups.items():
            publisher.publish_group(group, columns)
            if after_group:
                after_group()
        publisher.finish()
    _assert_events_match_select(bootstrap, job, y, groups)


def check_interleaved_jobs(bootstrap: str, jobs: Sequence[str]) -> None:
    """Publish the groups of several jobs round-robin, and check the events of each job."""
    targets, groups_by_job = {}, {}
    for seed, job in enumerate(jobs):
        targets[job], groups_by_job[job] = make_mixed_stream(seed, n_rows=600, n_groups=20)
    with ExitStack() as stack:
        publishers = [stack.enter_context(streamsel.Publisher(bootstrap, job=job)) for job in jobs]
        for publisher in publishers:
            publisher.set_target(targets[publisher.job])
        for group in groups_by_job[jobs[0]]:  # All jobs have the same group labels.
            for publisher in publishers:
                publisher.publish_group(group, groups_by_job[publisher.job][group])
        for publisher in publishers:
            publisher.finish()
    for job in jobs:
        _assert_events_match_select(bootstrap, job, targets[job], groups_by_job[job])


def check_job_during_fuzzing(bootstrap: str, job: str, mutated_record_count: int) -> None:
    """Publish a job with mutated records of other jobs between its groups, and check its events."""
    y, groups = make_mixed_stream(0, n_groups=50)
    records_per_group = mutated_record_count // len(groups)
    seeds = count()
    with closing(KafkaProducer(bootstrap_servers=bootstrap)) as producer:

        def send_mutated_records() -> None:
            for key, value in generate_mutated_records(records_per_group, next(seeds)):
                producer.send("streamsel.features", value, key)
            producer.flush()

        check_job(bootstrap, job, y, groups, after_group=send_mutated_records)


def read_events(bootstrap: str, job: str, from_seq: int = 0) -> list[streamsel.Event]:
    """Return a job's events up to `job_finished`, with `job` blank as in in-process events."""
    events = streamsel.subscribe(bootstrap, job=job, from_seq=from_seq, timeout=TIMEOUT_SECONDS)
    return [msgspec.structs.replace(event, job="") for event in events]


def _assert_events_match_select(bootstrap: str, job: str, y: Array, groups: Groups) -> None:
    columns, group_labels = flatten_groups(groups)
    *events, _finished_event = read_events(bootstrap, job)
    expected = streamsel.select(columns, y, group_labels).events
    assert events == expected, f"The events of job {job!r} differ from those of select()."
