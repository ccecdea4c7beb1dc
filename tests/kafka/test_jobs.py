"""The job lifecycle on a real broker: multiple producers, status, fetching, expiry and deletion."""

import gzip
import time
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from kafka import KafkaProducer
from kafka.errors import MessageSizeTooLargeError

import streamsel
from harness.datasets import flip_bits, make_bernoulli, sample_logistic_target
from harness.job_checks import check_interleaved_jobs, check_job_during_fuzzing
from harness.job_streams import JOBS
from harness.processes import (
    TIMEOUT_SECONDS,
    delete_topic_records,
    get_metric,
    run_agent_process,
    wait_until,
)
from streamsel import DataError, JobError, Publisher

pytestmark = pytest.mark.kafka

FIRST_RETAINED_SEQ = 7  # In the job of `late_subscriber_events`.


@pytest.fixture(scope="module", autouse=True)
def workers(bootstrap, tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    with (
        run_agent_process(directory, "worker", bootstrap) as first_worker,
        run_agent_process(directory, "worker", bootstrap) as second_worker,
    ):
        yield first_worker, second_worker


@pytest.fixture
def columns(rng):
    return dict(zip("abc", make_bernoulli(rng, 3, 1500), strict=True))


@pytest.fixture
def y(rng, columns):
    return sample_logistic_target(rng, 2.0 * sum(columns.values()) - 3)


@pytest.fixture
def running_job_publisher(bootstrap, job, columns, y):
    """The publisher of a running job that has selected `columns`."""
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y)
        publisher.publish_group("g", columns)
        next(subscribe_events(bootstrap, job))
        wait_until(lambda: job in list_job_names(bootstrap), "the job's first status")
        yield publisher


@pytest.fixture
def late_subscriber_events(bootstrap, job, columns, y, rng):
    """The events of a subscriber that starts after a running job's first events have expired."""
    with Publisher(bootstrap, job=job) as publisher:
        # Without the cap, the last refit can select "proxy" again, with probability `alpha`.
        publisher.set_target(y, max_features=3)
        publisher.publish_feature("proxy", flip_bits(rng, columns["a"], 0.1))
        publisher.publish_group("g", {name: columns[name] for name in "ab"})
        wait_for_group_event(bootstrap, job, "g")
        delete_topic_records(bootstrap, "streamsel.events")
        events = subscribe_events(bootstrap, job)
        first_event = next(events)
        publisher.publish_feature("c", columns["c"])
        publisher.finish()
    return [first_event, *events]


@pytest.fixture
def expired_job(bootstrap, job, late_subscriber_events):
    """A finished job whose events have all expired."""
    delete_topic_records(bootstrap, "streamsel.events")
    return job


def subscribe_events(bootstrap, job, **options):
    return streamsel.subscribe(bootstrap, job=job, timeout=TIMEOUT_SECONDS, **options)


def list_job_names(bootstrap):
    return [status.job for status in streamsel.list_jobs(bootstrap)]


def wait_for_group_event(bootstrap, job, group):
    next(
        event for event in subscribe_events(bootstrap, job) if getattr(event, "group", "") == group
    )


def wait_until_finished(bootstrap, job):
    wait_until(lambda: job in list_job_names(bootstrap), "the job's first status")
    wait_until(
        lambda: streamsel.job_status(bootstrap, job=job).phase == "finished", "phase='finished'"
    )


def test_interleaved_jobs_match_select_and_use_all_workers(bootstrap, job, workers):
    # JOBS has a job on every partition, which random names do not guarantee.
    check_interleaved_jobs(bootstrap, [f"{job}-{index}" for index in range(16)] + JOBS)
    assert all(get_metric(worker, "streamsel_columns_total") for worker in workers)


def test_mutated_records_affect_neither_other_jobs_nor_workers(bootstrap, job, workers):
    check_job_during_fuzzing(bootstrap, job, mutated_record_count=1000)
    assert [worker.poll() for worker in workers] == [None, None]


def test_producers_can_interleave_groups_and_publish_before_target(bootstrap, job, columns, y):
    with Publisher(bootstrap, job=job) as first, Publisher(bootstrap, job=job) as second:
        first.publish_feature("a", columns["a"], "g")
        first.flush()
        second.set_target(y)
        second.publish_group("h", {"c": columns["c"]})
        second.flush()
        first.publish_feature("b", columns["b"], "g")
        first.end_group("g")
        first.finish()
    *events, finished_event = subscribe_events(bootstrap, job)
    assert streamsel.fold(events) == list("cab")  # The order of selection.
    assert finished_event.features == list("acb")  # The order of the stream.


@pytest.mark.usefixtures("running_job_publisher")
def test_set_target_rejects_different_target(bootstrap, job, y):
    with (
        Publisher(bootstrap, job=job) as publisher,
        pytest.raises(DataError, match="already has another target"),
    ):
        publisher.set_target(1 - y)


@pytest.mark.usefixtures("running_job_publisher")
def test_set_target_accepts_equal_target_of_other_dtype_after_rejection(bootstrap, job, y):
    with Publisher(bootstrap, job=job) as publisher:
        with pytest.raises(DataError):
            publisher.set_target(1 - y)
        publisher.set_target(y.astype(float))
        publisher.finish()
    wait_until_finished(bootstrap, job)


def test_set_target_rejects_job_finished_by_other_producer(
    bootstrap, job, y, running_job_publisher
):
    with Publisher(bootstrap, job=job) as other_publisher:
        other_publisher.finish()
    wait_until_finished(bootstrap, job)
    with pytest.raises(DataError, match="has ended"):
        running_job_publisher.set_target(y)


def test_publisher_reports_coverage_reached(bootstrap, job, rng):
    y = make_bernoulli(rng, 2000)
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y)
        publisher.publish_feature("proxy", flip_bits(rng, y, 0.2))
        next(subscribe_events(bootstrap, job))
        assert not publisher.coverage_reached
        publisher.publish_feature("cause", y)
        wait_until(lambda: publisher.coverage_reached, "coverage_reached")


def test_open_group_expires_only_if_its_publisher_is_closed(bootstrap, job, columns, y):
    with Publisher(bootstrap, job=job) as slow_publisher:
        slow_publisher.set_target(y, group_timeout=3)
        slow_publisher.publish_feature("a", columns["a"], "slow")
        slow_publisher.flush()
        with Publisher(bootstrap, job=job) as closed_publisher:
            closed_publisher.publish_feature("b", columns["b"], "abandoned")
        events = subscribe_events(bootstrap, job)
        expiry_event = next(events)
        assert (expiry_event.type, expiry_event.group) == ("input_rejected", "abandoned")
        time.sleep(1)
        slow_publisher.end_group("slow")
    assert [(event.type, event.group) for event in islice(events, 2)] == [
        ("feature_selected", "slow"),
        ("group_selected", "slow"),
    ]


def test_open_group_expires_on_idle_partition(bootstrap, job, columns, y):
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y, group_timeout=3)
        publisher.publish_feature("a", columns["a"], "abandoned")
    # The only further records on the partition are the worker's ticks.
    expiry_event = next(subscribe_events(bootstrap, job))
    assert (expiry_event.type, expiry_event.group) == ("input_rejected", "abandoned")


def test_subscribe_replaces_expired_events_with_summary(late_subscriber_events):
    finished_event = late_subscriber_events[-1]
    assert streamsel.fold(late_subscriber_events) == finished_event.features == list("abc")
    assert [event.seq for event in late_subscriber_events[:4]] == [-1, -1, -1, FIRST_RETAINED_SEQ]


def test_subscribe_from_retained_seq_omits_summary(bootstrap, job, late_subscriber_events):
    events = list(subscribe_events(bootstrap, job, from_seq=FIRST_RETAINED_SEQ))
    assert events == late_subscriber_events[3:]


@pytest.mark.usefixtures("late_subscriber_events")
def test_subscribe_from_expired_seq_raises(bootstrap, job):
    with pytest.raises(JobError, match="no longer has event 2"):
        next(subscribe_events(bootstrap, job, from_seq=2))


def test_subscribe_yields_selection_after_all_events_expire(bootstrap, expired_job):
    assert streamsel.fold(subscribe_events(bootstrap, expired_job)) == list("abc")


def test_subscribe_past_end_of_expired_job_yields_nothing(bootstrap, expired_job):
    assert list(subscribe_events(bootstrap, expired_job, from_seq=99)) == []


def test_fetch_columns_returns_selected_values_with_nulls(bootstrap, job, rng):
    size, codes, flag = rng.normal(size=900), rng.integers(3, size=900), make_bernoulli(rng, 900)
    y = sample_logistic_target(rng, 2 * size + 2 * codes + 2 * flag - 3)
    size[:5] = np.nan
    category = np.array(["x", "y", None])[codes]
    columns = {"size": size, "category": category, "flag": flag, "noise": make_bernoulli(rng, 900)}
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y)
        publisher.publish_group("g", columns)
        publisher.finish()
    wait_until_finished(bootstrap, job)
    assert streamsel.fetch_columns(bootstrap, job=job).to_pydict() == {
        "size": [None] * 5 + size[5:].tolist(),
        "category": category.tolist(),
        "flag": flag.tolist(),
    }


@pytest.mark.usefixtures("running_job_publisher")
def test_delete_job_rejects_running_job(bootstrap, job, columns):
    with pytest.raises(JobError, match="has not finished"):
        streamsel.delete_job(bootstrap, job=job)
    assert streamsel.fetch_columns(bootstrap, job=job).column_names == list(columns)


def test_delete_job_removes_columns_and_listing(bootstrap, job, running_job_publisher):
    running_job_publisher.finish()
    streamsel.delete_job(bootstrap, job=job)
    with pytest.raises(JobError, match="was deleted"):
        streamsel.fetch_columns(bootstrap, job=job)
    assert job not in list_job_names(bootstrap)


def test_job_status_raises_for_unknown_job(bootstrap):
    with pytest.raises(JobError, match="No worker has seen"):
        streamsel.job_status(bootstrap, job="never used")


def test_broker_applies_size_limit_to_decompressed_record(bootstrap, job):
    value = bytes(50 << 20)
    assert len(gzip.compress(value)) < 100_000
    settings = {"compression_type": "gzip", "max_request_size": 2 * len(value), "retries": 1}
    with (
        closing(KafkaProducer(bootstrap_servers=bootstrap, **settings)) as producer,
        pytest.raises(MessageSizeTooLargeError),
    ):
        producer.send("streamsel.features", value, job.encode()).get(timeout=60)
