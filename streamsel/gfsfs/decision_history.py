"""Queries on the entries of a decision log, and their pickled form."""

from collections.abc import Collection, Sequence
from functools import cached_property
from heapq import nsmallest
from typing import Any, NamedTuple, Self

import numpy as np

from streamsel.data.column_names import GeneratedNames, suggest_names
from streamsel.errors import DataError
from streamsel.gfsfs.explanation import Explanation, Outcome
from streamsel.typing import Array


class NameRun(NamedTuple):
    """The names of consecutive columns of the stream."""

    first_index: int
    names: Sequence[str]


class ScreeningRun(NamedTuple):
    """Columns that were screened together."""

    stream_indices: Sequence[int]
    bits: Array
    p_values: Array


class DecisionRecord(NamedTuple):
    """A decision on one column. It overrides all earlier records.

    `other` is a stream index, or the name of a feature or a group.
    """

    stream_index: int
    outcome: Outcome
    other: int | str | None = None
    residual_bits: float | None = None
    displaced: bool = False
    conditional_bits: float | None = None


class DecisionHistory:
    """Explains unselected columns. It ignores entries that are later appended to its lists.

    `column_limit` is the number of columns after which the log omitted some, or None.
    """

    def __init__(
        self,
        enabled: bool,
        name_runs: list[NameRun],
        screening_runs: list[ScreeningRun],
        records: list[DecisionRecord],
        column_limit: int | None = None,
    ) -> None:
        self.enabled, self.column_limit = enabled, column_limit
        self._name_runs, self._n_name_runs = name_runs, len(name_runs)
        self._screening_runs, self._n_screening_runs = screening_runs, len(screening_runs)
        self._records, self._n_records = records, len(records)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Invert `get_state`."""
        name_runs = [
            NameRun(first_index, GeneratedNames(**names) if isinstance(names, dict) else names)
            for first_index, names in state["name_runs"]
        ]
        screening_runs = list(map(ScreeningRun._make, state["screening_runs"]))
        records = [DecisionRecord(*fields) for fields in state["records"]]
        return cls(state["enabled"], name_runs, screening_runs, records, state.get("column_limit"))

    def get_state(self) -> dict[str, Any]:
        """Return the entries as built-in types and arrays. This is part of the pickle format."""
        return {
            "enabled": self.enabled,
            "name_runs": [(run.first_index, _get_names_state(run.names)) for run in self.name_runs],
            "screening_runs": list(map(tuple, self.screening_runs)),
            "records": list(map(tuple, self.records.values())),
            "column_limit": self.column_limit,
        }

    @cached_property
    def name_runs(self) -> list[NameRun]:
        """The names, in stream order."""
        return self._name_runs[: self._n_name_runs]

    @cached_property
    def screening_runs(self) -> list[ScreeningRun]:
        """The screened columns."""
        return self._screening_runs[: self._n_screening_runs]

    @cached_property
    def records(self) -> dict[int, DecisionRecord]:
        """The last record for each stream index."""
        return {record.stream_index: record for record in self._records[: self._n_records]}

    def explain_column(self, name: str) -> Explanation:
        """Explain the last recorded column called `name`, which must not be selected."""
        for first_index, names in reversed(self.name_runs):
            if name in names:
                return self._build_explanation(first_index + names.index(name))
        if not self.enabled:
            raise DataError(
                f"{name!r} is not selected, and this selector does not record rejected columns. "
                "Create it with explain=True."
            )
        if self.column_limit is not None:
            raise DataError(
                f"{name!r} is not selected and was not recorded: for an iterable, select() records "
                f"only the first {self.column_limit:,} columns and the near misses. "
                "Use OnlineSelector(explain=True) to record every column."
            )
        all_names = (column_name for run in self.name_runs for column_name in run.names)
        raise DataError(f"There was no column named {name!r}. {suggest_names(name, all_names)}")

    def find_near_misses(self, count: int, selected: Collection[str]) -> list[Explanation]:
        """Explain the `count` columns with the smallest p-values that are not in `selected`."""
        n_needed = count + len(selected)
        ranked = [
            (run.p_values[column], run.stream_indices[column])
            for run in self.screening_runs
            for column in np.argsort(run.p_values, kind="stable")[:n_needed].tolist()
        ]
        indices = [
            index
            for _, index in nsmallest(n_needed, ranked)
            if self._get_name(index) not in selected
        ]
        return [self._build_explanation(index) for index in indices[:count]]

    def _get_name(self, stream_index: int) -> str:
        run = next(run for run in reversed(self.name_runs) if run.first_index <= stream_index)
        return run.names[stream_index - run.first_index]

    def _build_explanation(self, stream_index: int) -> Explanation:
        name = self._get_name(stream_index)
        run = next((run for run in self.screening_runs if stream_index in run.stream_indices), None)
        if run is None:
            return Explanation(feature=name, outcome="unjudged")
        column = run.stream_indices.index(stream_index)
        record = self.records.get(stream_index, DecisionRecord(stream_index, "irrelevant"))
        return Explanation(
            feature=name,
            outcome=record.outcome,
            bits=run.bits.item(column),
            p_value=run.p_values.item(column),
            other=self._get_name(record.other) if isinstance(record.other, int) else record.other,
            displaced=record.displaced,
            residual_bits=record.residual_bits,
            conditional_bits=record.conditional_bits,
        )


def _get_names_state(names: Sequence[str]) -> list[str] | dict[str, Any]:
    if isinstance(names, GeneratedNames):
        return {"prefix": names.prefix, "numbers": names.numbers}
    return list(names)
