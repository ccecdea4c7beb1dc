"""A cold search against the paper baseline, and a warm-started search against a cold one."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamsel
from benchmarks.metafs.paper_baseline import run_paper_baseline
from benchmarks.metafs.workloads import IMAGE_DATASETS, Workload, average_splits, list_workloads
from benchmarks.report import print_table


class _Measurement(NamedTuple):
    seconds: float
    score: float


def report_speed(data_directory: Path, splits: int = 3) -> None:
    """Print seconds / macro F1. For the warm start, a random 10% of the pool is new."""
    streamsel.rank([[0], [1]] * 9, [0, 1] * 9)  # Keeps torch's imports out of the timings.
    workloads = list_workloads(data_directory, IMAGE_DATASETS, splits)
    means = average_splits([_measure_searches(workload) for workload in workloads], splits)
    rows = []
    for name, dataset_means in zip(IMAGE_DATASETS, means, strict=True):
        paper, cold, warm = map(_Measurement._make, dataset_means)
        cells = [f"{seconds:.2f} / {score:.4f}" for seconds, score in (paper, cold, warm)]
        speedups = [paper.seconds / cold.seconds, cold.seconds / warm.seconds]
        rows.append([name, *cells, *(f"{speedup:.1f}x" for speedup in speedups)])
    header = ["Data", "Paper", "Cold", "Warm", "Cold speedup over paper", "Warm speedup over cold"]
    print_table(header, rows)


def _measure_searches(workload: Workload) -> list[_Measurement]:
    """Measure the paper baseline, a cold search and a warm-started search."""
    X, y, subset_size = workload.data.X_train, workload.data.y_train, workload.subset_size
    pool_indices = workload.pool_indices
    rng, n_replaced = np.random.default_rng(0), len(pool_indices) // 10
    unselected_indices = np.setdiff1d(np.flatnonzero(X.std(axis=0)), pool_indices)
    previous_indices = [
        *rng.permutation(pool_indices)[n_replaced:],
        *rng.permutation(unselected_indices)[:n_replaced],
    ]
    previous_pool, pool = (
        {f"x{index}": X[:, index] for index in indices}
        for indices in (previous_indices, pool_indices)
    )
    warm_ranker = streamsel.OnlineRanker(y)
    warm_ranker.rank(previous_pool, subset_size)

    def measure_search(find_best_subset: Callable[[], list[int]]) -> _Measurement:
        start_time = time.perf_counter()
        subset = find_best_subset()
        seconds = time.perf_counter() - start_time
        return _Measurement(seconds, workload.score_columns(pool_indices[subset]))

    return [
        measure_search(partial(run_paper_baseline, workload.pool, y, subset_size)),
        measure_search(lambda: streamsel.rank(pool, y, subset_size)[0].indices),
        measure_search(lambda: warm_ranker.rank(pool, subset_size)[0].indices),
    ]
