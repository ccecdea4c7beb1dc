"""The order of screening, stepwise updates, refits, events and the stop for a slice of columns."""

import math
from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np

from streamsel import constants
from streamsel.data.batch import Batch
from streamsel.data.blocks import Block
from streamsel.data.target import Target
from streamsel.gfsfs.announced_selection import AnnouncedSelection, describe_rejection
from streamsel.gfsfs.candidates import EncodedCandidate, encode_candidate
from streamsel.gfsfs.conditional_test import ConditionalTest
from streamsel.gfsfs.coverage_estimator import CoverageEstimator
from streamsel.gfsfs.decision_log import DecisionLog
from streamsel.gfsfs.dependence_summary import count_corrections, summarize_dependence
from streamsel.gfsfs.events import CoverageReached, EventLog
from streamsel.gfsfs.leaks import LeakDetector
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.gfsfs.multiple_testing import MultipleTestingState
from streamsel.gfsfs.screened_batch import ScreenedBatch
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.marginal import screen_columns
from streamsel.gfsfs.screening.residuals import NO_Z_SCORE
from streamsel.gfsfs.selector import Selector
from streamsel.gfsfs.state import (
    DependenceState,
    EngineState,
    Feature,
    OpenGroupState,
    RefitSchedule,
)
from streamsel.gfsfs.structure_review import (
    check_distinct_rows,
    find_new_structure,
    repeat_marginal_tests,
)
from streamsel.gfsfs.whole_groups import evict_whole_groups
from streamsel.options import Options
from streamsel.stats.row_structure import RowStructure
from streamsel.typing import DependenceKind

_COVERAGE_MARGIN = 0.02  # For the ridge penalty, which keeps a fit short of a perfect prediction.


class SelectionUpdater:
    """Applies columns to a `Selector`, and announces its members once their group has closed.

    `open_groups` is a live view of the names of the open groups.
    """

    def __init__(
        self,
        target: Target,
        options: Options,
        event_log: EventLog,
        decision_log: DecisionLog,
        open_groups: Collection[str],
        structure: RowStructure,
    ) -> None:
        self._target, self._options, self._open_groups = target, options, open_groups
        self._event_log, self._decision_log = event_log, decision_log
        self.encoder = ModelEncoder(
            target, Discretizer(target, options.bins, options.alpha, structure)
        )
        self.selector = Selector(self.encoder, options)
        self.announced = AnnouncedSelection(event_log, decision_log, LeakDetector(target))
        self.coverage_reached = False
        self._multiple_testing = MultipleTestingState(options)
        self._schedule, self._next_refit = RefitSchedule(), constants.RESERVOIR_SIZE
        self._pending: list[EncodedCandidate] = []  # Accepted by the model, and not yet announced.
        self._has_new_candidates, self._dependence = False, DependenceState()
        self._reserved_names: set[str] = set()  # Of the candidates and of their groups.

    def get_state(
        self, columns_seen: int, open_groups: list[OpenGroupState]
    ) -> tuple[EngineState, dict[int, Block]]:
        """Return the engine's state, and the columns of its candidates and whole groups."""
        selector_state, candidates = self.selector.get_state()
        whole_group_columns = self.announced.whole_group_columns
        columns = {feature.index: block for feature, block in whole_group_columns.items()}
        for encoded in candidates.union(self.announced.members):
            indices = (feature.index for feature in encoded.candidate.features)
            columns.update(zip(indices, encoded.values, strict=True))
        if key := self._dependence.groups_key:
            columns[key] = self.encoder.discretizer.structure.store_groups(self._target)
        state = EngineState(
            options=self._options,
            columns_seen=columns_seen,
            p_value_histogram=self._multiple_testing.get_histogram(),
            members=list(self.announced.members.values()),
            whole_group_features=list(whole_group_columns),
            open_groups=open_groups,
            coverage_reached=self.coverage_reached,
            selector=selector_state,
            schedule=msgspec.structs.replace(self._schedule),
            dependence=self._dependence.copy(),
        )
        return state, columns

    def load_state(
        self, state: EngineState, columns: Mapping[int, Block]
    ) -> dict[int, EncodedCandidate]:
        """Invert `get_state`, without events. Return the candidates by stream index."""
        self._multiple_testing = MultipleTestingState(state.options, state.p_value_histogram)
        self._schedule, self.coverage_reached = state.get_schedule(), state.coverage_reached
        self._dependence = state.dependence.copy()
        selector_state, candidates = state.get_selector_state(), dict[int, EncodedCandidate]()
        for candidate in [*selector_state.candidates, *state.members]:
            if (index := candidate.features[0].index) not in candidates:
                candidates[index] = encode_candidate(candidate, columns, self.encoder)
                candidates[index].copy_values()
        self.selector.load_state(selector_state, candidates)
        self.announced.set_members(
            {candidates[member.features[0].index]: member for member in state.members},
            {feature: columns[feature.index].copy() for feature in state.whole_group_features},
        )
        # A state of release 0.2.0 has candidates that no model has evaluated.
        for group in state.open_groups:
            for candidate in group.candidates:
                encoded = candidates[candidate.features[0].index]
                self.selector.evaluate_candidate(encoded, NO_Z_SCORE, self._get_test())
        self._has_new_candidates = True
        self.retain_values()
        return candidates

    @property
    def n_screened(self) -> int:
        """The number of columns that have been screened."""
        return self._schedule.n_screened

    def summarize_dependence(self) -> tuple[list[DependenceKind], int]:
        """Return the kinds of dependence between the rows, and the effective number of rows."""
        return summarize_dependence(self._dependence.counts, self.encoder.discretizer)

    def count_columns_until_refit(self) -> int:
        """Return the number of columns after which the next refit is due."""
        # `last_refit` never decreases, so the search continues from the previous result.
        while self._next_refit <= self._schedule.last_refit:
            self._next_refit = math.ceil(self._next_refit * constants.REFIT_GROWTH)
        return self._next_refit - self._schedule.n_screened

    def retain_values(self) -> None:
        """Copy the values of the new candidates out of the caller's batch, and reserve names."""
        if not self._has_new_candidates:
            return
        model, self._has_new_candidates = self.selector.model, False
        candidates = {*model.members, *self.selector.reservoir}
        for encoded in candidates.union(model.fit.members, self.announced.members):
            encoded.copy_values()
        features = [feature for encoded in candidates for feature in encoded.candidate.features]
        self._reserved_names = {name for f in features for name in (f.name, f.group)}

    def find_name_conflicts(self, batch: Batch) -> set[EncodedCandidate]:
        """Return the unselected candidates whose name or closed group `batch` uses again."""
        reserved, names = self._reserved_names, batch.columns.names
        if reserved.isdisjoint(names) and (
            batch.groups is names or reserved.isdisjoint(batch.groups)
        ):
            return set()
        used_names = reserved.intersection(names)
        groups = reserved.intersection(batch.groups).difference(self._open_groups)
        return {
            encoded
            for encoded in (*self.selector.model.members, *self.selector.reservoir)
            if encoded not in self.announced.members
            and any(f.name in used_names or f.group in groups for f in encoded.candidate.features)
        }

    def release_names(self, batch: Batch) -> None:
        """Discard the conflicting candidates, so that a selection never has one name twice."""
        if conflicts := self.find_name_conflicts(batch):
            self.selector.discard_candidates(conflicts.__contains__)

    def process_closed_groups(
        self, batch: Batch, stream_indices: Sequence[int], min_columns_seen: int = 0
    ) -> None:
        """Decide on small whole groups. `min_columns_seen` is where a buffered one closed."""
        self._process_segments(self._screen_batch(batch, stream_indices, True), min_columns_seen)

    def process_open_columns(self, batch: Batch, stream_indices: Sequence[int]) -> None:
        """Apply columns of one large group to the model one by one, without events."""
        self._process_segments(self._screen_batch(batch, stream_indices, False), None)

    def close_large_group(self, group: str, columns_seen: int) -> None:
        """Announce the changes that the columns of a large group have made."""
        test = self._get_test()
        has_members = any(m.candidate.group == group for m in self.selector.model.members)
        self._announce_model(test, columns_seen, group)
        if has_members:
            self._check_coverage(columns_seen)

    def discard_group(self, group: str, columns_seen: int) -> None:
        """Remove the candidates of an open group that was dropped."""

        def is_in_group(encoded: EncodedCandidate) -> bool:
            return encoded.candidate.group == group and not encoded.candidate.pinned

        had_members = any(map(is_in_group, self.selector.model.members))
        self.selector.discard_candidates(is_in_group)
        self._pending = [encoded for encoded in self._pending if not is_in_group(encoded)]
        if had_members:
            # The announced members may have been displaced by those that are now discarded.
            self.selector.refit_model(test := self._get_test(), list(self.announced.members))
            self._announce_model(test, columns_seen)

    def pin_columns(self, batch: Batch, stream_indices: Sequence[int]) -> None:
        """Select the columns of one segment permanently."""
        if not stream_indices:
            return
        screening = screen_columns(batch.columns, self.encoder.discretizer)
        self._decision_log.record_screening(stream_indices, screening)
        count_corrections(self._dependence.counts, screening)
        candidates = []
        for column, stream_index in enumerate(stream_indices):
            feature = Feature(stream_index, batch.columns.names[column], batch.groups[0])
            candidate = screening.create_candidate(column, feature, pinned=True)
            values = {stream_index: batch.columns.get_column(column)}
            candidates.append(encode_candidate(candidate, values, self.encoder))
        self._has_new_candidates, self._schedule.is_finished = True, False
        self.selector.pin_candidates(candidates, test := self._get_test())
        self._evict_whole_groups({})
        self._announce_model(test, stream_indices[-1] + 1, batch.groups[0])

    def make_final_refit(self, columns_seen: int) -> None:
        """Refit with the finest elimination steps, unless nothing has arrived since last time."""
        if not self.coverage_reached and not self._schedule.is_finished:
            self._schedule.last_refit, self._schedule.is_finished = self._schedule.n_screened, True
            self._refit_with_reviews(is_final=True)
            self._announce_model(self._get_test(), columns_seen)

    def _refit_with_reviews(self, *, is_final: bool) -> None:
        """Refit under the dependence that the members show before it, and again if then more."""
        if self._review_structure() or is_final:
            self.selector.refit_model(self._get_test(), is_final=is_final)
        else:
            self.selector.review_selection(self._get_test())
        if self._review_structure():
            self.selector.refit_model(self._get_test(), is_final=is_final)

    def _find_new_structure(self) -> RowStructure | None:
        """Examine the candidates, unless the members are those of the last examination.

        Dependence that is not yet known shows in false members.
        """
        members, discretizer = self.selector.model.members, self.encoder.discretizer
        indices = sorted(member.index for member in members)
        if indices == self._dependence.reviewed_members:
            return None
        candidates = {*members, *self.selector.reservoir}
        self._dependence = check_distinct_rows(self._dependence, candidates, discretizer)
        structure = (
            find_new_structure(self._dependence, candidates, discretizer) if members else None
        )
        if structure is None:
            self._dependence = msgspec.structs.replace(self._dependence, reviewed_members=indices)
        return structure

    def _review_structure(self) -> bool:
        """Adopt any further dependence that the candidates show, and return whether there was one.

        The candidates are then tested and encoded again, and a refit must follow.
        """
        if (structure := self._find_new_structure()) is None:
            return False
        options, (state, columns) = self._options, self.get_state(0, [])
        has_new_groups = structure.groups is not self.encoder.discretizer.structure.groups
        discretizer = Discretizer(self._target, options.bins, options.alpha, structure)
        state = repeat_marginal_tests(state, columns, discretizer, has_new_groups)
        self._decision_log.revise_p_values(state.get_selector_state().candidates)
        self.encoder = ModelEncoder(self._target, discretizer)
        self.selector = Selector(self.encoder, options)
        candidates = self.load_state(state, columns)
        self._pending = [candidates[e.index] for e in self._pending if e.index in candidates]
        return True

    def _get_test(self) -> ConditionalTest:
        thresholds = self._multiple_testing.compute_thresholds()
        return ConditionalTest(self._options.alpha, self._schedule.n_screened, *thresholds)

    def _screen_batch(
        self, batch: Batch, stream_indices: Sequence[int], has_whole_groups: bool
    ) -> ScreenedBatch:
        """Screen a batch, and count its tests. Pairs are tested only within whole groups."""
        n_columns, schedule = len(stream_indices), self._schedule
        has_groups = has_whole_groups and n_columns > len(batch.sizes)
        offsets = np.array(batch.segment_offsets) if has_groups else np.arange(n_columns + 1)
        has_pairs = has_groups and any(
            2 <= size <= constants.MAX_PAIR_TEST_GROUP_SIZE for size in set(batch.sizes)
        )
        screening = screen_columns(
            batch.columns,
            self.encoder.discretizer,
            offsets if has_pairs else None,
            self.selector.model.fit.residual_planes,
        )
        significance = self._multiple_testing.update_histogram(screening, offsets)
        self._decision_log.record_screening(stream_indices, screening)
        count_corrections(self._dependence.counts, screening)
        n_earlier_tests, schedule.is_finished = schedule.n_screened, False
        schedule.n_screened += n_columns
        return ScreenedBatch(
            batch, stream_indices, offsets, screening, significance, self.encoder, n_earlier_tests
        )

    def _process_segments(self, screened: ScreenedBatch, min_columns_seen: int | None) -> None:
        """Process the segments with candidates, and the last if a refit is due after it.

        `min_columns_seen` is None for the columns of an open group.
        """
        self._decision_log.rejection_counts["irrelevant"] += len(screened.stream_indices)
        refit_segment = -1
        if self.count_columns_until_refit() <= 0:
            refit_segment = len(screened.segment_offsets) - 2
        elif not len(screened.candidate_columns) and not screened.significance.has_any_pair:
            return
        segments = screened.list_candidate_segments(0)[::-1]
        while segments or refit_segment >= 0:
            segment, fit = segments.pop() if segments else refit_segment, self.selector.model.fit
            is_refit_due = segment == refit_segment
            self._process_segment(screened, segment, min_columns_seen, is_refit_due)
            if is_refit_due or self.coverage_reached:
                stop, counts = screened.get_columns(segment).stop, self._dependence.counts
                self._decision_log.discard_last_columns(len(screened.stream_indices) - stop)
                count_corrections(counts, screened.screening, stop, sign=-1)
                return
            if self.selector.model.fit is not fit:
                screened.repeat_residual_tests(segment + 1, self.selector.model.fit.residual_planes)
                segments = screened.list_candidate_segments(segment + 1)[::-1]

    def _process_segment(
        self,
        screened: ScreenedBatch,
        segment: int,
        min_columns_seen: int | None,
        is_refit_due: bool,
    ) -> None:
        selector, columns = self.selector, screened.get_columns(segment)
        previous_model, alpha = selector.model, self._options.alpha
        thresholds = screened.significance.thresholds.item(segment)
        test = ConditionalTest(alpha, screened.n_earlier_tests + columns.stop, *thresholds)
        for encoded, z_score in screened.encode_candidates(segment, alpha):
            self._evaluate_candidate(selector.choose_term(encoded, test), z_score, test)
        if selector.model is previous_model and not is_refit_due:
            return
        group, group_columns = screened.get_feature(columns[0], segment).group, {}
        if self._options.whole_groups:
            group_columns = {
                screened.get_feature(column, segment): screened.batch.columns.get_column(column)
                for column in columns
            }
            self._evict_whole_groups(group_columns)
            if all(member.candidate.group != group for member in selector.model.members):
                selector.model = previous_model
        if is_refit_due:
            self._schedule.last_refit = self._schedule.n_screened
            self._refit_with_reviews(is_final=False)
            selector, test = self.selector, self._get_test()
        selector.refresh_outdated_model(test)
        if min_columns_seen is not None:
            stop_index = screened.stream_indices[columns[-1]] + 1
            self._announce_model(test, max(stop_index, min_columns_seen), group, group_columns)
            if selector.model.fit is not previous_model.fit:
                self._check_coverage(stop_index)

    def _evaluate_candidate(
        self, encoded: EncodedCandidate, z_score: float, test: ConditionalTest
    ) -> None:
        model, log, self._has_new_candidates = self.selector.model, self._decision_log, True
        result = self.selector.evaluate_candidate(encoded, z_score, test)
        is_accepted = self.selector.model is not model
        if is_accepted or test.is_relevant(encoded):
            log.rejection_counts["irrelevant"] -= len(encoded.candidate.features)
            if is_accepted:
                log.record_pending(encoded.candidate)
                self._record_dropped_candidates(test)
                self._pending.append(encoded)
            else:
                log.record_rejection(describe_rejection(encoded, model, test, result))

    def _record_dropped_candidates(self, test: ConditionalTest) -> None:
        """Record the candidates that have left the model before they were announced."""
        model, members = self.selector.model, set(self.selector.model.members)
        for encoded in self._pending:
            if encoded not in members:
                self._decision_log.record_rejection(describe_rejection(encoded, model, test))
        self._pending = [encoded for encoded in self._pending if encoded in members]

    def _evict_whole_groups(self, new_group_columns: Mapping[Feature, Block]) -> None:
        if self._options.whole_groups:
            features = [*self.announced.whole_group_columns, *new_group_columns]
            self.selector.model = evict_whole_groups(
                self.selector.model, features, self._options.max_features
            )

    def _announce_model(
        self,
        test: ConditionalTest,
        columns_seen: int,
        closed_group: str | None = None,
        new_group_columns: Mapping[Feature, Block] | None = None,
    ) -> None:
        self._record_dropped_candidates(test)
        self.announced.announce_model(
            self.selector.model,
            test,
            self._open_groups,
            closed_group,
            new_group_columns or {},
            columns_seen,
        )
        self._pending = [e for e in self._pending if e not in self.announced.members]

    def _check_coverage(self, columns_seen: int) -> None:
        """Stop the stream if the announced selection reaches the `coverage` option."""
        min_coverage, members = self._options.coverage, list(self.announced.members)
        # The fit on all rows bounds what cross-validation can show, and costs nothing more.
        if (
            min_coverage is None
            or self.selector.model.fit.explained_fraction < min_coverage - _COVERAGE_MARGIN
        ):
            return
        estimator = CoverageEstimator(members, self.encoder)
        # With dependence that the folds do not yet allow for, the next refit checks again.
        if estimator.is_at_least(min_coverage) and not self._find_new_structure():
            self.coverage_reached = True
            event = CoverageReached(coverage=estimator.coverage, columns_seen=columns_seen)
            self._event_log.add_event(event)
