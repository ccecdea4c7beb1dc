"""The record of why each column was rejected or removed."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np

from streamsel.gfsfs.decision_history import (
    DecisionHistory,
    DecisionRecord,
    NameRun,
    ScreeningRun,
)
from streamsel.gfsfs.diff import Removal
from streamsel.gfsfs.events import FeatureDeselected
from streamsel.gfsfs.explanation import Outcome
from streamsel.gfsfs.screening.marginal import ScreeningResult
from streamsel.gfsfs.state import Candidate


class _MostSignificantColumns:
    """The `capacity` columns with the smallest p-values. Of equal ones, the earlier is kept.

    Attributes
    ----------
    records : dict of int to DecisionRecord or None
        The last record of each of these columns, by stream index.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._heap: list[tuple[float, int, str, float]] = []  # (-p-value, -index, name, bits)
        self.records: dict[int, DecisionRecord | None] = {}

    def offer_columns(
        self, name_run: NameRun, stream_indices: Sequence[int], screening: ScreeningResult
    ) -> None:
        """Consider screened columns, whose names are in `name_run`."""
        heap, p_values = self._heap, screening.p_values
        max_p_value = -heap[0][0] if len(heap) == self._capacity else math.inf
        for column in np.flatnonzero(p_values < max_p_value).tolist():
            index = stream_indices[column]
            name = name_run.names[index - name_run.first_index]
            heapq.heappush(
                heap, (-p_values.item(column), -index, name, screening.bits.item(column))
            )
            self.records[index] = None
            if len(heap) > self._capacity:
                del self.records[-heapq.heappop(heap)[1]]

    def list_runs(self) -> list[tuple[NameRun, ScreeningRun]]:
        """Return the runs of each column, in stream order."""
        return [
            (
                NameRun(-index, [name]),
                ScreeningRun([-index], np.array([bits]), np.array([-p_value])),
            )
            for p_value, index, name, bits in sorted(self._heap, key=lambda entry: -entry[1])
        ]


class DecisionLog:
    """Appends decisions without indexing them, because few are ever looked up.

    Attributes
    ----------
    enabled : bool
        If false, only `rejection_counts` is kept, so memory does not grow with the stream.
    rejection_counts : Counter
        The columns that were never selected, by outcome.
    """

    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled
        self.rejection_counts: Counter[Outcome] = Counter()
        self._name_runs: list[NameRun] = []
        self._screening_runs: list[ScreeningRun] = []
        self._records: list[DecisionRecord] = []
        self._column_limit: int | None = None
        self._first_omitted_index: float = math.inf
        self._last_name_run = NameRun(0, [])
        self._later_columns = _MostSignificantColumns(0)

    def limit_columns(self, column_limit: int, n_most_significant: int) -> None:
        """Bound the memory of a log whose batches close all of their groups.

        Of the batches that start at or after `column_limit`, only the `n_most_significant` columns
        with the smallest p-values are recorded.
        """
        self._column_limit = column_limit
        self._later_columns = _MostSignificantColumns(n_most_significant)

    def get_history(self) -> DecisionHistory:
        """Return a view of the entries so far. It copies them only if some were omitted."""
        if self._first_omitted_index == math.inf:
            return DecisionHistory(
                self.enabled, self._name_runs, self._screening_runs, self._records
            )
        later_runs = self._later_columns.list_runs()
        return DecisionHistory(
            self.enabled,
            self._name_runs + [name_run for name_run, _ in later_runs],
            self._screening_runs + [screening_run for _, screening_run in later_runs],
            self._records + [record for record in self._later_columns.records.values() if record],
            self._column_limit,
        )

    def load_entries(self, history: DecisionHistory) -> None:
        """Continue from the entries of an earlier log."""
        self.enabled = history.enabled
        self._name_runs = history.name_runs.copy()
        self._screening_runs = history.screening_runs.copy()
        self._records = list(history.records.values())

    def record_names(self, first_index: int, names: Sequence[str]) -> None:
        """Record the names of the next columns of the stream."""
        if not self.enabled:
            return
        self._last_name_run = NameRun(first_index, names)
        if self._column_limit is None or first_index < self._column_limit:
            self._name_runs.append(self._last_name_run)
        else:
            self._first_omitted_index = min(self._first_omitted_index, first_index)

    def revise_p_values(self, candidates: Sequence[Candidate]) -> None:
        """Replace the recorded p-values of single columns. Earlier histories keep the old ones."""
        p_values = {c.features[0].index: c.p_value for c in candidates if len(c.features) == 1}
        indices, self._screening_runs = sorted(p_values), self._screening_runs.copy()
        for position, run in enumerate(self._screening_runs):
            if not len(run.stream_indices):
                continue
            start = bisect_left(indices, run.stream_indices[0])
            revised = indices[start : bisect_right(indices, run.stream_indices[-1])]
            if revised := [index for index in revised if index in run.stream_indices]:
                values = run.p_values.copy()
                values[list(map(run.stream_indices.index, revised))] = [
                    p_values[i] for i in revised
                ]
                self._screening_runs[position] = run._replace(p_values=values)

    def record_screening(self, stream_indices: Sequence[int], screening: ScreeningResult) -> None:
        """Record the marginal tests of some columns."""
        if self._last_name_run.first_index >= self._first_omitted_index:
            self._later_columns.offer_columns(self._last_name_run, stream_indices, screening)
        elif self.enabled:
            run = ScreeningRun(stream_indices, screening.bits, screening.p_values)
            self._screening_runs.append(run)

    def discard_last_columns(self, n_columns: int) -> None:
        """Forget the tests of the last screened columns, which came after the stream's stop."""
        self.rejection_counts["irrelevant"] -= n_columns
        if n_columns and self.enabled and self._first_omitted_index == math.inf:
            run = self._screening_runs[-1]
            self._screening_runs[-1] = ScreeningRun._make(values[:-n_columns] for values in run)

    def record_pending(self, candidate: Candidate) -> None:
        """Record a candidate that has entered the model, but that no event has announced yet."""
        for feature in candidate.features if self.enabled else ():
            self._add_record(DecisionRecord(feature.index, "unjudged"))

    def record_rejection(self, removal: Removal) -> None:
        """Record a candidate that was not selected when it arrived."""
        self.rejection_counts[removal.reason] += len(removal.member.features)
        self._record_removal(removal, displaced=False)

    def record_removals(self, removals: Sequence[Removal]) -> None:
        """Record members that were deselected."""
        for removal in removals:
            self._record_removal(removal, displaced=removal.other is not None)

    def _record_removal(self, removal: Removal, *, displaced: bool) -> None:
        for feature in removal.member.features if self.enabled else ():
            self._add_record(
                DecisionRecord(
                    feature.index,
                    removal.reason,
                    removal.displaced_by,
                    removal.residual_bits,
                    displaced,
                    removal.residual_bits,
                )
            )

    def record_whole_group_removal(self, stream_index: int, event: FeatureDeselected) -> None:
        """Record the removal of a column that was selected only as part of a whole group."""
        if self.enabled:
            other = event.displaced_by
            record = DecisionRecord(stream_index, event.reason, other, None, other is not None)
            self._add_record(record)

    def _add_record(self, record: DecisionRecord) -> None:
        if record.stream_index < self._first_omitted_index:
            self._records.append(record)
        elif record.stream_index in self._later_columns.records:
            self._later_columns.records[record.stream_index] = record
