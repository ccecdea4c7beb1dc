"""The keys of checkpoint records, and of the columns that a checkpoint stores.

| Column key     | Entry                                                                    |
|----------------|--------------------------------------------------------------------------|
| 0 or more      | The feature with this stream index.                                      |
| -1             | The target (`TARGET_KEY`).                                               |
| -2 - `offset`  | The buffered message whose last record has `offset`, as a uint8 column.  |
| -2**62 or less | Another value per row, such as the row metadata (`ROW_FIELD_KEYS`).      |
| None           | The job's `JobState`; if the job is also None, the `PartitionOffsets`.   |

A column is written once, so its values must not change while a job refers to its key.
"""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamsel.data.blocks import Block
from streamsel.errors import FormatError
from streamsel.gfsfs.state import TARGET_KEY
from streamsel.protocol.envelope import Buffer

METADATA_KEY = None
"""The column key of the entry that is not a column: a `JobState` or the `PartitionOffsets`."""

_FIRST_BUFFERED_MESSAGE_KEY = TARGET_KEY - 1


class CheckpointKey(NamedTuple):
    """The key of a record on `streamsel.state`, which is stored as a JSON array."""

    job: str | None
    column_key: int | None
    part_index: int

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Parse a record key, or raise `FormatError`."""
        try:
            return msgspec.json.decode(data or b"", type=cls)
        except msgspec.DecodeError as error:
            raise FormatError(f"Record key {data!r:.100} is not a checkpoint key.") from error

    def to_bytes(self) -> bytes:
        """Return the record key."""
        return msgspec.json.encode(self)


def get_buffered_message_key(offset: int) -> int:
    """Return the column key of the buffered message whose last record has `offset`."""
    return _FIRST_BUFFERED_MESSAGE_KEY - offset


def wrap_buffered_message(data: Buffer) -> Block:
    """Return a view of an encoded message as a uint8 column with one row per byte."""
    return Block("numbers", np.frombuffer(data, np.uint8)[None], len(data))


def unwrap_buffered_message(column: Block) -> Buffer:
    """Invert `wrap_buffered_message`."""
    data: memoryview = column.values[0].data
    return data
