"""The effect of each constant in `streamsel.constants`, when it alone is changed."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import streamsel
from benchmarks.quality.lightgbm_reference import compute_held_out_loss, get_task
from benchmarks.quality.loss import LOSS_OFFSET, split_workload
from benchmarks.quality.loss_workloads import WORKLOADS
from benchmarks.quality.planted import count_errors
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table
from streamsel import constants

_MAX_FEATURES = 20
_N_PLANTED_SEEDS = 2
_WORKLOAD_NAMES = list(WORKLOADS)[::2]

ABLATIONS: dict[str, float] = {
    "BIN_COUNT_SCALE": 0.4,
    "MIN_DEFAULT_BINS": 8,
    "MAX_DEFAULT_BINS": 3,
    "MAX_DISCRETE_LEVELS": 2,
    "MIN_ROWS_PER_LEVEL": 100,
    "MAX_LEVELS": 4,
    "MODEL_BINS": 4,
    "TAIL_FRACTION": 0.1,
    "MAX_PAIR_TEST_GROUP_SIZE": 1,
    "EXCESS_RATIO": 1e9,
    "RESIDUAL_THRESHOLD": 1e9,
    "RESIDUAL_ADMISSION_RATE": 0.0,
    "MIN_DEPENDENCE_Z": 1e9,
    "MIN_DETECTED_GROUPS": 10**6,
    "RESERVOIR_SIZE": 8,
    "REFIT_GROWTH": 1e9,
    "REFRESH_LOSS_FRACTION": 1e9,
    "ELIMINATION_FRACTION": 1.0,
    "ADDITIVE_WEIGHT": 0.0,
    "OFFSET_WEIGHT": 0.0,
    "MIN_TREE_STATISTIC": 1e9,
    "MIN_PROBE_ROWS_PER_TERM": 0,
    "SMALL_SAMPLE_ROWS": 1,
    "NEGLIGIBLE_NATS": 1e3,
    "PAIRWISE_POWER_RATIO": 0.0,
    "MAX_MODEL_ROWS": 16_384,
    "RIDGE_PENALTY": 0.01,
    "BOOSTING_ROUNDS": 8,
    "LEARNING_RATE": 1.0,
    "TREE_DEPTH": 1,
    "SURROGATE_DISCOUNT": 0.0,
    "BOOSTING_ROWS": 1024,
}
"""For each constant, a value that turns its mechanism off, or else one that is far from it."""

_VARIANTS = [{}, *({name: value} for name, value in ABLATIONS.items())]


class _Result(NamedTuple):
    log_loss: float
    seconds: float
    changed_fraction: float


def benchmark_ablation(data: Path) -> None:
    """Print the held-out loss, the CPU time and the errors on planted cases for each change."""
    names = {name for name in vars(constants) if name.isupper()}
    if names != ABLATIONS.keys():
        raise ValueError(f"ABLATIONS and the constants differ in {names ^ ABLATIONS.keys()}.")
    results = np.array(map_in_processes(partial(_evaluate_workload, data), _WORKLOAD_NAMES)).mean(
        axis=0
    )
    errors = map_in_processes(_count_planted_errors, _VARIANTS)
    default = _Result._make(results[0])
    rows = []
    for variant, result, (n_missed, n_extra) in zip(
        _VARIANTS, map(_Result._make, results), errors, strict=True
    ):
        name = next(iter(variant), None)
        rows.append(
            [
                *(
                    [f"`{name}`", f"{getattr(constants, name):g} to {variant[name]:g}"]
                    if name
                    else ["None", ""]
                ),
                f"{np.exp(result.log_loss - default.log_loss):.3f}",
                f"{result.seconds / default.seconds:.2f}",
                f"{result.changed_fraction:.0%}",
                f"{n_missed} / {n_extra}",
            ]
        )
    print_table(["Constant", "Change", "Loss", "Time", "Columns changed", "Missed / extra"], rows)


def _evaluate_workload(data_directory: Path, name: str) -> list[_Result]:
    split = split_workload(*WORKLOADS[name].load_arrays(data_directory), seed=0)
    select = partial(
        streamsel.select,
        split.X_train,
        split.y_train,
        max_features=_MAX_FEATURES,
        task=get_task(split.y_train),
    )
    default_indices, results = set(select().indices), []
    for variant in _VARIANTS:
        with mock.patch.dict(vars(constants), variant):
            start_time = time.process_time()
            indices = select().indices
            seconds = time.process_time() - start_time
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            loss = compute_held_out_loss(split, indices) + LOSS_OFFSET
        changed_fraction = len(default_indices.difference(indices)) / max(1, len(default_indices))
        results.append(_Result(np.log(loss), seconds, changed_fraction))
    return results


def _count_planted_errors(variant: dict[str, float]) -> list[int]:
    with mock.patch.dict(vars(constants), variant):
        totals = np.sum([count_errors(seed) for seed in range(_N_PLANTED_SEEDS)], axis=0)
    return [int(total) for total in totals]
