"""The score of a selection on the test rows.

The model is the mean of one `FoldModel` for each fold of the training rows. No part of it, and no
encoding of a column, depends on the values of a test row. On large data, `_COST_BUDGET` reduces the
number of folds first, then the boosting rounds, and then the iterations of the additive model.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamsel.data.blocks import Block
from streamsel.data.splits import assign_folds, shuffle_rows
from streamsel.data.target import Target
from streamsel.data.target_rows import create_test_target, get_classes, get_training_rows
from streamsel.models.clipping import compute_clipping_bounds
from streamsel.models.cross_validation import (
    FoldLimits,
    FoldModel,
    fit_fold_model,
    iter_fold_rows,
)
from streamsel.models.features import LabelEncoder, NumericFeature
from streamsel.models.fold_cost import FoldCost
from streamsel.models.objective import Objective
from streamsel.models.terms import TermMatrix
from streamsel.stats.measures import renumber_codes
from streamsel.stats.prediction_scores import PredictionScore, score_accuracies, score_predictions
from streamsel.stats.row_structure import infer_fold_groups
from streamsel.stats.weights import quantize_weights, sample_rows_by_priority
from streamsel.typing import Array

_MAX_BAG_ROWS = 16_384
_LIMITS = FoldLimits(max_rounds=400, max_rounds_without_gain=24, max_bag_rows=_MAX_BAG_ROWS)
_COST_BUDGET = 7_000_000_000  # For all folds, in the units of `FoldCost`.
# The training rows are sampled, and the test rows are predicted in chunks, within these limits.
_MAX_ROWS = 1 << 17
_MAX_OUTPUT_CELLS = 1 << 21
_MAX_COLUMN_CELLS = 1 << 25
_MIN_ROWS_PER_CLASS = 8
# The test rows are sampled within these limits and `_MAX_COLUMN_CELLS`.
_MAX_TEST_ROWS = 1 << 20
_MAX_TEST_OUTPUT_CELLS = 1 << 24
_N_DIGITS = 6


def score_test_rows(columns: Sequence[Block], target: Target) -> PredictionScore | None:
    """Fit a model of single-column blocks with all rows, and score it on `target.test_set`.

    Return None without test rows, or if their R2 is undefined. The standard error allows for the
    given row groups or, without any, for the dependence that `columns` show in the test rows.
    """
    if (test_target := create_test_target(target)) is None:
        return None
    max_test_rows = _compute_row_limit(columns, target, _MAX_TEST_ROWS, _MAX_TEST_OUTPUT_CELLS)
    test_target = _sample_target(test_target, max_test_rows)
    rows, values, weights = get_training_rows(test_target), test_target.values, test_target.weights
    model, results = _HoldoutModel(columns, target, len(rows)), np.empty(len(rows))
    for start in range(0, len(rows), model.max_rows):
        chunk = slice(start, start + model.max_rows)
        if target.task == "regression":
            results[chunk] = model.predict_values(rows[chunk])
        else:
            results[chunk] = model.compute_accuracies(rows[chunk], values[chunk])
    groups = infer_fold_groups(columns, test_target)
    groups = np.arange(len(rows)) if groups is None else groups.astype(np.int64)
    weights = np.ones(len(rows)) if weights is None else weights.astype(np.float64)
    if target.task == "classification":
        return _round_score(score_accuracies(results, values, groups, weights))
    if values.min() == values.max():
        return None
    with np.errstate(all="ignore"):
        # The first division prevents an overflow of the variance.
        scale = np.abs(values).max()
        values, results = values / scale, results / scale
        deviation = np.sqrt(np.cov(values, aweights=weights, ddof=0))
        scores = score_predictions(results[None] / deviation, values / deviation, groups, weights)
    return _round_score(scores[0])


def _round_score(result: PredictionScore) -> PredictionScore | None:
    """Round to `_N_DIGITS`. A score or a standard error that is not finite becomes None."""
    score, error = result
    if not math.isfinite(score):
        return None
    error = round(error, _N_DIGITS) if error is not None and math.isfinite(error) else None
    return PredictionScore(round(score, _N_DIGITS) + 0.0, error)  # Converts -0.0 to 0.0.


class _HoldoutModel:
    """A model of the training rows of `columns`, or of a sample of `max_rows` of them.

    The cost of predicting `n_test_rows` rows counts towards `_COST_BUDGET`.
    """

    def __init__(self, columns: Sequence[Block], target: Target, n_test_rows: int = 0) -> None:
        self._columns, n_classes = columns, _count_classes(target)
        self.max_rows = _compute_row_limit(columns, target, _MAX_ROWS, _MAX_OUTPUT_CELLS)
        sample = _sample_target(target, self.max_rows)
        classes, weights = get_classes(sample), sample.weights
        if target.task == "regression":
            self._objective = self._standardize_target(sample.values, weights)
            responses = self._objective.values
        else:
            self._objective = Objective.from_classes(classes, n_classes, weights)
            # The binary digits of the class index identify a class with few target means.
            responses = classes >> np.arange((n_classes - 1).bit_length())[:, None] & 1
        self._features: list[NumericFeature] = []
        self._label_encoders: dict[int, LabelEncoder] = {}
        self._models: list[FoldModel] = []
        if columns:
            groups = infer_fold_groups(columns, sample)
            self._fit_features(get_training_rows(sample), responses, assign_folds(classes, groups))
            self._fit_folds(classes, groups, n_test_rows)

    def predict_values(self, rows: Array) -> Array:
        """Predict a regression target, in its own units."""
        effects = self._predict_effects(rows)[0].astype(np.float64)
        with np.errstate(over="ignore"):
            return np.asarray((self._mean + self._deviation * effects) * self._scale)

    def compute_accuracies(self, rows: Array, classes: Array) -> Array:
        """Return 1 where a row's class has the highest probability relative to its prior, or 0.

        That prediction maximizes balanced accuracy. Classes that tie share the 1.
        """
        effects = self._predict_effects(rows)
        if len(effects) == 1:
            effects = np.vstack([np.zeros_like(effects), effects])
        is_predicted, is_known = effects == effects.max(axis=0), classes < len(effects)
        is_correct = is_predicted[classes * is_known, np.arange(len(rows))] & is_known
        return np.asarray(is_correct / is_predicted.sum(axis=0))

    def _standardize_target(self, values: Array, weights: Array | None) -> Objective:
        low, high = compute_clipping_bounds(np.sort(values), values)
        self._scale = max(abs(low), abs(high), 1e-300)
        values = values.clip(low, high) / self._scale
        self._mean = np.average(values, weights=weights)
        self._deviation = np.sqrt(np.average((values - self._mean) ** 2, weights=weights))
        return Objective.from_quantity(values, weights)

    def _fit_features(self, rows: Array, responses: Array, folds: Array) -> None:
        weights = self._objective.weights
        term_weights = quantize_weights(weights)
        for position, column in enumerate(self._columns):
            values = column.take_rows(rows).values[0]
            numeric_columns = [values.astype(np.float64)]
            if column.kind == "labels":
                encoder = LabelEncoder(values, responses, weights, folds)
                self._label_encoders[position], numeric_columns = encoder, encoder.training_columns
            self._features += [NumericFeature(v, term_weights) for v in numeric_columns]

    def _fit_folds(self, classes: Array, groups: Array | None, n_test_rows: int) -> None:
        """Fit folds until the remaining budget is less than the cost of the last one."""
        n_rows, n_outputs = len(classes), len(self._objective.intercepts)
        n_bag_rows, budget = min(n_rows // 2, _MAX_BAG_ROWS), _COST_BUDGET
        cost = FoldCost.from_sizes(n_rows, n_bag_rows, n_test_rows, n_outputs, len(self._features))
        for rows, n_training_rows in iter_fold_rows(classes, groups):
            limits = cost.restrict_limits(_LIMITS, budget)
            self._models.append(model := self._fit_fold(rows, n_training_rows, limits))
            fold_cost = cost.compute_total(limits.max_additive_iterations, model.n_rounds)
            budget -= fold_cost
            if budget < fold_cost:
                break

    def _fit_fold(self, rows: Array, n_training_rows: int, limits: FoldLimits) -> FoldModel:
        objective = self._objective._replace(values=self._objective.values.take(rows, axis=1))
        if objective.weights is not None:
            objective = objective._replace(weights=objective.weights[rows])
        term_weights = quantize_weights(objective.weights)
        terms = [feature.term.take_rows(rows, term_weights) for feature in self._features]
        levels = [feature.levels[rows] for feature in self._features]
        return fit_fold_model(
            TermMatrix(terms, len(rows)), levels, objective, n_training_rows, limits
        )

    def _predict_effects(self, rows: Array) -> Array:
        """Return the predictions less those of the constant model, of shape (n_outputs, n_rows)."""
        intercepts = self._objective.intercepts
        effects = np.zeros((len(intercepts), len(rows)), np.float32)
        terms, levels = [], np.empty((len(self._features), len(rows)), np.uint8)
        for index, values in enumerate(self._iter_numeric_columns(rows)):
            terms.append(self._features[index].create_term(values))
            levels[index] = self._features[index].compute_levels(values)
        for model in self._models:
            predictions = model.predict_rows(TermMatrix(terms, len(rows)), levels)
            effects += (predictions - intercepts) / len(self._models)
        return effects

    def _iter_numeric_columns(self, rows: Array) -> Iterator[Array]:
        for position, column in enumerate(self._columns):
            values = column.take_rows(rows).values[0]
            if column.kind == "labels":
                yield from self._label_encoders[position].encode_labels(values)
            else:
                yield values.astype(np.float64)


def _count_classes(target: Target) -> int:
    return 1 if target.task == "regression" else int(target.values.max()) + 1


def _compute_row_limit(
    columns: Sequence[Block], target: Target, max_rows: int, max_output_cells: int
) -> int:
    """Return the size of a sample of rows. A column of labels is encoded as several columns."""
    n_classes = _count_classes(target)
    n_responses = max(1, (n_classes - 1).bit_length())
    n_terms = sum(1 + n_responses * (column.kind == "labels") for column in columns)
    limit = min(max_rows, max_output_cells // n_classes, _MAX_COLUMN_CELLS // (n_terms + 1))
    return max(limit, _MIN_ROWS_PER_CLASS * n_classes)


def _sample_target(target: Target, max_rows: int) -> Target:
    """Return `target` with at most `max_rows` of its training rows, in their order."""
    if len(target.values) <= max_rows:
        return target
    sample, weights = _sample_by_class(get_classes(target), target.weights, max_rows)
    return replace(
        target,
        training_rows=get_training_rows(target)[sample],
        values=target.values[sample],
        groups=None if target.groups is None else renumber_codes(target.groups[sample]),
        weights=None if weights is None else (weights / weights.max()).astype(np.float32),
    )


def _sample_by_class(
    classes: Array, weights: Array | None, max_rows: int
) -> tuple[Array, Array | None]:
    """Return `max_rows` rows, fewer than all, and their weights.

    A sample has the same expected rows of each class, or all of a rare one. This changes only the
    priors, which balanced accuracy ignores.
    """
    priorities = (1 if weights is None else weights) / np.bincount(classes, weights)[classes]
    rows, sample_weights = sample_rows_by_priority(shuffle_rows(len(classes)), priorities, max_rows)
    if weights is None or sample_weights is None:
        return rows, None
    classes = classes[rows]
    mean_weights = np.bincount(classes, sample_weights)[classes] / np.bincount(classes)[classes]
    return rows, sample_weights / mean_weights
