"""`streamsel demo`: selection and ranking on synthetic data, in process or through Kafka."""

import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import streamsel
from streamsel.cli.display import console, format_event, show_progress_bar
from streamsel.cli.synthetic_data import Genotypes
from streamsel.errors import require_extra
from streamsel.gfsfs.summary import Summary
from streamsel.ranking import Ranking
from streamsel.typing import Array, ProgressCallback

_N_ROWS = 8000
_N_POSITIONS = 5000
_TIMEOUT_SECONDS = 120


class _StreamedGroup(NamedTuple):
    name: str
    columns: dict[str, Array]
    completed_fraction: float


def run_demo(bootstrap: str | None, seed: int, duration: float) -> None:
    """Stream the columns, print the events, and compare the ranking with the causal columns."""
    if bootstrap is None:
        require_extra("torch", extra="torch", required_by="The demo")
    genotypes = Genotypes(_N_ROWS, _N_POSITIONS, seed)
    causal_names = genotypes.causal_names
    console.print(
        f"Streaming {4 * _N_POSITIONS:,} genotype columns of {_N_ROWS:,} rows, in groups of four. "
        f"{len(causal_names)} have a large planted effect on a trait, a few have a small effect, "
        "and some are only correlated with a planted column.\n"
    )
    with show_progress_bar() as progress:
        if bootstrap is None:
            ranking = _run_in_process(genotypes, seed, duration, progress)
        else:
            ranking = _run_on_kafka(genotypes, seed, duration, bootstrap, progress)
    console.print(ranking.to_text_table(max_rows=5))
    best_names = ranking[0].features if ranking else []
    console.print(f"Planted:     {', '.join(causal_names)}")
    console.print(f"Best ranked: {', '.join(best_names)}")
    n_found = len(set(best_names) & set(causal_names))
    console.print(f"Found {n_found} of {len(causal_names)} planted columns.", style="bold")


def _iter_throttled_groups(genotypes: Genotypes, duration: float) -> Iterator[_StreamedGroup]:
    """Yield the groups at an even rate, over at least `duration` seconds."""
    start_time = time.monotonic()
    for group_count, (name, columns) in enumerate(genotypes, start=1):
        completed_fraction = group_count / genotypes.n_positions
        if (delay := start_time + completed_fraction * duration - time.monotonic()) > 0:
            time.sleep(delay)
        yield _StreamedGroup(name, columns, completed_fraction)


def _run_in_process(
    genotypes: Genotypes, seed: int, duration: float, progress: ProgressCallback
) -> Ranking:
    selector = streamsel.OnlineSelector(genotypes.trait)
    progress("selecting", 0)
    for group in _iter_throttled_groups(genotypes, duration):
        for event in selector.add_group(group.name, group.columns):
            console.print(format_event(event))
        progress("selecting", group.completed_fraction)
    for event in selector.finish():
        console.print(format_event(event))
    selection = selector.selection
    console.print()
    console.print(selection.to_text_table())
    # A refit can select a column of any earlier group, so the columns are generated again.
    selected_columns = {
        name: values
        for _, columns in genotypes
        for name, values in columns.items()
        if name in selection.features
    }
    return streamsel.rank(
        selected_columns, genotypes.trait, len(genotypes.causal_names), seed=seed, progress=progress
    )


def _run_on_kafka(
    genotypes: Genotypes, seed: int, duration: float, bootstrap: str, progress: ProgressCallback
) -> Ranking:
    job = f"demo-{uuid.uuid4().hex[:8]}"

    def publish_groups(publisher: streamsel.Publisher) -> None:
        for group in _iter_throttled_groups(genotypes, duration):
            publisher.publish_group(group.name, group.columns)
            progress("publishing", group.completed_fraction)
        publisher.finish()
        progress("waiting for the worker", 1)

    with ThreadPoolExecutor(1) as executor, streamsel.Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(genotypes.trait, subset_size=len(genotypes.causal_names), seed=seed)
        publish_future = executor.submit(publish_groups, publisher)
        event_timeout, events = duration + _TIMEOUT_SECONDS, []
        try:
            for event in streamsel.subscribe(bootstrap, job=job, timeout=event_timeout):
                events.append(event)
                console.print(format_event(event))
        except TimeoutError:
            publish_future.result()  # If publishing failed, raise that error: it is the cause.
            raise
    console.print()
    console.print(Summary.from_job_events(events).to_text_table())
    progress("waiting for the ranker", 1)
    *_, final_ranking = streamsel.subscribe_rankings(bootstrap, job=job, timeout=_TIMEOUT_SECONDS)
    return final_ranking
