"""Selection from a complete table, and from columns that arrive over time."""

from collections import Counter
from collections.abc import ItemsView, Iterable, Sequence, Sized
from dataclasses import replace
from typing import Any, Self

from streamsel.api.inputs import InputConverter
from streamsel.data.batch import Batch, iter_batches
from streamsel.data.column_names import suggest_names
from streamsel.data.table import Table, is_dataframe, is_table, validate_row_counts
from streamsel.errors import DataError
from streamsel.gfsfs.decision_history import DecisionHistory
from streamsel.gfsfs.engine import Engine
from streamsel.gfsfs.events import Event, EventLog
from streamsel.gfsfs.selection import N_NEAR_MISSES, Selection
from streamsel.gfsfs.validation import validate_batch, validate_group_size
from streamsel.migration import PICKLE_VERSION, validate_pickle_version
from streamsel.options import Options, parse_options
from streamsel.protocol.snapshot import decode_snapshot, encode_snapshot
from streamsel.typing import ProgressCallback

_MAX_RECORDED_COLUMNS = 10_000  # Of an iterable, which can be endless.


def select(
    X: Any,
    y: Any,
    feature_groups: Iterable[object] | None = None,
    *,
    pinned: Iterable[str | int] = (),
    row_groups: Any = None,
    sample_weight: Any = None,
    test_rows: Any = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Selection:
    """Select from the columns of `X` in one pass, in column order.

    Parameters
    ----------
    X : array, sparse matrix or dataframe of shape (n_rows, n_columns), mapping, or iterable
        A mapping goes from names to columns. An iterable yields `(group, columns)` pairs, and is
        consumed only until coverage is reached. Its memory is bounded, so `explain` covers only
        its first 10,000 columns, the selected ones and the near misses.
    y : array-like of shape (n_rows,)
        Class labels or a numeric target. Rows where it is missing are ignored.
    feature_groups : iterable of length n_columns, default=None
        The group label of each column. With None, each column is its own group.
    pinned : iterable of str or int, default=()
        Names or indices of columns that are always selected. Other columns are selected only if
        they add information to them.
    row_groups : array-like of shape (n_rows,), default=None
        A label for the subject of each row, such as a customer id. Tests are cluster-robust, and
        folds keep a group on one side.
    sample_weight : array-like of shape (n_rows,), default=None
        The relative importance of each row. A row with a weight of 0 is ignored.
    test_rows : array-like of int, or of bool with shape (n_rows,), default=None
        Indices or a mask of rows that no decision uses. They give `Selection.test_score`.
    progress : callable, default=None
        Called with the name of the stage and its completed fraction.
    **options
        Fields of `Options`, such as `max_features`.

    Returns
    -------
    Selection

    Raises
    ------
    DataError
        If the input or an option is invalid.

    Examples
    --------
    The target equals column `a`, so `a` is selected and its copy is not:

    >>> a = [0, 1] * 20
    >>> select({"noise": [0, 0, 1, 1] * 10, "a": a, "copy": a}, a).features
    ['a']
    >>> select(((f"g{i}", {f"x{i}": a}) for i in range(10**9)), a, coverage=0.5).groups
    ['g0']
    """
    row_arguments = {
        "row_groups": row_groups,
        "sample_weight": sample_weight,
        "test_rows": test_rows,
    }
    if _is_group_iterable(X):
        if feature_groups is not None or list(pinned):
            raise DataError(
                "feature_groups and pinned require X to be a table, but X is an iterable of "
                "groups. Use an OnlineSelector."
            )
        return _select_from_groups(X, OnlineSelector(y, explain=True, **row_arguments, **options))
    engine, converter = _create_engine(
        y, row_arguments.values(), options, explain=True, has_unique_names=True
    )
    table, group_labels = converter.convert_table(X, feature_groups)
    engine.borrows_values = table.is_in_memory
    if engine.options.whole_groups and group_labels:
        group, size = Counter(group_labels).most_common(1)[0]
        validate_group_size(engine.options, group, size)
    pinned_indices = _resolve_pinned_indices(pinned, table.names)
    if pinned_indices:
        batch = converter.convert_pinned(table.take_columns(pinned_indices))
        validate_batch(engine, batch)
        engine.process_batch(batch)
    for batch in iter_batches(table, group_labels, excluded_indices=set(pinned_indices)):
        # The rest of `validate_batch` does not apply: a table's names are unique, each of its
        # groups closes once, and the limits on names are for state that is stored or sent.
        validate_row_counts(batch.columns, engine.target.source.n_rows)
        engine.process_batch(batch)
        if progress:
            progress("selecting", engine.columns_seen / len(table.names))
    engine.finish_stream()
    selection = engine.get_selection(engine.event_log.drain_events())
    return _restore_table_order(selection, table.names) if pinned_indices else selection


class OnlineSelector:
    """Selects from columns as they arrive. It stores the selection and a bounded reservoir.

    A call that raises `DataError` leaves the selector unchanged.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        Class labels or a numeric target. Rows where it is missing are ignored.
    row_groups, sample_weight, test_rows : array-like, default=None
        See `select`.
    explain : bool, default=False
        Record the decision on every column for `selection.explain`. Memory then grows with the
        number of columns.
    **options
        Fields of `Options`, such as `max_features`.

    Examples
    --------
    >>> selector = OnlineSelector([0, 1] * 20)
    >>> [event.type for event in selector.add_group("g", {"a": [0, 1] * 20})]
    ['feature_selected', 'group_selected']
    """

    def __init__(
        self,
        y: Any,
        *,
        row_groups: Any = None,
        sample_weight: Any = None,
        test_rows: Any = None,
        explain: bool = False,
        **options: Any,
    ) -> None:
        self._engine, self._converter = _create_engine(
            y,
            (row_groups, sample_weight, test_rows),
            options,
            explain=explain,
            has_unique_names=False,
        )
        self._events: list[Event] = []

    @classmethod
    def restore(cls, data: bytes) -> Self:
        """Create a selector that continues exactly where a snapshot was taken.

        Parameters
        ----------
        data : bytes
            The result of `snapshot`.

        Raises
        ------
        FormatError
            If `data` is corrupt or has a newer format version.
        """
        selector = cls.__new__(cls)
        selector._engine, selector._events = decode_snapshot(data)
        selector._converter = InputConverter()
        return selector

    def snapshot(self) -> bytes:
        """Serialize the state, open groups included, for `restore`."""
        return encode_snapshot(self._engine, self._events)

    @property
    def selection(self) -> Selection:
        """The selection among the groups that have closed."""
        return self._engine.get_selection(list(self._events))

    @property
    def coverage_reached(self) -> bool:
        """Whether the selection is final, so that further columns are ignored."""
        return self._engine.coverage_reached

    def add_group(self, group: str, columns: Any) -> list[Event]:
        """Add a whole group and close it.

        Parameters
        ----------
        group : str
            The group's name.
        columns : mapping from names to columns, dataframe, or array of shape (n_rows, n_columns)

        Returns
        -------
        list of Event
            The events that the call caused.
        """
        return self._process_batch(self._converter.convert_group(group, columns))

    def add_feature(self, name: str, values: Any, group: str | None = None) -> list[Event]:
        """Add one column.

        Parameters
        ----------
        name : str
            It must differ from the names in the selection and in open groups.
        values : array-like of shape (n_rows,)
        group : str or None, default=None
            A group that stays open until `end_group`. With None, the column is its own group, which
            closes immediately.

        Returns
        -------
        list of Event
            The events that the call caused.
        """
        return self._process_batch(self._converter.convert_feature(name, values, group))

    def add_table(self, X: Any, feature_groups: Iterable[object] | None = None) -> list[Event]:
        """Add many whole groups in one call, which is much faster than a call per group.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
        feature_groups : iterable of length n_columns, default=None
            The group label of each column. The columns of a group must be adjacent. With None, each
            column is its own group.

        Returns
        -------
        list of Event
            The events that the call caused.
        """
        table, group_labels = self._converter.convert_table(X, feature_groups)
        if not table.names:
            return []
        (batch,) = iter_batches(Table(table.read_all_columns()), group_labels)
        if group_labels and len(set(batch.groups)) < len(batch):
            group = Counter(batch.groups).most_common(1)[0][0]
            raise DataError(
                f"The columns of group {group!r} are not adjacent in feature_groups. "
                "Sort the columns by group, or use add_feature."
            )
        return self._process_batch(batch)

    def end_group(self, group: str) -> list[Event]:
        """Close a group and decide on its columns.

        Parameters
        ----------
        group : str
            A group that `add_feature` opened.

        Returns
        -------
        list of Event
            The events that the call caused.
        """
        return self._process_batch(Batch.create_close_batch(group))

    def pin(self, columns: Any) -> list[Event]:
        """Select columns permanently. Others are selected only if they add information to them.

        Parameters
        ----------
        columns : mapping from names to columns, dataframe, or array of shape (n_rows, n_columns)

        Returns
        -------
        list of Event
            The events that the call caused.
        """
        return self._process_batch(self._converter.convert_pinned(columns))

    def finish(self) -> list[Event]:
        """Close the open groups and make the last refit, after which `selection` equals `select`'s.

        More columns can still be added, and `finish` called again.

        Returns
        -------
        list of Event
            The events that the call caused.
        """
        self._engine.finish_stream()
        return self._drain_events()

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": PICKLE_VERSION,
            "snapshot": self.snapshot(),
            "decision_history": self._engine.decision_log.get_history().get_state(),
            "target_index": self._converter.target_index,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_pickle_version(state["version"])
        self._engine, self._events = decode_snapshot(state["snapshot"])
        self._engine.decision_log.load_entries(
            DecisionHistory.from_state(state["decision_history"])
        )
        target_index = state["target_index"]
        self._converter = InputConverter(None if target_index is None else target_index.to_series())

    def _process_batch(self, batch: Batch) -> list[Event]:
        validate_batch(self._engine, batch)
        self._engine.process_batch(batch)
        return self._drain_events()

    def _drain_events(self) -> list[Event]:
        events = self._engine.event_log.drain_events()
        self._events += events
        return events


def _create_engine(
    y: Any,
    row_arguments: Iterable[Any],
    option_values: dict[str, Any],
    *,
    explain: bool,
    has_unique_names: bool,
) -> tuple[Engine, InputConverter]:
    options = parse_options(option_values, Options)
    target, converter = InputConverter.convert_target(y, options.task, *row_arguments)
    return Engine(
        target, options, EventLog(), explain=explain, has_unique_names=has_unique_names
    ), converter


def _is_group_iterable(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], tuple) and len(X[0]) == 2 and is_table(X[0][1])
    is_array = isinstance(X, Sized) or hasattr(X, "shape") or is_dataframe(X)
    return isinstance(X, ItemsView) or (isinstance(X, Iterable) and not is_array)


def _select_from_groups(groups: Iterable[Any], selector: OnlineSelector) -> Selection:
    engine = selector._engine
    # At most `max_features` of the most significant columns are selected, and so not near misses.
    n_most_significant = engine.options.max_features + N_NEAR_MISSES
    engine.decision_log.limit_columns(_MAX_RECORDED_COLUMNS, n_most_significant)
    for index, item in enumerate(groups):
        if is_table(item):
            selector.add_group(f"group{index}", item)
        elif not isinstance(item, tuple) or len(item) != 2:
            raise DataError(f"X must yield (group, columns) pairs, not a {type(item).__name__}.")
        elif is_table(item[1]):
            selector.add_group(*item)
        else:
            selector.add_feature(*item)
        if selector.coverage_reached:
            break
    selector.finish()
    return selector.selection


def _resolve_pinned_indices(pinned: Iterable[str | int], names: Sequence[str]) -> list[int]:
    indices = set()
    for key in [pinned] if isinstance(pinned, str) else pinned:
        if key not in (names if isinstance(key, str) else range(len(names))):
            suggestion = suggest_names(str(key), names)
            raise DataError(f"Cannot pin {key!r}: X has no such column. {suggestion}")
        indices.add(names.index(key) if isinstance(key, str) else int(key))
    return sorted(indices)


def _restore_table_order(selection: Selection, names: Sequence[str]) -> Selection:
    """Convert stream indices, in which pinned columns come first, to table indices."""
    positions = {name: position for position, name in enumerate(selection.features)}
    indices = [index for index, name in enumerate(names) if name in positions]
    order = [positions[names[index]] for index in indices]
    return replace(
        selection,
        features=[names[index] for index in indices],
        suspected_leaks=[names[i] for i in indices if names[i] in selection.suspected_leaks],
        indices=indices,
        bits=[selection.bits[position] for position in order],
        conditional_bits=[selection.conditional_bits[position] for position in order],
    )
