"""The test of a column against a response, under every kind of dependence that they show."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.data.splits import sample_rows
from streamsel.stats.dependence.design_effect import INDEPENDENT, Clusters, DesignEffect
from streamsel.stats.dependence.residuals import (
    center_by_class,
    remove_linear_part,
    remove_piecewise_lines,
)
from streamsel.stats.dependence.serial import (
    Autocorrelation,
    AutocorrelationPair,
    bound_design_effect,
    compute_difference_p_value,
    measure_autocorrelation,
    normalize_series,
)
from streamsel.stats.dependence.serial_prefilter import SerialPrefilter
from streamsel.stats.dependence.ties import TieGroups, count_sample_rows, find_tied_columns
from streamsel.typing import Array, DependenceKind

# Beside groups, another kind applies only if it exceeds their design effect by this factor.
# Otherwise it is the same dependence, estimated with fewer degrees of freedom.
_MIN_FURTHER_RATIO = 2.0
_MIN_BLOCKS = 32
_MAX_RUNS_PER_CLASS = 2  # As in a training file and a test file, each sorted by class.
_MIN_SORTED_BLOCKS = 100
_MIN_SUBJECT_LENGTH = 8
_MIN_WALK_AUTOCORRELATION = 0.9
_NO_WEIGHTS = np.zeros(0)


class RobustResult(NamedTuple):
    """A p-value, and the design effect of the kind of dependence that determined it.

    `unordered_p_value` allows for every kind but "serial".
    """

    p_value: float
    unordered_p_value: float
    design_effect: float = 1.0
    kind: DependenceKind | None = None


class Correction(NamedTuple):
    """The design effects of one test, by kind.

    Each entry of `serial_bounds` has alternative upper bounds, of which the best applies.
    """

    group_kind: DependenceKind
    group_effect: DesignEffect | None
    tie_effect: DesignEffect | None
    serial_bounds: Sequence[Sequence[DesignEffect]]

    def __bool__(self) -> bool:
        return bool(self.group_effect or self.tie_effect or self.serial_bounds)

    def correct_statistic(self, statistic: float, degrees: int) -> RobustResult:
        """Return the largest p-value, among the kinds, of a statistic that allows for weights."""

        def test_effect(effect: DesignEffect) -> tuple[float, float]:
            return effect.compute_p_value(statistic, degrees), effect.ratio

        p_value, min_ratio = INDEPENDENT.compute_p_value(statistic, degrees), 1.0
        result = RobustResult(p_value, p_value)
        if self.group_effect:
            p_value, ratio = test_effect(self.group_effect)
            result = RobustResult(p_value, p_value, ratio, self.group_kind)
            min_ratio = _MIN_FURTHER_RATIO * ratio
        if self.tie_effect:
            p_value, ratio = test_effect(self.tie_effect)
            if ratio > min_ratio and p_value >= result.p_value:
                result = RobustResult(p_value, p_value, ratio, "repeated_values")
        for bounds in self.serial_bounds:
            p_value, ratio = min(map(test_effect, bounds))
            if ratio >= min_ratio and p_value >= result.p_value:
                result = RobustResult(p_value, result.unordered_p_value, ratio, "serial")
        return result


class RobustTester:
    """Estimates design effects on some rows of one target.

    Parameters
    ----------
    classes : int32 array of shape (n_rows,)
        Class indices, or the quantile bins of a regression target.
    quantities : float64 array of shape (n_rows,), or None
        A regression target.
    weights : array of shape (n_rows,), or None
    groups : int32 array of shape (n_rows,), or None
    group_kind : {"row_groups", "repeated_rows"}
        Where `groups` came from.
    block_length : int
        The range of the serial dependence that other columns have shown, or 0. Every column is then
        corrected for it, since a weak or sparse one cannot show it alone.
    """

    def __init__(
        self,
        classes: Array,
        quantities: Array | None,
        weights: Array | None,
        groups: Array | None,
        group_kind: DependenceKind,
        block_length: int,
    ) -> None:
        self.classes, self.quantities, self.group_kind = classes, quantities, group_kind
        self._n_classes = int(classes.max()) + 1
        self.weights = None if weights is None else weights.astype(np.float64)
        self.clusters = None if groups is None else Clusters.from_groups(groups, self.weights)
        self._block_length, self.blocks, n_rows = block_length, None, len(classes)
        if block_length:
            max_length = 2 * self._max_subject_length or max(1, n_rows // _MIN_BLOCKS)
            blocks = np.arange(n_rows, dtype=np.int32) // min(2 * block_length, max_length)
            self.blocks = Clusters.from_groups(blocks, self.weights)
        self.has_known_dependence = bool(self.clusters or self.blocks)
        """Whether every column is corrected, whatever it shows itself."""

    def take_rows(self, rows: Array) -> RobustTester:
        """Return the tester of some rows, in ascending order."""
        quantities, weights, groups = (
            None if values is None else values[rows]
            for values in (self.quantities, self.weights, self.clusters and self.clusters.groups)
        )
        block_length = -(-self._block_length * len(rows) // len(self.classes))
        classes = self.classes[rows]
        return RobustTester(classes, quantities, weights, groups, self.group_kind, block_length)

    @cached_property
    def sample_rows(self) -> Array:
        """The ascending rows in which columns are searched for repeated values."""
        n_rows = len(self.classes)
        return sample_rows(n_rows, count_sample_rows(n_rows))

    @cached_property
    def normalized_quantities(self) -> Array | None:
        """A regression target, with a magnitude of at most 1."""
        return None if self.quantities is None else normalize_series(self.quantities)

    @cached_property
    def is_sorted_quantity(self) -> bool:
        """Whether the rows are sorted by a regression target, which is then no time series."""
        if self.quantities is None:
            return False
        earlier, later = self.quantities[:-1], self.quantities[1:]
        return bool((earlier <= later).all() or (earlier >= later).all())

    @cached_property
    def target_autocorrelation(self) -> Autocorrelation | None:
        """The serial dependence of the classes, unless the groups account for it."""
        if self.clusters:
            groups = self.clusters.groups
            run_classes = self.classes[np.diff(groups, prepend=-1) != 0]
            if not _measure_class_autocorrelation(run_classes):
                return None
        return _measure_class_autocorrelation(self.classes)

    @cached_property
    def serial_prefilter(self) -> SerialPrefilter | None:
        """The prefilter for columns, or None unless the target is serially dependent."""
        if not self.target_autocorrelation:
            return None
        return SerialPrefilter.from_classes(self.classes, self._n_classes)

    def find_tied_columns(self, values: Array, columns: Array) -> Array:
        """Return a mask of the `columns` of a numeric block whose ties need the exact test."""
        return find_tied_columns(values, columns, self.sample_rows, self._sample_response)

    def measure_column_autocorrelation(self, scores: Array) -> Autocorrelation | None:
        """Return the serial dependence of float64 `scores` given the target, if the target has any.

        So a relevant column has none merely because the rows are sorted by the target.
        """
        if not self.target_autocorrelation:
            return None
        residuals = remove_piecewise_lines(scores, self.classes, self._class_positions)
        n_parameters = (1 + (self.quantities is not None)) * self._n_classes - 1
        result = measure_autocorrelation(residuals, n_parameters, self._max_subject_length)
        if result and self._max_subject_length and result.lag_one > _MIN_WALK_AUTOCORRELATION:
            is_continuous = 2 * np.count_nonzero(scores[1:] != scores[:-1]) > len(scores)
            if is_continuous:  # A random walk, beside a target that changes only a few times.
                return measure_autocorrelation(residuals, n_parameters)
        return result

    def estimate_correction(
        self,
        scores: Array,
        response: Array,
        ties: TieGroups | None,
        autocorrelations: Sequence[AutocorrelationPair] | None,
    ) -> Correction:
        """Estimate the design effects of the test of a column against a response.

        Parameters
        ----------
        scores, response : float64 array of shape (n_rows,)
            The centered column and response, along the direction in which they are associated.
        ties : TieGroups or None
        autocorrelations : sequence of AutocorrelationPair, or None
            Those of the column given the target and of the response given the column. If either
            has none, neither have their products. With None, the order of the rows is ignored.
        """
        response = response if self.weights is None else response * self.weights
        bounds = [
            [bound_design_effect(first, second), bound_design_effect(second, first)]
            for first, second in autocorrelations or ()
        ]
        if self.blocks and autocorrelations is not None:
            residuals = remove_piecewise_lines(scores, self.classes, self._class_positions)
            pairs = (residuals, response), (scores, remove_linear_part(response, scores))
            bounds.append([self.blocks.estimate_design_effect(*pair) for pair in pairs])
        return Correction(
            self.group_kind,
            self.clusters and self.clusters.estimate_design_effect(scores, response),
            ties and ties.estimate_design_effect(response),
            bounds,
        )

    def test_differences(self, column: Array, response: Array, degrees: int) -> float:
        """Return `compute_difference_p_value` of two float64 series."""
        weights = _NO_WEIGHTS if self.weights is None else self.weights
        return compute_difference_p_value(
            column, response, weights, float(degrees), constants.MIN_DEPENDENCE_Z
        )

    @cached_property
    def _max_subject_length(self) -> int:
        """The range up to which dependence counts if the rows are sorted by class, or else 0.

        Sorting gives every class the same sweep over the original order, so a column's slow changes
        cancel. Only the rows of one subject, which share their class, inflate the statistic.
        """
        n_runs = 1 + np.count_nonzero(self.classes[1:] != self.classes[:-1])
        if self.quantities is not None or n_runs > _MAX_RUNS_PER_CLASS * self._n_classes:
            return 0
        return max(_MIN_SUBJECT_LENGTH, len(self.classes) // _MIN_SORTED_BLOCKS)

    @cached_property
    def _sample_response(self) -> Array:
        classes = self.classes[self.sample_rows]
        return np.asarray(classes - classes.mean())

    @cached_property
    def _class_positions(self) -> Array:
        """The rank of a regression target, centered within each class. Otherwise 0."""
        if self.quantities is None:
            return np.zeros(len(self.classes))
        ranks = np.sort(self.quantities).searchsorted(self.quantities).astype(np.float64)
        return center_by_class(ranks, self.classes)


def _measure_class_autocorrelation(classes: Array) -> Autocorrelation | None:
    """Measure the class index, or else its distance from the mean, which shows volatility."""
    series = classes - classes.mean()
    if (result := measure_autocorrelation(series)) or classes.max() < 2:
        return result
    return measure_autocorrelation(np.abs(series) - np.abs(series).mean())
