"""Consistency checks on a decoded `EngineState`, beyond the types of its fields."""

from streamsel.errors import FormatError
from streamsel.gfsfs.reservoir import QueueScores
from streamsel.gfsfs.state import EngineState


def validate_engine_state(state: EngineState, format_name: str) -> None:
    """Raise `FormatError` if `state` is inconsistent. `format_name` is used in the message."""
    if error := _find_inconsistency(state):
        raise FormatError(f"The {format_name} is corrupt: {error}.")


def _find_inconsistency(state: EngineState) -> str | None:
    candidates = [*state.members, *(state.selector.candidates if state.selector else ())]
    candidates += [candidate for group in state.open_groups for candidate in group.candidates]
    if any(len(candidate.features) not in (1, 2) for candidate in candidates):
        return "a candidate must have 1 or 2 features"
    features = [feature for candidate in candidates for feature in candidate.features]
    features += [feature for group in state.open_groups for feature in group.buffered_features]
    # A negative index would refer to the target or its row metadata.
    if any(feature.index < 0 for feature in [*features, *state.whole_group_features]):
        return "the index of a feature must be at least 0"
    if len(set(state.row_fields)) < len(state.row_fields):
        return "`row_fields` has a duplicate name"
    schedule, selector = state.get_schedule(), state.get_selector_state()
    if not 0 <= schedule.last_refit <= schedule.n_screened <= state.columns_seen:
        return "it violates 0 <= last_refit <= n_screened <= columns_seen"
    if len(selector.queues) > len(QueueScores._fields):
        return f"it has more than {len(QueueScores._fields)} queues"
    candidate_indices = {candidate.features[0].index for candidate in selector.candidates}
    for field_name, indices in [
        ("members", selector.members),
        ("fitted_members", selector.fitted_members),
        ("retained", selector.retained),
        *(("queues", [entry.index for entry in queue]) for queue in selector.queues),
    ]:
        if unknown_indices := set(indices) - candidate_indices:
            return f"index {min(unknown_indices)} of `{field_name}` is not among `candidates`"
        if field_name != "retained" and len(set(indices)) < len(indices):
            return f"`{field_name}` has a duplicate index"
    return None
