"""The family-wise error rate: how often a stream of pure noise ends with a selected column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

import streamsel
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table
from harness.dependent_rows import GENERATORS, generate_panel, plant_column
from streamsel.data.blocks import Block, Columns, count_words
from streamsel.data.table import Table
from streamsel.typing import Array

_N_DEPENDENT_COLUMNS = 500
_GROUPED_CASE = "shuffled subjects with jitter, `row_groups`"


def _generate_binary(rng: np.random.Generator, n_rows: int, n_columns: int) -> Columns:
    # Bit-packed, as in the wire format: a million uint8 columns would take a gigabyte.
    words = rng.integers(1 << 64, size=(n_columns, count_words(n_rows)), dtype=np.uint64)
    return Columns([f"x{index}" for index in range(n_columns)], [Block("bits", words, n_rows)])


def _generate_sparse(rng: np.random.Generator, n_rows: int, n_columns: int) -> Array:
    cells = np.zeros(n_rows * n_columns, np.uint8)
    cells[rng.integers(len(cells), size=len(cells) // 100)] = 1
    return cells.reshape(n_columns, n_rows).T


def _generate_floats(rng: np.random.Generator, n_rows: int, n_columns: int) -> Array:
    return rng.random((n_columns, n_rows), np.float32).T


def _generate_factors(rng: np.random.Generator, n_rows: int, n_columns: int) -> Columns:
    labels = np.arange(n_rows).astype(str)
    cardinalities = np.geomspace(2, n_rows, n_columns).astype(int)
    columns = {
        index: labels[rng.integers(cardinality, size=n_rows)]
        for index, cardinality in enumerate(cardinalities)
    }
    return Table(columns).read_all_columns()


@dataclass(frozen=True)
class _NoiseCase:
    name: str
    generate_columns: Callable[[np.random.Generator, int, int], Array | Columns]
    n_rows: int
    n_columns: int
    class_probabilities: tuple[float, ...] = (0.5, 0.5)
    group_size: int = 1


class _TrialResult(NamedTuple):
    is_empty: bool
    coverage: float


_NOISE_CASES = [
    _NoiseCase("binary", _generate_binary, 1024, 100),
    _NoiseCase("binary", _generate_binary, 1024, 10_000),
    _NoiseCase("binary", _generate_binary, 1024, 1_000_000),
    _NoiseCase("binary, groups of 4", _generate_binary, 1024, 10_000, group_size=4),
    _NoiseCase("binary, groups of 64", _generate_binary, 1024, 10_000, group_size=64),
    _NoiseCase("binary, a 1% class", _generate_binary, 4096, 10_000, (0.99, 0.01)),
    _NoiseCase("1% sparse", _generate_sparse, 1024, 10_000),
    _NoiseCase("1% sparse", _generate_sparse, 1024, 1_000_000),
    _NoiseCase("1% sparse", _generate_sparse, 4096, 10_000),
    _NoiseCase("1% sparse, a 10% class", _generate_sparse, 2048, 10_000, (0.9, 0.1)),
    _NoiseCase("floats", _generate_floats, 128, 10_000),
    _NoiseCase("floats, 26 classes", _generate_floats, 1024, 2_000, (1 / 26,) * 26),
    _NoiseCase("factors of 2 to 2,048 levels", _generate_factors, 2048, 200),
]


def benchmark_noise(seeds: int = 100) -> None:
    """Print the fraction of empty selections and the maximum reported coverage."""
    print_table(
        ["Noise", "Rows x columns", "Empty", "Highest coverage"],
        (_evaluate_case(case, seeds) for case in _NOISE_CASES),
    )


def benchmark_dependent_noise(seeds: int = 100) -> None:
    """Print the same for dependent rows, and how often a planted column is selected."""
    rows = []
    for name in [*GENERATORS, _GROUPED_CASE]:
        results = map_in_processes(partial(_run_dependent_trial, name), range(seeds))
        is_empty, coverages, effective_rows, is_found = np.array(results).T
        rows.append(
            [
                name,
                f"{is_empty.mean():.0%}",
                f"{coverages.max():.3f}",
                f"{np.median(effective_rows):,.0f}",
                f"{is_found.mean():.0%}",
            ]
        )
    print_table(["Rows", "Empty", "Highest coverage", "Effective rows", "Planted column"], rows)


def _run_dependent_trial(name: str, seed: int) -> tuple[bool, float, int | None, bool]:
    rng, row_groups, column = np.random.default_rng(seed), None, _N_DEPENDENT_COLUMNS // 2
    if name == _GROUPED_CASE:
        X, y, row_groups = generate_panel(rng, _N_DEPENDENT_COLUMNS, is_shuffled=True)
    else:
        X, y = GENERATORS[name](rng, _N_DEPENDENT_COLUMNS)
    selection = streamsel.select(X, y, row_groups=row_groups)
    planted = streamsel.select(plant_column(X, y, column), y, row_groups=row_groups)
    is_found = column in planted.indices
    return not selection.features, selection.coverage, selection.effective_rows, is_found


def _evaluate_case(case: _NoiseCase, n_seeds: int) -> list[str]:
    results = map_in_processes(partial(_run_trial, case), range(n_seeds))
    empty_fraction = np.mean([result.is_empty for result in results])
    max_coverage = max(result.coverage for result in results)
    shape = f"{case.n_rows:,} x {case.n_columns:,}"
    return [case.name, shape, f"{empty_fraction:.1%}", f"{max_coverage:.3f}"]


def _run_trial(case: _NoiseCase, seed: int) -> _TrialResult:
    rng = np.random.default_rng(seed)
    y = rng.choice(len(case.class_probabilities), case.n_rows, p=case.class_probabilities)
    X = case.generate_columns(rng, case.n_rows, case.n_columns)
    feature_groups = np.arange(case.n_columns) // case.group_size if case.group_size > 1 else None
    selection = streamsel.select(X, y, feature_groups)
    return _TrialResult(is_empty=not selection.features, coverage=selection.coverage)
