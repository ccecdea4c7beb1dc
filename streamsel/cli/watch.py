"""The live terminal view of `streamsel watch`."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from streamsel.cli import display
from streamsel.cli.status import summarize_status
from streamsel.client.jobs import count_agents, create_status_reader
from streamsel.client.subscriber import subscribe, subscribe_rankings
from streamsel.gfsfs.events import Event, JobFinished
from streamsel.gfsfs.summary import LEAK_HEADING, Summary
from streamsel.protocol.status import JobStatus
from streamsel.ranking import JobRanking
from streamsel.text_table import TextTable, escape_control_characters
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster

_REFRESH_SECONDS = 0.2
_FINISHED_REFRESH_SECONDS = 1.0  # Each refresh of a finished job also queries the ranker count.
_MAX_QUEUED_UPDATES = 1000
_MAX_EVENT_LINES = 40
_MIN_PANEL_LINES = 3
_RESERVED_LINES = 12  # Screen lines for everything except the pool and event lists.
_TABLE_HEADER_LINES = 2
_POOL_HEADINGS = ("feature", "bits", LEAK_HEADING)

type _JobUpdate = Event | JobStatus | JobRanking
type _UpdateQueue = queue.Queue[_JobUpdate | Exception]


class _LiveView:
    """A Rich renderable of a job's latest status, recent events and best combination."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._events: deque[Event] = deque(maxlen=_MAX_EVENT_LINES)
        self._status: JobStatus | None = None
        self._ranking: JobRanking | None = None

    @property
    def is_finished(self) -> bool:
        """Whether both the final status and the final event have arrived."""
        has_final_status = bool(self._status and self._status.finished_event)
        return has_final_status and any(isinstance(event, JobFinished) for event in self._events)

    @property
    def has_final_ranking(self) -> bool:
        return self._ranking is not None and self._ranking.final

    def apply_update(self, update: _JobUpdate) -> None:
        if isinstance(update, JobStatus):
            self._status = update
        elif isinstance(update, JobRanking):
            self._ranking = update
        else:
            self._events.append(update)

    def __rich_console__(self, console: Console, _options: ConsoleOptions) -> RenderResult:
        status = self._status
        if status is None:
            yield Text(f"Waiting for a worker to process job {self._job!r}.")
            return
        summary = summarize_status(status)
        headline, *notes = map(escape_control_characters, summary.format_notes())
        prefix = escape_control_characters(f"{self._job}: {status.phase}.")
        yield Text(f"{prefix} {headline}", "bold red" if summary.leaks else "bold")
        note_lines = [line for note in notes for line in Text(note).wrap(console, console.width)]
        yield from note_lines
        max_lines = max(_MIN_PANEL_LINES, console.height - _RESERVED_LINES - len(note_lines))
        grid = Table.grid(expand=True)
        grid.add_column(ratio=1)
        grid.add_column(ratio=1)
        grid.add_row(_build_pool_panel(summary, max_lines), self._build_event_panel(max_lines))
        yield grid
        yield self._build_ranking_panel()

    def _build_event_panel(self, max_lines: int) -> Panel:
        lines = [display.format_event(event) for event in self._events][-max_lines:]
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Panel(Group(*lines), title="events")

    def _build_ranking_panel(self) -> Panel:
        if self._ranking is None:
            return Panel(TextTable([], [], ["None yet."]), title="ranking")
        table = self._ranking.to_text_table(max_rows=1)
        notes = [] if table.rows else table.notes
        return Panel(TextTable(table.headings, table.rows, notes), title="ranking")


def _build_pool_panel(summary: Summary, max_lines: int) -> Panel:
    """Show the columns of the feature table that fit in half of the screen."""
    table = summary.to_text_table()
    indices = [index for index, heading in enumerate(table.headings) if heading in _POOL_HEADINGS]
    headings, *rows = (
        [row[index] for index in indices]
        for row in [table.headings, *table.rows[: max_lines - _TABLE_HEADER_LINES]]
    )
    return Panel(TextTable(headings, rows), title="pool")


def show_live_view(cluster: Cluster, job: str) -> None:
    """Show `job` until it has finished and, if a ranker is running, has its final ranking."""
    topics.create_missing_topics(cluster)
    updates = _start_reader_threads(cluster, job)
    view = _LiveView(job)
    with Live(view, console=display.console, auto_refresh=False) as live:
        while not (view.is_finished and view.has_final_ranking):
            is_last_refresh = view.is_finished and not count_agents(cluster)[topics.RANKER_GROUP]
            duration = _FINISHED_REFRESH_SECONDS if view.is_finished else _REFRESH_SECONDS
            for update in _poll_updates(updates, duration):
                view.apply_update(update)
            live.refresh()
            if is_last_refresh:
                break


def _start_reader_threads(cluster: Cluster, job: str) -> _UpdateQueue:
    """Start one daemon thread per topic, and return the queue of their records and exceptions."""
    updates: _UpdateQueue = queue.Queue(_MAX_QUEUED_UPDATES)

    def forward_updates(read_updates: Callable[[], Iterable[_JobUpdate]]) -> None:
        try:
            for update in read_updates():
                updates.put(update)
        except Exception as error:
            updates.put(error)

    for read_updates in (
        lambda: _follow_statuses(cluster, job),
        lambda: subscribe(cluster, job=job),
        lambda: subscribe_rankings(cluster, job=job),
    ):
        threading.Thread(target=forward_updates, args=(read_updates,), daemon=True).start()
    return updates


def _follow_statuses(cluster: Cluster, job: str) -> Iterator[JobStatus]:
    with create_status_reader(cluster, job) as reader:
        if latest_status := reader.read_latest_value():
            yield latest_status
        yield from reader.follow_records(None)


def _poll_updates(updates: _UpdateQueue, duration: float) -> Iterator[_JobUpdate]:
    """Yield the updates that arrive within `duration` seconds, and raise a reader's exception."""
    deadline = time.monotonic() + duration
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        try:
            update = updates.get(timeout=remaining_seconds)
        except queue.Empty:
            return
        if isinstance(update, Exception):
            raise update
        yield update
