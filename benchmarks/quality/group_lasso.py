"""The GFSFS paper's baseline: logistic group lasso, solved by skglm."""

import warnings

import numpy as np
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from streamsel.typing import Array

# Fractions of the smallest penalty at which all coefficients are zero.
_PENALTY_FRACTIONS = np.geomspace(0.7, 0.01, 10)


def select_group_lasso(X: Array, y: Array, group_size: int) -> list[int]:
    """Return the support of the model whose penalty minimizes the 3-fold log loss.

    Parameters
    ----------
    X : float array of shape (n_rows, n_columns)
        Each run of `group_size` adjacent columns is a group.
    y : array of shape (n_rows,)
        Balanced classes 0 and 1.
    """
    # skglm is in the optional `bench` extra, and the other commands run without it.
    from skglm.datafits import LogisticGroup
    from skglm.penalties import WeightedGroupL2
    from skglm.solvers import GroupProxNewton
    from skglm.utils.data import grp_converter

    column_indices, group_offsets = grp_converter(group_size, X.shape[1])
    group_weights = np.ones(len(group_offsets) - 1)
    X, signed_y = X - X.mean(axis=0), 2.0 * y - 1
    gradient_norms = np.linalg.norm((X.T @ signed_y).reshape(-1, group_size), axis=1)
    max_penalty = gradient_norms.max() / (2 * len(y))

    def fit_coefficients(rows: Array, penalty_fraction: float) -> Array:
        datafit = LogisticGroup(group_offsets, column_indices)
        penalty = WeightedGroupL2(
            penalty_fraction * max_penalty, group_weights, group_offsets, column_indices
        )
        # The classes are balanced and the columns centered, so no intercept is needed.
        solver = GroupProxNewton(tol=1e-4, fit_intercept=False)
        with warnings.catch_warnings(action="ignore"):
            coefficients, *_ = solver.solve(
                np.asfortranarray(X[rows]), signed_y[rows], datafit, penalty
            )
        return coefficients

    folds = list(StratifiedKFold(3).split(X, y))
    validation_losses = [
        sum(
            log_loss(y[test_rows], expit(X[test_rows] @ fit_coefficients(train_rows, fraction)))
            for train_rows, test_rows in folds
        )
        for fraction in _PENALTY_FRACTIONS
    ]
    best_fraction = _PENALTY_FRACTIONS[np.argmin(validation_losses)]
    return np.flatnonzero(fit_coefficients(np.arange(len(y)), best_fraction)).tolist()
