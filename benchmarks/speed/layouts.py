"""Time and memory of `select` for each memory layout and dataframe library."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pyarrow as pa

import streamsel
from benchmarks.report import measure_best_times, print_table
from benchmarks.speed.formatting import format_ratio
from benchmarks.speed.inputs import INPUT_SPECS, InputSpec, generate_dataset
from benchmarks.speed.memory import measure_peak_megabytes
from streamsel.typing import Array

_BASELINE_LAYOUT = "Column-major"


def benchmark_layouts() -> None:
    """Print the time relative to a column-major array, and the peak MB in addition to the input."""
    layout_names = list(_convert_to_layouts(np.zeros((1, 1))))
    print_table(
        ["Input", *layout_names],
        (_measure_layouts(label, spec) for label, spec in INPUT_SPECS.items()),
    )


def _measure_layouts(label: str, spec: InputSpec) -> list[str]:
    X, y = generate_dataset(spec)
    functions = {
        layout: partial(streamsel.select, table, y)
        for layout, table in _convert_to_layouts(X).items()
    }
    durations = measure_best_times(functions, rounds=7)
    assert len({tuple(function().indices) for function in functions.values()}) == 1
    row = [label]
    for layout, function in functions.items():
        ratio = format_ratio(durations[layout], durations[_BASELINE_LAYOUT])
        row.append(f"{ratio}, {measure_peak_megabytes(function):.0f}")
    return row


def _convert_to_layouts(X: Array) -> dict[str, object]:
    """Return the column-major `X` in each layout whose library is installed."""
    columns = {f"x{index}": X[:, index].copy() for index in range(X.shape[1])}
    tables = {_BASELINE_LAYOUT: X, "Row-major": np.ascontiguousarray(X)}
    if find_spec("pandas"):
        import pandas as pd

        tables["pandas"] = pd.DataFrame(columns)
    if find_spec("polars"):
        import polars as pl

        tables["Polars"] = pl.DataFrame(columns)
    tables["Arrow"] = pa.table(columns)
    return tables
