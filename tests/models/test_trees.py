"""Tree growth, against exhaustive search at every node."""

import numpy as np
import pytest

from streamsel.models.boosting import BinnedMatrix
from streamsel.models.trees import LEAF_PENALTY, allocate_tree, grow_tree, write_leaves

DEPTH = 4


def build_tree(levels, rows, residuals, curvatures, root_column=-1):
    matrix = BinnedMatrix.from_columns(list(levels))
    tree = allocate_tree(DEPTH, int(matrix.bin_offsets[-1]))
    statistics = residuals.astype(np.float32), curvatures.astype(np.float32)
    grow_tree(matrix.row_levels, matrix.bin_offsets, rows.copy(), *statistics, root_column, tree)
    return tree


def compute_split_gain(rows, is_left, residuals, curvatures):
    left, right, parent = (
        residuals[subset].sum() ** 2 / (curvatures[subset].sum() + LEAF_PENALTY)
        for subset in (rows[is_left], rows[~is_left], rows)
    )
    return left + right - parent


@pytest.mark.parametrize("n_rows", [12, 200, 5000])
@pytest.mark.parametrize("seed", range(3))
def test_every_split_has_the_gain_of_exhaustive_search(seed, n_rows):
    rng = np.random.default_rng(seed)
    levels = rng.integers([[1], [2], [5], [17], [32]], size=(5, n_rows), dtype=np.uint8)
    residuals = levels[1] * (levels[2] - 2.0) + np.sin(levels[3]) + rng.normal(size=n_rows)
    curvatures = rng.uniform(1.1, 2, n_rows)  # Above LEAF_PENALTY, so that any node can split.
    sample = np.flatnonzero(rng.random(n_rows) < 0.7)

    tree = build_tree(levels, sample, residuals, curvatures)

    pending = [(1, sample)]
    for node, rows in pending:
        gains = np.array(
            [
                [compute_split_gain(rows, x <= t, residuals, curvatures) for t in range(32)]
                for x in levels[:, rows]
            ]
        )
        column, threshold = tree.columns[node], tree.thresholds[node]
        gain = gains[column, threshold] if column >= 0 else 0
        assert gain == pytest.approx(gains.max(), rel=1e-3, abs=1e-4)
        if column >= 0:
            surrogate_gain = np.delete(gains, column, axis=0).max()
            assert tree.surrogate_ratios[node] == pytest.approx(surrogate_gain / gain, abs=0.01)
            is_left = levels[column, rows] <= threshold
            if node < 2 ** (DEPTH - 1):
                pending += [(2 * node, rows[is_left]), (2 * node + 1, rows[~is_left])]


def test_leaves_match_traversal_of_each_row(rng):
    levels = rng.integers(6, size=(4, 300), dtype=np.uint8)
    tree = build_tree(levels, np.arange(40), rng.normal(size=300), np.ones(300))
    leaves, expected = np.empty(300, np.uint8), []
    for row_levels in levels.T:
        node = 1
        while (column := tree.columns[node]) >= 0:
            node = 2 * node + (row_levels[column] > tree.thresholds[node])
        expected.append(node)
    write_leaves(levels, tree, leaves)
    assert len(set(expected)) > DEPTH
    assert leaves.tolist() == expected


def test_root_column_is_split_at_its_median(rng):
    levels = rng.integers(8, size=(3, 2000), dtype=np.uint8)
    tree = build_tree(levels, np.arange(2000), levels[0] - 3.5, np.ones(2000), root_column=2)
    assert (tree.columns[1], tree.thresholds[1]) == (2, 3)
    assert tree.columns[2:4].tolist() == [0, 0]


@pytest.mark.parametrize(("n_rows", "residual"), [(0, 1), (1, 1), (100, 0), (100, 1)])
def test_constant_residuals_are_not_split(rng, n_rows, residual):
    levels = rng.integers(8, size=(3, 100), dtype=np.uint8)
    tree = build_tree(levels, np.arange(n_rows), np.full(100, residual), np.ones(100))
    assert (tree.columns == -1).all()
