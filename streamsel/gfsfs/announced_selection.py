"""The selection that the events have announced, which follows the model when a group closes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamsel.data.blocks import Block
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.conditional_test import ConditionalTest
from streamsel.gfsfs.decision_log import DecisionLog
from streamsel.gfsfs.diff import Removal, diff_selections
from streamsel.gfsfs.events import EventLog, FeatureDeselected, LeakReason, Reason
from streamsel.gfsfs.leaks import LeakDetector
from streamsel.gfsfs.pairwise import compute_joint_bits
from streamsel.gfsfs.selection_model import Evaluation, SelectionModel
from streamsel.gfsfs.state import Candidate, Feature


def describe_rejection(
    encoded: EncodedCandidate,
    model: SelectionModel,
    test: ConditionalTest,
    result: tuple[Evaluation, bool] | None = None,
) -> Removal:
    """Return why a candidate is not in `model`.

    `result` is its evaluation by `model` and whether `test` accepts it, if these are known.
    """
    if result is None:
        evaluation = model.evaluate_candidate(encoded)
        result = evaluation, test.accepts_candidate(model, encoded, evaluation)
    evaluation, is_accepted = result
    reason: Reason = "not_significant"
    if is_accepted:
        reason = "over_cap"
    elif model.members and test.is_relevant(encoded):
        reason = "redundant"
    closest = None
    if reason != "not_significant" and model.members:
        closest = model.members[np.abs(evaluation.correlations).argmax()].candidate
    statistic = evaluation.statistic - encoded.column.n_fitted_scores
    bits, degrees = model.fit.convert_to_bits(statistic), model.fit.encoder.objective.degrees
    return Removal(encoded.candidate, reason, closest, bits, statistic, degrees)


class AnnouncedSelection:
    """Emits the events that turn the announced selection into that of a model.

    Attributes
    ----------
    members : dict of EncodedCandidate to Candidate
        Each selected candidate, with the `conditional_bits` of its event.
    whole_group_columns : dict of Feature to Block
        With `whole_groups`, all columns of the selected groups that are not pinned.
    features : dict of str to Feature
        The selected columns by name.
    groups : set of str
        The selected groups.
    """

    def __init__(
        self, event_log: EventLog, decision_log: DecisionLog, leak_detector: LeakDetector
    ) -> None:
        self._leak_detector = leak_detector
        self._event_log, self._decision_log = event_log, decision_log
        self.set_members({}, {})

    def set_members(
        self, members: dict[EncodedCandidate, Candidate], whole_group_columns: dict[Feature, Block]
    ) -> None:
        """Replace the selection without events."""
        self.members, self.whole_group_columns = members, whole_group_columns
        features = [feature for member in members.values() for feature in member.features]
        self.features = {feature.name: feature for feature in [*features, *whole_group_columns]}
        self.groups = {feature.group for feature in self.features.values()}

    def announce_model(
        self,
        model: SelectionModel,
        test: ConditionalTest,
        open_groups: Collection[str],
        closed_group: str | None,
        new_group_columns: Mapping[Feature, Block],
        columns_seen: int,
    ) -> None:
        """Select the members of `model` that are not in `open_groups`, and emit the differences.

        `new_group_columns` has, with `whole_groups`, all columns of `closed_group`.
        """
        members, added = {}, []
        for position, encoded in enumerate(model.members):
            if encoded in self.members:
                members[encoded] = self.members[encoded]
            elif encoded.candidate.pinned or encoded.candidate.group not in open_groups:
                bits = model.compute_conditional_bits(position)
                members[encoded] = msgspec.structs.replace(
                    encoded.candidate,
                    conditional_bits=bits,
                    suspected_leak=self._check_for_leak(encoded),
                )
                added.append(encoded)
        if not added and len(members) == len(self.members):
            return
        removals = [
            describe_rejection(encoded, model, test)
            for encoded in self.members
            if encoded not in members
        ]
        groups = {member.group for member in members.values() if not member.pinned}
        columns = {
            feature: block
            for feature, block in self.whole_group_columns.items()
            if feature.group in groups
        }
        columns |= {f: block.copy() for f, block in new_group_columns.items() if f.group in groups}
        previous_features = self.features
        self.set_members(members, columns)
        removals = [self._attribute_removal(removal, added) for removal in removals]
        self._decision_log.record_removals(removals)
        group_bits = {
            group: compute_joint_bits(
                [encoded for encoded in members if encoded.candidate.group == group],
                model.fit.encoder,
            )
            for group in {encoded.candidate.group for encoded in added}
        }
        removed_names = {feature.name for entry in removals for feature in entry.member.features}
        for event in diff_selections(
            previous_features,
            self.features,
            list(members.values()),
            group_bits,
            removals,
            closed_group,
            columns_seen,
        ):
            self._event_log.add_event(event)
            if isinstance(event, FeatureDeselected) and event.feature not in removed_names:
                stream_index = previous_features[event.feature].index
                self._decision_log.record_whole_group_removal(stream_index, event)

    def _check_for_leak(self, encoded: EncodedCandidate) -> LeakReason | None:
        """Check a single column. Neither column of a pair predicts the target alone."""
        if len(encoded.values) > 1:
            return None
        return self._leak_detector.check_column(encoded.values[0], encoded.candidate.bits)

    def _attribute_removal(self, removal: Removal, added: Sequence[EncodedCandidate]) -> Removal:
        """Name the new member that evicted it, or the new group that replaced its group."""
        if removal.reason == "over_cap" and added:
            return replace(removal, other=added[0].candidate)
        if (
            removal.reason == "redundant"
            and removal.other
            and removal.member.group not in self.groups
        ):
            n_added = sum(encoded.candidate.group == removal.other.group for encoded in added)
            if n_added > 1:
                return replace(removal, reason="group_redundant")
        return removal
