"""Mutation fuzzing of the records on `streamsel.features`."""

from collections.abc import Iterator

import numpy as np

from harness.datasets import make_row_metadata
from streamsel.data.batch import Batch
from streamsel.data.row_metadata import RowMetadata
from streamsel.data.table import convert_column
from streamsel.options import JobOptions
from streamsel.protocol import chunks, messages
from streamsel.protocol.producer_sequence import ProducerMetadata

_N_ROWS = 100
_RECORDS_PER_JOB = 50
_RECORDS_BEFORE_TARGET = 5  # These reach a job that has no target yet.
_TRUNCATION_PERIOD = 10
_MUTABLE_PREFIX_BYTES = 500  # Concentrates the mutations on the headers.


def generate_mutated_records(count: int, seed: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield (key, value) for `count` mutated records, and each job's valid target and finish."""
    rng = np.random.default_rng(seed)
    target_bodies, other_bodies = _encode_valid_messages(rng)
    bodies = [*target_bodies, *other_bodies]
    finish_body = messages.encode_message(messages.FinishMessage())

    for record_index in range(count):
        job_index, index_in_job = divmod(record_index, _RECORDS_PER_JOB)
        key = f"garbage-{seed}-{job_index}".encode()
        if index_in_job == _RECORDS_BEFORE_TARGET:
            yield key, _encode_record(rng, target_bodies[job_index % len(target_bodies)])
        value = _mutate_bytes(rng, _encode_record(rng, bodies[rng.integers(len(bodies))]))
        if record_index % _TRUNCATION_PERIOD == 0:
            value = value[: rng.integers(len(value))]
        yield key, value
        if index_in_job == _RECORDS_PER_JOB - 1:
            yield key, _encode_record(rng, finish_body)


def _encode_valid_messages(rng: np.random.Generator) -> tuple[list[bytes], list[bytes]]:
    """Return the seed corpus: a target message of each version, and the other messages of a job."""
    y = rng.integers(2, size=_N_ROWS)
    columns = {
        "bits": y ^ (rng.random(_N_ROWS) < 0.2),
        "floats": np.where(rng.random(_N_ROWS) < 0.1, np.nan, y + rng.normal(size=_N_ROWS)),
        "small": rng.integers(-9, 9, _N_ROWS, np.int8),
        "labels": np.array(list("abc"))[y + rng.integers(2, size=_N_ROWS)],
    }
    target_messages = [
        messages.TargetMessage(
            convert_column(y, "y"), JobOptions(), RowMetadata.from_arguments(_N_ROWS, **arguments)
        )
        for arguments in ({}, make_row_metadata(rng, _N_ROWS))
    ]
    close_batch = Batch.create_close_batch("g")
    anonymous_messages = [
        messages.HeartbeatMessage(["g"]),
        *(
            Batch.from_feature(name, values, group)
            for name, values in columns.items()
            for group in ("g", None)
        ),
        Batch.from_group("h", columns),
        Batch.from_group("p", columns, "pin"),
        close_batch,
    ]
    return list(map(messages.encode_message, target_messages)), [
        *map(messages.encode_message, anonymous_messages),
        messages.encode_message(close_batch, ProducerMetadata(producer="p", sent=1)),
        messages.encode_message(messages.DeleteMessage()),
    ]


def _encode_record(rng: np.random.Generator, body: bytes) -> bytes:
    """Wrap a message that fits in one chunk in a record with a random message id."""
    return bytes(next(chunks.split_message(body, rng.bytes(16))))


def _mutate_bytes(rng: np.random.Generator, value: bytes) -> bytes:
    """Overwrite one or two bytes. Half become ASCII digits, which keep JSON numbers parseable."""
    mutated = bytearray(value)
    for index in rng.integers(min(len(value), _MUTABLE_PREFIX_BYTES), size=rng.integers(1, 3)):
        mutated[index] = rng.choice([rng.integers(256), rng.integers(ord("0"), ord("9") + 1)])
    return bytes(mutated)
