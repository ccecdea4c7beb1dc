"""The test score of given columns, against the best possible score."""

import json
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from streamsel import select
from streamsel.data.row_metadata import RowMetadata
from streamsel.data.table import convert_column
from streamsel.data.target import Target
from streamsel.gfsfs import holdout
from streamsel.models.cross_validation import fit_fold_model

N_ROWS = 4000


def create_target(y, task="auto", **row_arguments):
    row_arguments.setdefault("test_rows", np.arange(len(y)) >= 0.75 * len(y))
    row_metadata = RowMetadata.from_arguments(len(y), **row_arguments)
    return Target.from_block(convert_column(y, "y"), task, row_metadata)


def score_columns(columns, y, task="auto", **row_arguments):
    blocks = [convert_column(column, "x") for column in columns]
    return holdout.score_test_rows(blocks, create_target(y, task, **row_arguments))


def assert_within_error(result, expected):
    assert abs(result.score - expected) < 3 * result.standard_error < 0.15


@pytest.mark.parametrize("positive_fraction", [0.5, 0.04])
def test_balanced_accuracy_is_that_of_bayes_rule(rng, positive_fraction):
    y = rng.random(N_ROWS) < positive_fraction
    result = score_columns([2 * y + rng.normal(size=N_ROWS), rng.normal(size=N_ROWS)], y)
    assert_within_error(result, stats.norm.cdf(1))


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_r2_of_nonlinear_effects_does_not_depend_on_units(rng, scale):
    X = rng.normal(size=(3, N_ROWS))
    signal = X[0] + 2 * np.sin(2 * X[1]) * (X[2] > 0)
    y = signal + rng.normal(size=N_ROWS)
    assert_within_error(score_columns(X, (y + 100) * scale), signal.var() / y.var())


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32, str])
def test_xor_is_predicted(rng, dtype):
    X = rng.integers(2, size=(10, N_ROWS))
    assert score_columns(X.astype(dtype), X[3] ^ X[7]).score == 1


def test_missing_values_are_a_level(rng):
    x, y = rng.normal(size=N_ROWS), rng.random(N_ROWS) < 0.3
    columns = [np.where(y, np.nan, x), np.full(N_ROWS, np.nan), np.where(x > 2, np.inf, x)]
    assert score_columns(columns, y).score == 1


@pytest.mark.parametrize("n_classes", [2, 7])
def test_many_labels_are_predicted_and_identifiers_are_ignored(rng, n_classes):
    labels = rng.integers(200, size=N_ROWS)
    is_clean = rng.random(N_ROWS) < 0.8
    y = np.where(is_clean, labels % n_classes, rng.integers(n_classes, size=N_ROWS))
    result = score_columns([labels.astype(str), np.arange(N_ROWS).astype(str)], y)
    assert_within_error(result, 0.8 + 0.2 / n_classes)


def test_more_classes_than_outputs_of_the_selection_model(rng):
    y = rng.integers(60, size=N_ROWS)
    assert score_columns([y // 10, y % 10], y, "classification").score > 0.98


def test_class_without_training_rows_has_zero_recall():
    y = np.arange(N_ROWS) % 2
    y[-10:] = 7
    assert score_columns([y], y).score == pytest.approx(2 / 3, abs=1e-6)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_empty_selection_has_chance_accuracy(rng, n_classes):
    assert score_columns([], rng.integers(n_classes, size=N_ROWS)).score == 1 / n_classes


def test_empty_selection_predicts_training_mean(rng):
    y = rng.normal(size=N_ROWS) + (np.arange(N_ROWS) >= 3000)
    expected = -((y[3000:].mean() - y[:3000].mean()) ** 2) / y[3000:].var()
    assert score_columns([], y).score == pytest.approx(expected, abs=1e-5)


def test_test_rows_do_not_affect_each_others_predictions(rng):
    x, labels = rng.normal(size=N_ROWS), rng.integers(300, size=N_ROWS)
    y = x + labels % 3 + rng.normal(size=N_ROWS)

    def predict_values():
        blocks = [convert_column(x, "x"), convert_column(labels.astype(str), "labels")]
        return holdout._HoldoutModel(blocks, create_target(y)).predict_values(np.arange(3000, 3500))

    expected = predict_values()
    x[3500:], labels[3500:], y[3000:] = 1e9, np.arange(500), -y[3000:]
    np.testing.assert_array_equal(predict_values(), expected)


@pytest.mark.parametrize("is_regression", [False, True])
def test_weights_apply_to_training_and_test_rows(rng, is_regression):
    x, is_flipped = rng.choice([-1.0, 1.0], N_ROWS), rng.random(N_ROWS) < 0.75
    y, weights = np.where(is_flipped, -x, x), np.where(is_flipped, 1, 27)
    task = "regression" if is_regression else "classification"
    result = score_columns([x], y, task, sample_weight=weights)
    assert_within_error(result, 0.64 if is_regression else 0.9)
    assert score_columns([x], y, task, sample_weight=0.37 * weights) == result


def test_groups_are_not_memorized_and_widen_the_error(rng):
    groups = np.arange(400).repeat(10)
    X = rng.normal(size=(5, 400))[:, groups] + 0.05 * rng.normal(size=(5, N_ROWS))
    y = rng.integers(2, size=400)[groups]
    result = score_columns([*X, y + rng.normal(size=400)[groups]], y, row_groups=groups)
    assert_within_error(result, stats.norm.cdf(0.5))
    assert result.standard_error > 0.04


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("n_rows", [3, 4, 9])
def test_single_test_row_gives_finite_result(n_rows, task):
    y = np.arange(n_rows) % 2
    result = score_columns([y, y.astype(str)], y, task, test_rows=[n_rows - 1])
    assert (result is None) == (task == "regression")
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sample_keeps_rare_class_and_bounds_memory(rng, monkeypatch, is_weighted):
    monkeypatch.setattr(holdout, "_MAX_ROWS", 2000)
    n_rows, n_columns = 200_000, 40
    y = np.where(rng.random(n_rows) < 0.001, 2, rng.integers(2, size=n_rows))
    X = rng.normal(size=(n_columns, n_rows))
    X[0] += 6 * y
    blocks = [convert_column(column, "x") for column in X]
    target = create_target(y, sample_weight=rng.random(n_rows) if is_weighted else None)
    assert holdout.score_test_rows(blocks, target).score > 0.97
    tracemalloc.start()
    try:
        holdout.score_test_rows(blocks, target)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 6
    finally:
        tracemalloc.stop()


def test_selection_has_score_of_its_columns(rng):
    X = rng.normal(size=(N_ROWS, 20))
    y = X[:, 3] + X[:, 11] + rng.normal(size=N_ROWS)
    selection = select(X, y, test_rows=np.arange(3000, N_ROWS))
    assert selection.indices == [3, 11]
    assert (selection.test_score, selection.test_error) == score_columns(X.T[[3, 11]], y)


@pytest.mark.parametrize("test_values", [[3.0], [0.1, 0.1, 0.1], [0, 1e-300]])
def test_undefined_r2_is_none(test_values):
    y = np.append(1e300 * np.arange(20), test_values)
    assert score_columns([], y, "regression", test_rows=np.arange(20, len(y))) is None


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_single_test_group_has_no_standard_error(task):
    y = np.arange(40) % 2
    assert score_columns([], y, task, row_groups=np.arange(40) // 10).standard_error is None


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_repeated_test_rows_widen_the_error_without_row_groups(rng, task):
    groups, X = np.arange(400).repeat(10), rng.normal(size=(3, 400))
    y = (X[0] + rng.normal(size=400) > 0)[groups]
    expected = score_columns(X[:, groups], y, task, row_groups=groups)
    assert score_columns(X[:, groups], y, task) == pytest.approx(expected, rel=0.1)


def test_cost_budget_reduces_folds_then_rounds_then_iterations(rng, monkeypatch):
    y = rng.integers(60, size=N_ROWS)

    def fit_with_budget(budget):
        monkeypatch.setattr(holdout, "_COST_BUDGET", budget)
        monkeypatch.setattr(holdout, "fit_fold_model", spy := Mock(wraps=fit_fold_model))
        result = score_columns([y // 10, y % 10], y, "classification")
        return result, [call.args[-1] for call in spy.call_args_list]

    default_result, limits = fit_with_budget(holdout._COST_BUDGET)
    assert limits == [holdout._LIMITS] * 4
    result, (limits,) = fit_with_budget(100_000_000)
    assert 0 < limits.max_rounds < 100
    assert limits.max_additive_iterations == holdout._LIMITS.max_additive_iterations
    assert result.score == pytest.approx(default_result.score, abs=0.05)
    _, (limits,) = fit_with_budget(1)
    assert (limits.max_rounds, limits.max_additive_iterations) == (0, 1)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_sample_of_test_rows_has_a_larger_error(rng, monkeypatch, task, is_weighted):
    y = rng.random(N_ROWS) < 0.4
    columns = [2 * y + rng.normal(size=N_ROWS)]
    weights = rng.random(N_ROWS) if is_weighted else None
    expected = score_columns(columns, y, task, sample_weight=weights)
    monkeypatch.setattr(holdout, "_MAX_TEST_ROWS", 400)
    result = score_columns(columns, y, task, sample_weight=weights)
    assert_within_error(result, expected.score)
    assert result.standard_error > 1.2 * expected.standard_error
