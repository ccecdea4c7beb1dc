"""Statistics for the report, computed from a run's events and columns after the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from streamsel.data.blocks import Block
from streamsel.data.target import Target
from streamsel.gfsfs.candidates import EncodedCandidate, encode_candidate
from streamsel.gfsfs.coverage_estimator import CoverageEstimator
from streamsel.gfsfs.events import Event, FeatureDeselected, FeatureSelected, get_selected_events
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.gfsfs.pairwise import compute_candidate_cmi, compute_joint_bits
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.state import Candidate, Feature
from streamsel.options import Options
from streamsel.stats.row_structure import INDEPENDENT_ROWS, RowStructure
from streamsel.typing import Array

_MAX_CURVE_POINTS = 20
_MAX_CURVE_COLUMNS = 2000  # Summed over the pools of all points.

FetchColumns = Callable[[list[str]], dict[str, Block]]
"""Returns those of the named columns whose values are still available."""


@dataclass
class SelectionInterval:
    """The events between which a feature was selected."""

    selected_event: FeatureSelected
    deselected_event: FeatureDeselected | None = None


class SelectionHistory:
    """Rebuilds the pools of a run. `structure` is the dependence that its folds allow for.

    Attributes
    ----------
    has_missing_columns : bool
        Whether a pool has been rebuilt without a column that `fetch_columns` did not return.
    """

    def __init__(
        self,
        target: Target,
        options: Options,
        events: Sequence[Event],
        fetch_columns: FetchColumns,
        structure: RowStructure = INDEPENDENT_ROWS,
    ) -> None:
        self._options = options
        discretizer = Discretizer(target, options.bins, options.alpha, structure)
        self._encoder = ModelEncoder(target, discretizer)
        self._events = [
            event for event in events if isinstance(event, FeatureSelected | FeatureDeselected)
        ]
        self._fetch_columns = fetch_columns
        self.has_missing_columns = False

    def get_intervals(self) -> list[SelectionInterval]:
        """Return all intervals, in order of selection."""
        intervals, open_intervals = [], dict[str, SelectionInterval]()
        for event in self._events:
            if isinstance(event, FeatureSelected):
                intervals.append(open_intervals.setdefault(event.feature, SelectionInterval(event)))
            else:
                open_intervals.pop(event.feature).deselected_event = event
        return intervals

    def compute_coverage_curve(self) -> list[tuple[int, float]]:
        """Return (columns seen, coverage) after evenly spaced changes, including the last."""
        change_points, n_events = [], 0
        for columns_seen, events in groupby(self._events, lambda event: event.columns_seen or 0):
            n_events += len(list(events))
            change_points.append((columns_seen, n_events))
        max_points = min(_MAX_CURVE_POINTS, 2 + _MAX_CURVE_COLUMNS // self._options.max_features)
        indices = np.linspace(
            len(change_points) - 1, 0, min(len(change_points), max_points)
        ).round()
        curve = []
        for index in indices.astype(int)[::-1].tolist():
            columns_seen, n_events = change_points[index]
            pool = self._rebuild_pool(self._events[:n_events])
            estimator = CoverageEstimator(pool, self._encoder)
            curve.append((columns_seen, estimator.coverage))
        return curve

    def compute_group_bits(self) -> dict[str, float]:
        """Return the joint MI of each selected group, in descending order."""
        groups: dict[str, list[EncodedCandidate]] = {}
        for member in self._final_pool:
            groups.setdefault(member.candidate.group, []).append(member)
        bits = {
            group: max(0.0, compute_joint_bits(members, self._encoder))
            for group, members in groups.items()
        }
        return {group: bits[group] for group in sorted(bits, key=lambda group: -bits[group])}

    def compute_overlaps(self, max_members: int) -> tuple[list[str], Array]:
        """Return the names of the members with the largest MI, and their overlaps.

        The overlap at `[i, j]` is 1 - I(i; y | j) / I(i; y), clipped to [0, 1].
        """
        members = sorted(self._final_pool, key=lambda member: -member.candidate.bits)[:max_members]
        if not members:
            return [], np.zeros((0, 0))
        cmis = compute_candidate_cmi(members, self._encoder).T
        overlaps = np.clip(1 - cmis / np.maximum(cmis.diagonal()[:, None], 1e-12), 0, 1)
        np.fill_diagonal(overlaps, 1)
        names = [
            " & ".join(feature.name for feature in member.candidate.features) for member in members
        ]
        return names, overlaps

    @cached_property
    def _final_pool(self) -> list[EncodedCandidate]:
        return self._rebuild_pool(self._events)

    def _rebuild_pool(self, events: Sequence[Event]) -> list[EncodedCandidate]:
        selected = {
            name: event
            for name, event in get_selected_events(events).items()
            if event.reason != "whole_group"
        }
        columns = self._fetch_columns(list(selected))
        self.has_missing_columns |= len(columns) < len(selected)
        features = _assign_stream_indices([selected[name] for name in selected if name in columns])
        candidates = {}
        for name in features:
            event = selected[name]
            key = tuple(
                sorted(features[part] for part in (name, event.partner) if part in features)
            )
            candidates[key] = Candidate(
                features=key,
                bits=event.bits,
                p_value=event.p_value,
                pinned=event.reason == "pinned",
            )
        values = {feature.index: columns[name] for name, feature in features.items()}
        return [
            encode_candidate(candidates[key], values, self._encoder) for key in sorted(candidates)
        ]


def _assign_stream_indices(events: Sequence[FeatureSelected]) -> dict[str, Feature]:
    """Give each feature a distinct index just below its event's `columns_seen`.

    Events hold no stream index, and the selection bias of coverage needs an estimate of it.
    """
    features, index = {}, 1 << 62
    for count, event in reversed(list(enumerate(events, 1))):
        index = max(count, min(index, event.columns_seen or 0)) - 1
        features[event.feature] = Feature(index, event.feature, event.group)
    return features
