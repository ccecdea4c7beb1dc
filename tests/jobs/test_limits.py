"""Input that exceeds a limit is rejected with its cause and offset, before it uses memory."""

import json
import resource
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamsel.data.batch import Batch
from streamsel.data.blocks import Block, Columns
from streamsel.protocol import limits
from streamsel.protocol.messages import FinishMessage
from streamsel.protocol.producer_sequence import ProducerMetadata
from tests.support.in_memory_log import InMemoryLog, encode_records, make_target_message

Y = [0, 1] * 32
TARGET_MESSAGE = make_target_message(Y)


def encode_chunk(payload, index=0, count=1, message_id=b"id"):
    return b"SSCH" + struct.pack("<I16sII", 1, message_id, index, count) + payload


def encode_raw_record(content, blocks, body=b"", declared_header_size=None):
    header = json.dumps({"content": content, "blocks": blocks}).encode()
    header += b" " * (-len(header) % 8)
    prefix = b"SSMS" + struct.pack("<IQ", 1, declared_header_size or len(header))
    return encode_chunk(prefix + header + body)


def make_open_batch(names, groups=("g",), sizes=None):
    """Return a batch of all-zero columns that leaves its groups open."""
    block = Block("bits", np.zeros((len(names), 1), np.uint64), len(Y))
    return Batch(Columns(names, [block]), groups, sizes or [len(names)], ["add"] * len(groups))


def set_limit(monkeypatch, name, maximum):
    monkeypatch.setattr(limits, name, replace(getattr(limits, name), maximum=maximum))


def iter_oversized_inputs():
    """Yield the expected error text, and record values that exceed an unpatched limit."""
    row_count = limits.MAX_ROWS.maximum + 64
    block = {"type": "bits", "columns": 1, "rows": row_count}
    yield (
        "50,000,064 exceeds MAX_ROWS=50,000,000",
        [encode_raw_record({"type": "target"}, [block], bytes(row_count // 8))],
    )
    yield "truncated", [encode_raw_record({"type": "target"}, [block | {"rows": 1 << 39}])]
    yield (
        "exceeds MAX_HEADER_BYTES=",
        [encode_raw_record({"type": "finish"}, [], declared_header_size=1 << 40)],
    )
    yield (
        "exceeds MAX_MESSAGE_BYTES=",
        [encode_chunk(bytes(700_000), index, 2000) for index in range(3)],
    )
    yield "limit is 400", encode_records(make_open_batch(["x" * 401]))
    names = [f"x{index}" for index in range(limits.MAX_OPEN_COLUMNS.maximum + 1)]
    yield "1,000,001 exceeds MAX_OPEN_COLUMNS=", encode_records(make_open_batch(names))
    names = names[: limits.MAX_OPEN_GROUPS.maximum + 1]
    yield (
        "Open group count 10,001 exceeds MAX_OPEN_GROUPS=10,000. Call end_group().",
        encode_records(make_open_batch(names, groups=names, sizes=[1] * len(names))),
    )
    message_count = limits.MAX_PARTIAL_MESSAGES.maximum + 1
    yield (
        "1,001 exceeds MAX_PARTIAL_MESSAGES=",
        [encode_chunk(b"x", 0, 2, b"%d" % index) for index in range(message_count)],
    )


def check_oversized_inputs():
    for expected_error, values in iter_oversized_inputs():
        log = InMemoryLog()
        log.send_messages("job", TARGET_MESSAGE)
        for value in values:
            log.append_record(b"job", value)
        log.commit_transaction()
        (event,) = log.events
        assert expected_error in event.error, event.error
        assert event.offset in (1, len(values))


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA bounds mmap only on Linux")
def test_oversized_input_is_rejected_within_one_gib_of_memory():
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    code = "from tests.jobs.test_limits import check_oversized_inputs; check_oversized_inputs()"
    subprocess.run(
        [sys.executable, "-c", code],
        preexec_fn=limit_memory,
        check=True,
        cwd=Path(__file__).parents[2],
        env={"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def test_each_limit_reports_the_name_of_its_constant():
    names = {
        name: value.name for name, value in vars(limits).items() if isinstance(value, limits.Limit)
    }
    assert names
    assert list(names) == list(names.values())


@pytest.mark.parametrize(
    ("limit_name", "maximum", "job_messages", "expected_count"),
    [
        ("MAX_RUNNING_JOBS", 1, [("a", TARGET_MESSAGE), ("b", TARGET_MESSAGE)], "job count 2 "),
        (
            "MAX_STORED_JOBS",
            1,
            [("a", TARGET_MESSAGE), ("a", FinishMessage()), ("b", TARGET_MESSAGE)],
            "job count 2 ",
        ),
        (
            "MAX_WAITING_JOBS",
            1,
            [("a", make_open_batch(["x"])), ("b", make_open_batch(["x"]))],
            "job count 2 ",
        ),
        (
            "MAX_BUFFERED_MESSAGES",
            1,
            [("a", make_open_batch(["x"])), ("a", make_open_batch(["y"]))],
            "message count 2 ",
        ),
        (
            "MAX_BUFFERED_BYTES",
            300,
            [("a", make_open_batch(["x"])), ("b", make_open_batch(["x"]))],
            "byte count ",
        ),
        (
            "MAX_RETAINED_CELLS",
            64,
            [("a", TARGET_MESSAGE), ("a", make_open_batch(["x"])), ("a", make_open_batch(["y"]))],
            "cell count 128 ",
        ),
    ],
)
def test_message_exceeding_limit_is_rejected(
    monkeypatch, limit_name, maximum, job_messages, expected_count
):
    set_limit(monkeypatch, limit_name, maximum)
    log = InMemoryLog()
    for job, message in job_messages:
        log.send_messages(job, message)
    (error,) = log.get_errors()
    assert expected_count in error
    assert f"exceeds {limit_name}={maximum}." in error
    assert log.events[-1].offset == len(job_messages) - 1


@pytest.mark.parametrize("limit_name", ["MAX_PENDING_CHUNKS", "MAX_PENDING_CHUNK_BYTES"])
def test_chunk_exceeding_limit_rejects_its_message_once(monkeypatch, limit_name):
    set_limit(monkeypatch, limit_name, 2)
    log = InMemoryLog()
    for index in range(5):
        log.append_record(b"job", encode_chunk(b"x", index, 9))
    log.commit_transaction()
    (event,) = log.events
    assert event.offset == 2
    assert f"3 exceeds {limit_name}=2." in event.error


def test_producer_exceeding_limit_is_rejected(monkeypatch):
    set_limit(monkeypatch, "MAX_PRODUCERS", 1)
    log = InMemoryLog()
    for name in "ab":
        metadata = ProducerMetadata(producer=name)
        log.send_messages(
            "job", TARGET_MESSAGE, make_open_batch([name]), producer_metadata=metadata
        )
    (error,) = log.get_errors()
    assert "2 exceeds MAX_PRODUCERS=1." in error


def test_unknown_job_limit_does_not_block_valid_jobs(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNKNOWN_JOBS", 3)
    log = InMemoryLog()
    for index in range(50):
        log.append_record(b"invalid%d" % index, b"")
    log.send_messages("job", TARGET_MESSAGE)
    assert len(log.get_errors()) == 50
    assert len(log.statuses) == 3 + 2  # The unknown jobs, the placeholder job and "job".
    assert "'invalid49'" in log.get_errors()[-1]
    assert log.statuses["job"].phase == "running"


def test_rejection_events_per_message_are_bounded():
    log = InMemoryLog()
    invalid_segments = [Batch.create_close_batch(f"g{index}") for index in range(5000)]
    log.send_messages("job", TARGET_MESSAGE, Batch.concatenate_batches(invalid_segments))
    assert log.get_errors()[100:] == [
        "4,900 more segments of this message were rejected, beyond MAX_REJECTION_EVENTS=100."
    ]
