"""The input of the engine: consecutive columns of the stream, with their groups."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress, count
from operator import ne, sub
from typing import Any, Literal

from streamsel.data.blocks import Columns
from streamsel.data.table import Table, convert_column
from streamsel.errors import DataError

type Action = Literal["add", "close", "pin"]

MAX_NAME_LENGTH = 400
PINNED_GROUP = "pinned"


@dataclass(eq=False)
class Batch:
    """Columns divided into segments. A segment is a run of consecutive columns of one group.

    The length of a batch is its number of segments.

    Attributes
    ----------
    columns : Columns
    groups : sequence of str
        The group of each segment.
    sizes : sequence of int
        The column count of each segment, which may be 0.
    actions : sequence of {"add", "close", "pin"}
        "add" leaves the segment's group open, "close" ends it, and "pin" selects the columns
        permanently.
    """

    columns: Columns
    groups: Sequence[str]
    sizes: Sequence[int]
    actions: Sequence[Action]

    def __len__(self) -> int:
        return len(self.groups)

    @classmethod
    def from_group(cls, group: object, columns: Any, action: Action = "close") -> Batch:
        """Create a one-segment batch from a mapping, a dataframe or a matrix."""
        table = Table(columns, prefix=f"{group}_")
        if not table.names:
            raise DataError(f"Group {str(group)!r} has no columns. Pass at least one.")
        return cls(table.read_all_columns(), [str(group)], [len(table.names)], [action])

    @classmethod
    def from_feature(cls, name: object, values: Any, group: object) -> Batch:
        """Create a one-column batch. If `group` is None, the column is a closed group `name`."""
        columns = Columns([str(name)], [convert_column(values, f"Feature {str(name)!r}")])
        if group is None:
            return cls(columns, [str(name)], [1], ["close"])
        return cls(columns, [str(group)], [1], ["add"])

    @classmethod
    def create_close_batch(cls, group: object) -> Batch:
        """Create the batch without columns that closes an open group."""
        return cls(Columns([], []), [str(group)], [0], ["close"])

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Batch]) -> Batch:
        """Concatenate the segments of several batches, without copying column values."""
        return cls(
            Columns.concatenate_columns([batch.columns for batch in batches]),
            [group for batch in batches for group in batch.groups],
            [size for batch in batches for size in batch.sizes],
            [action for batch in batches for action in batch.actions],
        )

    @cached_property
    def segment_offsets(self) -> Sequence[int]:
        """The index of each segment's first column, followed by the column count."""
        if len(self.columns) == len(self.sizes) == self.sizes.count(1):
            return range(len(self.sizes) + 1)
        return list(accumulate(self.sizes, initial=0))

    def slice_segments(self, start: int, stop: int) -> Batch:
        """Return the segments `start:stop`."""
        if (start, stop) == (0, len(self)):
            return self
        offsets, segments = self.segment_offsets, slice(start, stop)
        columns = self.columns.slice_columns(offsets[start], offsets[stop])
        return Batch(columns, self.groups[segments], self.sizes[segments], self.actions[segments])

    def slice_columns(self, start: int, stop: int) -> Batch:
        """Return the columns `start:stop`. A segment that continues past `stop` gets "add"."""
        offsets = self.segment_offsets
        segments = slice(bisect_right(offsets, start) - 1, bisect_left(offsets, stop))
        sizes, actions = list(self.sizes[segments]), list(self.actions[segments])
        sizes[0] -= start - offsets[segments.start]
        if n_truncated := offsets[segments.stop] - stop:
            sizes[-1], actions[-1] = sizes[-1] - n_truncated, "add"
        return Batch(self.columns.slice_columns(start, stop), self.groups[segments], sizes, actions)

    def validate_names(self) -> None:
        """Raise `DataError` if a group or column name is too long or has no UTF-8 encoding."""
        for names in (self.groups, self.columns.names):
            longest = max(names, key=len, default="")
            if len(longest) > MAX_NAME_LENGTH:
                raise DataError(
                    f"The name {longest[:40]!r}... has {len(longest):,} characters. "
                    f"The limit is {MAX_NAME_LENGTH:,}. Use a shorter name."
                )
            try:
                "".join(names).encode()
            except UnicodeEncodeError as error:
                raise DataError(
                    f"A name contains the surrogate {error.object[error.start]!r}, which is not "
                    "valid text. Use names that can be encoded as UTF-8."
                ) from error


def iter_batches(
    table: Table, labels: Sequence[str] | None, excluded_indices: Collection[int] = ()
) -> Iterator[Batch]:
    """Yield a table as one batch per chunk. Each group closes with its last column.

    Parameters
    ----------
    table : Table
    labels : sequence of str, or None
        The group of each column. With None, each column is a group with the column's name.
    excluded_indices : collection of int, default=()
        Columns to omit.
    """
    last_indices = dict(zip(labels or (), count()))
    if excluded_indices:
        last_indices = {
            label: index
            for index, label in enumerate(labels or ())
            if index not in excluded_indices
        }
    stop = 0
    for columns in table:
        start, stop = stop, stop + len(columns)
        indices: Sequence[int] = range(start, stop)
        if excluded_indices:
            indices = [index for index in indices if index not in excluded_indices]
            columns = columns.take_columns(index - start for index in indices)
        if labels is None:
            yield Batch(columns, columns.names, [1] * len(columns), ["close"] * len(columns))
            continue
        chunk_labels = [labels[i] for i in indices] if excluded_indices else labels[start:stop]
        # Run-length encoding, with iterators in C because a chunk can have millions of columns.
        is_segment_end = map(ne, chunk_labels, [*chunk_labels[1:], None], strict=False)
        segment_ends = list(compress(count(1), is_segment_end))
        sizes = list(map(sub, segment_ends, [0, *segment_ends], strict=False))
        groups = [chunk_labels[end - 1] for end in segment_ends]
        actions: list[Action] = [
            "close" if last_indices[group] == indices[end - 1] else "add"
            for group, end in zip(groups, segment_ends, strict=True)
        ]
        yield Batch(columns, groups, sizes, actions)
