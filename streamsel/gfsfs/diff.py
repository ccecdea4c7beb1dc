"""The events that transform one selection into the next."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from streamsel.gfsfs import events
from streamsel.gfsfs.state import Candidate, EngineState, Feature
from streamsel.stats.chi_square import compute_chi2_sf


@dataclass(frozen=True, slots=True)
class Removal:
    """Why a candidate is not selected.

    Attributes
    ----------
    other : Candidate or None
        The member that is most correlated with it, or that replaced it at the cap.
    residual_bits : float
        Its CMI given the selection, whose chi-square statistic is `statistic` with `degrees`.
    """

    member: Candidate
    reason: events.Reason
    other: Candidate | None
    residual_bits: float
    statistic: float
    degrees: int

    @property
    def displaced_by(self) -> str | None:
        """The name of `other`, or for `group_redundant` of its group."""
        if self.other is None:
            return None
        return self.other.group if self.reason == "group_redundant" else self.other.name

    @property
    def p_value(self) -> float:
        """The p-value of the conditional test, or for `not_significant` of the marginal test."""
        if self.reason == "not_significant":
            return self.member.p_value
        return float(f"{compute_chi2_sf(self.statistic, self.degrees):.3g}")


def diff_selections(
    before: Mapping[str, Feature],
    after: Mapping[str, Feature],
    members: Sequence[Candidate],
    group_bits: Mapping[str, float],
    removals: Sequence[Removal],
    closed_group: str | None,
    columns_seen: int,
) -> Iterator[events.Event]:
    """Yield deselections before selections, so that a folded selection never exceeds the cap.

    `members` are those of `after`, and `group_bits` has the joint MI of each group with a new one.
    `closed_group` is the group that has just closed, if any.
    """
    feature_removals = {
        feature.name: removal for removal in removals for feature in removal.member.features
    }
    group_removals = {removal.member.group: removal for removal in removals}
    deselected = sorted(feature for name, feature in before.items() if name not in after)
    for feature in deselected:
        removal = feature_removals.get(feature.name) or group_removals[feature.group]
        yield events.FeatureDeselected(
            feature=feature.name,
            group=feature.group,
            reason=removal.reason,
            displaced_by=removal.displaced_by,
            residual_bits=max(0.0, removal.residual_bits),
            p_value=removal.p_value,
            columns_seen=columns_seen,
        )
    remaining_groups = {feature.group for feature in after.values()}
    for group in dict.fromkeys(feature.group for feature in deselected):
        if group not in remaining_groups:
            removal = group_removals[group]
            yield events.GroupDeselected(
                group=group,
                reason=removal.reason,
                displaced_by=removal.other.group if removal.other else None,
                residual_bits=max(0.0, removal.residual_bits),
            )

    selected: dict[str, list[Feature]] = {}
    for feature in sorted(feature for name, feature in after.items() if name not in before):
        selected.setdefault(feature.group, []).append(feature)
    previous_groups = {feature.group for feature in before.values()} & remaining_groups
    for group, features in selected.items():
        group_members = [member for member in members if member.group == group]
        bits = max(0.0, group_bits[group])
        yield from _iter_selected_events(
            features, group_members, bits, columns_seen, from_reservoir=group != closed_group
        )
        if group not in previous_groups:
            names = [feature.name for feature in features]
            yield events.GroupSelected(group=group, features=names, bits=bits)


def build_summary_events(state: EngineState) -> list[events.Event]:
    """Return events that fold to the selection in `state`. A group has its best member's bits."""
    group_features: dict[str, list[Feature]] = {}
    for feature in state.get_selected_features():
        group_features.setdefault(feature.group, []).append(feature)
    members: dict[str, list[Candidate]] = {group: [] for group in group_features}
    for member in state.members:
        members[member.group].append(member)
    feature_events: dict[Feature, events.Event] = {}
    group_events: list[events.Event] = []
    for group, features in group_features.items():
        bits = max(0.0, *(member.bits for member in members[group]))
        selected_events = _iter_selected_events(features, members[group], bits)
        feature_events |= zip(features, selected_events, strict=True)
        names = [feature.name for feature in features]
        group_events.append(events.GroupSelected(group=group, features=names, bits=bits))
    return [feature_events[feature] for feature in sorted(feature_events)] + group_events


def _iter_selected_events(
    features: Sequence[Feature],
    members: Sequence[Candidate],
    group_bits: float,
    columns_seen: int | None = None,
    *,
    from_reservoir: bool = False,
) -> Iterator[events.FeatureSelected]:
    """Yield an event for each of `features`, which are in one group with `members`."""
    members_by_name = {feature.name: member for member in members for feature in member.features}
    for feature in features:
        member = members_by_name.get(feature.name)
        if member is None:
            yield events.FeatureSelected(
                feature=feature.name,
                group=feature.group,
                reason="whole_group",
                bits=group_bits,
                p_value=min(candidate.p_value for candidate in members),
                columns_seen=columns_seen,
                stream_index=feature.index,
            )
            continue
        partner = next((other.name for other in member.features if other != feature), None)
        yield events.FeatureSelected(
            feature=feature.name,
            group=feature.group,
            reason="pinned" if member.pinned else "interaction" if partner else "informative",
            bits=max(0.0, member.bits),
            p_value=member.p_value,
            conditional_bits=member.conditional_bits,
            partner=partner,
            suspected_leak=member.suspected_leak,
            from_reservoir=from_reservoir,
            stream_index=feature.index,
            columns_seen=columns_seen,
        )
