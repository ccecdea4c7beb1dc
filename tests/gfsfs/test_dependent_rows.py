"""Noise selects nothing when rows are dependent, and independent rows lose no power."""

import itertools

import numpy as np
import pytest

from harness.dependent_rows import GENERATORS, generate_panel, plant_column
from streamsel import OnlineSelector, fold, select

N_COLUMNS = 200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", GENERATORS)
def test_noise_selects_nothing(name):
    selections = [
        select(*GENERATORS[name](np.random.default_rng(seed), N_COLUMNS)) for seed in range(8)
    ]
    assert sum(bool(selection.features) for selection in selections) <= 2
    assert not any(selection.coverage_reached for selection in selections)
    assert np.median([selection.coverage for selection in selections]) == 0


@pytest.mark.parametrize("name", GENERATORS)
def test_planted_column_is_selected_almost_alone(name, rng):
    X, y = GENERATORS[name](rng, N_COLUMNS)
    selection = select(plant_column(X, y, 100), y)
    assert 100 in selection.indices
    assert len(selection.indices) <= 3


@pytest.mark.parametrize(
    ("name", "expected_kinds", "expected_rows"),
    [
        ("400 subjects x 5 adjacent rows", {"serial"}, 400),
        ("shuffled subjects", {"repeated_values", "repeated_rows"}, 400),
        ("shuffled subjects, genotypes", {"repeated_rows"}, 400),
        ("oversampled 5% class", {"repeated_values", "repeated_rows"}, 190),
        ("rolling means of 20", {"serial"}, 110),
    ],
)
def test_result_reports_dependence_and_effective_rows(name, expected_kinds, expected_rows, rng):
    selection = select(*GENERATORS[name](rng, N_COLUMNS))
    assert len(selection.row_dependence) == 1
    assert selection.row_dependence[0] in expected_kinds
    assert selection.effective_rows == pytest.approx(expected_rows, rel=0.3)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_sorting_by_target_changes_no_decision(is_regression, is_discrete, rng):
    y = rng.normal(size=2000) if is_regression else rng.random(2000) < 0.3
    X = rng.normal(size=(2000, N_COLUMNS))
    X[:, :5] += 0.22 * (y / y.std())[:, None]
    X = np.digitize(X, [-0.4, 0.7]).astype(np.int8) if is_discrete else X
    order = np.argsort(y, kind="stable")

    expected, selection = select(X, y), select(X[order], y[order])

    assert set(range(5)) <= set(selection.indices)
    assert selection.indices == expected.indices
    assert (selection.row_dependence, selection.effective_rows) == ([], 2000)


@pytest.mark.parametrize("n_rows", [1000, 30_000])
def test_sorting_by_a_nonlinear_cause_keeps_it(n_rows, rng):
    X = rng.normal(size=(n_rows, 30))
    X[:, 0].sort()
    selection = select(X, X[:, 0] ** 2 + 0.4 * X[:, 1] + rng.normal(size=n_rows))
    assert {0, 1} <= set(selection.indices)
    assert selection.row_dependence == []


def test_sorting_by_class_keeps_a_cause_that_drifts_over_the_original_order(rng):
    # Within each class, every level of the cause now comes in long runs.
    cause = (np.arange(4000) // 400 + rng.integers(0, 2, 4000)) % 7
    y = np.isin(cause, [1, 4, 5]) ^ (rng.random(4000) < 0.05)
    order = np.argsort(y, kind="stable")
    X = np.column_stack([cause, rng.integers(0, 7, (4000, 30))])
    assert select(X[order], y[order]).indices == [0]


def test_factorial_design_in_lexicographic_order_keeps_its_factors(rng):
    X = np.array(list(itertools.product(range(4), repeat=5)))
    selection = select(X, X @ [0.6, 0.5, 1, 0.4, 1] + 0.5 * rng.normal(size=len(X)))
    assert selection.indices == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "convert", [lambda x: x.round(1), lambda x: (20 * x).astype(int), lambda x: x.clip(1).round(2)]
)
def test_chance_ties_are_not_dependence(convert, rng):
    X = convert(rng.normal(size=(5000, 60)))
    y = X[:, :3].sum(axis=1) / X[:, 0].std() + rng.normal(size=5000)
    selection = select(X, y)
    assert {0, 1, 2} <= set(selection.indices)
    assert (selection.row_dependence, selection.effective_rows) == ([], 5000)


def test_integer_codes_with_irregular_effects_are_selected(rng):
    X = rng.integers(0, 50, (3000, 40))
    assert 0 in select(X, rng.normal(size=50)[X[:, 0]] + rng.normal(size=3000)).indices


def test_products_of_few_bits_are_not_repeated_rows(rng):
    bits = rng.integers(0, 2, (4000, 8))
    products = [bits[:, a] * bits[:, b] for a, b in itertools.combinations(range(8), 2)]
    X = np.column_stack([rng.normal(size=(4000, 4)), bits, *products * 4])
    selection = select(X, bits.sum(axis=1) + rng.normal(size=4000))
    assert selection.row_dependence == []
    assert selection.coverage > 0.25


def test_second_random_walk_is_found_given_the_first(rng):
    X = rng.normal(size=(2000, 100)).cumsum(axis=0)
    y = X[:, 10] + 0.3 * X[:, 70] + rng.normal(size=2000)
    assert {10, 70} <= set(select(X, y).indices)
    assert 70 in select(X, y, pinned=[10]).indices


@pytest.mark.parametrize("name", ["random walks", "shuffled subjects", "rolling means of 20"])
def test_noise_adds_nothing_to_a_pinned_column(name):
    n_added = 0
    for seed in range(4):
        X, y = GENERATORS[name](np.random.default_rng(seed), N_COLUMNS)
        n_added += len(select(plant_column(X, y, 0), y, pinned=[0]).indices) - 1
    assert n_added <= 2


@pytest.mark.parametrize("name", ["400 subjects x 5 adjacent rows", "shuffled subjects"])
def test_pairs_of_noise_select_nothing(name):
    feature_groups = np.arange(N_COLUMNS) // 20
    selections = [
        select(*GENERATORS[name](np.random.default_rng(seed), N_COLUMNS), feature_groups)
        for seed in range(10)
    ]
    assert sum(bool(selection.features) for selection in selections) <= 3


@pytest.mark.parametrize("name", ["400 subjects x 5 adjacent rows", "shuffled subjects"])
def test_coverage_of_pinned_noise_is_not_memorized(name, rng):
    selection = select(*GENERATORS[name](rng, 40), pinned=range(40))
    assert selection.coverage < 0.05


@pytest.mark.parametrize(
    "name", ["adjacent subjects, 2% sparse", "shuffled subjects, genotypes", "random walks"]
)
def test_batches_and_restores_change_no_event(name, rng):
    X, y = GENERATORS[name](rng, 150)
    X = plant_column(X, y, 40)
    expected, selector = select(X, y), OnlineSelector(y)

    for column in range(X.shape[1]):
        selector.add_feature(f"x{column}", X[:, column])
        if column % 21 == 0:
            selector = OnlineSelector.restore(selector.snapshot())
    selector.finish()

    assert selector.selection == expected
    assert selector.selection.coverage == expected.coverage
    assert sorted(fold(expected.events)) == sorted(expected.features)


def test_detection_revises_the_p_values_of_deselected_columns(rng):
    selection = select(*GENERATORS["shuffled subjects, genotypes"](rng, 60))
    (first_event, *_) = selection.events
    assert selection.features == []
    assert selection.explain(first_event.feature).p_value > 10 * first_event.p_value


def test_row_groups_cover_shuffled_rows_with_jitter():
    n_non_empty = 0
    for seed in range(8):
        X, y, subjects = generate_panel(np.random.default_rng(seed), N_COLUMNS, is_shuffled=True)
        selection = select(X, y, row_groups=subjects)
        n_non_empty += bool(selection.features)
        assert selection.row_dependence == ["row_groups"]
        assert selection.effective_rows == pytest.approx(430, rel=0.15)
    assert n_non_empty <= 2
    assert 100 in select(plant_column(X, y, 100), y, row_groups=subjects).indices


def test_row_groups_keep_the_power_of_independent_rows(rng):
    X = rng.normal(size=(2000, N_COLUMNS))
    y = rng.random(2000) < 0.3
    X[:, :5] += 0.4 * y[:, None]
    assert set(range(5)) <= set(select(X, y, row_groups=rng.integers(0, 100, 2000)).indices)


def test_one_very_large_group_does_not_hide_a_cause(rng):
    sizes = np.r_[1500, 900, np.full(80, 5)]
    X, y, subjects = generate_panel(rng, 50, sizes=sizes, is_shuffled=True)
    assert select(plant_column(X, y, 20), y, row_groups=subjects).indices == [20]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_subject_id_does_not_predict_a_subject_level_target(n_classes, rng):
    subjects = rng.permutation(np.repeat(np.arange(200), 10))
    X, y = {"id": subjects.astype(str)}, rng.integers(0, n_classes, 200)[subjects]
    assert select(X, y).features == ["id"]
    assert select(X, y, row_groups=subjects).features == []


def test_storage_type_does_not_change_the_detection(rng):
    X, y = GENERATORS["shuffled subjects, half of the columns vary"](rng, 40)
    X = (128 + 40 * plant_column(X, y, 0)).clip(0, 255).astype(np.uint8)
    assert select(X.astype(np.float64), y) == select(X, y)
