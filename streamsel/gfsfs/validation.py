"""Validation of a batch against the state of an engine, before the engine processes it."""

from collections import Counter

from streamsel.data.batch import Batch
from streamsel.data.column_names import validate_unique_names
from streamsel.data.table import validate_row_counts
from streamsel.errors import DataError
from streamsel.gfsfs.engine import Engine
from streamsel.options import Options


def validate_batch(engine: Engine, batch: Batch) -> None:
    """Raise `DataError` unless `engine` can process `batch`.

    The segments must be independent: each is for a different group, and a pin comes alone.
    """
    batch.validate_names()
    validate_row_counts(batch.columns, engine.target.source.n_rows)
    validate_unique_names(batch.columns.names)
    announced, names = engine.announced, set(batch.columns.names)
    if conflicts := (names & engine.open_column_names) | (names & announced.features.keys()):
        raise DataError(
            f"A feature named {min(conflicts)!r} is already selected or in an open group. "
            "Give each column a unique name."
        )
    groups = set(batch.groups)
    if len(groups) < len(batch):
        group = Counter(batch.groups).most_common(1)[0][0]
        raise DataError(f"batch.groups contains {group!r} more than once. Split the batch.")
    if "pin" in batch.actions:
        _validate_pin(engine, batch)
    elif conflicts := groups & announced.groups:
        raise DataError(
            f"Group {min(conflicts)!r} was already closed and selected. Use a new group name."
        )
    if not engine.coverage_reached and (engine.options.whole_groups or 0 in batch.sizes):
        for group, size in zip(batch.groups, batch.sizes, strict=True):
            open_group = engine.open_groups.get(group)
            n_earlier_columns = len(open_group.names) if open_group else 0
            validate_group_size(engine.options, group, n_earlier_columns + size)


def validate_group_size(options: Options, group: str, size: int) -> None:
    """Raise `DataError` if `group` cannot have `size` columns."""
    if not size:
        raise DataError(f"Group {group!r} is not open. Add a column to it before ending it.")
    if options.whole_groups and size > options.max_features:
        raise DataError(
            f"Group {group!r} has {size:,} columns, so it cannot be selected whole with "
            f"max_features={options.max_features}. Increase max_features, or split the group."
        )


def _validate_pin(engine: Engine, batch: Batch) -> None:
    if len(batch) > 1:
        raise DataError("action='pin' is combined with other segments. Split the batch.")
    n_pinned = len(batch.columns) + engine.n_pinned
    if n_pinned > engine.options.max_features:
        raise DataError(
            f"{n_pinned:,} pinned columns exceed max_features={engine.options.max_features}, "
            "which includes them. Increase max_features."
        )
    if engine.coverage_reached:
        raise DataError("Coverage was reached, so the selection is final. Pin columns first.")
