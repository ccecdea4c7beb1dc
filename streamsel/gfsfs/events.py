"""The events of a selector. `fold` of all events so far gives the current selection."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from streamsel.options import Task
from streamsel.typing import DependenceKind

Reason = Literal["redundant", "group_redundant", "over_cap", "not_significant"]
LeakReason = Literal["near_copy", "target_encoding"]


class BaseEvent(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    """`seq` counts from 0 without gaps. `job` is empty for an in-process selector."""

    job: str = ""
    seq: int = 0

    @property
    def type(self) -> str:
        """The event's name in JSON, such as `feature_selected`."""
        return str(self.__struct_config__.tag)


class FeatureSelected(BaseEvent, frozen=True, kw_only=True, tag="feature_selected"):
    """A column was selected."""

    feature: str
    group: str
    reason: Literal["informative", "interaction", "pinned", "whole_group"]
    bits: float
    """Bias-corrected mutual information with the target; for an interaction, that of the pair."""
    p_value: float
    partner: str | None = None
    """The other column of an interaction."""
    columns_seen: int | None = None
    """The stream position. None in a job's summary, and in events of release 0.1."""
    conditional_bits: float | None = None
    """What it adds to the other features. None for `whole_group`, and before release 0.3."""
    stream_index: int | None = None
    """Its position among all accepted columns. None in events before release 0.3."""
    from_reservoir: bool = False
    """Whether a refit selected it later than its group closed."""
    suspected_leak: LeakReason | None = None
    """Why the column probably contains the target."""


class FeatureDeselected(BaseEvent, frozen=True, kw_only=True, tag="feature_deselected"):
    """A column was deselected."""

    feature: str
    group: str
    reason: Reason
    displaced_by: str | None
    """A feature; a group for `group_redundant`; None for `not_significant`."""
    residual_bits: float
    """Its conditional mutual information given the remaining selection."""
    p_value: float
    columns_seen: int | None = None


class GroupSelected(BaseEvent, frozen=True, kw_only=True, tag="group_selected"):
    """A group closed with at least one selected column."""

    group: str
    features: list[str]
    bits: float
    """The joint mutual information of its most informative columns."""


class GroupDeselected(BaseEvent, frozen=True, kw_only=True, tag="group_deselected"):
    """The last selected column of a group was deselected."""

    group: str
    reason: Reason
    displaced_by: str | None
    """The group whose arrival caused it; None for `not_significant`."""
    residual_bits: float


class CoverageReached(BaseEvent, frozen=True, kw_only=True, tag="coverage_reached"):
    """The selection reached the `coverage` option. Later columns are ignored."""

    coverage: float
    columns_seen: int


class InputRejected(BaseEvent, frozen=True, kw_only=True, tag="input_rejected"):
    """A record, or one group in it, was invalid and had no effect."""

    error: str
    group: str | None
    partition: int
    offset: int


class JobFinished(BaseEvent, frozen=True, kw_only=True, tag="job_finished"):
    """The job ended. This is the final selection, unless there is an `error`."""

    features: list[str]
    groups: list[str]
    coverage: float
    columns_seen: int
    error: str | None = None
    suspected_leaks: list[str] = []
    """This and the following fields are those of `Selection`. Releases before 0.3 had none."""
    training_rows: int | None = None
    row_dependence: list[DependenceKind] = []
    effective_rows: int | None = None
    test_score: float | None = None
    test_error: float | None = None
    task: Task | None = None


Event = (
    FeatureSelected
    | FeatureDeselected
    | GroupSelected
    | GroupDeselected
    | CoverageReached
    | InputRejected
    | JobFinished
)


class EventLog:
    """Assigns sequence numbers to events, and buffers them until they are drained."""

    def __init__(self, job: str = "", next_seq: int = 0) -> None:
        self.job = job
        self.next_seq = next_seq
        self.pending_events: list[Event] = []

    def add_event[EventType: Event](self, event: EventType) -> EventType:
        """Buffer and return a copy of `event` with `job` and `seq` set."""
        numbered_event = msgspec.structs.replace(event, job=self.job, seq=self.next_seq)
        self.pending_events.append(numbered_event)
        self.next_seq += 1
        return numbered_event

    def drain_events(self) -> list[Event]:
        """Return the events added since the last call."""
        events, self.pending_events = self.pending_events, []
        return events


def fold(events: Iterable[Event]) -> list[str]:
    """Replay events to obtain a selection.

    Parameters
    ----------
    events : iterable of Event
        The events of one selector or job, in order and from the start.

    Returns
    -------
    list of str
        The features that are selected after `events`, in the order in which their groups closed.
    """
    selected: list[FeatureSelected] = []
    for event in get_selected_events(events).values():
        position = len(selected)
        while (
            event.from_reservoir
            and position
            and (selected[position - 1].stream_index or 0) > (event.stream_index or 0)
        ):
            position -= 1
        selected.insert(position, event)
    return [event.feature for event in selected]


def get_selected_events(events: Iterable[Event]) -> dict[str, FeatureSelected]:
    """Return the features of `fold` in order of selection, each with the event that selected it."""
    selected = {}
    for event in events:
        if isinstance(event, FeatureSelected):
            selected[event.feature] = event
        elif isinstance(event, FeatureDeselected):
            del selected[event.feature]
    return selected
