"""The encoding of the target and of candidates for the additive model and the trees."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.data.binning import BinningParameters, compute_sorted_edges, write_levels
from streamsel.data.blocks import Block, stack_blocks
from streamsel.data.target import Target
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.jit import jit_kernel
from streamsel.models.additive import whiten_weighted_residuals
from streamsel.models.clipping import compute_clipping_bounds
from streamsel.models.objective import Objective, project_on_principal_axis
from streamsel.models.terms import Term, TermMatrix, create_term, create_unclipped_term
from streamsel.stats.dependence.robust_test import RobustTester
from streamsel.stats.measures import renumber_codes
from streamsel.stats.weights import (
    apply_weights,
    compute_kish_row_count,
    normalize_weights,
    quantize_weights,
    sample_rows_by_priority,
)
from streamsel.typing import Array

_N_POWER_ITERATIONS = 20
_NO_WEIGHTS = np.zeros(0, np.float32)
_MIN_MARGINAL_RATIO = (
    1.5  # Below this, the marginal G shows that scores cannot double the statistic.
)


@dataclass(frozen=True, eq=False)
class ModelColumn:
    """A column, or a pair of columns, as the models read it.

    Attributes
    ----------
    term : Term
        For the additive model: the clipped values, or a score for each level.
    levels : uint8 array of shape (n_tree_rows,)
        For the trees.
    n_fitted_scores : int
        How many more degrees of freedom than a linear term the scores have taken from the target.
    marginal_products : float array of shape (n_outputs,)
        Of the term with the residuals of the constant model. Their squares sum to its statistic.
    coarse_map : uint8 array or None
        The level at the resolution of screening, for each of `levels`. None if they are the same.
    tree_rows, tree_weights : int array or None
        `tree_rows` and `tree_term_weights` of the `ModelEncoder`.
    linear_column : ModelColumn or None
        For a numeric column with scores, the same column with its values as the term.
    """

    term: Term
    levels: Array
    n_fitted_scores: int
    marginal_products: Array
    coarse_map: Array | None
    tree_rows: Array | None
    tree_weights: Array | None
    linear_column: ModelColumn | None = None

    @cached_property
    def tree_term(self) -> Term:
        """`term` in the tree rows."""
        if self.tree_rows is None:
            return self.term
        return self.term.take_rows(self.tree_rows, self.tree_weights)

    @cached_property
    def coarse_levels(self) -> Array:
        """`levels` at the resolution of screening, for tables of several columns."""
        return self.levels if self.coarse_map is None else self.coarse_map.take(self.levels)

    def compute_partition_hash(self) -> bytes:
        """Return a value that is equal for columns whose levels divide the rows in the same way."""
        return hashlib.sha256(_renumber_by_first_row(self.levels).data).digest()


class Response(NamedTuple):
    """Vectors with which terms are correlated, as terms and their norms."""

    terms: TermMatrix
    norms: Array

    @classmethod
    def from_vectors(cls, vectors: Array, weights: Array | None) -> Response:
        """Quantize an array of shape (n_outputs, n_rows), for terms with these `weights`."""
        terms, norms = zip(*(create_unclipped_term(v, weights) for v in vectors), strict=True)
        return cls(TermMatrix(terms, vectors.shape[1]), np.array(norms))

    def multiply_term(self, term: Term) -> Array:
        """Return the dot product of `term` with each vector."""
        return np.asarray(self.terms.correlate_term(term) * self.norms)


class ModelEncoder:
    """Holds the rows and the objectives of the models, and encodes columns for them.

    Attributes
    ----------
    discretizer : Discretizer
    rows : int array or None
        The labeled rows that the additive model uses, in ascending order. None means all.
    tree_rows : int array or None
        The indices into `rows` that the trees use. None means all.
    n_rows : int
        The number of `rows`.
    kish_row_count : float
        The number of equally weighted rows that is equivalent to `rows`.
    term_weights, tree_term_weights : int32 array or None
        The `Term.weights` of `rows` and of the tree rows.
    has_few_rows : bool
        Whether every model overfits, so that pairwise CMI decides between relevant columns.
    classes : int array of shape (n_tree_rows,)
        The classes of `discretizer` in the tree rows, renumbered by descending frequency.
    tree_groups : int32 array of shape (n_tree_rows,), or None
        The `fold_groups` of `discretizer` in the tree rows, renumbered without gaps.
    """

    def __init__(self, target: Target, discretizer: Discretizer) -> None:
        self.discretizer, self._target = discretizer, target
        n_labeled = discretizer.n_rows
        # The models hold arrays of rows x outputs, so many classes get fewer rows.
        n_outputs = min(len(discretizer.encoded_target), constants.MAX_LEVELS)
        max_rows = (
            constants.MAX_MODEL_ROWS
            * constants.MAX_DEFAULT_BINS
            // max(n_outputs, constants.MAX_DEFAULT_BINS)
        )
        self.n_rows = min(n_labeled, max_rows)
        n_tree_rows = int(constants.BOOSTING_ROWS / min(1.0, discretizer.entropy))
        self.rows = self.tree_rows = None
        weights = discretizer.weights
        if self.n_rows < n_labeled:
            self.rows, weights = sample_rows_by_priority(
                discretizer.shuffled_rows, weights, self.n_rows
            )
        self._weights = self._tree_weights = weights
        if n_tree_rows < self.n_rows:
            self.tree_rows, self._tree_weights = sample_rows_by_priority(
                discretizer.shuffled_rows, discretizer.weights, n_tree_rows
            )
            if self.rows is not None:
                self.tree_rows = self.rows.searchsorted(self.tree_rows)
        self.term_weights = quantize_weights(weights)
        self.tree_term_weights = quantize_weights(self._tree_weights)
        self.kish_row_count = self.n_rows if weights is None else compute_kish_row_count(weights)
        self.has_few_rows = self.kish_row_count < constants.SMALL_SAMPLE_ROWS
        class_counts, codes = (
            discretizer.encoded_target.class_counts,
            discretizer.encoded_target.codes,
        )
        ranks = np.argsort(np.argsort(-class_counts, kind="stable")).astype(np.int32)
        self._all_classes = ranks[_take_rows(codes, self.rows)]
        binning = discretizer.binning
        min_count = binning.min_count * min(n_tree_rows, self.n_rows) // n_labeled
        self._coarse_binning = replace(binning, min_count=min_count)
        self.classes = self.take_tree_rows(self._all_classes)
        self.tree_groups = None
        if discretizer.fold_groups is not None:
            groups = self.take_tree_rows(_take_rows(discretizer.fold_groups, self.rows))
            self.tree_groups = renumber_codes(groups).astype(np.int32)

    @cached_property
    def objective(self) -> Objective:
        """The objective of the additive model. Classes beyond `MAX_LEVELS` share outputs."""
        if not self.discretizer.is_regression:
            n_outputs = min(len(self.discretizer.encoded_target), constants.MAX_LEVELS)
            return Objective.from_classes(self._all_classes % n_outputs, n_outputs, self._weights)
        values = _take_rows(self._target.values, self.rows)
        low, high = compute_clipping_bounds(np.sort(values), values)
        values = values.clip(low, high) / max(abs(low), abs(high), 1e-300)
        return Objective.from_quantity(values, self._weights)

    @cached_property
    def tester(self) -> RobustTester:
        """Estimates design effects in `rows`."""
        tester = self.discretizer.tester
        return tester if self.rows is None else tester.take_rows(self.rows)

    @cached_property
    def source_rows(self) -> Array | None:
        """The indices of `rows` in the caller's columns. None means all."""
        rows = self._target.training_rows
        return self.rows if rows is None else _take_rows(rows, self.rows)

    @cached_property
    def tree_objective(self) -> Objective:
        """`objective` in the tree rows."""
        values = self.take_tree_rows(self.objective.values)
        return self.objective._replace(values=values, weights=normalize_weights(self._tree_weights))

    @cached_property
    def table_weights(self) -> Array | None:
        """The weights of the tree rows in contingency tables. They sum to the Kish row count."""
        objective = self.tree_objective
        if objective.weights is None:
            return None
        return objective.weights * (objective.kish_row_count / objective.n_rows)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the constant model."""
        residuals, _ = self.objective.compute_derivatives(
            self.objective.create_constant_predictions()
        )
        return float(self.objective.compute_deviances(residuals).sum(dtype=float))

    def take_tree_rows(self, values: Array) -> Array:
        """Return the tree rows along the last axis of `values`."""
        return _take_rows(values, self.tree_rows)

    def encode_block(self, block: Block, bits: Sequence[float]) -> list[ModelColumn]:
        """Encode the columns of `block`, which has all rows. `bits` is the MI of each."""
        block = stack_blocks(self.discretizer.take_training_rows([block]))
        is_nominal = False
        if block.kind == "labels":
            block = self.discretizer.encode_labels(block)
            is_nominal = block.values.dtype == np.uint8
        values = _take_rows(block.unpack_values(), self.rows)
        if is_nominal:
            return [self._encode_nominal_levels(values[0])]
        # The kernels are compiled for two types. Small integers are exact in float32.
        is_narrow = values.itemsize <= 2 or values.dtype == np.float32
        return [
            self._encode_numbers(
                column.astype(np.float32 if is_narrow else np.float64), column_bits
            )
            for column, column_bits in zip(values, bits, strict=True)
        ]

    def encode_pair(self, median_split_bits: Array) -> ModelColumn:
        """Encode the four joint levels of the median splits of two columns."""
        first, second = Block("bits", median_split_bits, self.discretizer.n_rows).unpack_values()
        return self._encode_nominal_levels(_take_rows(2 * first + second, self.rows))

    def encode_fold(
        self, column: ModelColumn, rows: Array, n_training_rows: int
    ) -> tuple[Term, Array]:
        """Return the term and the levels of `column` in `rows`, which index the tree rows.

        With `tree_groups`, level scores are fitted again to the first `n_training_rows` of `rows`.
        Those of all rows have memorized the held-out groups.
        """
        levels, term_weights = column.levels[rows], self.tree_term_weights
        term_weights = None if term_weights is None else term_weights[rows]
        if self.tree_groups is None or not column.n_fitted_scores:
            return column.tree_term.take_rows(rows, term_weights), levels
        training_rows, weights = rows[:n_training_rows], self._tree_weights
        weights = None if weights is None else normalize_weights(weights[training_rows])
        residuals = self.take_tree_rows(self._null_residuals).take(training_rows, axis=1)
        residuals = _center_vectors(residuals, weights)
        scores, _, _ = _compute_level_scores(levels[:n_training_rows], residuals, weights)
        term, _ = create_unclipped_term(scores[levels], term_weights)
        is_nominal = column.coarse_map is None
        return term, _rank_levels(levels, scores) if is_nominal else levels

    @cached_property
    def _null_residuals(self) -> Array:
        """The residuals of the constant model, scaled so that a null statistic is chi-square."""
        values, weights = self.objective.values, self.objective.weights
        scales = self.objective.scales * self._null_weight_effect**0.5
        residuals: Array = _center_vectors(values, weights) / scales
        if weights is None or len(residuals) == 1:
            return residuals
        return whiten_weighted_residuals(residuals, weights)

    @cached_property
    def _null_weight_effect(self) -> float:
        objective = self.objective
        return objective.compute_weight_effect(_center_vectors(objective.values, objective.weights))

    @cached_property
    def _null_response(self) -> Response:
        return Response.from_vectors(self._null_residuals, self.term_weights)

    def _encode_numbers(self, values: Array, bits: float) -> ModelColumn:
        tree_values = self.take_tree_rows(values)
        present = np.sort(tree_values)
        if has_missing := bool(np.isnan(present[-1])):
            present = present[: present.searchsorted(present[-1])]
        n_bins = constants.MODEL_BINS
        edges = compute_sorted_edges(present, BinningParameters(n_bins, n_bins))
        low, high = compute_clipping_bounds(present, values)
        fill_value = float(present[len(present) // 2]) if len(present) else low
        term = create_term(values, low, high, min(max(fill_value, low), high), self.term_weights)
        levels = np.empty(len(tree_values), np.uint8)
        write_levels(tree_values, edges, levels)
        coarse_map = _build_coarse_map(edges, compute_sorted_edges(present, self._coarse_binning))
        column = self._create_column(term, levels, 0, coarse_map)
        if len(edges) + has_missing < 2 and self.tree_rows is None and not has_missing:
            return column
        # Scores replace the values if they explain over twice as much, beyond chance.
        linear_statistic = float(np.square(column.marginal_products).sum())
        marginal_statistic = 2 * math.log(2) * self.n_rows * bits / self._null_weight_effect
        if marginal_statistic <= linear_statistic * _MIN_MARGINAL_RATIO:
            return column
        if self.tree_rows is not None:
            levels = np.empty(len(values), np.uint8)
            write_levels(values, edges, levels)
        scores, statistic, n_levels = _compute_level_scores(
            levels, self._null_residuals, self.objective.weights
        )
        degrees = n_levels + self.objective.degrees - 2
        if statistic - degrees - 3 * math.sqrt(2 * max(0, degrees)) <= 2 * linear_statistic:
            return column
        term, _ = create_unclipped_term(scores[levels], self.term_weights)
        return self._create_column(term, column.levels, n_levels - 2, coarse_map, column)

    def _encode_nominal_levels(self, levels: Array) -> ModelColumn:
        """Order the levels by their scores, so that one split separates the high from the low."""
        levels = levels.copy()
        scores, _, n_levels = _compute_level_scores(
            levels, self._null_residuals, self.objective.weights
        )
        term, _ = create_unclipped_term(scores[levels], self.term_weights)
        tree_levels = self.take_tree_rows(_rank_levels(levels, scores))
        return self._create_column(term, tree_levels, max(0, n_levels - 2), None)

    def _create_column(
        self,
        term: Term,
        levels: Array,
        n_fitted_scores: int,
        coarse_map: Array | None,
        linear_column: ModelColumn | None = None,
    ) -> ModelColumn:
        return ModelColumn(
            term,
            levels,
            n_fitted_scores,
            self._null_response.multiply_term(term),
            coarse_map,
            self.tree_rows,
            self.tree_term_weights,
            linear_column,
        )


def _take_rows(values: Array, rows: Array | None) -> Array:
    return values if rows is None else values.take(rows, axis=-1)


def _center_vectors(vectors: Array, weights: Array | None) -> Array:
    """Subtract the weighted mean of each vector. `weights` have mean 1."""
    return np.asarray(vectors - apply_weights(vectors, weights).mean(axis=1, keepdims=True))


def _rank_levels(levels: Array, scores: Array) -> Array:
    """Replace each of `levels` by the rank of its score."""
    ranks = np.argsort(np.argsort(scores[: levels.max() + 1], kind="stable")).astype(np.uint8)
    return ranks.take(levels)


def _compute_level_scores(
    levels: Array, residuals: Array, weights: Array | None
) -> tuple[Array, float, int]:
    """Return the mean residual of each level, its score statistic, and the count of used levels.

    With several outputs, the means are those along the direction in which the levels differ most.
    With `weights`, a level of heavy rows has its contribution divided by its relative variance.
    """
    if weights is None:
        return _score_levels(levels, residuals, _NO_WEIGHTS)
    return _score_levels(levels, residuals * weights, weights)


@jit_kernel
def _score_levels(levels: Array, residuals: Array, weights: Array) -> tuple[Array, float, int]:
    n_levels = 1 << 8 * levels.itemsize
    counts, sums = np.zeros(n_levels), np.zeros((len(residuals), n_levels), np.float32)
    for row, level in enumerate(levels):
        counts[level] += weights[row] if len(weights) else 1.0
    square_sums = np.zeros(n_levels)
    for output in range(len(residuals)):
        for row in range(len(weights)):
            square_sums[levels[row]] += residuals[output, row] ** 2
    axis, n_used = np.empty(len(residuals)), 0
    for output in range(len(residuals)):
        totals = np.zeros(n_levels)
        for row in range(len(levels)):
            totals[levels[row]] += residuals[output, row]
        for level in range(n_levels):
            sums[output, level] = totals[level] / np.sqrt(max(counts[level], 1.0))
        axis[output] = 1 / (output + 1)
    scores, statistic = project_on_principal_axis(sums, axis, _N_POWER_ITERATIONS), 0.0
    for level in range(n_levels):
        variance = square_sums[level] / (max(counts[level], 1.0) * max(1, len(residuals) - 1))
        statistic += scores[level] ** 2 / max(1.0, variance)
        scores[level] /= np.sqrt(max(counts[level], 1.0))
        n_used += counts[level] > 0
    return scores, statistic, n_used


@jit_kernel
def _build_coarse_map(edges: Array, coarse_edges: Array) -> Array:
    """Map each level to the coarse level of its largest value, and missing values to their own."""
    coarse_map = np.zeros(len(edges) + 2, np.uint8)
    for level, edge in enumerate(edges):
        for coarse_edge in coarse_edges:
            coarse_map[level] += coarse_edge < edge
    coarse_map[-2], coarse_map[-1] = len(coarse_edges), len(coarse_edges) + 1
    return coarse_map


@jit_kernel
def _renumber_by_first_row(levels: Array) -> Array:
    numbers, renumbered, n_seen = np.zeros(256, np.uint8), np.empty_like(levels), 0
    for row, level in enumerate(levels):
        if not numbers[level]:
            n_seen += 1
            numbers[level] = n_seen
        renumbered[row] = numbers[level]
    return renumbered
