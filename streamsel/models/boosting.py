"""Gradient-boosted trees with vector leaves, and the loss that each column's splits remove."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.data.transpose import copy_contiguous
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.models.objective import Objective, project_on_principal_axis, write_derivatives
from streamsel.models.trees import LEAF_PENALTY, Tree, allocate_tree, grow_tree, write_leaves
from streamsel.typing import Array

_MAX_SAMPLE_FRACTION = 2 / 3  # The other rows measure a tree's gain.
_N_POWER_ITERATIONS = 2
# A row is excluded if its group is in the bag but the row itself is not sampled.
_OUT_OF_BAG, _IN_BAG, _EXCLUDED = range(3)
_NO_GROUPS, _NO_WEIGHTS = np.zeros(0, np.int32), np.zeros(0, np.float32)


class BinnedMatrix(NamedTuple):
    """The levels of some columns in both layouts, and their cumulative level counts."""

    column_levels: Array
    row_levels: Array
    bin_offsets: Array

    @classmethod
    def from_columns(cls, columns: Sequence[Array]) -> BinnedMatrix:
        """Stack at least one uint8 column."""
        levels = np.stack(columns)
        offsets = np.cumsum([0, *(levels.max(axis=1) + 1).tolist()], dtype=np.uint32)
        return cls(levels, np.array(copy_contiguous(levels.T), copy=None), offsets)


class TreeGains(NamedTuple):
    """Reductions of the deviance, of shape (n_columns,), summed over each column's splits.

    `discounted` is measured on all training rows, less `SURROGATE_DISCOUNT` of what another column
    would have gained. `out_of_bag` is measured on the rows, or the groups, on which a tree was not
    grown, and scaled to all. It is negative in expectation for noise.
    """

    discounted: Array
    out_of_bag: Array


class Forest(NamedTuple):
    """The splits of some trees, as in `Tree`, and the values of their leaves.

    Attributes
    ----------
    columns, thresholds : int64 array of shape (n_trees, n_nodes)
    steps : float32 array of shape (n_trees, n_outputs, n_nodes)
    """

    columns: Array
    thresholds: Array
    steps: Array

    def add_predictions(self, column_levels: Array, predictions: Array) -> None:
        """Add the trees' outputs for uint8 levels of shape (n_columns, n_rows) in place."""
        _add_predictions(self, column_levels, allocate_tree(constants.TREE_DEPTH, 0), predictions)


class Booster:
    """Adds trees to a copy of `predictions`.

    Parameters
    ----------
    objective : Objective
    predictions : float32 array of shape (n_outputs, n_rows)
    n_training_rows : int or None, default=None
        The later rows are only predicted. With None, all rows are training rows.
    groups : int32 array of shape (n_training_rows,), or None, default=None
        Indices from 0 without gaps. No group is both in a tree's bag and out of it.
    max_bag_rows : int or None, default=None
        The most rows on which a tree is grown. None means an eighth of `BOOSTING_ROWS`.

    Attributes
    ----------
    predictions : float32 array of shape (n_outputs, n_rows)
    forests : list of Forest
        One for each call of `add_trees`.
    """

    def __init__(
        self,
        objective: Objective,
        predictions: Array,
        n_training_rows: int | None = None,
        groups: Array | None = None,
        max_bag_rows: int | None = None,
    ) -> None:
        self.forests: list[Forest] = []
        self._max_bag_rows = max_bag_rows or constants.BOOSTING_ROWS / 8
        self._groups = _NO_GROUPS if groups is None else groups
        self.predictions = predictions.copy()
        self._objective, self._n_rounds = objective, 0
        self._n_training_rows = n_training_rows or objective.n_rows
        # The weights sum to the Kish row count, so `LEAF_PENALTY` is in equivalent rows.
        self._weight_scale, weights = objective.kish_row_count / objective.n_rows, objective.weights
        self._weights = _NO_WEIGHTS if weights is None else weights * self._weight_scale

    def add_trees(
        self, matrix: BinnedMatrix, n_trees: int, root_columns: Sequence[int] = ()
    ) -> TreeGains:
        """Add `n_trees` trees, and return their gains.

        Every second tree has the next of `root_columns` at its root. Greedy splits alone miss an
        interaction whose main effects the predictions already contain.
        """
        gains = TreeGains(*np.zeros((2, len(matrix.column_levels))))
        rounds = np.arange(self._n_rounds, self._n_rounds + n_trees)
        roots = np.full(n_trees, -1)
        if len(root_columns):
            roots = np.where(rounds % 2, -1, np.take(root_columns, rounds // 2, mode="wrap"))
        tree = allocate_tree(constants.TREE_DEPTH, int(matrix.bin_offsets[-1]))
        forest = Forest(
            np.empty((n_trees, len(tree.columns)), np.int64),
            np.empty((n_trees, len(tree.columns)), np.int64),
            np.empty((n_trees, len(self.predictions), len(tree.columns)), np.float32),
        )
        _add_trees(
            matrix,
            self._objective.values,
            self._objective.is_regression,
            self._weights,
            self.predictions,
            self._n_training_rows,
            self._groups,
            min(_MAX_SAMPLE_FRACTION, self._max_bag_rows / self._n_training_rows),
            self._n_rounds,
            roots,
            constants.LEARNING_RATE,
            constants.SURROGATE_DISCOUNT,
            tree,
            forest,
            gains,
        )
        self.forests.append(forest)
        self._n_rounds += n_trees
        return TreeGains(*(gain / self._weight_scale for gain in gains))


@jit_no_refcount
def _hash_to_unit_interval(round_index: int, index: int) -> float:
    """Return a uniform number in [0, 1), by MurmurHash3's 32-bit finalizer."""
    state = np.uint32(index + 0x9E3779B9 * (round_index + 1))
    state = np.uint32((state ^ (state >> 16)) * 0x85EBCA6B)
    state = np.uint32((state ^ (state >> 13)) * 0xC2B2AE35)
    return float(state ^ (state >> 16)) / 2**32


@jit_no_refcount
def _sample_rows(round_index: int, sample_fraction: float, bags: Array) -> float:
    """Write the bag of each row, and return the expected fraction that is out of bag."""
    for row in range(len(bags)):
        bags[row] = _hash_to_unit_interval(round_index, row) < sample_fraction
    return 1 - sample_fraction


@jit_no_refcount
def _sample_groups(round_index: int, sample_fraction: float, groups: Array, bags: Array) -> float:
    """Write the bag of each row by its group, and return the fraction that is out of bag."""
    group_round, min_hash, max_hash = -2 - round_index, 1.0, 0.0
    for group in groups:
        group_hash = _hash_to_unit_interval(group_round, group)
        min_hash, max_hash = min(min_hash, group_hash), max(max_hash, group_hash)
    n_out_of_bag = 0
    for row, group in enumerate(groups):
        group_hash = _hash_to_unit_interval(group_round, group)
        # The extreme hashes go to opposite sides, so neither side is empty with few groups.
        if group_hash > min_hash and group_hash >= min(_MAX_SAMPLE_FRACTION, max_hash):
            bags[row] = _OUT_OF_BAG
            n_out_of_bag += 1
        elif _hash_to_unit_interval(round_index, row) * _MAX_SAMPLE_FRACTION < sample_fraction:
            bags[row] = _IN_BAG
        else:
            bags[row] = _EXCLUDED
    return max(1, n_out_of_bag) / len(groups)


@jit_kernel
def _add_trees(
    matrix: BinnedMatrix,
    values: Array,
    is_regression: bool,
    weights: Array,
    predictions: Array,
    n_training_rows: int,
    groups: Array,
    sample_fraction: float,
    first_round: int,
    root_columns: Array,
    learning_rate: float,
    surrogate_discount: float,
    tree: Tree,
    forest: Forest,
    gains: TreeGains,
) -> None:
    n_outputs, n_rows = values.shape
    residuals, curvatures = np.empty_like(predictions), np.empty_like(predictions)
    rows, axis = np.empty(n_rows, np.int64), np.empty(n_outputs)
    leaves, bags = np.empty(n_rows, np.uint8), np.empty(n_training_rows, np.uint8)
    for round_index, root_column in enumerate(root_columns, first_round):
        write_derivatives(values, is_regression, predictions, residuals, curvatures)
        residuals[:, n_training_rows:] = 0
        for output in range(n_outputs):
            output_residuals, output_curvatures = residuals[output], curvatures[output]
            for row in range(len(weights)):
                output_residuals[row] *= weights[row]
                output_curvatures[row] *= weights[row]
        # The splits are chosen for one direction in the space of outputs, so their cost does not
        # grow with the classes. The leaves then get a value for every output.
        for output in range(n_outputs):
            axis[output] = _hash_to_unit_interval(round_index, n_rows + output) - 0.5
        axis_residuals = project_on_principal_axis(residuals, axis, _N_POWER_ITERATIONS)
        axis_curvatures = np.zeros(n_rows, np.float32)
        for output in range(n_outputs):
            weight, output_curvatures = np.float32(axis[output] ** 2), curvatures[output]
            for row in range(n_rows):
                axis_curvatures[row] += weight * output_curvatures[row]
        if len(groups):
            out_of_bag_fraction = _sample_groups(round_index, sample_fraction, groups, bags)
        else:
            out_of_bag_fraction = _sample_rows(round_index, sample_fraction, bags)
        n_sampled = 0
        for row in range(n_training_rows):
            rows[n_sampled] = row
            n_sampled += bags[row] == _IN_BAG
        grow_tree(
            matrix.row_levels,
            matrix.bin_offsets,
            rows[:n_sampled],
            axis_residuals,
            axis_curvatures,
            root_column,
            tree,
        )
        write_leaves(matrix.column_levels, tree, leaves)
        index = round_index - first_round
        _copy_values(tree.columns, forest.columns[index])
        _copy_values(tree.thresholds, forest.thresholds[index])
        for output in range(n_outputs):
            sums = _sum_by_node(tree, leaves, bags, residuals[output], curvatures[output])
            steps = _credit_splits(
                tree, sums, learning_rate, out_of_bag_fraction, surrogate_discount, gains
            )
            _copy_values(steps, forest.steps[index, output])
            _add_leaf_steps(steps, leaves, predictions[output])


@jit_kernel
def _add_predictions(forest: Forest, column_levels: Array, tree: Tree, predictions: Array) -> None:
    leaves = np.empty(predictions.shape[1], np.uint8)
    for index in range(len(forest.steps)):
        _copy_values(forest.columns[index], tree.columns)
        _copy_values(forest.thresholds[index], tree.thresholds)
        write_leaves(column_levels, tree, leaves)
        for output in range(len(predictions)):
            _add_leaf_steps(forest.steps[index, output], leaves, predictions[output])


@jit_no_refcount
def _add_leaf_steps(steps: Array, leaves: Array, predictions: Array) -> None:
    for row in range(len(leaves)):
        predictions[row] += steps[leaves[row]]


@jit_no_refcount
def _copy_values(source: Array, destination: Array) -> None:
    """Copy a vector. A slice assignment takes Numba seconds to compile."""
    for index in range(len(source)):
        destination[index] = source[index]


@jit_kernel
def _sum_by_node(
    tree: Tree, leaves: Array, bags: Array, residuals: Array, curvatures: Array
) -> Array:
    """Return the sums, indexed by node, by bag, and by residual or curvature."""
    sums = np.zeros((len(tree.columns), 3, 2))
    for row in range(len(bags)):
        sums[leaves[row], bags[row], 0] += residuals[row]
        sums[leaves[row], bags[row], 1] += curvatures[row]
    for node in range(len(sums) - 1, 1, -1):
        for bag in range(3):
            sums[node // 2, bag, 0] += sums[node, bag, 0]
            sums[node // 2, bag, 1] += sums[node, bag, 1]
    return sums


@jit_kernel
def _credit_splits(
    tree: Tree,
    sums: Array,
    learning_rate: float,
    out_of_bag_fraction: float,
    surrogate_discount: float,
    gains: TreeGains,
) -> Array:
    """Add each split's gains for one output to `gains`, and return the step of each node."""
    steps = np.empty(len(sums), np.float32)
    discounted, out_of_bag = gains.discounted, gains.out_of_bag
    for node in range(1, len(sums)):
        residual = sums[node, 0, 0] + sums[node, 1, 0] + sums[node, 2, 0]
        curvature = sums[node, 0, 1] + sums[node, 1, 1] + sums[node, 2, 1]
        steps[node] = learning_rate * residual / (curvature + LEAF_PENALTY)
        gain = (2 - learning_rate) * steps[node] * residual
        in_bag_step = (
            learning_rate * sums[node, _IN_BAG, 0] / (sums[node, _IN_BAG, 1] + LEAF_PENALTY)
        )
        out_of_bag_gain = in_bag_step * (
            2 * sums[node, _OUT_OF_BAG, 0] - in_bag_step * sums[node, _OUT_OF_BAG, 1]
        )
        # A split gains what its children do, less what its node would have gained as a leaf.
        for is_own_split in range(2):
            split, sign = node if is_own_split else node // 2, 1 - 2 * is_own_split
            column = tree.columns[split]
            if column >= 0:
                discount = 1 - surrogate_discount * tree.surrogate_ratios[split]
                discounted[column] += sign * gain * discount
                out_of_bag[column] += sign * out_of_bag_gain / out_of_bag_fraction
    return steps
