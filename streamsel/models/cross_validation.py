"""Boosted trees on an additive model, with the number of rounds chosen on a validation fold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.data.splits import assign_folds, shuffle_rows
from streamsel.models.additive import MAX_ITERATIONS, fit_additive_model
from streamsel.models.boosting import BinnedMatrix, Booster, Forest
from streamsel.models.objective import Objective
from streamsel.models.terms import TermMatrix
from streamsel.stats.weights import apply_weights
from streamsel.typing import Array

_ROUNDS_PER_CHECK = 8


class FoldLimits(NamedTuple):
    """The limits on the cost of one fold.

    Attributes
    ----------
    max_rounds : int
    max_rounds_without_gain : int
        Boosting stops this many rounds after the lowest validation deviance.
    max_bag_rows : int or None
        See `Booster`.
    max_additive_iterations : int
    """

    max_rounds: int
    max_rounds_without_gain: int = _ROUNDS_PER_CHECK
    max_bag_rows: int | None = None
    max_additive_iterations: int = MAX_ITERATIONS


class FoldModel(NamedTuple):
    """A model of the training rows of one fold.

    Attributes
    ----------
    validation_deviance : float
    intercepts : float32 array of shape (n_outputs, 1)
    coefficients : array of shape (n_terms, n_outputs)
    forests : sequence of Forest
    n_rounds : int
        The boosting rounds that were run, including those that `forests` omits.
    """

    validation_deviance: float
    intercepts: Array
    coefficients: Array
    forests: Sequence[Forest] = ()
    n_rounds: int = 0

    def predict_rows(self, terms: TermMatrix, column_levels: Array) -> Array:
        """Predict new rows. Their `terms` must have the means and norms of the fitted ones."""
        predictions: Array = terms.combine_terms(self.coefficients) + self.intercepts
        for forest in self.forests:
            forest.add_predictions(column_levels, predictions)
        return predictions


def iter_fold_rows(classes: Array, groups: Array | None) -> Iterator[tuple[Array, int]]:
    """Yield all rows with one fold of `assign_folds` last, and the number of the other rows.

    A fold with no rows is skipped, and so is one with all rows.
    """
    folds, order = assign_folds(classes, groups), shuffle_rows(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    for fold, row_count in enumerate(np.bincount(folds).tolist()):
        if 0 < row_count < len(classes):
            is_held_out = folds[order] == fold
            yield np.concatenate([order[~is_held_out], order[is_held_out]]), len(order) - row_count


def fit_fold_model(
    terms: TermMatrix,
    levels: Sequence[Array],
    objective: Objective,
    n_training_rows: int,
    limits: FoldLimits,
) -> FoldModel:
    """Fit the first `n_training_rows` rows, and return the model with the lowest deviance after.

    It is the constant model, the additive model of `terms`, or boosted trees on the uint8 columns
    `levels` that start from `OFFSET_WEIGHT` of the additive prediction.
    """
    validation_objective = objective._replace(
        values=objective.values[:, n_training_rows:].copy(),
        weights=None if objective.weights is None else objective.weights[n_training_rows:],
    )

    def compute_deviance(predictions: Array) -> float:
        predictions = predictions[:, n_training_rows:].copy()
        residuals, _ = validation_objective.compute_derivatives(predictions)
        return float(validation_objective.compute_deviances(residuals).sum(dtype=float))

    def shrink_predictions(predictions: Array) -> Array:
        change = constants.OFFSET_WEIGHT * (predictions - objective.intercepts)
        return np.asarray(objective.intercepts + change)

    correlations, max_iterations = terms.compute_correlations(), limits.max_additive_iterations
    fit = fit_additive_model(terms, correlations, objective, n_training_rows, max_iterations)
    # The terms have a weighted mean of 0.
    intercepts = apply_weights(fit.predictions, objective.weights).mean(axis=1, keepdims=True)
    offset, matrix = shrink_predictions(fit.predictions), BinnedMatrix.from_columns(levels)
    booster = Booster(objective, offset, n_training_rows, max_bag_rows=limits.max_bag_rows)
    deviances = [compute_deviance(offset)]
    for _ in range(0, limits.max_rounds, _ROUNDS_PER_CHECK):
        booster.add_trees(matrix, _ROUNDS_PER_CHECK)
        deviances.append(compute_deviance(booster.predictions))
        n_checks_without_gain = len(deviances) - 1 - np.argmin(deviances)
        if n_checks_without_gain * _ROUNDS_PER_CHECK >= limits.max_rounds_without_gain:
            break
    constant_deviance = compute_deviance(objective.create_constant_predictions())
    models = (
        FoldModel(constant_deviance, objective.intercepts, np.zeros_like(fit.coefficients)),
        FoldModel(compute_deviance(fit.predictions), intercepts, fit.coefficients),
        FoldModel(
            min(deviances),
            shrink_predictions(intercepts),
            constants.OFFSET_WEIGHT * fit.coefficients,
            booster.forests[: np.argmin(deviances)],
        ),
    )
    best_model = min(models, key=lambda model: model.validation_deviance)
    return best_model._replace(n_rounds=len(booster.forests) * _ROUNDS_PER_CHECK)
