"""The held-out loss and CPU time of `select`, relative to LightGBM RFE."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from scipy.stats import gmean
from sklearn.exceptions import ConvergenceWarning

import streamsel
from benchmarks.quality.lightgbm_reference import (
    compute_held_out_loss,
    eliminate_features,
    get_task,
    split_rows,
)
from benchmarks.quality.loss_workloads import WORKLOADS
from benchmarks.quality.scoring import Split, map_in_processes
from benchmarks.report import print_table
from streamsel.typing import Array

_SUBSET_SIZES = (10, 30)
TEST_FRACTION = 0.3
LOSS_OFFSET = 0.02  # Added to both terms of a ratio, which is unstable when they are near 0.


class _SplitResult(NamedTuple):
    loss_ratios: list[float]  # One per subset size.
    select_seconds: float  # The mean over the subset sizes.
    rfe_seconds: float


def benchmark_loss(
    data: Path,
    workloads: Annotated[list[str] | None, typer.Argument(show_default="all")] = None,
    splits: int = 3,
    first_seed: int = 0,
) -> None:
    """Print each workload's loss ratio and speed-up against LightGBM RFE, and two variants'."""
    names = workloads or list(WORKLOADS)
    if unknown_names := set(names) - WORKLOADS.keys():
        raise typer.BadParameter(f"{min(unknown_names)!r} is not one of {', '.join(WORKLOADS)}.")
    results = map_in_processes(
        partial(_evaluate_workload, data, range(first_seed, first_seed + splits)), names
    )
    rows = [
        _format_row(name, [split["all"] for split in splits])
        for name, splits in zip(names, results, strict=True)
    ]
    rows += [
        _format_row(f"**{variant}**", [split[variant] for splits in results for split in splits])
        for variant in _VARIANTS
    ]
    print_table(["Workload", *(f"K = {size}" for size in _SUBSET_SIZES), "Speed-up"], rows)


def split_workload(X: Array, y: Array, seed: int) -> Split:
    """Shuffle the columns and split the rows."""
    column_order = np.random.default_rng(seed).permutation(X.shape[1])
    return split_rows(X[:, column_order], y, TEST_FRACTION, seed)


def _format_row(name: str, results: list[_SplitResult]) -> list[str]:
    ratios = gmean([result.loss_ratios for result in results])
    rfe_seconds = sum(result.rfe_seconds for result in results)
    select_seconds = sum(result.select_seconds for result in results)
    return [name, *(f"{ratio:.3f}" for ratio in ratios), f"{rfe_seconds / select_seconds:.1f}x"]


def _evaluate_workload(
    data_directory: Path, seeds: range, name: str
) -> list[dict[str, _SplitResult]]:
    X, y = WORKLOADS[name].load_arrays(data_directory)
    _select_columns(split_workload(X, y, 0), _SUBSET_SIZES[0])  # Loads or compiles the kernels.
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        return [_evaluate_split(split_workload(X, y, seed)) for seed in seeds]


def _evaluate_split(split: Split) -> dict[str, _SplitResult]:
    start_time = time.process_time()
    rfe_subsets = eliminate_features(split.X_train, split.y_train, _SUBSET_SIZES)
    rfe_seconds = time.process_time() - start_time
    rfe_losses = [compute_held_out_loss(split, rfe_subsets[size]) for size in _SUBSET_SIZES]
    results = {}
    for variant, select_columns in _VARIANTS.items():
        start_time = time.process_time()
        subsets = [select_columns(split, size) for size in _SUBSET_SIZES]
        seconds = (time.process_time() - start_time) / len(_SUBSET_SIZES)
        loss_ratios = [
            (compute_held_out_loss(split, subset) + LOSS_OFFSET) / (rfe_loss + LOSS_OFFSET)
            for subset, rfe_loss in zip(subsets, rfe_losses, strict=True)
        ]
        results[variant] = _SplitResult(loss_ratios, seconds, rfe_seconds)
    return results


def _select_columns(split: Split, max_features: int, model: str = "auto") -> list[int]:
    X, y = split.X_train, split.y_train
    return streamsel.select(X, y, max_features=max_features, task=get_task(y), model=model).indices


def _select_without_finish(split: Split, max_features: int) -> list[int]:
    y = split.y_train
    selector = streamsel.OnlineSelector(y, max_features=max_features, task=get_task(y))
    selector.add_table(split.X_train)
    return selector.selection.indices


_VARIANTS: dict[str, Callable[[Split, int], list[int]]] = {
    "all": _select_columns,
    "all, without finish()": _select_without_finish,
    'all, model="additive"': partial(_select_columns, model="additive"),
}
