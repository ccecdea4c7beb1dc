"""An inconsistent engine state raises `FormatError` in a snapshot and in a checkpoint."""

import json
import struct

import pytest

from harness.datasets import flip_bits, make_bernoulli
from streamsel import FormatError, OnlineSelector
from streamsel.data.batch import Batch
from tests.support.in_memory_log import InMemoryLog, make_target_message

NEGATIVE_INDEX_CANDIDATE = {
    "features": [{"index": -1, "name": "y", "group": "y"}],
    "bits": 0,
    "p_value": 1,
}

pytestmark = pytest.mark.parametrize(
    ("section", "field_name", "value", "message"),
    [
        ("selector", "members", [99], "index 99 of `members`"),
        ("selector", "fitted_members", [-1], "index -1 of `fitted_members`"),
        ("selector", "retained", [99], "index 99 of `retained`"),
        ("selector", "queues", [[[99, 1.0]]], "index 99 of `queues`"),
        ("selector", "queues", [[]] * 9, "more than 4 queues"),
        ("selector", "members", [0, 0], "duplicate index"),
        ("selector", "candidates", [{"features": [], "bits": 0, "p_value": 1}], "1 or 2 features"),
        ("selector", "candidates", [NEGATIVE_INDEX_CANDIDATE], "must be at least 0"),
        (None, "row_fields", ["test_rows", "test_rows"], "duplicate name"),
        (None, "row_fields", ["time"], "Invalid enum value 'time'"),
        ("schedule", "n_screened", 99, "n_screened <= columns_seen"),
        ("schedule", "last_refit", -1, "0 <= last_refit"),
    ],
)


def replace_engine_field(data, section, field_name, value):
    (header_size,) = struct.unpack_from("<Q", data, 8)
    header = json.loads(data[16 : 16 + header_size])
    engine = header["content"]["engine"]
    (engine[section] if section else engine)[field_name] = value
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    return data[:8] + struct.pack("<Q", len(encoded)) + encoded + data[16 + header_size :]


def test_inconsistent_snapshot_is_rejected(rng, section, field_name, value, message):
    x = make_bernoulli(rng, 300)
    selector = OnlineSelector(flip_bits(rng, x, 0.1))
    selector.add_feature("x", x)
    with pytest.raises(FormatError, match=f"snapshot is corrupt: .*{message}"):
        OnlineSelector.restore(
            replace_engine_field(selector.snapshot(), section, field_name, value)
        )


def test_inconsistent_checkpoint_is_rejected(rng, section, field_name, value, message):
    x, log, key = make_bernoulli(rng, 300), InMemoryLog(), b'["job",null,0]'
    target_message = make_target_message(flip_bits(rng, x, 0.1))
    log.send_messages("job", target_message, Batch.from_feature("x", x, None))
    data = replace_engine_field(log.get_compacted_state()[key], section, field_name, value)
    with pytest.raises(FormatError, match=f"checkpoint is corrupt: .*{message}"):
        InMemoryLog([*log.state_records, (key, data)])
