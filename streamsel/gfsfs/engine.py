"""GFSFS over a stream. Every interface uses this class, which has no I/O, clock or randomness.

The result depends on the order of the columns, but not on how they are split into batches. Each
column passes through these stages:

1. `screening` tests it against the target and against the residuals of the selection.
2. `multiple_testing` and `screened_batch` decide whether it is a candidate.
3. `selector` tests a candidate given the whole selection, and refits on the reservoir.
4. `announced_selection` emits the changes as events.
5. `coverage_estimator` decides whether to stop.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec

from streamsel import constants
from streamsel.data.batch import Batch
from streamsel.data.blocks import Block
from streamsel.data.target import Target
from streamsel.gfsfs.coverage_estimator import CoverageEstimator
from streamsel.gfsfs.decision_log import DecisionLog
from streamsel.gfsfs.events import Event, EventLog
from streamsel.gfsfs.holdout import score_test_rows
from streamsel.gfsfs.open_groups import OpenGroup
from streamsel.gfsfs.selection import Selection
from streamsel.gfsfs.state import ROW_FIELD_KEYS, TARGET_KEY, EngineState
from streamsel.gfsfs.updater import SelectionUpdater
from streamsel.options import Options
from streamsel.stats.prediction_scores import PredictionScore
from streamsel.stats.row_structure import INDEPENDENT_ROWS, RowStructure

# Limits on one call of `screen_columns`. The rest of a call is repeated when the residuals change.
_MIN_SCREENED_BYTES = 1 << 24
_MAX_SCREENED_BYTES = 1 << 27
_MAX_SCREENED_COLUMNS = 1 << 15


class Engine:
    """Buffers open groups, and passes the stream to a `SelectionUpdater` in bounded slices.

    Parameters
    ----------
    target : Target
    options : Options
    event_log : EventLog
        Receives the events.
    explain : bool, default=False
        Record the decision on every column.
    has_unique_names : bool, default=False
        Whether no name is ever used again, which saves a check.
    structure : RowStructure
        The dependence between rows that is already known.
    """

    def __init__(
        self,
        target: Target,
        options: Options,
        event_log: EventLog,
        *,
        explain: bool = False,
        has_unique_names: bool = False,
        structure: RowStructure = INDEPENDENT_ROWS,
    ) -> None:
        self.target = target
        self.options = options
        self.event_log = event_log
        self.decision_log = DecisionLog(enabled=explain)
        self.columns_seen = 0
        self.borrows_values = False
        """Whether the batches outlive the engine unchanged, so that no column need be copied."""
        self.open_groups: dict[str, OpenGroup] = {}
        """The groups whose columns are still arriving, oldest first."""
        self.open_column_names: set[str] = set()
        self._updater = SelectionUpdater(
            target, options, event_log, self.decision_log, self.open_groups.keys(), structure
        )
        self.announced = self._updater.announced
        self._has_unique_names = has_unique_names
        self._max_buffered_columns = max(
            constants.MAX_PAIR_TEST_GROUP_SIZE, options.max_features if options.whole_groups else 0
        )

    @classmethod
    def from_state(
        cls, state: EngineState, columns: Mapping[int, Block], event_log: EventLog
    ) -> Engine:
        """Resume from the result of `get_state`."""
        target = state.restore_target(columns)
        structure = state.restore_structure(columns, target)
        engine = cls(target, state.options, event_log, structure=structure)
        engine.columns_seen = state.columns_seen
        engine._updater.load_state(state, columns)
        for group in state.open_groups:
            engine.open_groups[group.name] = OpenGroup.from_state(group, columns)
            engine.open_column_names.update(group.names)
        return engine

    def get_state(self) -> tuple[EngineState, dict[int, Block]]:
        """Return the state, and the columns that it refers to by stream index."""
        groups = [group.get_state() for group in self.open_groups.values()]
        state, columns = self._updater.get_state(self.columns_seen, groups)
        row_blocks = self.target.row_metadata.to_blocks()
        state = msgspec.structs.replace(state, row_fields=list(row_blocks))
        columns[TARGET_KEY] = self.target.source
        columns |= {ROW_FIELD_KEYS[name]: block for name, block in row_blocks.items()}
        for group in self.open_groups.values():
            columns |= group.columns
        return state, columns

    @property
    def coverage_reached(self) -> bool:
        """Whether the selection is final, so that further columns are ignored."""
        return self._updater.coverage_reached

    @property
    def n_selected(self) -> int:
        """The number of selected columns."""
        return len(self.announced.features)

    @property
    def n_pinned(self) -> int:
        """The number of pinned columns."""
        return self._updater.selector.model.n_pinned

    @property
    def n_open_columns(self) -> int:
        """The number of columns in open groups."""
        return len(self.open_column_names)

    def get_selection(self, events: list[Event]) -> Selection:
        """Return the selection among the closed groups, with `events` as its history."""
        features, encoder = sorted(self.announced.features.values()), self._updater.encoder
        model = self._updater.selector.model
        positions = {encoded: position for position, encoded in enumerate(model.members)}
        leaks = {f for m in self.announced.members.values() if m.suspected_leak for f in m.features}
        bits, conditional_bits = {}, {}
        for encoded, member in self.announced.members.items():
            added_bits = member.conditional_bits
            if encoded in positions:
                added_bits = model.compute_conditional_bits(positions[encoded])
            for feature in member.features:
                bits[feature], conditional_bits[feature] = member.bits, added_bits
        row_dependence, effective_rows = self._updater.summarize_dependence()
        return Selection(
            features=[feature.name for feature in features],
            indices=[feature.index for feature in features],
            groups=list(dict.fromkeys(feature.group for feature in features)),
            bits=[max(0.0, bits.get(feature, 0.0)) for feature in features],
            conditional_bits=[conditional_bits.get(feature) for feature in features],
            task=self.target.task,
            columns_seen=self.columns_seen,
            training_rows=len(self.target.values),
            rows_without_target=self.target.n_missing,
            row_dependence=row_dependence,
            effective_rows=effective_rows,
            suspected_leaks=[feature.name for feature in features if feature in leaks],
            coverage_reached=self.coverage_reached,
            events=events,
            _coverage=CoverageEstimator(list(self.announced.members), encoder),
            _holdout_score=self._defer_holdout_score(),
            _decision_history=self.decision_log.get_history(),
        )

    def has_reserved_names(self, batch: Batch) -> bool:
        """Return whether `batch` uses the name or the closed group of an unselected candidate."""
        return bool(self._updater.find_name_conflicts(batch))

    def process_batch(self, batch: Batch) -> None:
        """Process a batch that has passed `validation.validate_batch`."""
        first_index, n_columns = self.columns_seen, len(batch.columns.names)
        self.decision_log.record_names(first_index, batch.columns.names)
        self.columns_seen += n_columns
        if not self._has_unique_names:
            self._updater.release_names(batch)
        # The runs of small closed groups between the other segments are screened together.
        offsets, start = batch.segment_offsets, 0
        for buffered in [*self._find_buffered_segments(batch), len(batch)]:
            while start <= buffered and start < len(batch) and not self.coverage_reached:
                stop = start + 1
                if stop < buffered:
                    n_columns = self._count_next_columns(batch, offsets[start])
                    stop = bisect_left(offsets, offsets[start] + n_columns, stop, buffered)
                stream_indices = range(first_index + offsets[start], first_index + offsets[stop])
                segments = batch.slice_segments(start, stop)
                if start != buffered:
                    self._updater.process_closed_groups(segments, stream_indices)
                elif batch.actions[start] == "pin":
                    self._updater.pin_columns(segments, stream_indices)
                else:
                    self._process_buffered_segment(segments, stream_indices)
                start = stop
        if self.coverage_reached:
            self.open_groups.clear()
            self.open_column_names.clear()
        if not self.borrows_values:
            self._updater.retain_values()

    def finish_stream(self) -> None:
        """Close all open groups, oldest first, and make the final refit."""
        for group in list(self.open_groups):
            self.process_batch(Batch.create_close_batch(group))
        self._updater.make_final_refit(self.columns_seen)

    def drop_group(self, group: str) -> int:
        """Discard an open group with its candidates, and return its number of columns."""
        names = self._remove_open_group(group).names
        self._updater.discard_group(group, self.columns_seen)
        return len(names)

    def _defer_holdout_score(self) -> Callable[[], PredictionScore | None] | None:
        """Return a function that scores the current selection on the test rows, if any."""
        if self.target.test_set is None:
            return None
        columns = dict(self.announced.whole_group_columns)
        for encoded in self.announced.members:
            encoded.copy_values()
            columns.update(zip(encoded.candidate.features, encoded.values, strict=True))
        blocks = [columns[feature] for feature in sorted(columns)]
        return partial(score_test_rows, blocks, self.target)

    def _remove_open_group(self, name: str) -> OpenGroup:
        group = self.open_groups.pop(name)
        self.open_column_names.difference_update(group.names)
        return group

    def _count_next_columns(self, batch: Batch, start: int) -> int:
        """Return how many columns to screen from `start` on. A slice ends at the next refit."""
        column_bytes = batch.columns.get_column(start).values.nbytes
        # The model changes less often as the stream grows, so longer slices waste no more.
        max_bytes = min(
            max(self._updater.n_screened * column_bytes // 4, _MIN_SCREENED_BYTES),
            _MAX_SCREENED_BYTES,
        )
        max_columns = min(_MAX_SCREENED_COLUMNS, 1 + max_bytes // column_bytes)
        return max(1, min(max_columns, self._updater.count_columns_until_refit()))

    def _find_buffered_segments(self, batch: Batch) -> list[int]:
        """Return the segments that are not a small group which starts and closes in the segment."""
        sizes, groups, max_size = set(batch.sizes), batch.groups, self._max_buffered_columns
        if (
            batch.actions.count("close") == len(groups)
            and not self.open_groups
            and 0 not in sizes
            and max(sizes, default=0) <= max_size
        ):
            return []
        unclosed = {
            group for group, action in zip(groups, batch.actions, strict=True) if action != "close"
        }
        return [
            segment
            for segment, (group, size) in enumerate(zip(groups, batch.sizes, strict=True))
            if not 0 < size <= max_size or group in unclosed or group in self.open_groups
        ]

    def _process_buffered_segment(self, batch: Batch, stream_indices: range) -> None:
        """Add one segment to its open group, and decide on the group if the segment closes it."""
        name, names = batch.groups[0], batch.columns.names
        if name not in self.open_groups:
            self.open_groups[name] = OpenGroup(name)
        group = self.open_groups[name]
        group.names.update(dict.fromkeys(names))
        self.open_column_names.update(names)
        if len(group.names) <= self._max_buffered_columns:
            group.buffer_columns(batch.columns, stream_indices)
        else:
            if group.buffered_features:
                self._process_open_columns(*group.drain_buffer())
            self._process_open_columns(batch, stream_indices)
        if batch.actions[0] == "close":
            self._remove_open_group(name)
            if group.buffered_features:
                self._updater.process_closed_groups(*group.drain_buffer(), stream_indices.stop)
            else:
                self._updater.close_large_group(name, stream_indices.stop)

    def _process_open_columns(self, batch: Batch, stream_indices: Sequence[int]) -> None:
        start = 0
        while start < len(stream_indices):
            stop = min(start + self._count_next_columns(batch, start), len(stream_indices))
            columns = batch.slice_columns(start, stop)
            self._updater.process_open_columns(columns, stream_indices[start:stop])
            start = stop
