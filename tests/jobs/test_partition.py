from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pytest

import streamsel
from harness.datasets import flatten_groups, flip_bits, make_bernoulli, make_mixed_stream
from harness.fuzzing import generate_mutated_records
from streamsel import constants
from streamsel.data.batch import Batch
from streamsel.jobs.job import Job
from streamsel.protocol import checkpoints, chunks
from streamsel.protocol.job_state import JobState, RecordMetadata
from streamsel.protocol.messages import DeleteMessage, FinishMessage
from streamsel.protocol.producer_sequence import ANONYMOUS_PRODUCER
from streamsel.stats import contingency
from tests.support.in_memory_log import (
    InMemoryLog,
    encode_job_records,
    encode_records,
    make_target_message,
    run_partition,
)


class InputCase(NamedTuple):
    """A record value, and the expected error text by rejected group (None for the record)."""

    value: bytes | None
    expected_errors: dict[str | None, str]


def encode_single_record(message):
    (value,) = encode_records(message)
    return value


@pytest.mark.parametrize("restart_interval", [None, 1, 5])
def test_interleaved_jobs_match_select_across_restarts(monkeypatch, restart_interval):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 40_000)
    streams = {job: make_mixed_stream(seed, n_groups=30) for seed, job in enumerate(["one", "two"])}
    queues = {job: encode_job_records(*stream, max_features=5) for job, stream in streams.items()}
    job_order = np.random.default_rng(0).permutation([job for job in queues for _ in queues[job]])

    log = run_partition([(job.encode(), queues[job].pop(0)) for job in job_order], restart_interval)

    for job, (y, groups) in streams.items():
        columns, labels = flatten_groups(groups)
        expected = streamsel.select(columns, y, labels, max_features=5)
        *selection_events, finished = log.get_job_events(job)
        assert selection_events == expected.events
        assert (finished.features, finished.coverage) == (expected.features, expected.coverage)
        assert log.get_stored_entry_keys(job) == {None, -1, *expected.indices}


def test_binary_columns_are_counted_without_copying_the_record(rng, monkeypatch):
    X = make_bernoulli(rng, 40, 1000)
    y = flip_bits(rng, X[3], 0.1)
    groups = {f"g{index}": {f"x{index}": column} for index, column in enumerate(X)}
    values = encode_job_records(y, groups, groups_per_message=40)
    kernel_inputs, kernel = [], contingency._count_bits

    def record_kernel_input(bits, *arguments):
        kernel_inputs.append(bits)
        return kernel(bits, *arguments)

    monkeypatch.setattr(contingency, "_count_bits", record_kernel_input)

    log = run_partition([(b"job", value) for value in values])

    assert streamsel.fold(log.events) == ["x3"]
    assert len(kernel_inputs[0]) == 40
    assert np.shares_memory(kernel_inputs[0], np.frombuffer(values[1], np.uint8))


def test_invalid_input_is_rejected_without_affecting_valid_input(rng):
    a, b, c = make_bernoulli(rng, 3, 800)
    y = flip_bits(rng, a | (b & c), 0.1)
    constant_target = encode_single_record(make_target_message(np.zeros(800)))
    mixed_batch = Batch.concatenate_batches(
        [
            Batch.from_feature("a", a, None),
            Batch.from_feature("short", a[1:], None),
            Batch.from_feature("b", b, None),
            Batch.from_group("duplicate", {"a": b}),
            Batch.create_close_batch("unknown"),
            Batch.from_feature("c", c, None),
        ]
    )
    cases = [
        InputCase(constant_target, {None: "only one class"}),
        InputCase(encode_single_record(make_target_message(y)), {}),
        InputCase(b"not a record", {None: "Not a streamsel"}),
        InputCase(None, {None: "Not a streamsel"}),
        InputCase(constant_target[:-1], {None: "corrupt"}),
        InputCase(encode_single_record(make_target_message(y)), {}),
        InputCase(encode_single_record(make_target_message(1 - y)), {None: "another target"}),
        InputCase(
            encode_single_record(make_target_message(y, max_features=3)),
            {None: "different options"},
        ),
        InputCase(
            encode_single_record(mixed_batch),
            {"short": "799 rows", "duplicate": "already selected", "unknown": "not open"},
        ),
        InputCase(encode_single_record(FinishMessage()), {}),
        InputCase(encode_single_record(Batch.from_feature("a", a, None)), {None: "has finished"}),
    ]

    log = run_partition([(b"job", case.value) for case in cases], restart_interval=2)

    expected_errors = {
        (offset, group): text
        for offset, case in enumerate(cases)
        for group, text in case.expected_errors.items()
    }
    rejections = log.get_rejections()
    assert [(event.offset, event.group) for event in rejections] == list(expected_errors)
    for event in rejections:
        assert expected_errors[event.offset, event.group] in event.error
    assert [event.seq for event in log.events] == list(range(len(log.events)))
    assert streamsel.fold(log.events) == ["a", "b", "c"]
    assert log.statuses["job"].finished_event.columns_seen == 3


@pytest.mark.parametrize("key", [None, b"", b"\xff", b"j" * 201])
def test_invalid_record_key_is_reported_under_placeholder_job(key):
    (event,) = run_partition([(key, encode_single_record(FinishMessage()))]).events
    assert (event.type, event.job) == ("input_rejected", "(no job, partition 0)")


def test_finish_closes_open_groups(rng):
    x, log = make_bernoulli(rng, 300), InMemoryLog()
    target_message = make_target_message(flip_bits(rng, x, 0.1))
    log.send_messages("job", target_message, Batch.from_feature("x", x, "g"), FinishMessage())
    assert log.events[-1].features == ["x"]


@pytest.mark.parametrize("restart_interval", [None, 1])
def test_partial_message_expires_once(rng, restart_interval):
    first_chunk, *_ = encode_records(Batch.from_feature("x", rng.normal(size=200_000), None))
    other_record = (b"other", encode_single_record(make_target_message([0, 1])))
    records = [(b"job", first_chunk), other_record, other_record, other_record]
    timestamps = [0, 1, chunks.CHUNK_TIMEOUT_MS + 1, chunks.CHUNK_TIMEOUT_MS + 2]
    (event,) = run_partition(records, restart_interval, timestamps).events
    assert (event.job, event.offset) == ("job", 0)
    assert "after 1 of 3 chunks" in event.error


def test_data_loss_fails_only_running_jobs():
    log = InMemoryLog()
    log.send_messages("finished", make_target_message([0, 1]), FinishMessage())
    log.send_messages("running", make_target_message([0, 1]))
    log.partition.handle_data_loss(first_lost_offset=3, first_retained_offset=10)
    log.commit_and_restart()
    event_types = [event.type for event in log.get_job_events("running")]
    assert event_types == ["input_rejected", "job_finished"]
    assert "deleted offsets 3 to 9" in log.statuses["running"].error
    assert log.statuses["running"].phase == "failed"
    assert log.statuses["finished"].phase == "finished"
    assert log.partition.next_offset == 10


def test_recovery_cost_is_independent_of_stream_length(rng, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MIN_BASE_INTERVAL_BYTES", 0)
    monkeypatch.setattr(constants, "RESERVOIR_SIZE", 2)
    # The target, the selection, the members of the last fit and refit, and the reservoir.
    max_column_count = 1 + 3 * 3 + 2 + 4
    y, log, recovery_record_counts = make_bernoulli(rng, 2000), InMemoryLog(), []
    feature = Batch.from_feature("x", flip_bits(rng, y, 0.2), None)
    log.send_messages("finished", make_target_message(y), feature, FinishMessage())
    log.send_messages("job", make_target_message(y, max_features=3, coverage=None))
    for index in range(300):
        column = flip_bits(rng, y, 0.4 - index / 1000)
        log.send_messages("job", Batch.from_feature(f"x{index}", column, None))
        recovery_record_counts.append(len(log.state_records) - log.base_offset)
    assert len(log.state_records) > 600
    assert max(recovery_record_counts) < 6 * (max_column_count + 2)
    # The finished job's columns precede the last base, and must still be deleted.
    log.send_messages("finished", DeleteMessage())
    assert log.get_stored_column_keys("finished") == set()
    assert len(log.get_stored_column_keys("job")) <= max_column_count


def test_checkpoint_writer_does_not_modify_job_state():
    job = Job("job", JobState(), {})
    job.apply_message(make_target_message([0, 1]), ANONYMOUS_PRODUCER, b"", RecordMetadata(0, 0, 0))
    checkpoint = job.create_checkpoint()
    expected = deepcopy(checkpoint.state)
    writer = checkpoints.CheckpointWriter(checkpoints.CheckpointReader(), {})
    assert writer.encode_job("job", checkpoint.state, checkpoint.columns, is_base=False)
    assert checkpoint.state == expected


def test_rejection_counts_are_reported_in_one_commit():
    log = InMemoryLog()
    for message in (make_target_message([0, 1] * 20), Batch.from_feature("x", [0] * 40, None)):
        log.append_record(b"job", encode_single_record(message))
    assert +log.partition.create_commit().rejection_counts == {"irrelevant": 1}
    log.append_record(b"job", encode_single_record(FinishMessage()))
    assert log.partition.create_commit().rejection_counts.total() == 0


def test_rejection_counts_are_never_negative():
    log, total_count = InMemoryLog(), 0
    y, groups = make_mixed_stream(0)
    batches = [
        batch
        for group, columns in groups.items()
        for batch in (Batch.from_group(group, columns, "add"), Batch.create_close_batch(group))
    ]
    for message in (make_target_message(y, max_features=4), *batches, FinishMessage()):
        for value in encode_records(message):
            log.append_record(b"job", value)
        counts = log.partition.create_commit().rejection_counts
        assert min(counts.values(), default=0) >= 0
        total_count += counts.total()
    column_count = sum(map(len, groups.values()))
    assert column_count / 2 < total_count <= column_count


def test_mutated_records_do_not_affect_other_jobs():
    mutated = list(generate_mutated_records(3000, seed=0))
    valid = [(b"valid", value) for value in encode_job_records(*make_mixed_stream(1, n_groups=12))]

    log = run_partition(valid[:2] + mutated + valid[2:], restart_interval=1000)

    assert log.get_job_events("valid") == run_partition(valid).get_job_events("valid")
    assert len(log.get_rejections()) > 1500
