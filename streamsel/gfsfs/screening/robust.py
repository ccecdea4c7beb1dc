"""The correction of marginal tests for weights and for dependent rows.

Only a column whose p-value is at most alpha is examined, since no correction lowers a p-value.
"""

from typing import NamedTuple

import numpy as np

from streamsel.data.binning import compute_levels
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.stats.contingency import ContingencyTables
from streamsel.stats.dependence.contrasts import Contrast, find_contrasts
from streamsel.stats.dependence.residuals import (
    center_by_class,
    remove_linear_part,
    remove_piecewise_lines,
)
from streamsel.stats.dependence.robust_test import RobustResult
from streamsel.stats.dependence.serial import (
    Autocorrelation,
    AutocorrelationPair,
    measure_autocorrelation,
    normalize_series,
)
from streamsel.stats.dependence.ties import TieGroups, find_tie_groups
from streamsel.typing import Array, DependenceKind

_MAX_SORTED_AUTOCORRELATION = 0.2  # Above what the lack of fit of a smooth effect leaves.


class ColumnDependence(NamedTuple):
    """The dependence for which the test of one column of a batch was corrected."""

    column: int
    kind: DependenceKind
    design_effect: float


def correct_p_values(
    contingency: ContingencyTables,
    tables: Array,
    p_values: Array,
    columns: Array,
    discretizer: Discretizer,
) -> list[ColumnDependence]:
    """Raise the `p_values` of `columns` in place.

    `tables` are those of `contingency`, or their weighted counterparts.
    """
    if not len(columns):
        return []
    tester, block, bin_edges = discretizer.tester, contingency.block, contingency.bin_edges
    is_always_corrected = tester.has_known_dependence or tester.weights is not None
    is_tied = is_serial = np.zeros(len(columns), bool)
    if bin_edges is not None and block.values.itemsize > 1:  # Small integers are codes or counts.
        is_tied = tester.find_tied_columns(block.values, columns)
    if tester.serial_prefilter:
        is_serial = tester.serial_prefilter.find_serial_columns(contingency, columns)
    dependences = []
    for index in (is_tied | is_serial | is_always_corrected).nonzero()[0].tolist():
        column = columns.item(index)
        values = levels = block.slice_columns(column, column + 1).unpack_values()[0]
        ties = find_tie_groups(values) if is_tied[index] else None
        if not (ties or is_serial[index] or is_always_corrected):
            continue
        table = tables[column, : contingency.level_counts[column]]
        contrast, trend = find_contrasts(table, discretizer.is_regression)
        if ties and not (is_serial[index] or is_always_corrected):
            # Most ties are chance, which shows without the levels.
            response = contrast.class_scores.take(tester.classes)
            if not ties.estimate_design_effect(response):
                continue
        if bin_edges is not None:
            levels = compute_levels(values, bin_edges.get_column_edges(column))
        test = _ColumnTest(values, levels, ties, is_serial[index], discretizer)
        result = test.test_table(table, contrast, trend)
        p_values[column] = max(p_values[column], result.p_value)
        if result.kind:
            dependences.append(ColumnDependence(column, result.kind, result.design_effect))
    return dependences


class _ColumnTest:
    """The corrected test of one column. `is_serial` is the result of the prefilter."""

    def __init__(
        self,
        values: Array,
        levels: Array,
        ties: TieGroups | None,
        is_serial: bool,
        discretizer: Discretizer,
    ) -> None:
        self._values, self._levels, self._ties, self._is_serial = values, levels, ties, is_serial
        self._discretizer, self._tester = discretizer, discretizer.tester

    def test_table(self, table: Array, contrast: Contrast, trend: Contrast) -> RobustResult:
        """Test the whole table and, if the rows are dependent, its trend, with Bonferroni's bound.

        The trend has one degree of freedom per class, which few effective rows can afford. Both are
        also tested on differences or on group means, where those can have more power.
        """
        series = None
        # None turns off all serial corrections, and an empty list leaves those of the blocks.
        autocorrelations: list[AutocorrelationPair] | None = []
        if self._is_serial:
            series = self._get_unbinned_series(trend)
            autocorrelations = None
            if not self._is_sort_key(table, *series):
                autocorrelations = self._measure_unbinned_autocorrelations(*series)
        result = self._test_contrast(contrast, autocorrelations)
        if not result.kind:
            return result
        tests = [(contrast, result)]
        if trend.degrees < contrast.degrees:
            tests.append((trend, self._test_contrast(trend, autocorrelations)))
        tester, p_values = self._tester, [test_result.p_value for _, test_result in tests]
        if any(test_result.kind == "serial" for _, test_result in tests):
            # The differences of the bins have no power for a trend, so it uses the values.
            pairs = [self._get_scores(contrast), series or self._get_unbinned_series(trend)]
            for (tested, test_result), pair in zip(tests, pairs[-len(tests) :], strict=True):
                p_value = tester.test_differences(*pair, tested.degrees)
                p_values.append(max(p_value, test_result.unordered_p_value))
        elif tester.clusters and tester.clusters.is_unbalanced and tester.weights is None:
            p_values += [
                tester.clusters.test_group_means(*self._get_scores(tested), tested.degrees)
                for tested, test_result in tests
                if test_result.kind == tester.group_kind
            ]
        result = max((test_result for _, test_result in tests), key=lambda r: r.design_effect)
        return result._replace(p_value=min(1.0, len(p_values) * min(p_values)))

    def _get_scores(self, contrast: Contrast) -> tuple[Array, Array]:
        classes = self._tester.classes
        return contrast.level_scores.take(self._levels), contrast.class_scores.take(classes)

    def _get_unbinned_series(self, trend: Contrast) -> tuple[Array, Array]:
        response = self._tester.normalized_quantities
        if response is None:
            response = trend.class_scores.take(self._tester.classes)
        return normalize_series(self._values), response

    def _is_sort_key(self, table: Array, values: Array, response: Array) -> bool:
        """Return whether independent rows were sorted by this column, perhaps within each class.

        Then each cell of the table is one run, or each level is and explains the target's order.
        """
        levels, classes = self._levels, self._tester.classes
        is_level_change = levels[1:] != levels[:-1]
        n_cell_changes = np.count_nonzero(is_level_change | (classes[1:] != classes[:-1]))
        if n_cell_changes < np.count_nonzero(table) and not self._discretizer.is_regression:
            return True
        if np.count_nonzero(is_level_change) >= len(table):
            return False
        levels = levels.astype(np.int32)
        residuals = remove_piecewise_lines(response, levels, center_by_class(values, levels))
        result = measure_autocorrelation(residuals)
        return not result or result.lag_one < _MAX_SORTED_AUTOCORRELATION

    def _measure_unbinned_autocorrelations(
        self, values: Array, response: Array
    ) -> list[AutocorrelationPair]:
        """Bins hide the residuals of one trend on another, which are smaller than a bin."""
        if self._tester.is_sorted_quantity:
            return []
        if self._discretizer.is_regression:
            column_result = measure_autocorrelation(remove_linear_part(values, response), 1)
        else:
            column_result = self._tester.measure_column_autocorrelation(values)
        return _pair_with_response(column_result, values, response)

    def _test_contrast(
        self, contrast: Contrast, autocorrelations: list[AutocorrelationPair] | None
    ) -> RobustResult:
        tester, statistic = self._tester, contrast.statistic
        scores, response = self._get_scores(contrast)
        if (weights := tester.weights) is not None:
            # The table's scale allows for weights that are unrelated to its cells.
            squares = np.square(scores * response) * weights
            ratio = (squares * weights).sum() / max(squares.sum(), 1e-300)
            statistic /= max(1.0, ratio * self._discretizer.kish_row_count / weights.sum())
        if self._is_serial and autocorrelations is not None:
            column_result = tester.measure_column_autocorrelation(scores)
            autocorrelations = autocorrelations + _pair_with_response(
                column_result, scores, response
            )
        correction = tester.estimate_correction(scores, response, self._ties, autocorrelations)
        return correction.correct_statistic(statistic, contrast.degrees)


def _pair_with_response(
    column_result: Autocorrelation | None, scores: Array, response: Array
) -> list[AutocorrelationPair]:
    """Return the autocorrelations of a column and of the response given it, if both have one."""
    if column_result and (
        result := measure_autocorrelation(remove_linear_part(response, scores), 1)
    ):
        return [(column_result, result)]
    return []
