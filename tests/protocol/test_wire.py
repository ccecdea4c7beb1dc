import json
import struct

import numpy as np
import pytest

from harness.datasets import make_bernoulli, make_row_metadata
from streamsel import DataError, FormatError
from streamsel.data.batch import Batch
from streamsel.protocol import chunks, messages
from tests.support.in_memory_log import encode_records, make_target_message


@pytest.fixture
def assembler():
    return chunks.ChunkAssembler()


def add_chunk(assembler, value, ignore_retries=True):
    """Return the decoded_message message that the chunk completes, or None."""
    assembled = assembler.add_record("job", chunks.Record(0, 0, b"job", value))
    if assembled is None:
        return None
    assembler.acknowledge_message(assembled, ignore_retries=ignore_retries)
    message, _ = messages.decode_message(assembled.data)
    return message


def make_binary_columns(rng, n_rows):
    dtypes = ("bool", "int64", "float64")
    return {f"b{dtype}": make_bernoulli(rng, n_rows).astype(dtype) for dtype in dtypes}


def test_message_built_from_documented_format_is_decoded(assembler):
    header = json.dumps(
        {
            "content": {
                "type": "columns",
                "names": ["flag", "size", "base"],
                "groups": ["g"],
                "sizes": [3],
                "actions": ["close"],
            },
            "blocks": [
                {"type": "bits", "columns": 1, "rows": 3},
                {"type": "float32", "columns": 1, "rows": 3},
                {"type": "labels", "columns": 1, "rows": 3, "levels": ["A", "C"]},
            ],
        }
    ).encode()
    header += b" " * (-len(header) % 8)
    body = struct.pack("<Q3f4x3i4x", 0b110, 0.5, 1.5, 2.5, 1, -1, 0)
    message = b"SSMS" + struct.pack("<IQ", 1, len(header)) + header + body
    record = b"SSCH" + struct.pack("<I16sII", 1, b"any sixteen byte", 0, 1) + message

    batch = add_chunk(assembler, record)

    values = [block.unpack_values()[0].tolist() for block in batch.columns.blocks]
    assert values == [[0, 1, 1], [0.5, 1.5, 2.5], [1, -1, 0]]
    assert (batch.columns.names, batch.groups) == (["flag", "size", "base"], ["g"])


def test_target_built_from_documented_format_is_decoded():
    header = json.dumps(
        {
            "content": {"type": "target", "row_fields": ["test_rows", "row_groups"]},
            "blocks": [
                {"type": "float32", "columns": 1, "rows": 4},
                {"type": "bits", "columns": 1, "rows": 4},
                {"type": "labels", "columns": 1, "rows": 4, "levels": ["A", "B", "C"]},
            ],
        }
    ).encode()
    header += b" " * (-len(header) % 8)
    body = struct.pack("<4fQ4i", 0.5, 1.5, 2.5, 3.5, 0b1000, 2, 0, 2, 1)

    message, _ = messages.decode_message(
        b"SSMS" + struct.pack("<IQ", 2, len(header)) + header + body
    )

    assert message.target.values.tolist() == [[0.5, 1.5, 2.5, 3.5]]
    assert message.row_metadata.row_groups.tolist() == [0, 1, 0, 2]
    assert message.row_metadata.test_rows.tolist() == [False, False, False, True]
    assert message.row_metadata.sample_weight is None


@pytest.mark.parametrize("name", ["row_groups", "sample_weight", "test_rows"])
def test_only_target_with_row_metadata_has_version_2(rng, name):
    y = make_bernoulli(rng, 100)
    job_messages = [
        make_target_message(y, **{name: make_row_metadata(rng, 100)[name]}),
        make_target_message(y),
        make_target_message(y, test_rows=[]),
        Batch.from_feature("x", y, None),
        messages.HeartbeatMessage(["g"]),
        messages.FinishMessage(),
        messages.DeleteMessage(),
    ]
    versions = [messages.encode_message(message)[4] for message in job_messages]
    assert versions == [2, 1, 1, 1, 1, 1, 1]


def test_binary_columns_are_bit_packed(rng):
    n_rows = 6400
    data = messages.encode_message(Batch.from_group("g", make_binary_columns(rng, n_rows)))
    assert len(data) < 3 * n_rows / 8 + 400


def test_column_values_round_trip(rng):
    n_rows = 6400
    columns = make_binary_columns(rng, n_rows) | {
        "binary_until_last_row": np.r_[np.zeros(n_rows - 1), 2],
        "missing_last_row": np.r_[np.ones(n_rows - 1), np.nan],
        "signed": -make_bernoulli(rng, n_rows).astype(np.int8),
        "max_uint64": np.full(n_rows, 2**64 - 1, np.uint64),
    }
    batch, _ = messages.decode_message(messages.encode_message(Batch.from_group("g", columns)))
    for index, expected in enumerate(columns.values()):
        np.testing.assert_array_equal(batch.columns.get_column(index).unpack_values()[0], expected)


def test_interleaved_and_duplicated_chunks_are_reassembled(rng, assembler):
    columns = [rng.normal(size=250_000) for _ in range(2)]
    first, second = (encode_records(Batch.from_feature("x", values, None)) for values in columns)
    assert len(first) == 3
    assert max(map(len, first)) < 1_000_000
    values = [first[0], second[0], first[1], first[1], second[1], second[2], first[2], first[2]]
    batches = [add_chunk(assembler, value) for value in values]
    decoded_message = [batch.columns.blocks[0].values[0] for batch in batches if batch is not None]
    np.testing.assert_array_equal(decoded_message, columns[::-1])
    assert assembler.get_partial_message_offsets() == []


@pytest.mark.parametrize("ignore_retries", [True, False])
def test_acknowledgement_controls_retry_deduplication(assembler, ignore_retries):
    (value,) = encode_records(messages.FinishMessage())
    assert add_chunk(assembler, value, ignore_retries) is not None
    assert (add_chunk(assembler, value) is None) == ignore_retries


def test_missing_chunk_raises_data_error(rng, assembler):
    values = encode_records(Batch.from_feature("x", rng.normal(size=250_000), None))
    add_chunk(assembler, values[0])
    with pytest.raises(DataError, match="Received chunk 3 of 3, but expected chunk 2"):
        add_chunk(assembler, values[2])


@pytest.mark.parametrize("version_offset", [4, 36], ids=["chunk", "message"])
def test_unsupported_version_is_named_in_format_error(assembler, version_offset):
    value = bytearray(encode_records(messages.FinishMessage())[0])
    value[version_offset] = 7
    with pytest.raises(FormatError, match="format version 7"):
        add_chunk(assembler, bytes(value))
