"""Reported coverage, compared with the held-out coverage of models fitted to the selection."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamsel
from benchmarks.quality.scoring import load_split, map_in_processes
from benchmarks.quality.suites import SUITES
from benchmarks.report import print_table

_DATASET_NAMES = [*SUITES["main"], "memset", "splice", "mushroom", "kr_vs_kp", "mice_snp"]


def benchmark_coverage(data: Path, splits: int = 3) -> None:
    """Print reported and held-out coverage: 1 - log loss / target entropy."""
    tasks = product(_DATASET_NAMES, range(splits))
    results = map_in_processes(partial(_compute_coverages, data), tasks)
    mean_coverages = np.reshape(results, (len(_DATASET_NAMES), splits, -1)).mean(axis=1)
    print_table(
        ["Data", "Reported", "Held out: logistic regression", "Held out: boosted trees"],
        (
            [name, *(f"{coverage:.2f}" for coverage in coverages)]
            for name, coverages in zip(_DATASET_NAMES, mean_coverages, strict=True)
        ),
    )


def _compute_coverages(data_directory: Path, task: tuple[str, int]) -> list[float]:
    """Return the reported coverage, followed by the held-out coverage of each model."""
    dataset_name, seed = task
    data_split = load_split(data_directory, dataset_name, seed)
    selection = streamsel.select(data_split.X_train, data_split.y_train)
    X_train, X_test = (
        data_split.X_train[:, selection.indices],
        data_split.X_test[:, selection.indices],
    )
    target_entropy = stats.entropy(np.bincount(data_split.y_test))
    models = (
        make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=300)),
        HistGradientBoostingClassifier(early_stopping=True, random_state=0),
    )
    losses = [
        log_loss(data_split.y_test, model.fit(X_train, data_split.y_train).predict_proba(X_test))
        for model in models
    ]
    return [selection.coverage, *(1 - loss / target_entropy for loss in losses)]
