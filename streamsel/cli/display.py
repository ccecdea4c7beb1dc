"""Terminal output of results, events and progress. Names are never interpreted as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec
from numba.core import event as numba_event
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from streamsel.gfsfs import events
from streamsel.gfsfs.explanation import LEAK_PREDICATES, Explanation
from streamsel.gfsfs.selection import Selection
from streamsel.gfsfs.summary import Summary, format_headline
from streamsel.ranking import Ranking
from streamsel.report.event_text import describe_deselection
from streamsel.text_table import TextTable, escape_control_characters
from streamsel.typing import ProgressCallback

console = Console(markup=False, highlight=False, emoji=False)


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Show a progress bar if standard error is a terminal, and yield its update callback."""
    error_console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}"),
        console=error_console,
        transient=True,
        redirect_stdout=console.is_terminal,  # Printed lines then appear above the bar.
        disable=not error_console.is_terminal,
    ) as bar:
        task_id = bar.add_task("starting", total=1, note="")
        listener = _CompilationListener(lambda note: bar.update(task_id, note=note))
        with numba_event.install_listener("numba:compile", listener):
            yield lambda stage, fraction: bar.update(task_id, description=stage, completed=fraction)


class _CompilationListener(numba_event.Listener):  # type: ignore[misc]
    """Shows a note while Numba compiles. Compilations nest, so it tracks their depth."""

    def __init__(self, set_note: Callable[[str], None]) -> None:
        self._set_note = set_note
        self._depth = 0

    def on_start(self, _event: object) -> None:
        self._depth += 1
        self._set_note("compiling kernels (cached for later runs)")

    def on_end(self, _event: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._set_note("")


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    print(msgspec.json.encode(value).decode(), flush=True)


def print_selection(
    selection: Selection, summary: Summary, explanations: Sequence[Explanation], *, as_json: bool
) -> None:
    """Print `selection` and `explanations` as a table with notes, or as one JSON object."""
    if as_json:
        print_json(_convert_selection(selection, summary) | {"explanations": explanations})
        return
    print_table(summary.to_text_table())
    print_lines(map(str, explanations))


def print_ranking(
    ranking: Ranking,
    selection: Selection,
    summary: Summary,
    explanations: Sequence[Explanation],
    *,
    as_json: bool,
) -> None:
    """Print `ranking` with the leaks and the row dependence of the `selection` that it ranks."""
    if as_json:
        fields = {"selection": _convert_selection(selection, summary), "explanations": explanations}
        print_json(msgspec.to_builtins(ranking) | fields)
        return
    print_table(ranking.to_text_table())
    if summary.leaks:
        print()
        notes = [summary.format_headline(), *summary.describe_leaks()]
        print_table(replace(summary.to_text_table(), notes=notes))
    print_lines([*summary.describe_dependence(), *map(str, explanations)])


def print_table(table: TextTable) -> None:
    """Print `table`. Its notes are not wrapped, so that options in them can be copied."""
    if table.rows:
        console.print(replace(table, notes=()))
        if table.notes:
            print()
    print_lines(table.notes)


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` without wrapping, and with control characters escaped."""
    for line in lines:
        print(escape_control_characters(line))


def _convert_selection(selection: Selection, summary: Summary) -> dict[str, Any]:
    return selection.to_dict() | {"leak_reasons": summary.leaks, "summary": summary.format_notes()}


def format_event(event: events.Event) -> Text:
    """Return one styled line that describes `event`."""
    style, line = "dim", ""
    match event:
        case events.FeatureSelected():
            partner_text = f" with {event.partner}" if event.partner else ""
            style, line = "green", f"+ {event.feature}: {event.bits:.3f} bits{partner_text}"
            if reason := event.suspected_leak:
                style, line = "red", f"{line}, suspected leak: it {LEAK_PREDICATES[reason]}"
        case events.FeatureDeselected():
            style, line = "yellow", f"- {event.feature}: {describe_deselection(event)}"
        case events.GroupSelected():
            line = f"  group {event.group} selected"
        case events.GroupDeselected():
            line = f"  group {event.group} deselected"
        case events.CoverageReached():
            style, line = "bold", f"coverage reached: {event.coverage:.1%}"
        case events.InputRejected():
            style, line = "red", f"rejected at offset {event.offset}: {event.error}"
        case events.JobFinished():
            headline = format_headline(
                len(event.features), event.columns_seen, event.coverage, len(event.suspected_leaks)
            )
            style, line = "bold red" if event.suspected_leaks else "bold", event.error or headline
    return Text(escape_control_characters(f"{event.seq:>4} {line}"), style)
