"""Selection from generated columns, with the columns that they are made from pinned."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.exceptions import ConvergenceWarning

import streamsel
from benchmarks.quality.feature_generators import append_arithmetic_features
from benchmarks.quality.lightgbm_reference import compute_held_out_loss, get_task, split_rows
from benchmarks.quality.loss import TEST_FRACTION
from benchmarks.quality.loss_workloads import WORKLOADS, read_encoded_frame
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table

_WORKLOAD_NAMES = ["telco_gen", "bank_gen", "ames_gen"]
_MAX_PICKS = 20
_HELD_BACK_NAME = "Overall Cond"


def benchmark_pinned(data: Path, splits: int = 5) -> None:
    """Print the loss of base + picks over that of the base, and whether a new column is found."""
    rows = map_in_processes(partial(_compare_with_base, data, splits), _WORKLOAD_NAMES)
    print_table(["Workload", "Loss against the base", "Range", "Picks"], rows)
    print_table([f"Position of {_HELD_BACK_NAME}", "Selected", "Picks"], _find_new_column(data))


def _compare_with_base(data_directory: Path, n_splits: int, name: str) -> list[str]:
    workload = WORKLOADS[name]
    base = range(workload.source.load_arrays(data_directory)[0].shape[1])
    X, y = workload.load_arrays(data_directory)
    ratios, pick_counts = [], []
    for seed in range(n_splits):
        split = split_rows(X, y, TEST_FRACTION, seed)
        indices = streamsel.select(
            split.X_train,
            split.y_train,
            pinned=base,
            max_features=len(base) + _MAX_PICKS,
            task=get_task(y),
        ).indices
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            ratios.append(
                compute_held_out_loss(split, indices) / compute_held_out_loss(split, base)
            )
        pick_counts.append(len(indices) - len(base))
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    return [name, f"{gmean(ratios):.3f}", spread, f"{np.mean(pick_counts):.1f}"]


def _find_new_column(data_directory: Path) -> list[list[str]]:
    """Insert one column of Ames among the recombinations of the others, which are pinned."""
    frame = read_encoded_frame(
        data_directory / "raw" / "AmesHousing.txt", "\t", "SalePrice", "Order"
    )
    y, column = np.log(frame.pop("SalePrice").to_numpy()), frame.pop(_HELD_BACK_NAME)
    base = frame.drop(columns="PID").to_numpy(np.float32)
    generated, n_pinned, rows = append_arithmetic_features(base), base.shape[1], []
    for position in np.linspace(n_pinned, generated.shape[1], 3, dtype=int).tolist():
        X = np.insert(generated, position, column, axis=1)
        indices = streamsel.select(
            X, y, pinned=range(n_pinned), max_features=n_pinned + _MAX_PICKS
        ).indices
        rows.append([f"{position:,}", str(position in indices), str(len(indices) - n_pinned)])
    return rows
