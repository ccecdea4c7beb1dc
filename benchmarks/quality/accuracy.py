"""Test accuracy of every selector on identical splits and column orders."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.quality.batch_filters import BATCH_FILTERS
from benchmarks.quality.scoring import MAX_FEATURES, load_split, map_in_processes, select_streamsel
from benchmarks.quality.streaming_selectors import STREAMING_SELECTORS
from benchmarks.quality.suites import SUITES, SuiteName
from benchmarks.report import print_table
from streamsel.typing import Array


class _SplitResult(NamedTuple):
    """One value per selector in each field."""

    scores: list[float]
    feature_counts: list[int]


def benchmark_accuracy(data: Path, suite: SuiteName = "main", splits: int = 3) -> None:
    """Print balanced accuracy / feature count. Streaming baselines run on `main` only."""
    dataset_names = SUITES[suite]
    tasks = product(dataset_names, range(splits))
    results = map_in_processes(partial(_evaluate_selectors, data, suite), tasks)
    shape = (len(dataset_names), splits, -1)
    mean_scores = np.reshape([result.scores for result in results], shape).mean(axis=1)
    mean_counts = np.reshape([result.feature_counts for result in results], shape).mean(axis=1)
    rows = [
        [name, *map("{:.3f} / {:.0f}".format, scores, feature_counts, strict=True)]
        for name, scores, feature_counts in zip(
            dataset_names, mean_scores, mean_counts, strict=True
        )
    ]
    rows.append(["**mean**", *(f"**{score:.4f}**" for score in mean_scores.mean(axis=0))])
    print_table(["Data", *_get_selectors(suite)], rows)


def _get_selectors(suite: SuiteName) -> dict[str, Callable[[Array, Array, int], list[int]]]:
    streaming_selectors = STREAMING_SELECTORS if suite == "main" else {}
    return {"streamsel": select_streamsel} | BATCH_FILTERS | streaming_selectors


def _evaluate_selectors(
    data_directory: Path, suite: SuiteName, task: tuple[str, int]
) -> _SplitResult:
    dataset_name, seed = task
    data_split = load_split(data_directory, dataset_name, seed)
    selections = [
        selector(data_split.X_train, data_split.y_train, MAX_FEATURES)
        for selector in _get_selectors(suite).values()
    ]
    return _SplitResult(
        scores=[data_split.score_columns(indices) for indices in selections],
        feature_counts=[len(indices) for indices in selections],
    )
