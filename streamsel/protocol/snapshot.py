"""The serialized state of an `OnlineSelector`. See docs/wire-format.md."""

import msgspec

from streamsel.errors import DataError, FormatError
from streamsel.gfsfs.engine import Engine
from streamsel.gfsfs.events import Event, EventLog
from streamsel.gfsfs.state import TARGET_KEY, EngineState
from streamsel.protocol.envelope import Envelope
from streamsel.protocol.state_validation import validate_engine_state

_ENVELOPE = Envelope("snapshot", b"SSSN", 2)


class _Snapshot(msgspec.Struct, frozen=True):
    engine: EngineState
    events: list[Event]
    keys: list[int]


def encode_snapshot(engine: Engine, events: list[Event]) -> bytes:
    """Serialize an engine and its events."""
    state, columns = engine.get_state()
    keys = sorted(columns)
    blocks = [
        columns[key] if key == TARGET_KEY else columns[key].pack_binary_columns()[0] for key in keys
    ]
    return _ENVELOPE.encode_content(_Snapshot(state, events, keys), blocks)


def decode_snapshot(data: bytes) -> tuple[Engine, list[Event]]:
    """Invert `encode_snapshot`, or raise `FormatError`."""
    snapshot, blocks = _ENVELOPE.decode_content(data, _Snapshot)
    validate_engine_state(snapshot.engine, _ENVELOPE.name)
    has_single_columns = (
        len({(len(block), block.n_rows) for block in blocks}) == 1 == len(blocks[0])
    )
    if (
        not has_single_columns
        or len(blocks) != len(snapshot.keys)
        or set(snapshot.keys) != snapshot.engine.get_column_keys()
    ):
        raise FormatError("The snapshot is corrupt: its columns do not match its header.")
    columns = dict(zip(snapshot.keys, blocks, strict=True))
    try:
        event_log = EventLog(next_seq=len(snapshot.events))
        return Engine.from_state(snapshot.engine, columns, event_log), snapshot.events
    except DataError as error:
        raise FormatError(f"The snapshot is corrupt: {error}") from error
