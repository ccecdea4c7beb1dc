"""Jobs whose target has row groups, sample weights or test rows."""

import msgspec
import numpy as np
import pytest

import streamsel
from harness.datasets import flip_bits, make_bernoulli, make_mixed_stream, make_row_metadata
from streamsel.data.batch import Batch
from streamsel.data.blocks import create_numeric_block
from streamsel.data.row_metadata import ROW_FIELDS
from streamsel.gfsfs.selection import create_finished_event
from streamsel.gfsfs.state import ROW_FIELD_KEYS
from streamsel.protocol import checkpoints, chunks
from streamsel.protocol.envelope import Envelope
from streamsel.protocol.messages import DeleteMessage, FinishMessage
from streamsel.protocol.producer_sequence import ProducerMetadata, hash_target
from tests.support.in_memory_log import (
    InMemoryLog,
    encode_job_records,
    make_target_message,
    run_partition,
)

N_ROWS = 800
ROW_INDICES = np.arange(N_ROWS)


@pytest.fixture
def y(rng):
    return make_bernoulli(rng, N_ROWS)


@pytest.fixture
def batch(rng, y):
    return Batch.from_feature("x", flip_bits(rng, y, 0.2), None)


@pytest.fixture
def row_metadata(rng):
    return make_row_metadata(rng, N_ROWS)


def run_job(y, groups, restart_interval=None, **arguments):
    values = encode_job_records(y, groups, **arguments)
    return run_partition([(b"job", value) for value in values], restart_interval)


def assert_events_match_online_selector(log, y, groups, **arguments):
    selector = streamsel.OnlineSelector(y, **arguments)
    for group, columns in groups.items():
        selector.add_group(group, columns)
    selector.finish()
    *events, finished_event = log.get_job_events("job")
    assert events
    assert events == selector.selection.events
    expected_event = create_finished_event(selector.selection, None)
    assert finished_event == msgspec.structs.replace(expected_event, seq=len(events))


def replace_rows(groups, is_replaced, rng):
    """Return `groups` with the values of the rows in the mask `is_replaced` permuted."""
    source_rows = np.arange(len(is_replaced))
    source_rows[is_replaced] = rng.permutation(source_rows[is_replaced])
    return {
        group: {name: values[source_rows] for name, values in columns.items()}
        for group, columns in groups.items()
    }


@pytest.mark.parametrize(
    ("names", "restart_interval"),
    [(ROW_FIELDS, None), (ROW_FIELDS, 1), *(([name], 2) for name in ROW_FIELDS)],
)
def test_events_match_online_selector_across_restarts(row_metadata, names, restart_interval):
    y, groups = make_mixed_stream(0, N_ROWS, n_groups=16)
    arguments = {name: row_metadata[name] for name in names}
    log = run_job(y, groups, restart_interval, **arguments)
    assert_events_match_online_selector(log, y, groups, **arguments)
    assert (log.events[-1].test_score is not None) == ("test_rows" in names)
    assert log.events[-1].task == "classification"


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_events_for_repeated_rows_match_online_selector_across_restarts(rng, is_shuffled):
    y, groups = make_mixed_stream(0, 500, n_groups=16)
    source_rows = (rng.permutation(1500) if is_shuffled else np.arange(1500)) // 3
    groups = {
        group: {name: values[source_rows] for name, values in columns.items()}
        for group, columns in groups.items()
    }
    log = run_job(y[source_rows], groups, restart_interval=1)
    assert_events_match_online_selector(log, y[source_rows], groups)


def test_values_of_test_rows_change_only_test_score(rng, row_metadata):
    y, groups = make_mixed_stream(0, N_ROWS, n_groups=16)
    is_test_row = row_metadata["test_rows"]
    expected_events = run_job(y, groups, **row_metadata).events
    changed_y = np.where(is_test_row, make_bernoulli(rng, N_ROWS), y)

    events = run_job(changed_y, replace_rows(groups, is_test_row, rng), 2, **row_metadata).events

    assert events[:-1] == expected_events[:-1]
    finished_event, expected_event = events[-1], expected_events[-1]
    assert abs(finished_event.test_score - 0.5) < 3 * finished_event.test_error
    assert expected_event.test_score > 0.5 + 3 * expected_event.test_error
    assert expected_event == msgspec.structs.replace(
        finished_event, test_score=expected_event.test_score, test_error=expected_event.test_error
    )


def test_snapshot_keeps_row_metadata(row_metadata):
    y, groups = make_mixed_stream(0, N_ROWS, n_groups=8)
    # Columns of zeros and ones are stored as bits.
    row_metadata["sample_weight"] = (row_metadata["sample_weight"] > 0.7).astype(float)
    selector, expected = (streamsel.OnlineSelector(y, **row_metadata) for _ in range(2))
    for group, columns in groups.items():
        selector = streamsel.OnlineSelector.restore(selector.snapshot())
        assert selector.add_group(group, columns) == expected.add_group(group, columns)
    assert selector.snapshot() == expected.snapshot()
    assert selector.selection.test_score == expected.selection.test_score


def test_snapshot_with_invalid_row_metadata_raises_format_error(y):
    weights = np.r_[7.0, np.ones(N_ROWS - 1)]
    data = streamsel.OnlineSelector(y, sample_weight=weights).snapshot()
    with pytest.raises(streamsel.FormatError, match="corrupt: sample_weight is negative"):
        streamsel.OnlineSelector.restore(data.replace(weights.tobytes(), (-weights).tobytes()))


@pytest.mark.parametrize(
    ("version", "row_fields", "arrays", "expected_error"),
    [
        (2, ["row_groups"], [ROW_INDICES[1:]], "row_groups has 799 values but the target has 800"),
        (2, ["row_groups"], [0 * ROW_INDICES], "row_groups has a single group"),
        (2, ["sample_weight"], [ROW_INDICES - 1], "sample_weight is negative in 1 of 800 rows"),
        (2, ["sample_weight"], [np.r_[np.nan, ROW_INDICES[1:]]], "sample_weight is missing"),
        (2, ["sample_weight"], [np.r_[np.inf, ROW_INDICES[1:]]], "sample_weight is infinite"),
        (2, ["sample_weight"], [0 * ROW_INDICES], "sample_weight is zero in every row"),
        (2, ["test_rows"], [ROW_INDICES % 3], "test_rows is not 0 or 1"),
        (2, ["test_rows"], [ROW_INDICES >= 0], "test_rows has all of the rows"),
        (2, ["row_groups"] * 2, [ROW_INDICES] * 2, "not ['row_groups', 'row_groups']"),
        (2, ["time"], [ROW_INDICES], "not ['time']"),
        (2, ["row_groups"], [], "not 1 columns in 1 blocks"),
        (2, [], [ROW_INDICES], "not 2 columns in 2 blocks"),
        (2, ["row_groups"], [[ROW_INDICES] * 2], "not 3 columns in 2 blocks"),
        (2, ["row_groups", "sample_weight"], [[ROW_INDICES] * 2], "not 3 columns in 2 blocks"),
        (1, ["row_groups"], [ROW_INDICES], "Write it with version 2"),
        (3, ["row_groups"], [ROW_INDICES], "format version 3"),
    ],
)
def test_invalid_row_metadata_is_rejected_and_changes_nothing(
    y, batch, version, row_fields, arrays, expected_error
):
    log = InMemoryLog()
    log.send_messages("job", batch)
    buffered_keys = log.get_stored_column_keys("job")
    blocks = [create_numeric_block(np.atleast_2d(values)) for values in (y, *arrays)]
    content = {"type": "target", "row_fields": row_fields}
    data = Envelope("message", b"SSMS", version).encode_content(content, blocks)

    (value,) = chunks.split_message(data, bytes(16))
    log.append_record(b"job", value)
    log.commit_and_restart()

    (error,) = log.get_errors()
    assert expected_error in error
    assert (log.statuses["job"].phase, log.statuses["job"].target) == ("waiting", None)
    assert log.get_stored_column_keys("job") == buffered_keys
    log.send_messages("job", make_target_message(y))
    assert log.statuses["job"].features == ["x"]


def test_target_with_equal_row_metadata_is_idempotent(y, row_metadata):
    weights = np.ceil(row_metadata["sample_weight"])
    equivalent_message = make_target_message(
        y,
        row_groups=[f"subject {index}" for index in row_metadata["row_groups"]],
        sample_weight=weights.astype(np.int8),
        test_rows=np.flatnonzero(row_metadata["test_rows"]),
    )
    log = InMemoryLog()
    message = make_target_message(y, **row_metadata | {"sample_weight": weights})
    log.send_messages("job", message, equivalent_message)
    assert (log.events, log.statuses["job"].phase) == ([], "running")


@pytest.mark.parametrize("name", ROW_FIELDS)
@pytest.mark.parametrize("is_omitted", [False, True])
def test_other_row_metadata_is_another_target(y, batch, row_metadata, name, is_omitted):
    other_values = None if is_omitted else row_metadata[name][::-1]
    message = make_target_message(y, **row_metadata | {name: other_values})
    producer_metadata = ProducerMetadata(target=hash_target(message.target, message.row_metadata))
    log = InMemoryLog()
    log.send_messages("job", make_target_message(y, **row_metadata))
    log.send_messages("job", message, batch, FinishMessage(), producer_metadata=producer_metadata)
    assert ["another target" in error for error in log.get_errors()] == [True] * 3
    assert (log.statuses["job"].phase, log.statuses["job"].columns_seen) == ("running", 0)


def test_target_hash_depends_on_name_of_row_field(y):
    job_messages = [make_target_message(y, **{name: ROW_INDICES > 9}) for name in ROW_FIELDS]
    hashes = {hash_target(message.target, message.row_metadata) for message in job_messages}
    assert len(hashes) == len(ROW_FIELDS)


def test_named_producer_resumes_after_columns_preceded_target(y, batch, row_metadata):
    message = make_target_message(y, **row_metadata)
    target_hash = hash_target(message.target, message.row_metadata)
    producer_metadata = ProducerMetadata(target=target_hash, producer="named")
    expected_log, log = InMemoryLog(), InMemoryLog()
    expected_log.send_messages("job", message, batch, FinishMessage())

    log.send_messages("job", batch, producer_metadata=producer_metadata)
    for _ in range(2):
        job_messages = [message, batch, FinishMessage()]
        log.send_messages("job", *job_messages, producer_metadata=producer_metadata)

    assert log.events == expected_log.events
    assert log.get_stored_column_keys("job") == expected_log.get_stored_column_keys("job")


def test_row_metadata_is_written_once_and_again_in_each_base(monkeypatch, y, batch, row_metadata):
    def count_weight_records():
        keys = [msgspec.json.decode(key) for key, _ in log.state_records]
        return keys.count(["job", ROW_FIELD_KEYS["sample_weight"], 0])

    log = InMemoryLog()
    log.send_messages("job", make_target_message(y, **row_metadata), batch)
    assert count_weight_records() == 1
    monkeypatch.setattr(checkpoints, "_MIN_BASE_INTERVAL_BYTES", 0)
    monkeypatch.setattr(checkpoints, "_MAX_READ_AMPLIFICATION", 0)
    log.commit_and_restart()
    assert count_weight_records() == 2
    restored = log.partition.jobs["job"].engine.target.row_metadata
    np.testing.assert_array_equal(restored.sample_weight, row_metadata["sample_weight"])


@pytest.mark.parametrize("phase", ["finished", "failed"])
def test_ended_job_keeps_row_metadata_until_deleted(y, batch, row_metadata, phase):
    log = InMemoryLog()
    log.send_messages("job", make_target_message(y, **row_metadata), batch)
    if phase == "finished":
        log.send_messages("job", FinishMessage())
    else:
        log.partition.handle_data_loss(2, 5)
        log.commit_and_restart()
    assert log.statuses["job"].phase == phase
    assert log.statuses["job"].finished_event.test_score == pytest.approx(0.8, abs=0.1)
    assert log.get_stored_column_keys("job") >= {0, -1, *ROW_FIELD_KEYS.values()}
    log.send_messages("job", DeleteMessage())
    assert log.get_stored_column_keys("job") == set()


def test_job_with_test_rows_finishes_without_columns(y, row_metadata):
    log = InMemoryLog()
    log.send_messages("job", make_target_message(y, **row_metadata), FinishMessage())
    assert (log.statuses["job"].phase, log.events[-1].features) == ("finished", [])
