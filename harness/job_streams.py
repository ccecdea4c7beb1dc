"""The input of a fault run: unbounded, seeded column streams whose selections keep changing."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

import streamsel
from harness.datasets import make_row_metadata
from streamsel.data.row_metadata import ROW_FIELDS
from streamsel.gfsfs.selection import create_finished_event
from streamsel.typing import Array

JOBS = ["a", "d", "c", "f"]  # These names hash to four different partitions.
ROW_FIELDS_BY_JOB = {"a": (), "d": ROW_FIELDS, "c": (), "f": ("sample_weight", "test_rows")}
_REPEATED_ROWS_JOB = "c"  # Its rows are shuffled copies, and no row metadata identifies them.
_REPEAT_COUNT = 4
_SELECTION_OPTIONS = {"max_features": 4, "coverage": None}
_N_ROWS = 4000
_N_ROWS_FIRST_JOB = 100_000  # A float64 column of this length spans two chunks.
_GROUP_SIZE = 3
_POLL_SECONDS = 0.02


class _StreamColumn(NamedTuple):
    name: str
    values: Array
    group: str
    is_last_in_group: bool


class _JobStream:
    """A job's target `y`, its `row_metadata`, and columns that alternate between open groups."""

    def __init__(self, job: str, seed: int) -> None:
        self._rng = np.random.default_rng([seed, JOBS.index(job)])
        n_rows = _N_ROWS_FIRST_JOB if job == JOBS[0] else _N_ROWS
        row_metadata = make_row_metadata(self._rng, n_rows)
        self.row_metadata = {name: row_metadata[name] for name in ROW_FIELDS_BY_JOB[job]}
        # Rows with equal `_source_rows` are copies. Those of one row group share their target.
        self._source_rows = np.arange(n_rows)
        if job == _REPEATED_ROWS_JOB:
            self._source_rows = self._rng.permutation(n_rows) // _REPEAT_COUNT
        subjects = self.row_metadata.get("row_groups", self._source_rows)
        self.y = self._rng.integers(2, size=n_rows)[subjects]

    def __iter__(self) -> Iterator[_StreamColumn]:
        for index in count():
            # The effect size increases, so new columns keep evicting selected ones.
            effect_size = 0.2 + 1.2 * index / (index + 600)
            noise = self._rng.normal(size=len(self.y))[self._source_rows]
            values = effect_size * (self.y - 0.5) + noise
            group_index, index_in_group = divmod(index // 2 + index % 2, _GROUP_SIZE)
            is_float = index % 12 == 5
            yield _StreamColumn(
                name=f"x{index}",
                values=values if is_float else values > 0,
                group=f"g{index % 2}-{group_index}",
                is_last_in_group=index_in_group == _GROUP_SIZE - 1,
            )


def write_column_limit(limit_path: Path, column_count: int, *, is_final: bool = False) -> None:
    """Let the producer publish `column_count` columns per job, and then finish if `is_final`."""
    temporary_path = limit_path.with_suffix(".tmp")
    temporary_path.write_text(str(-column_count if is_final else column_count))
    temporary_path.replace(limit_path)  # Atomic, because the producer polls the file.


def publish_job_streams(seed: int, limit_path: Path) -> None:
    """Publish every job from its first column, up to the limit set by `write_column_limit`."""
    with ExitStack() as stack:
        column_iterators = {}
        for job in JOBS:
            publisher = stack.enter_context(streamsel.Publisher(job=job, producer="only"))
            stream = _JobStream(job, seed)
            publisher.set_target(
                stream.y, subset_size=2, **stream.row_metadata, **_SELECTION_OPTIONS
            )
            column_iterators[publisher] = iter(stream)
        published_count, is_final = 0, False
        while not is_final:
            signed_limit = int(limit_path.read_text())
            column_limit, is_final = abs(signed_limit), signed_limit < 0
            if published_count == column_limit:
                time.sleep(_POLL_SECONDS)
            for _ in range(published_count, column_limit):
                for publisher, columns in column_iterators.items():
                    column = next(columns)
                    publisher.publish_feature(column.name, column.values, column.group)
                    if column.is_last_in_group:
                        publisher.end_group(column.group)
            published_count = column_limit
        for publisher in column_iterators:
            publisher.finish()


def compute_expected_events(job: str, seed: int, column_count: int) -> list[streamsel.Event]:
    """Return a job's events for its first `column_count` columns, from an in-process selection.

    The last is `job_finished`.
    """
    stream = _JobStream(job, seed)
    selector = streamsel.OnlineSelector(stream.y, **stream.row_metadata, **_SELECTION_OPTIONS)
    for column in islice(stream, column_count):
        selector.add_feature(column.name, column.values, column.group)
        if column.is_last_in_group:
            selector.end_group(column.group)
    selector.finish()
    selection = selector.selection
    finished_event = create_finished_event(selection, None)
    return [*selection.events, msgspec.structs.replace(finished_event, seq=len(selection.events))]
