"""Runs the GFSFS paper's two datasets through Kafka, and compares the output with `select`."""

import time
from pathlib import Path
from typing import Annotated

import typer

import streamsel
from benchmarks.datasets import encode_dummies, load_dataset
from benchmarks.report import print_table
from harness.processes import (
    read_final_json_ranking,
    read_json_events,
    run_agent_process,
    run_services,
)

_DATASETS = ("memset", "musk2")
_DUMMIES_PER_GROUP = 4
_HEADER = [
    "Data",
    "Events",
    "Features in groups",
    "Selected after, s",
    "Best ranking score",
    "Ranked after, s",
]


def measure_dataset(data_directory: Path, name: str, bootstrap: str) -> list[object]:
    """Publish a dataset as a job, check its events and ranking, and return its table row."""
    dataset = load_dataset(data_directory, name)
    X, group_labels = encode_dummies(dataset["X"])
    n_rows, n_columns = X.shape
    expected = streamsel.select(X, dataset["y"], group_labels)

    start_time = time.perf_counter()
    with streamsel.Publisher(bootstrap, job=name) as publisher:
        publisher.set_target(dataset["y"])
        for first_index in range(0, n_columns, _DUMMIES_PER_GROUP):
            indices = range(first_index, first_index + _DUMMIES_PER_GROUP)
            columns = {f"x{index}": X[:, index] for index in indices}
            publisher.publish_group(str(group_labels[first_index]), columns)
        publisher.finish()
    events = read_json_events(bootstrap, name)
    selection_seconds = time.perf_counter() - start_time
    ranking = read_final_json_ranking(bootstrap, name)
    ranking_seconds = time.perf_counter() - start_time

    selected_features = _fold_json_events(events)
    best_combination = ranking["combinations"][0]
    assert selected_features == set(expected.features) >= set(best_combination["features"])
    assert ranking["seq"] == events[-1]["seq"] == len(expected.events)
    return [
        f"{name}, {n_rows:,} x {n_columns}",
        len(events),
        f"{len(selected_features)} in {len(expected.groups)}",
        f"{selection_seconds:.1f}",
        f"{best_combination['score']:.3f} with {len(best_combination['features'])}",
        f"{ranking_seconds:.1f}",
    ]


def _fold_json_events(events: list[dict]) -> set[str]:
    """Return the selected features, computed as a consumer without streamsel would."""
    selected_features = set()
    for event in events:
        if event["type"] == "feature_selected":
            selected_features.add(event["feature"])
        elif event["type"] == "feature_deselected":
            selected_features.remove(event["feature"])
    return selected_features


def main(data_directory: Annotated[Path, typer.Argument(metavar="DATA")]) -> None:
    """Start a broker, a worker and a ranker on the loopback interface, and run both datasets."""
    with (
        run_services(n_workers=1) as (directory, bootstrap, _),
        run_agent_process(directory, "ranker", bootstrap),
    ):
        rows = (measure_dataset(data_directory, name, bootstrap) for name in _DATASETS)
        print_table(_HEADER, rows)


if __name__ == "__main__":
    typer.run(main)
