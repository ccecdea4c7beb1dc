"""The result of a selection."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import msgspec

from streamsel.gfsfs.coverage_estimator import CoverageEstimator
from streamsel.gfsfs.decision_history import DecisionHistory
from streamsel.gfsfs.events import (
    Event,
    FeatureSelected,
    JobFinished,
    get_selected_events,
)
from streamsel.gfsfs.explanation import Explanation
from streamsel.gfsfs.summary import Summary
from streamsel.migration import PICKLE_VERSION, migrate_selection_state
from streamsel.options import Task
from streamsel.stats.prediction_scores import PredictionScore
from streamsel.text_table import DataFrameBackend, TextTable, build_dataframe
from streamsel.typing import DependenceKind

N_NEAR_MISSES = 5


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The selected columns, in column order. It prints as a table.

    Attributes
    ----------
    features : list of str
    indices : list of int
        The index of each feature in the table or, for a stream, among all accepted columns.
    groups : list of str
        The groups with a selected column.
    bits : list of float
        Each feature's mutual information with the target, as in its `feature_selected` event.
    conditional_bits : list of float or None
        What each feature adds to all the other features. None for one that is selected only with
        its whole group, and in a result that was pickled before release 0.3.
    task : {"classification", "regression"}
    columns_seen : int
    rows_without_target : int
        Rows that were ignored because their target is missing.
    training_rows : int or None
        The number of rows that have a target and a positive weight, and are not test rows. None in
        a result that was pickled before release 0.3.
    row_dependence : list of {"row_groups", "repeated_rows", "repeated_values", "serial"}
        The kinds of dependence between rows that the tests allowed for. Empty if none was found.
    effective_rows : int or None
        The number of independent, equally weighted rows that give tests of the same power. None in
        a result that was pickled before release 0.3.
    suspected_leaks : list of str
        The features that probably contain the target. `explain` gives the reason.
    coverage_reached : bool
        Whether the stream stopped at the `coverage` option.
    events : list of Event
        The history. `fold(events)` gives `features`.
    """

    features: list[str]
    indices: list[int]
    groups: list[str]
    bits: list[float]
    conditional_bits: list[float | None]
    task: Task
    columns_seen: int
    rows_without_target: int
    training_rows: int | None
    row_dependence: list[DependenceKind]
    effective_rows: int | None
    suspected_leaks: list[str]
    coverage_reached: bool
    events: list[Event] = field(repr=False)
    _coverage: CoverageEstimator | float = field(repr=False, compare=False)
    _holdout_score: Callable[[], PredictionScore | None] | None = field(repr=False, compare=False)
    _decision_history: DecisionHistory = field(repr=False, compare=False)

    @property
    def coverage(self) -> float:
        """The fraction of the target's entropy that the features explain on held-out rows."""
        source = self._coverage
        return source.coverage if isinstance(source, CoverageEstimator) else source

    @property
    def test_score(self) -> float | None:
        """Balanced accuracy or R2 of a model of the features on the `test_rows`, or None."""
        return self._test_result.score if self._test_result else None

    @property
    def test_error(self) -> float | None:
        """The standard error of `test_score`."""
        return self._test_result.standard_error if self._test_result else None

    @cached_property
    def _test_result(self) -> PredictionScore | None:
        return self._holdout_score() if self._holdout_score else None

    @property
    def near_misses(self) -> list[Explanation]:
        """Explanations for the five unselected columns with the smallest p-values."""
        return self._decision_history.find_near_misses(N_NEAR_MISSES, selected=set(self.features))

    def explain(self, name: str) -> Explanation:
        """Explain why a column is or is not selected.

        Parameters
        ----------
        name : str
            The name of a column. If several had it, the last recorded one is explained.

        Returns
        -------
        Explanation

        Raises
        ------
        DataError
            If there was no such column, or if it is neither selected nor recorded. An
            `OnlineSelector` records columns only with `explain=True`. For an iterable, `select`
            records the first 10,000 columns and the near misses.
        """
        if (event := get_selected_events(self.events).get(name)) is None:
            return self._decision_history.explain_column(name)
        return Explanation.from_event(event, self.conditional_bits[self.features.index(name)])

    def to_frame(self, backend: DataFrameBackend = "pandas") -> Any:
        """Return a dataframe with one row per feature.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the returned dataframe.
        """
        events = self._get_feature_events()
        columns: dict[str, list[Any]] = {
            "feature": self.features,
            "index": self.indices,
            "bits": self.bits,
        }
        for name in ("group", "p_value", "reason", "partner"):
            columns[name] = [getattr(event, name) for event in events]
        columns["conditional_bits"] = self.conditional_bits
        columns["suspected_leak"] = [event.suspected_leak for event in events]
        return build_dataframe(columns, backend)

    def to_dict(self) -> dict[str, Any]:
        """Return all but the events as built-in types, with near misses only if it is empty."""
        near_misses = [] if self.features else msgspec.to_builtins(self.near_misses)
        return self._get_plain_fields() | {
            "coverage": self.coverage,
            "test_score": self.test_score,
            "test_error": self.test_error,
            "near_misses": near_misses,
        }

    def to_json(self) -> str:
        """Return `to_dict` as JSON."""
        return msgspec.json.encode(self.to_dict()).decode()

    def to_summary(self) -> Summary:
        """Return the facts that are printed."""
        events = [
            msgspec.structs.replace(event, conditional_bits=bits)
            for event, bits in zip(self._get_feature_events(), self.conditional_bits, strict=True)
        ]
        return Summary.from_finished_event(
            create_finished_event(self, None),
            events,
            interface="python",
            rows_without_target=self.rows_without_target,
            coverage_reached=self.coverage_reached,
            near_misses=[] if self.features else self.near_misses,
        )

    def to_text_table(self) -> TextTable:
        """Return the table that is printed."""
        return self.to_summary().to_text_table()

    def __str__(self) -> str:
        return str(self.to_text_table())

    def _repr_html_(self) -> str:
        return self.to_text_table().__html__()

    def __getstate__(self) -> dict[str, Any]:
        # The estimator is replaced by its result, so that a pickle holds no training rows.
        return {
            "version": PICKLE_VERSION,
            "fields": self._get_plain_fields(),
            "events": msgspec.to_builtins(self.events),
            "coverage": self.coverage,
            "test_result": self._test_result and tuple(self._test_result),
            "decision_history": self._decision_history.get_state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_selection_state(state)
        vars(self).update(
            state["fields"],
            events=msgspec.convert(state["events"], list[Event]),
            _coverage=state["coverage"],
            _holdout_score=None,
            _test_result=state["test_result"] and PredictionScore(*state["test_result"]),
            _decision_history=DecisionHistory.from_state(state["decision_history"]),
        )

    def _get_plain_fields(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}

    def _get_feature_events(self) -> list[FeatureSelected]:
        events = get_selected_events(self.events)
        return [events[name] for name in self.features]


def create_finished_event(selection: Selection, error: str | None) -> JobFinished:
    """Return the event that ends a job with `selection`."""
    return JobFinished(
        features=selection.features,
        groups=selection.groups,
        coverage=selection.coverage,
        columns_seen=selection.columns_seen,
        error=error,
        suspected_leaks=selection.suspected_leaks,
        training_rows=selection.training_rows,
        row_dependence=selection.row_dependence,
        effective_rows=selection.effective_rows,
        test_score=selection.test_score,
        test_error=selection.test_error,
        task=selection.task,
    )
