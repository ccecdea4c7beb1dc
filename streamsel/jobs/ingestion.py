"""Passes the valid segments of a batch to an engine, within the limits on open groups."""

from collections.abc import Iterator
from typing import NamedTuple

from streamsel.data.batch import MAX_NAME_LENGTH, Batch
from streamsel.errors import DataError
from streamsel.gfsfs.engine import Engine
from streamsel.gfsfs.validation import validate_batch
from streamsel.protocol import limits


class RejectedSegment(NamedTuple):
    """The group of columns that were rejected, and the error message."""

    group: str
    error: str


def ingest_batch(engine: Engine, batch: Batch) -> Iterator[RejectedSegment]:
    """Process the valid segments and yield the invalid ones, all in stream order.

    Segments are processed only as the iterator advances, so that the caller's rejection events are
    interleaved correctly with the engine's events.
    """
    if len(batch) > 1 and engine.has_reserved_names(batch):
        # Whether such a name is free depends on what the earlier segments select.
        yield from _ingest_halves(engine, batch)
        return
    try:
        validate_batch(engine, batch)
        _check_open_group_limits(engine, batch)
    except DataError as error:
        error_message = str(error)
    else:
        engine.process_batch(batch)
        return
    if len(batch) > 1:
        # Bisection isolates the invalid segments and keeps the valid ones in large batches.
        yield from _ingest_halves(engine, batch)
        return
    deduplicated = drop_duplicate_columns(engine, batch)
    if duplicate_count := len(batch.columns) - len(deduplicated.columns):
        example_name = min(set(batch.columns.names) - set(deduplicated.columns.names))
        yield RejectedSegment(
            batch.groups[0],
            f"{duplicate_count:,} columns, such as {example_name!r}, are already in this open "
            "group. Their first values are kept.",
        )
        yield from ingest_batch(engine, deduplicated)
    else:
        yield RejectedSegment(batch.groups[0][:MAX_NAME_LENGTH], error_message)


def _ingest_halves(engine: Engine, batch: Batch) -> Iterator[RejectedSegment]:
    midpoint = len(batch) // 2
    yield from ingest_batch(engine, batch.slice_segments(0, midpoint))
    yield from ingest_batch(engine, batch.slice_segments(midpoint, len(batch)))


def drop_duplicate_columns(engine: Engine, segment: Batch) -> Batch:
    """Return a one-segment batch without the columns that its open group already has."""
    group = engine.open_groups.get(segment.groups[0])
    if group is None:
        return segment
    indices = [index for index, name in enumerate(segment.columns.names) if name not in group.names]
    columns = segment.columns.take_columns(indices)
    return Batch(columns, segment.groups, [len(indices)], segment.actions)


def _check_open_group_limits(engine: Engine, batch: Batch) -> None:
    if engine.coverage_reached or "add" not in batch.actions:
        return
    open_groups = engine.open_groups
    added_sizes = {
        group: size
        for group, size, action in zip(batch.groups, batch.sizes, batch.actions, strict=True)
        if action == "add"
    }
    added_column_count = sum(added_sizes.values())
    open_column_count = engine.n_open_columns + added_column_count
    limits.MAX_OPEN_GROUPS.check_value(len(open_groups) + len(added_sizes.keys() - open_groups))
    limits.MAX_OPEN_COLUMNS.check_value(open_column_count)
    n_rows = engine.target.source.n_rows
    # The retained columns are a subset of the open columns, so this bound usually avoids the sum.
    if open_column_count * n_rows > limits.MAX_RETAINED_CELLS.maximum:
        retained_count = sum(len(group.columns) for group in open_groups.values())
        limits.MAX_RETAINED_CELLS.check_value((retained_count + added_column_count) * n_rows)
