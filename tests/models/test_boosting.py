"""Boosted trees: their predictions against known functions, and their gains against the loss."""

import numpy as np
import pytest
from scipy import special

from streamsel import constants
from streamsel.models.boosting import BinnedMatrix, Booster
from streamsel.models.objective import Objective

N_ROWS = 4000


@pytest.fixture
def levels(rng):
    return rng.integers(4, size=(6, N_ROWS), dtype=np.uint8)


def run_booster(levels, objective, n_trees, n_training_rows=None, root_columns=()):
    booster = Booster(objective, objective.create_constant_predictions(), n_training_rows)
    gains = booster.add_trees(BinnedMatrix.from_columns(list(levels)), n_trees, root_columns)
    return booster.predictions, gains


def test_gains_sum_to_reduction_of_squared_error(rng, levels, monkeypatch):
    monkeypatch.setattr(constants, "SURROGATE_DISCOUNT", 0.0)
    objective = Objective.from_quantity(levels[0] * levels[1] + rng.normal(size=N_ROWS))
    predictions, gains = run_booster(levels, objective, 10)
    reduction = N_ROWS - np.square(objective.values - predictions).sum()
    assert gains.discounted.sum() == pytest.approx(reduction, rel=0.01)
    assert gains.out_of_bag.sum() == pytest.approx(reduction, rel=0.1)


def test_gain_of_each_column_is_its_explained_variance(rng, levels):
    effects = np.array([[2], [1], [0.5], [0], [0], [0]]) * levels
    y = effects.sum(axis=0) + 0.5 * rng.normal(size=N_ROWS)
    _, gains = run_booster(levels, Objective.from_quantity(y), 20)
    assert gains.out_of_bag / N_ROWS == pytest.approx(effects.var(axis=1) / y.var(), abs=0.03)


@pytest.mark.parametrize("n_classes", [2, 6])
def test_out_of_bag_gain_of_noise_is_negative(rng, levels, n_classes):
    objective = Objective.from_classes(rng.integers(n_classes, size=N_ROWS), n_classes)
    _, gains = run_booster(levels, objective, 20)
    assert gains.out_of_bag.sum() < 0 < gains.discounted.sum()


def test_weighted_predictions_and_gains_are_those_of_weighted_loss(rng, levels, monkeypatch):
    monkeypatch.setattr(constants, "SURROGATE_DISCOUNT", 0.0)
    is_heavy = rng.random(N_ROWS) < 0.5
    y = np.where(is_heavy, 1, -1) * (levels[0] - 1.5)
    objective = Objective.from_quantity(y, np.where(is_heavy, 9.0, 1.0))
    predictions, gains = run_booster(levels[:1], objective, 20)
    np.testing.assert_allclose(predictions[0], 0.8 * (levels[0] - 1.5) / y.std(), atol=0.07)
    reduction = N_ROWS - objective.weights @ np.square(objective.values - predictions)[0]
    assert gains.discounted.sum() == pytest.approx(reduction, rel=0.01)
    assert gains.out_of_bag.sum() == pytest.approx(reduction, rel=0.1)


def measure_out_of_bag_gain(levels, objective, groups, n_trees):
    booster = Booster(objective, objective.create_constant_predictions(), groups=groups)
    matrix = BinnedMatrix.from_columns(list(levels))
    return [booster.add_trees(matrix, 4).out_of_bag.sum() for _ in range(0, n_trees, 4)]


@pytest.mark.parametrize("group_size", [5, 40])
@pytest.mark.parametrize("is_regression", [False, True])
def test_out_of_bag_gain_of_grouped_noise_is_negative(rng, is_regression, group_size):
    groups = rng.permutation(np.arange(400, dtype=np.int32).repeat(group_size))
    values = rng.normal(size=(30, 400))[:, groups] + 0.05 * rng.normal(size=(30, len(groups)))
    levels = (16 * special.ndtr(values)).astype(np.uint8)
    y = rng.integers(2, size=400)[groups]
    objective = Objective.from_quantity(y) if is_regression else Objective.from_classes(y, 2)
    assert sum(measure_out_of_bag_gain(levels, objective, None, 40)) > 0.3 * len(y)
    assert np.cumsum(measure_out_of_bag_gain(levels, objective, groups, 40)).max() < 0


@pytest.mark.parametrize("n_groups", [2, 3, 16, 1000])
def test_out_of_bag_gain_of_signal_does_not_depend_on_group_count(rng, levels, n_groups):
    signal = levels[0] * levels[1]
    y = signal + rng.normal(size=N_ROWS)
    groups = rng.integers(n_groups, size=N_ROWS, dtype=np.int32)
    gain = sum(measure_out_of_bag_gain(levels, Objective.from_quantity(y), groups, 12))
    assert gain / N_ROWS == pytest.approx(signal.var() / y.var(), rel=0.1)


def test_single_group_has_no_out_of_bag_gain(levels):
    objective, groups = Objective.from_quantity(levels[0]), np.zeros(N_ROWS, np.int32)
    assert measure_out_of_bag_gain(levels, objective, groups, 4) == [0]


def test_gain_of_duplicated_column_is_discounted(levels):
    objective = Objective.from_quantity(levels[0].astype(float))
    _, gains = run_booster(levels[:1], objective, 5)
    _, duplicate_gains = run_booster(levels[[0, 0]], objective, 5)
    expected = [(1 - constants.SURROGATE_DISCOUNT) * gains.discounted[0], 0]
    assert duplicate_gains.discounted == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_held_out_predictions_approach_true_probabilities(rng, levels, n_classes):
    clean_classes = (levels[0] * (levels[1] > 0) + levels[1]) % n_classes
    y = np.where(rng.random(N_ROWS) < 0.8, clean_classes, rng.integers(n_classes, size=N_ROWS))
    logits, _ = run_booster(levels[:2], Objective.from_classes(y, n_classes), 40, 3000)
    logits = np.vstack([0 * logits, logits]) if n_classes == 2 else logits
    expected = 0.8 * np.eye(n_classes)[clean_classes].T + 0.2 / n_classes
    assert np.abs(special.softmax(logits, axis=0) - expected)[:, 3000:].mean() < 0.03


def test_targets_of_held_out_rows_do_not_affect_predictions(levels):
    objective = Objective.from_classes(levels[0] % 3, 3)
    changed = objective._replace(values=objective.values.copy())
    changed.values[:, 3000:] = objective.values[::-1, 3000:]
    expected, _ = run_booster(levels, objective, 5, 3000)
    np.testing.assert_array_equal(run_booster(levels, changed, 5, 3000)[0], expected)


def test_root_column_finds_interaction_without_main_effects(rng):
    levels = rng.integers(2, size=(200, N_ROWS), dtype=np.uint8)
    objective = Objective.from_classes(levels[7] ^ levels[150], 2)
    _, gains = run_booster(levels, objective, 2, root_columns=[7])
    assert gains.out_of_bag.argmax() == 150
    assert gains.out_of_bag[150] > N_ROWS / 4


def test_forests_reproduce_predictions(levels):
    objective = Objective.from_classes(levels[0] * levels[1] % 3, 3)
    predictions = objective.create_constant_predictions()
    booster = Booster(objective, predictions)
    for n_trees in (2, 3):
        booster.add_trees(BinnedMatrix.from_columns(list(levels)), n_trees)
        booster.forests[-1].add_predictions(levels, predictions)
        np.testing.assert_array_equal(predictions, booster.predictions)


def test_predictions_do_not_depend_on_trees_per_call(levels):
    objective = Objective.from_classes(levels[0] * levels[1] % 3, 3)
    initial = objective.create_constant_predictions()
    booster = Booster(objective, initial)
    for n_trees in (1, 2, 4):
        booster.add_trees(BinnedMatrix.from_columns(list(levels)), n_trees, [2, 3])
    expected, _ = run_booster(levels, objective, 7, root_columns=[2, 3])
    np.testing.assert_array_equal(booster.predictions, expected)
    np.testing.assert_array_equal(initial, objective.create_constant_predictions())
