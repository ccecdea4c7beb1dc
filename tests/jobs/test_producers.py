"""Multiple producers, and producers that retry, restart, precede the target or crash."""

import numpy as np
import pytest

import streamsel
from harness.datasets import make_bernoulli, sample_logistic_target
from streamsel.data.batch import Batch
from streamsel.data.table import convert_column
from streamsel.protocol.messages import DeleteMessage, FinishMessage, HeartbeatMessage
from streamsel.protocol.producer_sequence import ProducerMetadata, deduplicate_segments, hash_target
from tests.support.in_memory_log import InMemoryLog, encode_records, make_target_message

NAMED_PRODUCER = ProducerMetadata(producer="named")
FINISH = FinishMessage()


@pytest.fixture
def columns(rng):
    return dict(zip(["a", "b", "c", "d", "noise"], make_bernoulli(rng, 5, 1500), strict=True))


@pytest.fixture
def y(rng, columns):
    return sample_logistic_target(rng, sum(2.0 * columns[name] - 1 for name in "abcd"))


@pytest.fixture
def target_message(y):
    return make_target_message(y)


@pytest.fixture
def batches(columns):
    """Two interleaved groups and an ungrouped column."""
    groups = {"a": "g", "c": "h", "noise": None, "b": "g", "d": "h"}
    features = [Batch.from_feature(name, columns[name], group) for name, group in groups.items()]
    return [*features, Batch.create_close_batch("h"), Batch.create_close_batch("g")]


@pytest.fixture
def expected_events(target_message, batches):
    """The events of a run without faults."""
    log = InMemoryLog()
    log.send_messages("job", target_message, *batches, FINISH)
    assert log.events[-1].features == list("acbd")
    return log.events


@pytest.fixture
def log():
    return InMemoryLog()


def run_named_producer(log, *job_messages):
    log.send_messages("job", *job_messages, producer_metadata=NAMED_PRODUCER)


def test_retried_records_are_deduplicated(log, target_message, batches, expected_events):
    previous_values = []
    for message in (target_message, *batches, FINISH):
        values = encode_records(message)
        for value in (*values, *previous_values, *values):
            log.append_record(b"job", value)
            log.commit_and_restart()
        previous_values = values
    assert log.events == expected_events


def test_retried_corrupt_record_is_rejected_once(log):
    (value,) = encode_records(FINISH)
    for _ in range(2):
        log.append_record(b"job", value[:-1])
    log.commit_transaction()
    assert len(log.get_errors()) == 1


@pytest.mark.parametrize("sent_count", range(1, 9))
def test_named_producer_restart_is_idempotent(
    log, target_message, batches, expected_events, sent_count
):
    run_named_producer(log, target_message, *[*batches, FINISH][:sent_count])
    rebatched = [Batch.concatenate_batches(batches[:3]), Batch.concatenate_batches(batches[3:])]
    run_named_producer(log, target_message, *rebatched, FINISH)
    assert log.events == expected_events


@pytest.mark.parametrize("batch_indices", [[1, 0, 2], [0]])
def test_named_producer_restart_with_different_columns_is_rejected(
    log, target_message, batches, batch_indices
):
    run_named_producer(log, target_message, *batches[:2])
    run_named_producer(log, *(batches[index] for index in batch_indices), FINISH)
    assert "sent different columns than in its previous run" in log.get_errors()[0]
    assert log.statuses["job"].phase == "running"


def test_sequence_gap_is_rejected(log, target_message, batches):
    metadata = NAMED_PRODUCER.advance_sequence(batches[0])
    log.send_messages("job", target_message, batches[1], producer_metadata=metadata)
    assert log.get_errors() == [
        "Producer 'named' sent sequence number 1, but the job expects 0. "
        "Restart the producer from its first call."
    ]


def test_deduplicate_segments_does_not_modify_producers(batches):
    metadata = NAMED_PRODUCER.advance_sequence(batches[0])
    producers = {"named": metadata}
    result = deduplicate_segments(producers, NAMED_PRODUCER, Batch.concatenate_batches(batches[:2]))
    assert result.duplicate_count == 1
    assert result.producer_updates == {"named": metadata.advance_sequence(batches[1])}
    assert producers == {"named": metadata}


def test_resent_group_selects_each_column_once(log, target_message, columns, batches):
    whole_group = Batch.from_group("g", {name: columns[name] for name in "ab"})
    log.send_messages("job", target_message, batches[0], whole_group)
    (error,) = log.get_errors()
    assert "such as 'a', are already in this open group" in error
    log.send_messages("job", whole_group, FINISH)
    assert "already selected" in log.statuses["job"].last_rejection
    assert len(log.get_errors()) == 2
    selected = [event.feature for event in log.events if event.type == "feature_selected"]
    assert selected == ["a", "b"]


def test_messages_before_target_are_buffered(log, target_message, batches, expected_events):
    log.send_messages("job", *batches[:4])
    assert (log.events, log.statuses["job"].phase) == ([], "waiting")
    assert log.get_stored_column_keys("job") == {-2, -3, -4, -5}
    log.advance_clock(3599)
    log.send_messages("job", target_message)
    log.advance_clock(2)
    log.send_messages("job", *batches[4:], FINISH)
    assert log.events == expected_events
    assert log.get_stored_column_keys("job") == {-1, 0, 1, 3, 4}


def test_buffered_messages_expire_without_target(log, batches):
    log.send_messages("job", *batches[:2])
    log.advance_clock(3601)
    (error,) = log.get_errors()
    assert error.startswith("2 buffered messages expired: no target arrived")
    assert log.get_stored_column_keys("job") == set()


def test_all_messages_from_producer_with_another_target_are_rejected(
    log, y, target_message, batches
):
    log.send_messages("job", target_message)
    metadata = ProducerMetadata(target=hash_target(convert_column(y[::-1], "y")))
    log.send_messages(
        "job", make_target_message(y[::-1]), batches[2], FINISH, producer_metadata=metadata
    )
    assert ["another target" in error for error in log.get_errors()] == [True] * 3
    assert (log.statuses["job"].phase, log.statuses["job"].columns_seen) == ("running", 0)


def test_target_hash_is_independent_of_dtype(log, y, target_message):
    log.send_messages("job", target_message)
    assert log.statuses["job"].target == hash_target(convert_column(y.astype(np.float32), "y"))


def test_only_group_without_heartbeat_expires(log, target_message, batches):
    log.send_messages("job", target_message, *batches[:2])
    log.advance_clock(3000)
    log.send_messages("job", HeartbeatMessage(["g"]))
    assert not log.partition.is_overdue(3_600_000)
    assert log.partition.is_overdue(3_600_001)
    log.advance_clock(601)
    (event,) = log.events
    assert (event.type, event.group, event.offset) == ("input_rejected", "h", 2)
    assert log.get_stored_column_keys("job") == {-1, 0}
    log.send_messages("job", batches[1], *batches[3:], FINISH)
    assert sorted(streamsel.fold(log.events)) == list("abcd")


def test_named_producer_restart_restores_expired_groups(log, target_message, batches):
    run_named_producer(log, target_message, *batches[:4])
    log.advance_clock(3601)
    run_named_producer(log, target_message, *batches[:2])
    run_named_producer(log, target_message, *batches, FINISH)
    assert len(log.get_errors()) == 2
    assert sorted(log.events[-1].features) == list("abcd")


def test_deleting_running_job_requires_force(log, target_message, batches):
    log.send_messages("job", target_message, *batches[:-1], DeleteMessage())
    (error,) = log.get_errors()
    assert "has not finished" in error
    assert log.get_stored_column_keys("job") >= {-1, 0, 1, 3, 4}


def test_forced_delete_removes_columns_and_prevents_name_reuse(log, target_message, batches):
    log.send_messages("job", target_message, *batches[:-1])
    log.send_messages("job", DeleteMessage(force=True), target_message)
    (error,) = log.get_errors()
    assert "was deleted. Publish under a new" in error
    assert (log.get_stored_column_keys("job"), log.statuses["job"].features) == (set(), [])
    assert [event.seq for event in log.events] == list(range(len(log.events)))


def test_deleting_unknown_job_is_rejected(log):
    log.send_messages("job", DeleteMessage())
    (error,) = log.get_errors()
    assert "no such job" in error
