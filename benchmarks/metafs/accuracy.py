"""`select` followed by `rank`, against filters and wrappers, scored by the reference network."""

from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.feature_selection import RFE
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.preprocessing import scale

import streamsel
from benchmarks.metafs.workloads import (
    IMAGE_DATASETS,
    SUBSET_SIZES,
    Workload,
    average_splits,
    list_workloads,
)
from benchmarks.quality.batch_filters import BATCH_FILTERS
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table
from streamsel.typing import Array


def report_accuracy(data_directory: Path, splits: int = 3) -> None:
    """Print macro F1 or R2, and the relative error reduction from the best filter."""
    methods = ["streamsel", *_BASELINES, "Whole pool"]
    workloads = list_workloads(data_directory, list(SUBSET_SIZES), splits)
    mean_scores = average_splits(map_in_processes(_score_methods, workloads), splits)
    errors = dict(zip(methods, 1 - mean_scores.T, strict=True))
    best_filter_errors = np.min([errors[method] for method in BATCH_FILTERS], axis=0)
    reductions = dict(zip(SUBSET_SIZES, 1 - errors["streamsel"] / best_filter_errors, strict=True))
    rows = (
        [f"{name}, {size}", *(f"{score:.4f}" for score in scores), f"{reductions[name]:.0%}"]
        for (name, size), scores in zip(SUBSET_SIZES.items(), mean_scores, strict=True)
    )
    print_table(["Data, size", *methods, "Error reduction"], rows)
    mean_reduction = np.mean([reductions[name] for name in IMAGE_DATASETS])
    print(f"\nMean of {' and '.join(IMAGE_DATASETS)}: {mean_reduction:.1%}")


def _score_methods(workload: Workload) -> list[float]:
    X, y, subset_size = workload.data.X_train, workload.data.y_train, workload.subset_size
    subsets = [
        workload.pool_indices[streamsel.rank(workload.pool, y, subset_size)[0].indices],
        *(select_columns(X, y, subset_size) for select_columns in _BASELINES.values()),
        workload.pool_indices,
    ]
    return [workload.score_columns(subset) for subset in subsets]


def _standardize_columns(X: Array) -> Array:
    return np.nan_to_num(scale(X.astype(float)))


def _select_by_l1(X: Array, y: Array, subset_size: int) -> Array:
    """Lower an L1 penalty until at least `subset_size` coefficients are nonzero."""
    X = _standardize_columns(X)
    for penalty in 0.3 * 0.8 ** np.arange(40):
        if y.dtype.kind == "f":
            model = Lasso(penalty).fit(X, scale(y))
        else:
            model = LogisticRegression(alpha=penalty * len(y), l1_ratio=1, solver="newton-cd")
            model.fit(X, y)
        if np.count_nonzero(model.coef_) >= subset_size:
            break
    return np.argsort(-np.abs(model.coef_.ravel()))[:subset_size]


def _select_by_tree_importance(X: Array, y: Array, subset_size: int) -> Array:
    model_type = ExtraTreesRegressor if y.dtype.kind == "f" else ExtraTreesClassifier
    importances = model_type(100, random_state=0).fit(X, y).feature_importances_
    return np.argsort(-importances)[:subset_size]


def _select_by_rfe(X: Array, y: Array, subset_size: int) -> Array:
    model = Ridge(10) if y.dtype.kind == "f" else LogisticRegression(alpha=50, max_iter=300)
    selector = RFE(model, n_features_to_select=subset_size, step=0.01)
    return np.flatnonzero(selector.fit(_standardize_columns(X), y).support_)


_BASELINES = BATCH_FILTERS | {
    "L1": _select_by_l1,
    "Trees": _select_by_tree_importance,
    "RFE": _select_by_rfe,
}
