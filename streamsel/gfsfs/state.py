"""The stored state of an engine. Column values are stored separately, by stream index."""

from collections.abc import Mapping

import msgspec

from streamsel.data.blocks import Block
from streamsel.data.row_metadata import ROW_FIELDS, RowField, RowMetadata, number_by_first_row
from streamsel.data.target import Target
from streamsel.gfsfs.events import LeakReason
from streamsel.options import Options
from streamsel.stats.row_structure import RowStructure
from streamsel.typing import DependenceKind

TARGET_KEY = -1
# The keys between these and `TARGET_KEY` are those of a job's buffered messages.
ROW_FIELD_KEYS = {name: -(1 << 62) - index for index, name in enumerate(ROW_FIELDS)}


class Feature(msgspec.Struct, frozen=True, order=True):
    """A retained column. `index` is its position in the stream."""

    index: int
    name: str
    group: str


class Candidate(msgspec.Struct, frozen=True, kw_only=True):
    """A column that passed screening, or an interacting pair that is handled as a unit."""

    features: tuple[Feature, ...]
    bits: float
    p_value: float
    pinned: bool = False
    conditional_bits: float | None = None
    """For a selected one, the value in its `feature_selected` event."""
    is_linear: bool = False
    """Whether its values replaced its level scores, because they add more to the selection."""
    dependence: DependenceKind | None = None
    design_effect: float | None = None
    """By how much that dependence between rows inflates its marginal statistic."""
    suspected_leak: LeakReason | None = None
    """For a selected one, the value in its `feature_selected` event."""

    @property
    def name(self) -> str:
        """The name of its first column."""
        return self.features[0].name

    @property
    def group(self) -> str:
        """The group in which it arrived."""
        return self.features[0].group


class OpenGroupState(msgspec.Struct, frozen=True, kw_only=True):
    """A group whose columns are still arriving. `buffered_features` are not yet screened."""

    name: str
    names: list[str]
    buffered_features: list[Feature] = msgspec.field(name="waiting")
    candidates: list[Candidate] = msgspec.field(name="shortlist", default_factory=list)
    """Only in a state without a `selector`."""


class PValueHistogram(msgspec.Struct, frozen=True, kw_only=True):
    """For each p-value bin, the number of tests that could reach it, and the number that did."""

    n_testable: list[int] = msgspec.field(name="possible")
    n_significant: list[int] = msgspec.field(name="reached")


class QueueEntry(msgspec.Struct, frozen=True, array_like=True):
    """A candidate's stream index, and its score in one queue of the reservoir."""

    index: int
    score: float


class SelectorState(msgspec.Struct, frozen=True, kw_only=True):
    """The model and the reservoir. The lists of integers are stream indices of `candidates`."""

    candidates: list[Candidate]
    members: list[int]
    fitted_members: list[int]
    has_trees: bool
    retained: list[int]
    queues: list[list[QueueEntry]]


class RefitSchedule(msgspec.Struct, kw_only=True):
    """The number of screened columns, now and at the last refit, and whether that was final."""

    n_screened: int = 0
    last_refit: int = 0
    is_finished: bool = False


class DependenceCounts(msgspec.Struct, kw_only=True):
    """The marginal tests that were examined for dependent rows, and those that were corrected."""

    n_examined: int = 0
    by_kind: dict[DependenceKind, tuple[int, int]] = {}
    """The number of tests, and the sum of the scaled logarithms of their design effects."""


class DependenceState(msgspec.Struct, frozen=True, kw_only=True):
    """A `RowStructure`, and the counts from which a result reports the dependence."""

    counts: DependenceCounts = msgspec.field(default_factory=DependenceCounts)
    block_length: int = 0
    has_distinct_rows: bool = False
    """Whether the candidates of some refit have shown that whole rows do not repeat."""
    reviewed_members: list[int] | None = None
    """The stream indices of the members when the candidates last showed no further dependence."""
    n_detections: int = 0
    """How often groups of repeated rows were detected."""

    def copy(self) -> DependenceState:
        """Return the state with its own `counts`."""
        counts = msgspec.structs.replace(self.counts, by_kind=dict(self.counts.by_kind))
        return msgspec.structs.replace(self, counts=counts)

    @property
    def groups_key(self) -> int | None:
        """The column key of the groups. Each detection has its own, as a column never changes."""
        return min(ROW_FIELD_KEYS.values()) - self.n_detections if self.n_detections else None


class EngineState(msgspec.Struct, frozen=True, kw_only=True):
    """The state from which an engine resumes with identical events.

    Releases up to 0.2.0 stored no `selector` or `schedule`.
    """

    options: Options
    columns_seen: int
    p_value_histogram: PValueHistogram = msgspec.field(name="tally")
    members: list[Candidate]
    """The selection that the events have announced."""
    whole_group_features: list[Feature] = msgspec.field(name="companions")
    """With `whole_groups`, all columns of the selected groups that are not pinned."""
    open_groups: list[OpenGroupState]
    coverage_reached: bool
    selector: SelectorState | None = None
    schedule: RefitSchedule | None = None
    dependence: DependenceState = msgspec.field(default_factory=DependenceState)
    row_fields: list[RowField] = []
    """The row metadata that the target has. Each is a column under its key in `ROW_FIELD_KEYS`."""

    def get_selected_features(self) -> list[Feature]:
        """Return the selection in stream order."""
        features = {feature for member in self.members for feature in member.features}
        return sorted(features.union(self.whole_group_features))

    def get_column_keys(self) -> set[int]:
        """Return the keys of all the columns that the state refers to."""
        features = self.get_selected_features()
        candidates = list(self.selector.candidates) if self.selector else []
        for group in self.open_groups:
            features += group.buffered_features
            candidates += group.candidates
        features += [feature for candidate in candidates for feature in candidate.features]
        row_keys = [ROW_FIELD_KEYS[name] for name in self.row_fields]
        row_keys += filter(None, [self.dependence.groups_key])
        return {TARGET_KEY, *row_keys, *(feature.index for feature in features)}

    def restore_target(self, columns: Mapping[int, Block]) -> Target:
        """Return the target with its row metadata. `columns` has the stored columns by key."""
        source = columns[TARGET_KEY]
        blocks = {name: columns[ROW_FIELD_KEYS[name]] for name in self.row_fields}
        row_metadata = RowMetadata.from_blocks(source.n_rows, blocks)
        return Target.from_block(source, self.options.task, row_metadata)

    def restore_structure(self, columns: Mapping[int, Block], target: Target) -> RowStructure:
        """Return the detected dependence. The stored groups have all rows."""
        groups = None
        if key := self.dependence.groups_key:
            values, rows = columns[key].unpack_values()[0], target.training_rows
            groups = number_by_first_row(values if rows is None else values[rows])
        return RowStructure(groups, self.dependence.block_length)

    def get_selector_state(self) -> SelectorState:
        """Return `selector`, or migrate a state without it.

        The model is then fitted to the selection, and the candidates of the open groups form the
        reservoir.
        """
        if self.selector:
            return self.selector
        others = [candidate for group in self.open_groups for candidate in group.candidates]
        members = [member.features[0].index for member in self.members]
        return SelectorState(
            candidates=[*self.members, *others],
            members=members,
            fitted_members=members,
            has_trees=False,
            retained=members + [candidate.features[0].index for candidate in others],
            queues=[],
        )

    def get_schedule(self) -> RefitSchedule:
        """Return a copy of `schedule`, or migrate a state without it."""
        if self.schedule:
            return msgspec.structs.replace(self.schedule)
        n_buffered = sum(len(group.buffered_features) for group in self.open_groups)
        n_screened = self.columns_seen - n_buffered
        return RefitSchedule(n_screened=n_screened, last_refit=n_screened)
