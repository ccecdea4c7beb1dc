"""Weighted balanced accuracy and R2, with cluster-robust standard errors.

The variance is that of the delete-one-group jackknife, (G - 1) / G * sum_g((score_g - score)**2),
where score_g omits group g of G. The sandwich estimator is too small if groups are few or unequal.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamsel.typing import Array

_MIN_VARIANCE = 1e-12
_MIN_REMAINING_FRACTION = 1e-9  # What remains of a sum below this fraction is rounding error.


class PredictionScore(NamedTuple):
    """Balanced accuracy or R2. The standard error is None if the groups are too few to have one."""

    score: float
    standard_error: float | None


def score_predictions(
    predictions: Array, targets: Array, groups: Array, weights: Array
) -> list[PredictionScore]:
    """Score several predictions of the same rows.

    Parameters
    ----------
    predictions : array of shape (n_predictions, n_rows)
    targets : array of shape (n_rows,)
        Integer class indices, or floats of about unit variance for regression.
    groups : int array of shape (n_rows,)
        Equal for dependent rows, and for copies of one row.
    weights : float array of shape (n_rows,)
        Positive.
    """
    groups, weights = _normalize_metadata(groups, weights)
    if targets.dtype.kind == "f":
        return _compute_r2_scores(predictions, targets, groups, weights)
    accuracies = (values == targets for values in predictions)
    return _compute_balanced_accuracies(accuracies, targets, groups, weights)


def score_accuracies(
    accuracies: Array, targets: Array, groups: Array, weights: Array
) -> PredictionScore:
    """Return the balanced accuracy for each row's accuracy in [0, 1]. See `score_predictions`."""
    groups, weights = _normalize_metadata(groups, weights)
    return _compute_balanced_accuracies([accuracies], targets, groups, weights)[0]


def _normalize_metadata(groups: Array, weights: Array) -> tuple[Array, Array]:
    """Return group indices without gaps, and float64 weights with a sum of 1."""
    return np.unique(groups, return_inverse=True)[1], weights / weights.sum(dtype=np.float64)


def _compute_r2_scores(
    predictions: Array, targets: Array, groups: Array, weights: Array
) -> list[PredictionScore]:
    deviations = targets - weights @ targets
    variance = weights @ deviations**2
    # The sum of squares of all other groups, about their own mean.
    other_weights = (1 - np.bincount(groups, weights)).clip(min=_MIN_REMAINING_FRACTION)
    other_squares = variance - np.bincount(groups, weights * deviations**2)
    other_squares -= np.bincount(groups, weights * deviations) ** 2 / other_weights
    has_error = other_squares.min() > max(_MIN_REMAINING_FRACTION * variance, _MIN_VARIANCE)
    scores = []
    for values in predictions:
        group_errors = np.bincount(groups, weights * (values - targets) ** 2)
        unexplained, standard_error = group_errors.sum() / max(variance, _MIN_VARIANCE), None
        if has_error:
            changes = (group_errors.sum() - group_errors) / other_squares - unexplained
            standard_error = _compute_jackknife_variance(changes) ** 0.5
        scores.append(PredictionScore(float(1 - unexplained), standard_error))
    return scores


def _compute_balanced_accuracies(
    accuracies: Iterable[Array], targets: Array, groups: Array, weights: Array
) -> list[PredictionScore]:
    classes = np.unique(targets, return_inverse=True)[1]
    n_classes = int(classes.max()) + 1
    weights = weights / np.bincount(classes, weights)[classes]
    # A cell is the rows of one group and one class. Its leverage is its part of the class's weight.
    cells, row_cells = np.unique(groups * n_classes + classes, return_inverse=True)
    cell_groups, cell_classes = np.divmod(cells, n_classes)
    leverages = np.bincount(row_cells, weights)
    n_effective_groups = 1 / np.bincount(cell_classes, leverages**2)  # Kish's formula.
    is_whole_class = leverages > 1 - _MIN_REMAINING_FRACTION
    other_weights = np.where(is_whole_class, np.inf, 1 - leverages)
    scores = []
    for row_accuracies in accuracies:
        cell_recalls = np.bincount(row_cells, weights * row_accuracies)
        recalls = np.bincount(cell_classes, cell_recalls)
        changes = (leverages * recalls[cell_classes] - cell_recalls) / other_weights
        additions = _compute_smoothing_variances(recalls, n_effective_groups)
        # The jackknife cannot omit a whole class, so its recall gets the largest possible variance.
        additions[cell_classes[is_whole_class]] = 0.25
        variance = _compute_jackknife_variance(np.bincount(cell_groups, changes)) + additions.sum()
        standard_error = float(variance**0.5 / n_classes) if groups.any() else None
        scores.append(PredictionScore(min(1.0, float(recalls.mean())), standard_error))
    return scores


def _compute_smoothing_variances(recalls: Array, sizes: Array) -> Array:
    """Return what Laplace smoothing of each recall p adds to its binomial variance, p(1 - p) / n.

    The jackknife's variance is near 0 if a few groups happen to be predicted equally well, though
    the next group may be predicted wrongly as a whole. So n, `sizes`, counts groups and not rows.
    """
    return np.asarray((recalls - 0.5) ** 2 * (1 - (sizes / (sizes + 2)) ** 2) / sizes)


def _compute_jackknife_variance(changes: Array) -> float:
    """Return the variance of a score from its change when each group is omitted."""
    return float((1 - 1 / len(changes)) * (changes**2).sum())
