"""The evaluation protocol: shuffle the columns, select on training rows, and score on test rows."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import streamsel
from benchmarks.datasets import load_dataset
from benchmarks.quality.suites import SUITES
from streamsel.typing import Array

MAX_FEATURES = 50
_TRAIN_FRACTION = 0.8


@dataclass(frozen=True)
class Split:
    """Training rows and test rows. A float target means regression."""

    X_train: Array
    y_train: Array
    X_test: Array
    y_test: Array

    def score_columns(self, column_indices: list[int]) -> float:
        """Return the higher test score of a linear model and extra trees on these columns.

        The score is balanced accuracy for classification and R^2 for regression.
        """
        if not column_indices:
            return 1 / len(np.unique(self.y_train))
        X_train = self.X_train[:, sorted(column_indices)].astype(np.float32)
        X_test = self.X_test[:, sorted(column_indices)].astype(np.float32)
        if self.y_train.dtype.kind == "f":
            regressors = (
                make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV()),
                ExtraTreesRegressor(100, max_features=1 / 3, random_state=0),
            )
            return max(
                model.fit(X_train, self.y_train).score(X_test, self.y_test) for model in regressors
            )
        classifiers = (
            make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)),
            ExtraTreesClassifier(100, random_state=0),
        )
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            predictions = [
                model.fit(X_train, self.y_train).predict(X_test) for model in classifiers
            ]
        return max(balanced_accuracy_score(self.y_test, y_predicted) for y_predicted in predictions)


def load_split(data_directory: Path, name: str, seed: int) -> Split:
    """Load a data set, shuffle its columns, and split its rows 80/20, stratified by class.

    The name `NAME@150` trains on 150 rows of `NAME` and tests on the remaining rows.
    """
    dataset_name, _, n_train_rows = name.partition("@")
    X, y = _load_arrays(data_directory, dataset_name)
    X = X[:, np.random.default_rng(seed).permutation(X.shape[1])]
    train_rows, test_rows = train_test_split(
        np.arange(len(y)),
        train_size=int(n_train_rows) if n_train_rows else _TRAIN_FRACTION,
        stratify=None if dataset_name in SUITES["regression"] else y,
        random_state=seed,
    )
    return Split(
        X_train=X[train_rows], y_train=y[train_rows], X_test=X[test_rows], y_test=y[test_rows]
    )


def select_streamsel(X: Array, y: Array, max_features: int) -> list[int]:
    """Return the column indices that `streamsel.select` selects with default options."""
    return streamsel.select(X, y, max_features=max_features).indices


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Map `function` over `items` with one process per core and one BLAS or OpenMP thread each."""
    # `threadpool_limits` affects only libraries that are already loaded, so the workers are forked.
    with ProcessPoolExecutor(
        mp_context=get_context("fork"), initializer=threadpool_limits, initargs=(1,)
    ) as executor:
        return list(executor.map(function, items))


@cache
def _load_arrays(data_directory: Path, dataset_name: str) -> tuple[Array, Array]:
    if dataset_name.startswith("generated"):
        n_classes = int(dataset_name.removeprefix("generated"))
        return make_classification(
            n_samples=max(2000, 150 * n_classes),
            n_features=2000,
            n_informative=30,
            n_redundant=120,
            n_classes=n_classes,
            n_clusters_per_class=1,
            class_sep=1.5,
            random_state=n_classes,
        )
    arrays = load_dataset(data_directory, dataset_name)
    return arrays["X"], arrays["y"].astype(float if dataset_name in SUITES["regression"] else int)
