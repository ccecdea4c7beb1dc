"""Recursive feature elimination (RFE) with LightGBM, and the held-out loss of a column subset."""

from collections.abc import Iterable
from typing import Any

import lightgbm
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split

from benchmarks.quality.scoring import Split
from streamsel.typing import Array

# RFE halves the columns, to at most 400, while it has over 150. Then it drops a fifth per step.
_MAX_COLUMNS_AFTER_HALVING = 400
_MIN_COLUMNS_FOR_HALVING = 151
_RETAINED_FRACTION = 0.8
_CLIP_QUANTILES = (0.002, 0.998)  # Generated ratios have outliers that would ruin a linear model.


def is_regression(y: Array) -> bool:
    """Return whether `y` is a quantity, which a workload gives as floats."""
    return y.dtype.kind == "f"


def get_task(y: Array) -> str:
    """Return the `task` option for a target."""
    return "regression" if is_regression(y) else "classification"


def split_rows(X: Array, y: Array, test_fraction: float, seed: int) -> Split:
    """Split the rows at random, stratified by class."""
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=test_fraction, random_state=seed, stratify=None if is_regression(y) else y
    )
    return Split(X_train=X_train, y_train=y_train, X_test=X_test, y_test=y_test)


def eliminate_features(X: Array, y: Array, subset_sizes: Iterable[int]) -> dict[int, Array]:
    """Return the column indices that one RFE run, by split gain, has left at each size."""
    parameters = _get_parameters(y) | {"max_bin": 31}
    n_rounds = 33 if parameters.get("num_class", 1) >= 5 else 100  # A round has a tree per class.
    remaining, subsets = np.arange(X.shape[1]), {}
    for size in sorted(subset_sizes, reverse=True):
        while (n_columns := len(remaining)) > size:
            if n_columns >= _MIN_COLUMNS_FOR_HALVING:
                n_retained = min(n_columns // 2, _MAX_COLUMNS_AFTER_HALVING)
            else:
                n_retained = max(int(_RETAINED_FRACTION * n_columns), size)
            booster = lightgbm.train(parameters, lightgbm.Dataset(X[:, remaining], y), n_rounds)
            order = np.argsort(-booster.feature_importance("gain"), stable=True)
            remaining = remaining[order[:n_retained]]
        subsets[size] = remaining
    return subsets


def compute_held_out_loss(split: Split, column_indices: Iterable[int]) -> float:
    """Return the lower test loss of boosted trees and a linear model on these columns.

    The loss is the squared error of the target, or of its class indicators, over their variance.
    """
    columns = sorted(column_indices)
    if not columns:
        return 1.0
    X_train, X_test, y_train = split.X_train[:, columns], split.X_test[:, columns], split.y_train
    expected = split.y_test
    if not is_regression(y_train):
        expected = expected[:, None] == np.arange(y_train.max() + 1)
    squared_errors = [
        np.mean(np.square(predict(X_train, y_train, X_test) - expected))
        for predict in (_predict_with_trees, _predict_with_linear_model)
    ]
    return float(min(squared_errors) / expected.var(axis=0).mean())


def _get_parameters(y: Array) -> dict[str, Any]:
    parameters = {
        "objective": "l2" if is_regression(y) else "binary",
        "num_leaves": 15,
        "min_data_in_leaf": int(np.clip(len(y) // 40, 3, 20)),
        "learning_rate": 0.1,
        "lambda_l2": 1,
        "num_threads": 1,
        "verbose": -1,
    }
    if not is_regression(y) and y.max() > 1:
        parameters |= {"objective": "multiclass", "num_class": int(y.max()) + 1}
    return parameters


def _predict_with_trees(X_train: Array, y_train: Array, X_test: Array) -> Array:
    """Choose the rounds by early stopping on 20% of the rows, and refit on all with 10% more."""
    parameters = _get_parameters(y_train) | {"max_bin": 63, "feature_fraction": 0.6}
    inner = split_rows(X_train, y_train, test_fraction=0.2, seed=0)
    best_rounds = lightgbm.train(
        parameters,
        lightgbm.Dataset(inner.X_train, inner.y_train),
        num_boost_round=400,
        valid_sets=[lightgbm.Dataset(inner.X_test, inner.y_test)],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    ).best_iteration
    n_rounds = 1 + int(1.1 * best_rounds)
    booster = lightgbm.train(parameters, lightgbm.Dataset(X_train, y_train), n_rounds)
    predictions = booster.predict(X_test)
    if parameters["objective"] == "binary":
        return np.column_stack([1 - predictions, predictions])
    return predictions


def _predict_with_linear_model(X_train: Array, y_train: Array, X_test: Array) -> Array:
    lower, upper = np.quantile(X_train, _CLIP_QUANTILES, axis=0)
    X_train, X_test = X_train.clip(lower, upper), X_test.clip(lower, upper)
    means, deviations = X_train.mean(axis=0), X_train.std(axis=0) + 1e-9
    X_train, X_test = (X_train - means) / deviations, (X_test - means) / deviations
    if is_regression(y_train):
        return Ridge(alpha=10).fit(X_train, y_train).predict(X_test)
    classifier = LogisticRegression(alpha=1 / 0.3, max_iter=200)
    return classifier.fit(X_train, y_train).predict_proba(X_test)
