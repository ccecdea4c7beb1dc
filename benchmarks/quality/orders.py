"""Sensitivity of the selection to the column order."""

from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.quality.scoring import MAX_FEATURES, load_split, map_in_processes, select_streamsel
from benchmarks.quality.suites import SUITES
from benchmarks.report import print_table


def benchmark_column_orders(data: Path, count: int = 10) -> None:
    """Print the spread of accuracy and the overlap of selections over `count` column orders."""
    print_table(
        ["Data", "Mean accuracy", "Standard deviation", "Range", "Columns shared by two orders"],
        map_in_processes(partial(_evaluate_dataset, data, count), SUITES["main"]),
    )


def _evaluate_dataset(data_directory: Path, n_orders: int, dataset_name: str) -> list[str]:
    data_split = load_split(data_directory, dataset_name, seed=0)
    selections = []
    for seed in range(n_orders):
        column_order = np.random.default_rng(seed).permutation(data_split.X_train.shape[1])
        indices = select_streamsel(
            data_split.X_train[:, column_order], data_split.y_train, MAX_FEATURES
        )
        selections.append(column_order[indices].tolist())
    scores = np.array([data_split.score_columns(indices) for indices in selections])
    dice_coefficients = [
        2 * len(set(first) & set(second)) / (len(first) + len(second))
        for first, second in combinations(selections, 2)
    ]
    return [
        dataset_name,
        f"{scores.mean():.3f}",
        f"{scores.std(ddof=1):.3f}",
        f"{scores.min():.3f} to {scores.max():.3f}",
        f"{np.mean(dice_coefficients):.0%}",
    ]
