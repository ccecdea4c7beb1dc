"""The sentences and the feature table with which every interface reports a selection."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from streamsel.gfsfs.events import (
    Event,
    FeatureSelected,
    JobFinished,
    LeakReason,
    get_selected_events,
)
from streamsel.gfsfs.explanation import LEAK_PREDICATES, Explanation, format_p_value
from streamsel.options import Task
from streamsel.text_table import TextTable
from streamsel.typing import DependenceKind

Interface = Literal["python", "cli", "job"]

LEAK_HEADING = "suspected leak"
_MAX_NAMED_LEAKS = 5  # For each reason. The feature table marks all of them.

_DEPENDENCE_CLAUSES: dict[DependenceKind, str] = {
    "row_groups": "they are in the given row groups",
    "repeated_rows": "some rows are repeated",
    "repeated_values": "some values are constant within a subject",
    "serial": "adjacent rows are correlated",
}
_ROW_GROUPS_PARAMETERS: dict[Interface, str] = {
    "python": "row_groups",
    "cli": "--row-groups COL",
    "job": "row_groups or --row-groups COL",
}
_METRIC_NAMES: dict[Task, str] = {
    "classification": "balanced accuracy",
    "regression": "R2",
}


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The facts about a selection that are printed. A fact that is None or empty is omitted.

    The attributes that are not listed are those of `Selection`.

    Attributes
    ----------
    interface : {"python", "cli", "job"}
        Determines which parameters or options the advice names.
    feature_events : sequence of FeatureSelected
        The event of each selected feature.
    leaks : mapping from str to {"near_copy", "target_encoding"} or None
        The reason of each suspected leak. It is None if the feature's event has none.
    is_sorted_by_time : bool
        Whether `--time` was given.
    """

    interface: Interface
    feature_events: Sequence[FeatureSelected]
    columns_seen: int = 0
    coverage: float | None = None
    task: Task | None = None
    leaks: Mapping[str, LeakReason | None] = field(default_factory=dict)
    row_dependence: Sequence[DependenceKind] = ()
    training_rows: int | None = None
    effective_rows: int | None = None
    is_sorted_by_time: bool = False
    test_score: float | None = None
    test_error: float | None = None
    rows_without_target: int = 0
    coverage_reached: bool = False
    near_misses: Sequence[Explanation] = ()

    @classmethod
    def from_finished_event(
        cls, event: JobFinished, feature_events: Sequence[FeatureSelected], **fields: Any
    ) -> Self:
        """Summarize a final selection. `fields` are the attributes that `event` lacks."""
        reasons = {selected.feature: selected.suspected_leak for selected in feature_events}
        return cls(
            feature_events=feature_events,
            columns_seen=event.columns_seen,
            coverage=event.coverage,
            task=event.task,
            leaks={name: reasons.get(name) for name in event.suspected_leaks},
            row_dependence=event.row_dependence,
            training_rows=event.training_rows,
            effective_rows=event.effective_rows,
            test_score=event.test_score,
            test_error=event.test_error,
            **fields,
        )

    @classmethod
    def from_job_events(cls, events: Sequence[Event]) -> Self:
        """Summarize a job's events. Without `job_finished`, they give only features and leaks."""
        selected = list(get_selected_events(events).values())
        for event in reversed(events):
            if isinstance(event, JobFinished):
                return cls.from_finished_event(event, selected, interface="job")
        leaks = {event.feature: event.suspected_leak for event in selected if event.suspected_leak}
        return cls(interface="job", feature_events=selected, leaks=leaks)

    def to_text_table(self) -> TextTable:
        """Tabulate the features by descending MI, with `format_notes` as the notes.

        Conditional bits and leaks are shown if any feature has them, and groups if any differs
        from its feature.
        """
        events = sorted(self.feature_events, key=lambda event: -event.bits)
        columns = {
            "feature": [event.feature for event in events],
            "bits": [f"{event.bits:.4f}" for event in events],
        }
        if any(event.conditional_bits is not None for event in events):
            columns["conditional bits"] = [
                "" if event.conditional_bits is None else f"{event.conditional_bits:.4f}"
                for event in events
            ]
        columns["p-value"] = [format_p_value(event.p_value) for event in events]
        if any(event.group != event.feature for event in events):
            columns["group"] = [event.group for event in events]
        if self.leaks:
            marks = {name: reason or "yes" for name, reason in self.leaks.items()}
            columns[LEAK_HEADING] = [marks.get(event.feature, "") for event in events]
        rows = list(zip(*columns.values(), strict=True))
        return TextTable(list(columns), rows, self.format_notes())

    def format_notes(self) -> list[str]:
        """Return all lines of the summary. The first is the headline."""
        task_text = f" Task: {self.task}." if self.task else ""
        notes = [self.format_headline() + task_text, *self.describe_leaks()]
        if self.coverage_reached:
            notes.append("Coverage was reached, so later columns were not evaluated.")
        notes += [*self.describe_test_score(), *self.describe_dependence()]
        if self.rows_without_target:
            notes.append(f"Rows left out for a missing target: {self.rows_without_target:,}.")
        if self.near_misses:
            notes += ["Near misses:", *(f"  {explanation}" for explanation in self.near_misses)]
        return notes

    def format_headline(self) -> str:
        """Return the number of features, and the coverage."""
        n_selected = len(self.feature_events)
        return format_headline(n_selected, self.columns_seen, self.coverage, len(self.leaks))

    def describe_leaks(self) -> list[str]:
        """Return one line per reason, which names the suspected leaks and how to exclude them."""
        lines = []
        for reason, predicate in LEAK_PREDICATES.items():
            if names := [name for name, other in self.leaks.items() if other == reason]:
                label = "Suspected leak" if len(names) == 1 else "Suspected leaks"
                reason_text = f" ({reason})" if reason else ""
                remedy = self._describe_leak_remedy(names, reason)
                lines.append(f"{label}{reason_text}: {_list_names(names)} {predicate}. {remedy}")
        return lines

    def describe_test_score(self) -> list[str]:
        """Return a line with the score, its standard error and the metric, if there is a score."""
        if self.test_score is None:
            return []
        error_text = "" if self.test_error is None else f" ± {self.test_error:.3f}"
        metric_text = f" ({_METRIC_NAMES[self.task]})" if self.task else ""
        text = f"Test score: {self.test_score:.3f}{error_text}{metric_text}"
        return [f"{text}, which includes suspected leaks." if self.leaks else f"{text}."]

    def describe_rows(self) -> str | None:
        """Return the dependence and the effective rows, or None for independent, equal weights."""
        counts = None
        if self.effective_rows is not None and self.training_rows is not None:
            counts = f"Effective rows: {self.effective_rows:,} of {self.training_rows:,}"
            if not self.row_dependence and self.effective_rows < self.training_rows:
                return f"{counts}, because the weights are unequal."
        if not self.row_dependence:
            return None
        clauses = "; ".join(_DEPENDENCE_CLAUSES[kind] for kind in self.row_dependence)
        return f"Rows are dependent: {clauses}." + (f" {counts}." if counts else "")

    def describe_dependence(self) -> list[str]:
        """Return `describe_rows` and, unless row groups were given, the options that apply."""
        lines = [text] if (text := self.describe_rows()) else []
        kinds = set(self.row_dependence)
        if self.is_sorted_by_time:
            kinds.discard("serial")
        if not kinds or "row_groups" in kinds:
            return lines
        advice = f"If rows share a subject, pass {_ROW_GROUPS_PARAMETERS[self.interface]}"
        if "serial" in kinds and self.interface == "cli":
            advice += "; for a time series, pass --time COL"
        elif "serial" in kinds:
            advice += "; for a time series, pass the latest rows as test_rows"
        if self.test_score is not None:
            advice += ". A test score is too high if test rows depend on training rows"
        return [*lines, f"{advice}."]

    def _describe_leak_remedy(self, names: Sequence[str], reason: LeakReason | None) -> str:
        pronoun = "it" if len(names) == 1 else "them"
        if self.interface == "job":
            return f"To exclude {pronoun}, do not publish {pronoun}."
        if self.interface == "python":
            alternative = ", or compute the encoding out of fold" * (reason == "target_encoding")
            return f"Drop {pronoun} from the input{alternative}."
        options = " ".join(
            f"--exclude {_quote_for_shell(name)}" for name in names[:_MAX_NAMED_LEAKS]
        )
        if len(names) > _MAX_NAMED_LEAKS:
            return (
                f"The table marks all of them. To exclude the first {_MAX_NAMED_LEAKS}: {options}"
            )
        # A final period would be copied with the last name.
        return f"To exclude {pronoun}: {options}"


def format_headline(
    n_selected: int, columns_seen: int, coverage: float | None, n_leaks: int
) -> str:
    """Return the number of features, and the coverage unless it is None."""
    text = f"Kept {n_selected:,} of {columns_seen:,} columns"
    if not n_leaks:
        return f"{text}." if coverage is None else f"{text}, covering {coverage:.1%} of the target."
    leak_text = "1 is a suspected leak" if n_leaks == 1 else f"{n_leaks:,} are suspected leaks"
    text = f"{text}, but {leak_text}."
    if coverage is None:
        return text
    return f"{text} The coverage of {coverage:.1%} includes suspected leaks."


def _list_names(names: Sequence[str]) -> str:
    """Return a singular grammatical subject for `names`."""
    items = [repr(name) for name in names[:_MAX_NAMED_LEAKS]]
    if len(names) > _MAX_NAMED_LEAKS:
        items.append(f"{len(names) - _MAX_NAMED_LEAKS:,} more")
    return items[0] if len(items) == 1 else f"each of {', '.join(items[:-1])} and {items[-1]}"


def _quote_for_shell(name: str) -> str:
    r"""Quote `name` as one shell word of printable characters.

    >>> print(_quote_for_shell("a b"), _quote_for_shell("a\n'b"))
    'a b' $'a\x0a\x27b'
    """
    if name.isprintable():
        return shlex.quote(name)
    parts = (
        char
        if char.isprintable() and char not in "\\'"
        else "".join(f"\\x{byte:02x}" for byte in char.encode(errors="replace"))
        for char in name
    )
    return f"$'{''.join(parts)}'"
