"""Screening: a pure function from columns, a target and residuals to a serializable result.

The result for a column does not depend on the other columns in the call, apart from those in its
group, so a stream can be screened in any batches, on any thread or machine.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamsel.data.blocks import Block, Columns, stack_blocks
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.interactions import Interactions, find_interactions
from streamsel.gfsfs.screening.residuals import NO_Z_SCORE, write_residual_z_scores
from streamsel.gfsfs.screening.robust import ColumnDependence, correct_p_values
from streamsel.gfsfs.state import Candidate, Feature
from streamsel.jit import jit_kernel
from streamsel.parallel import map_threads
from streamsel.stats.contingency import ContingencyTables
from streamsel.stats.independence import compute_independence_tests
from streamsel.typing import Array

_MIN_LOG_P_VALUE = -700  # exp() underflows below this.


class ScreeningResult(NamedTuple):
    """All that the sequential stages need to know about some columns, as plain arrays.

    Attributes
    ----------
    bits : float array of shape (n_columns,)
        Bias-corrected mutual information with the target.
    p_values : float array of shape (n_columns,)
    min_p_values : float array of shape (n_columns,)
        Lower bound on the p-value for the column's level counts, for Tarone's correction.
    z_scores : float array of shape (n_columns,)
        Of the residual test. `NO_Z_SCORE` without residuals, and -inf for a column of one level.
    examined_columns : int array
        The ascending columns whose uncorrected p-value is at most alpha.
    dependences : list of ColumnDependence
        The columns whose p-values were corrected for dependent rows, in ascending order.
    interactions : Interactions or None
        The pair tests, if `group_offsets` was given.
    """

    bits: Array
    p_values: Array
    min_p_values: Array
    z_scores: Array
    examined_columns: Array
    dependences: list[ColumnDependence]
    interactions: Interactions | None = None

    def create_candidate(self, column: int, feature: Feature, *, pinned: bool = False) -> Candidate:
        """Return the candidate of one column."""
        position = bisect_left(self.dependences, (column,))
        entry = next((e for e in self.dependences[position : position + 1] if e[0] == column), None)
        return Candidate(
            features=(feature,),
            bits=self.bits.item(column),
            p_value=self.p_values.item(column),
            pinned=pinned,
            dependence=entry.kind if entry else None,
            design_effect=entry.design_effect if entry else None,
        )


def screen_columns(
    columns: Columns,
    discretizer: Discretizer,
    group_offsets: Array | None = None,
    residual_planes: Array | None = None,
) -> ScreeningResult:
    """Test each column, and optionally each pair within a group, against the target.

    Parameters
    ----------
    columns : Columns
        At least one column.
    discretizer : Discretizer
        Holds the target. It is not modified.
    group_offsets : int array of shape (n_groups + 1,) or None, default=None
        The first column of each group, then `n_columns`. With None, no pair is tested.
    residual_planes : uint64 array or None, default=None
        From `build_residual_planes`.
    """
    screen_task = partial(_screen_task, discretizer, residual_planes, group_offsets is not None)
    tasks = map_threads(screen_task, columns.split_into_tasks())
    result = _concatenate_results([task_result for task_result, _ in tasks])
    if group_offsets is None:
        return result
    splits = np.concatenate([task_splits for _, task_splits in tasks])
    interactions = find_interactions(splits, group_offsets, discretizer)
    tester = discretizer.tester
    if tester.has_known_dependence or tester.weights is not None or tester.target_autocorrelation:
        for group in np.flatnonzero(interactions.group_p_values <= discretizer.alpha).tolist():
            _correct_pairs(
                interactions, group, range(*group_offsets[group : group + 2]), discretizer
            )
    return result._replace(interactions=interactions)


def compute_residual_z_scores(
    columns: Columns, discretizer: Discretizer, residual_planes: Array | None
) -> Array:
    """Return only the `z_scores` of `screen_columns`."""

    def run_task(blocks: Sequence[Block]) -> Array:
        block = stack_blocks(discretizer.take_training_rows(blocks))
        contingency = discretizer.build_tables(
            block, with_median_splits=False, extra_planes=residual_planes
        )
        return _test_columns(contingency, residual_planes, discretizer, is_corrected=False).z_scores

    return np.concatenate(map_threads(run_task, columns.split_into_tasks()))


def screen_pair(median_split_bits: Array, discretizer: Discretizer) -> ScreeningResult:
    """Test the four joint levels of the median splits of two columns, as one column."""
    first, second = Block("bits", median_split_bits, discretizer.n_rows).unpack_values()
    block = Block("labels", (2 * first + second).astype(np.int32)[None], discretizer.n_rows)
    contingency = discretizer.build_tables(block, with_median_splits=False)
    return _test_columns(contingency, None, discretizer)


def _correct_pairs(
    interactions: Interactions, group: int, columns: range, discretizer: Discretizer
) -> None:
    """Raise the p-values of a group's pairs to those of their corrected joint tests."""
    p_values, n_pairs = interactions.p_values, math.comb(len(columns), 2)
    for column in columns:
        if p_values[column] <= discretizer.alpha:
            pair = sorted((column, interactions.partners[column]))
            joint = screen_pair(interactions.median_split_bits[pair], discretizer)
            if joint.dependences or discretizer.weights is not None:
                p_values[column] = max(p_values[column], min(1.0, n_pairs * joint.p_values[0]))
    interactions.group_p_values[group] = p_values[columns.start : columns.stop].min()


def _concatenate_results(results: list[ScreeningResult]) -> ScreeningResult:
    if len(results) == 1:
        return results[0]
    offsets = list(accumulate((len(result.bits) for result in results), initial=0))
    return ScreeningResult(
        bits=np.concatenate([result.bits for result in results]),
        p_values=np.concatenate([result.p_values for result in results]),
        min_p_values=np.concatenate([result.min_p_values for result in results]),
        z_scores=np.concatenate([result.z_scores for result in results]),
        examined_columns=np.concatenate(
            [
                result.examined_columns + offset
                for result, offset in zip(results, offsets, strict=False)
            ]
        ),
        dependences=[
            entry._replace(column=offset + entry.column)
            for result, offset in zip(results, offsets, strict=False)
            for entry in result.dependences
        ],
    )


def _screen_task(
    discretizer: Discretizer,
    residual_planes: Array | None,
    with_median_splits: bool,
    blocks: Sequence[Block],
) -> tuple[ScreeningResult, Array]:
    """Return the marginal tests of `blocks`, and their median splits."""
    block = stack_blocks(discretizer.take_training_rows(blocks))
    contingency = discretizer.build_tables(
        block, with_median_splits=with_median_splits, extra_planes=residual_planes
    )
    return _test_columns(contingency, residual_planes, discretizer), contingency.median_split_bits


def _test_columns(
    contingency: ContingencyTables,
    residual_planes: Array | None,
    discretizer: Discretizer,
    *,
    is_corrected: bool = True,
) -> ScreeningResult:
    tables = contingency.tables
    if discretizer.row_weights:
        tables = discretizer.row_weights.count_tables(contingency, discretizer.encoded_target.codes)
    bits, p_values, min_p_values, z_scores, examined = _compute_marginal_tests(
        tables, contingency.level_counts, discretizer.min_class_fraction, discretizer.alpha
    )
    if residual_planes is not None:
        tables_and_counts = contingency.tables, contingency.level_counts
        for start in range(0, len(residual_planes), 4):
            cell_tables = np.ascontiguousarray(contingency.extra_tables[:, :, start : start + 4])
            write_residual_z_scores(cell_tables, *tables_and_counts, z_scores)
    dependences = []
    if is_corrected:
        dependences = correct_p_values(contingency, tables, p_values, examined, discretizer)
    return ScreeningResult(bits, p_values, min_p_values, z_scores, examined, dependences)


@jit_kernel
def _compute_marginal_tests(
    tables: Array, level_counts: Array, min_class_fraction: float, alpha: float
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the first five fields of a `ScreeningResult`, without residuals or corrections.

    The most extreme table has all m rows outside the column's most frequent level in the rarest
    class. The minimum p-value is half of that table's probability, min_class_fraction**m.
    """
    tests = compute_independence_tests(tables, level_counts)
    min_p_values, z_scores = np.empty(len(tables)), np.empty(len(tables))
    n_rows = tables[0, : level_counts[0]].sum()
    examined, n_examined = np.empty(len(tables), np.int64), 0
    for column in range(len(tables)):
        max_level_rows = 0
        for level in range(level_counts[column]):
            level_rows = 0
            for class_index in range(tables.shape[2]):
                level_rows += tables[column, level, class_index]
            max_level_rows = max(max_level_rows, level_rows)
        exponent = (n_rows - max_level_rows) * math.log(min_class_fraction)
        min_p_values[column] = math.exp(exponent) / 2 if exponent > _MIN_LOG_P_VALUE else 0.0
        z_scores[column] = NO_Z_SCORE if max_level_rows < n_rows else -np.inf
        examined[n_examined] = column
        n_examined += tests.p_values[column] <= alpha
    return tests.bits, tests.p_values, min_p_values, z_scores, examined[:n_examined]
