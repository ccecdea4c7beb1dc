"""The speed of `select`, compared with praznik's CMIM and with one pass over the input's memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

import streamsel
from benchmarks.datasets import encode_dummies, load_dataset
from benchmarks.report import measure_best_times, print_table
from benchmarks.speed.formatting import format_milliseconds, format_ratio
from benchmarks.speed.inputs import INPUT_SPECS, N_INFORMATIVE, InputSpec, generate_dataset
from benchmarks.speed.memory import measure_peak_megabytes
from benchmarks.speed.praznik import measure_praznik_seconds
from streamsel.parallel import get_thread_count, map_threads
from streamsel.typing import Array

_SCALING_SPECS = [
    InputSpec(100_000, 2000, n_levels=2),
    InputSpec(1_000_000, 2000, n_levels=2),
    InputSpec(100_000, 20_000, n_levels=2),
]


class _Workload(NamedTuple):
    label: str
    X: Array
    y: Array
    feature_groups: list[int] | None = None
    is_sparse: bool = False
    """Whether streamsel receives `X` in CSC format. praznik always receives it dense."""


def benchmark_select() -> None:
    """Time `select` on synthetic inputs in which most columns are noise."""
    print_table(
        ["Input", "Read once, ms", "select, ms", "praznik, ms", "Speed-up"],
        (_measure_synthetic_input(label, spec) for label, spec in INPUT_SPECS.items()),
    )


def benchmark_workloads(data_directory: Path) -> None:
    """Time `select` with mostly relevant columns, other target types, and feature groups."""
    print_table(
        ["Input", "select, ms", "praznik, ms", "Speed-up"],
        map(_measure_workload, _iter_workloads(data_directory)),
    )


def benchmark_scaling() -> None:
    """Print relative time and peak memory with ten times the rows and ten times the columns."""
    functions = {
        spec: partial(streamsel.select, *generate_dataset(spec)) for spec in _SCALING_SPECS
    }
    durations = measure_best_times(functions, rounds=5)
    baseline_seconds = durations[_SCALING_SPECS[0]]
    print_table(
        ["Binary input", "Time", "Peak MB beyond it"],
        (
            [
                f"{spec.n_rows:,} x {spec.n_columns:,}",
                format_ratio(durations[spec], baseline_seconds),
                f"{measure_peak_megabytes(function):.0f}",
            ]
            for spec, function in functions.items()
        ),
    )


def _measure_synthetic_input(label: str, spec: InputSpec) -> list[str]:
    X, y = generate_dataset(spec)
    words_by_thread = np.array_split(X.T.reshape(-1).view(np.uint64), get_thread_count())
    functions = {
        "read": partial(map_threads, np.max, words_by_thread),
        "select": partial(streamsel.select, X, y),
    }
    durations = measure_best_times(functions, rounds=15)
    praznik_seconds = measure_praznik_seconds(X, y, "CMIM")
    return [
        label,
        format_milliseconds(durations["read"]),
        format_milliseconds(durations["select"]),
        format_milliseconds(praznik_seconds),
        format_ratio(praznik_seconds, durations["select"]),
    ]


def _iter_workloads(data_directory: Path) -> Iterator[_Workload]:
    for name in ("mnist49", "mfeat", "musk2", "mice_snp"):
        arrays = load_dataset(data_directory, name)
        yield _Workload(name, arrays["X"], arrays["y"].astype(int))
    for name in ("dexter", "dorothea"):
        arrays = load_dataset(data_directory, name)
        yield _Workload(f"{name} sparse", arrays["X"], arrays["y"].astype(int), is_sparse=True)

    X, y = generate_dataset(InputSpec(10_000, 5000, n_levels=4, n_classes=26))
    yield _Workload("26 classes", X, y)
    X, _ = generate_dataset(InputSpec(10_000, 5000))
    yield _Workload("Regression", X, X[:, :N_INFORMATIVE].sum(axis=1))
    X, y = generate_dataset(INPUT_SPECS["10,000 x 20,000 with 4 levels"])
    for group_size in (4, 1000):
        yield _Workload(f"Groups of {group_size:,}", X, y, _group_adjacent_columns(X, group_size))

    arrays = load_dataset(data_directory, "musk2")
    X, feature_groups = encode_dummies(arrays["X"])
    yield _Workload("musk2 in groups of 4 dummies", X, arrays["y"], feature_groups.tolist())
    arrays = load_dataset(data_directory, "mice_snp")
    X, y = arrays["X"], arrays["y"].astype(int)
    yield _Workload("mice_snp in groups of 1,000", X, y, _group_adjacent_columns(X, 1000))


def _group_adjacent_columns(X: Array, group_size: int) -> list[int]:
    return (np.arange(X.shape[1]) // group_size).tolist()


def _measure_workload(workload: _Workload) -> list[str]:
    X = sparse.csc_array(workload.X) if workload.is_sparse else np.asfortranarray(workload.X)
    functions = {"select": partial(streamsel.select, X, workload.y, workload.feature_groups)}
    select_seconds = measure_best_times(functions, rounds=5)["select"]
    praznik_seconds = measure_praznik_seconds(workload.X, workload.y, "CMIM")
    n_rows, n_columns = X.shape
    return [
        f"{workload.label}, {n_rows:,} x {n_columns:,}",
        format_milliseconds(select_seconds),
        format_milliseconds(praznik_seconds),
        format_ratio(praznik_seconds, select_seconds),
    ]
