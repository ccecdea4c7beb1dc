"""The GFSFS paper's experiment: grouped dummies and balanced samples, compared with group lasso."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import streamsel
from benchmarks.datasets import DUMMIES_PER_COLUMN, encode_dummies, load_dataset
from benchmarks.quality.group_lasso import select_group_lasso
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table
from streamsel.typing import Array


class _Experiment(NamedTuple):
    title: str
    dataset_name: str
    train_sizes: list[int]
    split_by_molecule: bool = False


class _Metrics(NamedTuple):
    balanced_accuracy: float
    n_features: int
    n_groups: int


_EXPERIMENTS = [
    _Experiment("memset", "memset", [100, 300, 1000, 3000, 10_000]),
    _Experiment("musk2", "musk2", [100, 200, 400, 800, 1600]),
    _Experiment("musk2 by molecule", "musk2", [100, 200, 400, 800], split_by_molecule=True),
]
_METHOD_NAMES = ["streamsel", "group lasso"]
_METRIC_LABELS = ["balanced accuracy", "features", "groups"]  # In the field order of `_Metrics`.
_MAX_TEST_ROWS = 20_000


def run_paper_experiment(
    data: Path, plot: Path = Path("docs/paper-experiment.png"), repeats: int = 5
) -> None:
    """Print and plot balanced accuracy / feature count / group count by training set size."""
    mean_metrics = [_compute_mean_metrics(data, experiment, repeats) for experiment in _EXPERIMENTS]
    print_table(
        ["Data", "Training rows", *_METHOD_NAMES],
        (
            [experiment.title, f"{train_size:,}", *map(_format_metrics, metrics_by_method)]
            for experiment, metrics in zip(_EXPERIMENTS, mean_metrics, strict=True)
            for train_size, metrics_by_method in zip(experiment.train_sizes, metrics, strict=True)
        ),
    )
    _save_plot(mean_metrics, plot)


def _compute_mean_metrics(data_directory: Path, experiment: _Experiment, n_repeats: int) -> Array:
    """Return the means over seeds, of shape (n_train_sizes, n_methods, n_metrics)."""
    tasks = product(experiment.train_sizes, range(n_repeats))
    results = map_in_processes(partial(_evaluate_methods, data_directory, experiment), tasks)
    shape = (-1, n_repeats, len(_METHOD_NAMES), len(_METRIC_LABELS))
    return np.reshape(results, shape).mean(axis=1)


def _evaluate_methods(
    data_directory: Path, experiment: _Experiment, task: tuple[int, int]
) -> list[_Metrics]:
    train_size, seed = task
    rng = np.random.default_rng(seed)
    arrays = load_dataset(data_directory, experiment.dataset_name)
    X, feature_groups = encode_dummies(arrays["X"][:, rng.permutation(arrays["X"].shape[1])])
    y = arrays["y"].astype(int)
    eligible_rows = test_rows = np.arange(len(y))
    if experiment.split_by_molecule:
        splitter = StratifiedGroupKFold(4, shuffle=True, random_state=seed)
        eligible_rows, test_rows = next(splitter.split(X, y, arrays["molecule"]))
    rows_by_class = [
        rng.choice(eligible_rows[y[eligible_rows] == label], train_size // 2, replace=False)
        for label in (0, 1)
    ]
    train_rows = rng.permutation(np.concatenate(rows_by_class))
    test_rows = rng.permutation(np.setdiff1d(test_rows, train_rows))[:_MAX_TEST_ROWS]

    selections = [
        streamsel.select(X[train_rows], y[train_rows], feature_groups).indices,
        select_group_lasso(X[train_rows].astype(float), y[train_rows], DUMMIES_PER_COLUMN),
    ]
    return [
        _Metrics(
            balanced_accuracy=_compute_best_accuracy(X[:, indices], y, train_rows, test_rows),
            n_features=len(indices),
            n_groups=len(set(feature_groups[indices])),
        )
        for indices in selections
    ]


def _compute_best_accuracy(X: Array, y: Array, train_rows: Array, test_rows: Array) -> float:
    """Return the maximum balanced test accuracy of four classifiers, or 0.5 without columns."""
    if X.shape[1] == 0:
        return 0.5
    X = X.astype(np.float32)
    models = (
        BernoulliNB(),
        KNeighborsClassifier(),
        DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0),
        RandomForestClassifier(random_state=0),
    )
    predictions = (
        model.fit(X[train_rows], y[train_rows]).predict(X[test_rows]) for model in models
    )
    return max(balanced_accuracy_score(y[test_rows], y_predicted) for y_predicted in predictions)


def _format_metrics(metrics: Array) -> str:
    balanced_accuracy, n_features, n_groups = metrics
    return f"{balanced_accuracy:.3f} / {n_features:.0f} / {n_groups:.0f}"


def _save_plot(mean_metrics: list[Array], output_path: Path) -> None:
    """Plot a grid with one row per metric and one column per experiment."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    axes_grid = figure.subplots(len(_METRIC_LABELS), len(_EXPERIMENTS), sharex="col")
    for axes_column, experiment, metrics in zip(
        axes_grid.T, _EXPERIMENTS, mean_metrics, strict=True
    ):
        train_sizes = experiment.train_sizes
        axes_column[0].set_title(experiment.title)
        for metric_index, axes in enumerate(axes_column):
            axes.semilogx(train_sizes, metrics[:, :, metric_index], "o-", label=_METHOD_NAMES)
            axes.set_xticks(train_sizes, map(str, train_sizes))
            axes.minorticks_off()
            is_count = metric_index > 0
            axes.set_ylim(bottom=0 if is_count else None)
        axes_column[-1].set_xlabel("training rows")
    for axes, metric_label in zip(axes_grid[:, 0], _METRIC_LABELS, strict=True):
        axes.set_ylabel(metric_label)
    axes_grid[0, 0].legend()
    figure.savefig(output_path, dpi=80)
