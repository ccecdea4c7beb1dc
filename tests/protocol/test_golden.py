"""Data stored by a release must load completely in every later one. Never regenerate the files."""

import json
import struct
from pathlib import Path

import msgspec
import numpy as np
import pytest

import streamsel
from streamsel.protocol.messages import FinishMessage, TargetMessage, decode_message, encode_message
from streamsel.protocol.producer_sequence import hash_target
from streamsel.protocol.status import encode_status
from tests.support.in_memory_log import InMemoryLog, make_target_message, run_partition

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")

# The data in the files without "open-groups" in their names. The column "late" is in an open group.
FLAG, SIZE, COLOR, A, B, LATE = (np.arange(512) >> np.arange(6)[:, None]) & 1
Y = FLAG + SIZE + COLOR + (A ^ B) + LATE > 2
SELECTED = ["flag", "size", "kind", "a", "b"]
# The row metadata in "target-message-v2.bin".
ROW_METADATA = {
    "row_groups": np.arange(512) // 3,
    "sample_weight": np.arange(512) % 4 / 2,
    "test_rows": np.arange(512) >= 384,
}
CHUNK_HEADER_BYTES = 32


def read_golden_bytes(name):
    return (GOLDEN_DIRECTORY / name).read_bytes()


def read_golden_msgpack(name):
    return msgspec.msgpack.decode(read_golden_bytes(name))


def parse_envelope_content(data):
    """Return the JSON content of a checkpoint entry, without using streamsel's decoder."""
    (header_size,) = struct.unpack_from("<Q", data, 8)
    return json.loads(data[16 : 16 + header_size])["content"]


def list_key_paths(value, prefix=()):
    """Return the path of every key and list item in a JSON value, in document order."""
    if not isinstance(value, dict | list):
        return []
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return [
        path
        for key, child in children
        for path in [(*prefix, key), *list_key_paths(child, (*prefix, key))]
    ]


def assert_decisions_match(events, expected_events):
    """Compare events without their statistics, which depend on the release's model."""
    statistic_names = {"bits", "conditional_bits", "residual_bits", "p_value", "coverage"}
    # Release 0.2.0 had none of these.
    statistic_names |= {"stream_index", "from_reservoir", "suspected_leak", "suspected_leaks"}
    statistic_names |= {"training_rows", "row_dependence", "effective_rows"}
    statistic_names |= {"test_score", "test_error", "task"}
    actual, expected = (
        [{name: event[name] for name in event.keys() - statistic_names} for event in event_list]
        for event_list in (msgspec.to_builtins(events), expected_events)
    )
    assert actual == expected


def assert_contains_json(actual, expected):
    """Assert that `actual` equals `expected`, except for additional keys in its objects."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains_json(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains_json(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.fixture
def open_groups_expected():
    """The results of release 0.2.0 for a job with a small and a large open group."""
    return json.loads(read_golden_bytes("open-groups-0.2.0.json"))


@pytest.fixture
def open_groups_log():
    return InMemoryLog(read_golden_msgpack("checkpoint-v2-open-groups.msgpack"))


def test_v1_records_are_processed():
    log = run_partition([(b"job", value) for value in read_golden_msgpack("records-v1.msgpack")])
    assert log.events[-1].features == [*SELECTED, "late"]


def test_target_without_row_metadata_has_released_bytes():
    _, input_records = read_golden_msgpack("checkpoint-v2.msgpack")
    data = input_records[0][1][CHUNK_HEADER_BYTES:]
    message, _ = decode_message(data)
    assert isinstance(message, TargetMessage)
    assert encode_message(message) == data


def test_target_without_row_metadata_has_released_hash():
    message = make_target_message(Y)
    expected_hash = json.loads(read_golden_bytes("status-v1.json"))["target"]
    assert hash_target(message.target, message.row_metadata) == expected_hash


def test_v2_target_message_is_decoded_and_reencoded():
    data = read_golden_bytes("target-message-v2.bin")
    message, _ = decode_message(data)
    np.testing.assert_array_equal(message.target.unpack_values()[0], Y)
    for name, expected in ROW_METADATA.items():
        np.testing.assert_array_equal(getattr(message.row_metadata, name), expected)
    assert hash_target(message.target, message.row_metadata) == "dcb9b4cac9fc1d322773e2bd8d234f76"
    assert encode_message(make_target_message(Y, **ROW_METADATA)) == data


def test_ranking_from_release_0_1_is_decoded():
    record = b"""{"combinations": [{"features": ["a"], "indices": [3], "loss": 0.5, "score": 0.7}],
        "metric": "r2", "inclusion": {"a": 1.0}, "device": "cpu", "job": "job", "seq": 1,
        "final": true, "error": null}"""
    ranking = msgspec.json.decode(record, type=streamsel.JobRanking)
    assert (ranking[0].features, ranking[0].score, ranking.final) == (["a"], 0.7, True)


def test_v1_status_is_decoded():
    status = msgspec.json.decode(read_golden_bytes("status-v1.json"), type=streamsel.JobStatus)
    assert (status.phase, status.features, status.open_groups) == ("running", SELECTED, 1)
    assert status.suspected_leaks == []


def test_job_finished_from_release_0_2_is_decoded_with_defaults():
    record = b"""{"type": "job_finished", "job": "job", "seq": 2, "features": ["a"],
        "groups": ["a"], "coverage": 0.5, "columns_seen": 9, "error": null}"""
    event = msgspec.json.decode(record, type=streamsel.Event)
    assert (event.features, event.suspected_leaks, event.row_dependence) == (["a"], [], [])
    assert (event.effective_rows, event.test_score, event.test_error) == (None, None, None)
    assert (event.task, event.training_rows) == (None, None)


def test_v1_snapshot_resumes():
    selector = streamsel.OnlineSelector.restore(read_golden_bytes("snapshot-v1.bin"))
    assert selector.selection.features == streamsel.fold(selector.selection.events) == SELECTED
    selector.end_group("open")
    assert selector.selection.features == [*SELECTED, "late"]


def test_v1_snapshot_with_open_groups_resumes_with_same_decisions(open_groups_expected):
    selector = streamsel.OnlineSelector.restore(read_golden_bytes("snapshot-v1-open-groups.bin"))
    assert selector.selection.features == open_groups_expected["features_before"]
    events = selector.end_group("small") + selector.end_group("large")
    assert_decisions_match(events, open_groups_expected["snapshot_events"])
    assert sorted(streamsel.fold(selector.selection.events)) == sorted(selector.selection.features)


def test_v1_snapshot_with_open_groups_reencodes_without_loss():
    data = read_golden_bytes("snapshot-v1-open-groups.bin")
    migrated_data = streamsel.OnlineSelector.restore(data).snapshot()
    expected, actual = map(parse_envelope_content, (data, migrated_data))
    del expected["engine"]["changes"]  # A counter of a rule that no longer exists.
    # The candidates of open groups move to the reservoir.
    groups = expected["engine"]["open_groups"]
    candidates = [candidate for group in groups for candidate in group.pop("shortlist")]
    expected_candidates = sorted(
        [*expected["engine"]["members"], *candidates], key=lambda item: item["features"][0]["index"]
    )
    assert_contains_json(actual, expected)
    assert_contains_json(actual["engine"]["selector"]["candidates"], expected_candidates)
    assert streamsel.OnlineSelector.restore(migrated_data).snapshot() == migrated_data


def test_v1_checkpoint_is_migrated_and_resumes():
    log = InMemoryLog(read_golden_msgpack("checkpoint-v1.msgpack"))
    size_column = log.read_checkpoints().get_columns("job")[1]
    assert size_column.values[0].tolist() == (2.5 * SIZE).tolist()
    log.commit_transaction()
    assert (log.statuses["job"].features, log.statuses["job"].open_groups) == (SELECTED, 1)

    log.send_messages("job", make_target_message(Y, coverage=None), FinishMessage())

    finished = log.events[-1]
    assert (finished.features, finished.seq) == ([*SELECTED, "late"], 10)


def test_v1_checkpoint_restores_finished_job_and_partial_message():
    state_records, input_records = read_golden_msgpack("checkpoint-v1-finished.msgpack")
    *processed_records, last_chunk = input_records
    log = InMemoryLog(state_records, processed_records)
    log.append_record(*last_chunk)
    log.commit_transaction()
    assert log.statuses["done"].finished_event.features == [*SELECTED, "late"]
    assert streamsel.fold(log.get_job_events("cut")) == ["size"]


def test_v2_checkpoint_restores_partial_message_buffered_messages_and_producers():
    state_records, input_records = read_golden_msgpack("checkpoint-v2.msgpack")
    *processed_records, last_chunk = input_records
    log = InMemoryLog(state_records, processed_records)
    log.append_record(*last_chunk)
    log.append_record(*processed_records[1])  # A retry.
    log.send_messages("waiting", make_target_message(Y))
    log.send_messages("job", FinishMessage())
    assert streamsel.fold(log.get_job_events("cut")) == ["size"]
    assert streamsel.fold(log.get_job_events("waiting")) == ["flag", "size"]
    assert "input_rejected" not in [event.type for event in log.get_job_events("job")]
    assert log.statuses["job"].features == [*SELECTED, "late"]
    assert log.statuses["job"].producers == ["maker"]


def test_v2_checkpoint_with_open_groups_resumes_with_same_decisions(
    open_groups_log, open_groups_expected
):
    engine_state = open_groups_log.read_checkpoints().get_job_state("job").engine
    features = [feature.name for feature in engine_state.get_selected_features()]
    assert features == open_groups_expected["features_before"]
    open_groups_log.send_messages("job", FinishMessage())
    assert_decisions_match(open_groups_log.events, open_groups_expected["checkpoint_events"])


@pytest.mark.parametrize(
    "record_key", [b'["job",null,0]', b"[null,null,0]"], ids=["job_state", "partition_offsets"]
)
def test_v2_checkpoint_with_open_groups_reencodes_with_all_json_keys(open_groups_log, record_key):
    golden_records = dict(open_groups_log.state_records)
    open_groups_log.partition.measure_coverage("job")  # Marks the job as changed.
    new_records = dict(open_groups_log.partition.create_commit().state_records)
    key_paths = list_key_paths(parse_envelope_content(new_records[record_key]))
    golden_paths = list_key_paths(parse_envelope_content(golden_records[record_key]))
    # The candidates of open groups move to the reservoir, and no rule uses the counter `changes`.
    missing_paths = {path for path in golden_paths if "shortlist" not in path[:-1]} - set(key_paths)
    assert missing_paths <= {("engine", "changes")}


def test_v1_status_reencodes_with_same_options():
    """Release 0.2.0 rejects a status whose options have an unknown key."""
    data = read_golden_bytes("status-v1.json")
    status = msgspec.json.decode(data, type=streamsel.JobStatus)
    assert json.loads(encode_status(status))["options"] == json.loads(data)["options"]
    assert msgspec.json.decode(encode_status(status), type=streamsel.JobStatus) == status


@pytest.mark.parametrize("model", ["auto", "additive"])
def test_target_message_has_model_key_only_if_it_is_not_default(model):
    message = make_target_message(Y, model=model)
    data = encode_message(message)
    released_keys = json.loads(read_golden_bytes("status-v1.json"))["options"]["selection"].keys()
    new_keys = parse_envelope_content(data)["options"]["selection"].keys() - released_keys
    assert new_keys == (set() if model == "auto" else {"model"})
    assert decode_message(data)[0].options == message.options


@pytest.mark.parametrize(("model", "error_count"), [("auto", 0), ("additive", 1)])
def test_resent_target_matches_released_options_with_default_model(model, error_count):
    log = InMemoryLog(read_golden_msgpack("checkpoint-v1.msgpack"))
    log.send_messages("job", make_target_message(Y, coverage=None, model=model))
    assert len(log.get_errors()) == error_count
