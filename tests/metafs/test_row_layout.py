import numpy as np
import pytest

from streamsel.data.splits import N_FOLDS, assign_folds
from streamsel.metafs.row_layout import create_row_layout


def sum_by_row(layout, slot_values):
    return np.bincount(layout.rows.ravel(), slot_values.ravel())


def test_copies_of_a_row_stay_in_its_fold_and_share_its_weight(rng):
    classes, weights = (np.arange(1000) % 100 == 0).astype(int), rng.lognormal(0, 2, 1000)
    folds = assign_folds(classes, np.repeat([0, 1, 2], [800, 150, 50]))

    layout = create_row_layout(folds, classes, weights)

    is_data = layout.sample_weights > 0
    assert np.array_equal(folds[layout.rows[is_data]], np.nonzero(is_data)[0])
    assert sum_by_row(layout, layout.sample_weights) == pytest.approx(weights)
    loss_weights = sum_by_row(layout, layout.loss_weights)
    expected_fractions = weights / np.bincount(classes, weights)[classes] / 2
    assert loss_weights / layout.rows.size == pytest.approx(expected_fractions, rel=1e-5)
    assert sum_by_row(layout, is_data)[classes == 1].sum() > 200
    assert is_data.mean(axis=(1, 2))[np.unique(folds)].min() >= 0.5


def test_subsample_keeps_heavy_rows_and_estimates_weighted_mean(rng):
    classes, is_heavy = np.zeros(100_000, int), np.arange(100_000) % 1000 == 0
    weights = np.where(is_heavy, 1000, rng.random(100_000))

    layout = create_row_layout(assign_folds(classes), classes, weights, max_rows=2000)

    rows = np.unique(layout.rows)
    assert (len(rows), is_heavy[rows].sum()) == (2000, 100)
    for values in (is_heavy, weights > 0.5):
        estimate = np.average(values[layout.rows], weights=layout.sample_weights)
        assert estimate == pytest.approx(np.average(values, weights=weights), abs=0.02)


def test_subsample_bounds_the_slots_of_unequal_folds():
    classes, folds = np.zeros(4000, int), np.repeat(np.arange(N_FOLDS), [3970, 10, 10, 10])
    layout = create_row_layout(folds, classes, max_rows=4000)
    assert layout.rows.size < 1.1 * 4000
    assert layout.sample_weights.sum(axis=(1, 2)) == pytest.approx([3970, 10, 10, 10])
