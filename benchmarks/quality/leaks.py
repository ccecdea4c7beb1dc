"""How often `suspected_leaks` names columns of real data, planted leaks and honest columns."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import streamsel
from benchmarks.datasets import load_dataset
from benchmarks.report import print_table
from harness.leak_cases import (
    ENCODINGS,
    HONEST_COLUMNS,
    KEY_SIZES,
    NEAR_COPIES,
    LeakCase,
    make_weight_of_evidence,
)

_ENCODED_KINDS = ["binary", "imbalanced", "multiclass", "regression"]
# The target of each file in `raw/`, and the options of `pd.read_csv`.
_RAW_TABLES = {
    "AmesHousing.txt": ("SalePrice", {"sep": "\t"}),
    "Telco-Customer-Churn.csv": ("Churn", {"na_values": " "}),
    "bank-additional.csv": ("y", {"sep": ";"}),
    "horse-colic.csv": (23, {"header": None, "na_values": "?"}),
    "titanic.csv": ("Survived", {}),
    "winequality-red.csv": ("quality", {"sep": ";"}),
}


def benchmark_leaks(data: Path, seeds: int = 50, rows: int = 2000) -> None:
    """Print the flagged columns of each data set, and the flag rates of generated columns."""
    print_table(["Data set", "Selected", "Flagged", "Flagged columns"], _check_datasets(data))
    measure_rate = partial(_measure_flag_rate, n_rows=rows, n_seeds=seeds)
    print_table(
        ["Near copy", "Flagged"],
        ([name, measure_rate(generate)] for name, generate in NEAR_COPIES.items()),
    )

    def measure_by_key_size(generate: Callable[..., LeakCase], kind: str) -> str:
        generators = (partial(generate, kind=kind, key_size=size) for size in KEY_SIZES)
        return " / ".join(map(measure_rate, generators))

    encoding_rows = [
        [name, *(measure_by_key_size(generate, kind) for kind in _ENCODED_KINDS)]
        for name, generate in ENCODINGS.items()
    ]
    rates = [measure_by_key_size(make_weight_of_evidence, kind) for kind in _ENCODED_KINDS[:-1]]
    print_table(
        [f"Encoding, keys of {' / '.join(map(str, KEY_SIZES))} rows", *_ENCODED_KINDS],
        [*encoding_rows, ["weight of evidence", *rates, ""]],
    )
    print_table(
        ["Honest column", "Flagged"],
        ([name, measure_rate(generate)] for name, generate in HONEST_COLUMNS.items()),
    )


def _load_datasets(data_directory: Path) -> Iterator[tuple[str, object, object]]:
    for path in sorted(data_directory.glob("*.npz")):
        arrays = load_dataset(data_directory, path.stem)
        X = pd.DataFrame(arrays["X"], columns=arrays.get("names"), copy=False)
        yield path.stem, X, arrays["y"]
    for file_name, (target_name, options) in _RAW_TABLES.items():
        frame = pd.read_csv(data_directory / "raw" / file_name, **options)
        yield file_name, frame.drop(columns=target_name), frame[target_name]


def _check_datasets(data_directory: Path) -> Iterator[list[object]]:
    n_selected = n_flagged = 0
    for name, X, y in _load_datasets(data_directory):
        selection = streamsel.select(X, y)
        reasons = {
            event.feature: event.suspected_leak
            for event in selection.events
            if event.type == "feature_selected"
        }
        flagged = [f"`{feature}` ({reasons[feature]})" for feature in selection.suspected_leaks]
        n_selected, n_flagged = n_selected + len(selection.features), n_flagged + len(flagged)
        yield [name, len(selection.features), len(flagged), ", ".join(flagged)]
    yield ["All", n_selected, n_flagged, ""]


def _measure_flag_rate(generate: Callable[..., LeakCase], n_rows: int, n_seeds: int) -> str:
    """Pin the column, so that the rate does not depend on whether it would be selected."""
    n_flagged = 0
    for seed in range(n_seeds):
        column, y, arguments = generate(np.random.default_rng(seed), n_rows)
        events = streamsel.OnlineSelector(y, **arguments).pin({"column": column})
        n_flagged += events[0].suspected_leak is not None
    return f"{n_flagged / n_seeds:.0%}"
