"""Per-call latency of `OnlineSelector`, and its throughput and memory on a long stream."""

import time
from itertools import islice

import numpy as np
from sklearn.metrics import mutual_info_score

import streamsel
from benchmarks.report import measure_best_times, print_table
from benchmarks.speed.formatting import format_ratio
from benchmarks.speed.inputs import (
    INPUT_SPECS,
    N_INFORMATIVE,
    InputSpec,
    generate_dataset,
    make_noise_batch,
)
from benchmarks.speed.memory import read_resident_megabytes

_TIMING_ROUNDS = 5
_ADD_GROUP_CALLS_PER_ROUND = 2000
_SKLEARN_CALLS_PER_ROUND = 50
_DISTINCT_NOISE_GROUPS = 256
_LONG_STREAM_ROWS = 1024
_LONG_STREAM_BATCH_COLUMNS = 20_000


def benchmark_add_group() -> None:
    """Time one `add_group` call on noise, compared with scikit-learn's MI of one column."""
    print_table(
        ["Columns x rows", "add_group, µs", "mutual_info_score, µs", "Ratio"],
        (
            _measure_add_group(n_rows, group_size)
            for n_rows, group_size in [(1000, 1), (1000, 4), (10_000, 4)]
        ),
    )


def benchmark_rejected_columns() -> None:
    """Time noise columns in a selector that has selected columns, and so tests residuals too."""
    print_table(
        ["Input", "µs per rejected column"],
        (
            [label, f"{1e6 * _time_rejected_column(spec):.2f}"]
            for label, spec in INPUT_SPECS.items()
        ),
    )


def _time_rejected_column(spec: InputSpec) -> float:
    X, y = generate_dataset(spec)
    selector = streamsel.OnlineSelector(y)
    selector.add_table({f"first{index}": column for index, column in enumerate(X.T)})
    noise = np.roll(X.T, 1, axis=1).T  # Each column is then independent of `y`.
    durations = measure_best_times(
        {"noise": lambda: selector.add_table(noise)}, rounds=_TIMING_ROUNDS
    )
    return durations["noise"] / spec.n_columns


def benchmark_long_stream(n_columns: int = 100_000_000) -> None:
    """Stream noise columns through one selector. The time excludes their generation."""
    rng = np.random.default_rng(0)
    selector = streamsel.OnlineSelector(rng.integers(2, size=_LONG_STREAM_ROWS))
    total_seconds, resident_megabytes = 0.0, []
    for start in range(0, n_columns, _LONG_STREAM_BATCH_COLUMNS):
        batch = make_noise_batch(
            rng, range(start, start + _LONG_STREAM_BATCH_COLUMNS), _LONG_STREAM_ROWS
        )
        start_time = time.perf_counter()
        selector.add_table(batch.columns)
        total_seconds += time.perf_counter() - start_time
        resident_megabytes.append(read_resident_megabytes())
    selector.finish()
    initial_megabytes = resident_megabytes[len(resident_megabytes) // 100]
    print(
        f"\n{n_columns:,} columns at {n_columns / total_seconds:,.0f} a second. "
        f"Selected: {selector.selection.features}.\n"
        f"{initial_megabytes:.0f} MB after the first 1%, "
        f"and {resident_megabytes[-1]:.0f} MB at the end."
    )


def _measure_add_group(n_rows: int, group_size: int) -> list[str]:
    X, y = generate_dataset(InputSpec(n_rows, N_INFORMATIVE + group_size, n_levels=2))
    selector = streamsel.OnlineSelector(y)
    selector.add_group("pool", {f"p{index}": X[:, index] for index in range(N_INFORMATIVE)})
    noise_shape = (_DISTINCT_NOISE_GROUPS, group_size, n_rows)
    noise_groups = np.random.default_rng(1).integers(2, size=noise_shape, dtype=np.uint8)
    # Every call needs new names. They are built in advance so that the timing excludes them.
    groups = {}
    for group_index in range((_TIMING_ROUNDS + 1) * _ADD_GROUP_CALLS_PER_ROUND):
        columns = noise_groups[group_index % _DISTINCT_NOISE_GROUPS]
        groups[f"g{group_index}"] = {
            f"x{group_index}_{index}": column for index, column in enumerate(columns)
        }
    pending_groups = iter(groups.items())

    def add_groups() -> None:
        for group, columns in islice(pending_groups, _ADD_GROUP_CALLS_PER_ROUND):
            selector.add_group(group, columns)

    def score_with_sklearn() -> None:
        for _ in range(_SKLEARN_CALLS_PER_ROUND):
            mutual_info_score(y, X[:, 0])

    functions = {"add_group": add_groups, "sklearn": score_with_sklearn}
    durations = measure_best_times(functions, rounds=_TIMING_ROUNDS)
    add_group_microseconds = 1e6 * durations["add_group"] / _ADD_GROUP_CALLS_PER_ROUND
    sklearn_microseconds = 1e6 * durations["sklearn"] / _SKLEARN_CALLS_PER_ROUND
    return [
        f"{group_size} x {n_rows:,}",
        f"{add_group_microseconds:.0f}",
        f"{sklearn_microseconds:,.0f}",
        format_ratio(sklearn_microseconds, add_group_microseconds),
    ]
