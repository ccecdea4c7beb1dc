"""`rank` with row groups, sample weights and test rows."""

import numpy as np
import pytest

import streamsel
from harness.datasets import sample_logistic_target
from streamsel import DataError
from streamsel.data.splits import sample_test_rows
from streamsel.metafs import pool_encoder
from streamsel.metafs.encoding import standardize_target

TASKS = ["classification", "regression"]


def make_target(rng, signal, task):
    if task == "regression":
        return signal + rng.normal(size=len(signal))
    return sample_logistic_target(rng, signal).astype(int)


@pytest.fixture
def short_search(monkeypatch):
    """Limits training, for tests whose result does not depend on convergence."""
    monkeypatch.setattr("streamsel.metafs.search._MAX_PRETRAINING_ROUNDS", 2)


@pytest.fixture
def low_row_limit(monkeypatch):
    """Subsamples the rows, to a count that depends on the number of inputs."""
    monkeypatch.setattr(pool_encoder, "_MIN_ROW_LIMIT", 1)
    monkeypatch.setattr(pool_encoder, "_MAX_INPUT_VALUES", 1000)


@pytest.mark.parametrize("task", TASKS)
def test_weights_determine_the_best_column_and_its_scores(rng, task):
    X, is_heavy = rng.normal(size=(2000, 4)), rng.random(2000) < 0.2
    y = make_target(rng, 4 * np.where(is_heavy, X[:, 2], X[:, 0]), task)
    weights = np.where(is_heavy, 1, 1e-3)

    best = streamsel.rank(X, y, 1, sample_weight=weights, test_rows=range(1000))[0]

    assert best.indices == [2]
    assert min(best.score, best.test_score) > 0.8
    if task == "classification":  # The error is that of the 200 heavy rows.
        expected_error = np.sqrt(best.test_score * (1 - best.test_score) / 200)
        assert best.test_error == pytest.approx(expected_error, rel=0.25)


@pytest.mark.usefixtures("short_search", "low_row_limit")
@pytest.mark.parametrize("task", TASKS)
def test_weight_scale_and_rows_of_zero_weight_have_no_effect(rng, task):
    is_kept = np.arange(600) % 3 > 0
    levels = np.where(is_kept, np.arange(600) % 4, rng.integers(20, size=600)).astype(str)
    X = {"number": rng.normal(size=600), "text": levels}
    y = np.where(is_kept, make_target(rng, 2 * X["number"], task), 1000)
    weights = rng.lognormal(size=600) * is_kept
    groups, is_test_row = np.arange(600) // 6, np.arange(600) >= 480

    def rank_rows(rows, scale):
        return streamsel.rank(
            {name: values[rows] for name, values in X.items()},
            y[rows],
            1,
            row_groups=groups[rows],
            sample_weight=scale * weights[rows],
            test_rows=is_test_row[rows],
            device="cpu",
        )

    expected = rank_rows(is_kept, 1)
    assert rank_rows(slice(None), 1) == expected
    assert rank_rows(is_kept, 1234.5e-30) == expected


@pytest.mark.usefixtures("short_search", "low_row_limit")
@pytest.mark.parametrize("task", TASKS)
def test_search_is_independent_of_the_values_in_test_rows(rng, task):
    is_test_row = np.arange(600) < 200
    levels = np.where(is_test_row, rng.integers(20, size=600), np.arange(600) % 4).astype(str)
    X = {"number": rng.normal(size=600), "text": levels}
    y = np.where(is_test_row, np.arange(600) + 0.5, make_target(rng, 2 * X["number"], task))

    actual = streamsel.rank(X, y, 1, test_rows=is_test_row, device="cpu")
    X_train = {name: values[~is_test_row] for name, values in X.items()}
    expected = streamsel.rank(X_train, y[~is_test_row], 1, device="cpu")

    assert (actual.metric, actual.inclusion) == (expected.metric, expected.inclusion)
    assert [(item.loss, item.score) for item in actual] == [
        (item.loss, item.score) for item in expected
    ]
    assert actual[0].test_score <= 0


def test_target_standardization_is_weighted(rng):
    weights = np.repeat([1, 1e-6], 500)
    values = rng.normal(size=1000) + np.repeat([0, 1e9], 500)
    standardized = standardize_target(values, weights, values)[:500]
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=0.01)


def test_coin_flip_per_group_scores_at_chance_on_test_groups():
    z_scores = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        groups = np.arange(100).repeat(np.ceil(10 * rng.lognormal(0, 1.2, 100)).astype(int))
        X = rng.normal(size=(100, 20))[groups] + 0.3 * rng.normal(size=(len(groups), 20))
        y = rng.integers(2, size=100)[groups]
        test_rows = sample_test_rows(len(y), 0.2, seed, groups)
        best = streamsel.rank(X, y, row_groups=groups, test_rows=test_rows, seed=seed)[0]
        assert best.score < 0.5 + 3 * best.score_error < 1
        z_scores.append((best.test_score - 0.5) / best.test_error)
    assert np.count_nonzero(np.abs(z_scores) > 2) <= 1
    assert np.std(z_scores) > 0.3


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("group_sizes", [[300, 300], [200, 200, 200], [3000, 30, 30, 30, 1]])
def test_rank_works_with_few_or_unequal_groups(rng, group_sizes, task):
    groups = np.arange(len(group_sizes)).repeat(group_sizes)
    X = rng.normal(size=(len(groups), 6))
    y = make_target(rng, 3 * X[:, 1] - 3 * X[:, 4], task)
    best = streamsel.rank(X, y, 2, row_groups=groups)[0]
    assert best.indices == [1, 4]
    assert best.score > 0.8
    assert 0 < best.score_error < 0.3


@pytest.mark.parametrize("seed", range(2))
def test_rank_finds_group_level_signal_among_columns_that_identify_groups(seed):
    rng, groups = np.random.default_rng(seed), np.arange(5000) // 50
    group_values = rng.normal(size=(100, 30))
    X = group_values[groups] + 0.2 * rng.normal(size=(5000, 30))
    y = (group_values[:, :3].sum(axis=1) + rng.normal(size=100) > 0)[groups]
    best = streamsel.rank(X, y, 5, row_groups=groups)[0]
    assert best.indices[:3] == [0, 1, 2]
    assert best.loss < np.log(2)  # The loss of a constant. Memorizing the groups exceeds it.


def test_class_in_one_group_does_not_determine_the_ranking(rng):
    X, groups = rng.normal(size=(1000, 6)), np.arange(1000) // 100
    y = np.where(groups == 0, 2, make_target(rng, 3 * X[:, 1] - 3 * X[:, 4], "classification"))
    best = streamsel.rank(X, y, 2, row_groups=groups)[0]
    assert best.indices == [1, 4]
    assert 0.5 < best.score < 2 / 3


@pytest.mark.usefixtures("short_search")
def test_single_test_group_has_a_score_without_an_error(rng):
    X, groups = rng.normal(size=(400, 2)), np.arange(400) // 40
    ranking = streamsel.rank(X, X[:, 0] > 0, 1, row_groups=groups, test_rows=groups == 0)
    assert (ranking[0].test_score > 0.8, ranking[0].test_error) == (True, None)
    assert "± 0.000" not in str(ranking)


@pytest.mark.usefixtures("short_search")
def test_search_starts_cold_when_inferred_groups_change_the_folds(rng, monkeypatch):
    X, groups = rng.normal(size=(400, 3)), np.arange(400) // 4
    ranker, is_warm = streamsel.OnlineRanker(X[:, 0] > 0, device="cpu"), []
    for inferred in (None, None, groups, groups):
        monkeypatch.setattr(pool_encoder, "infer_fold_groups", lambda *_, value=inferred: value)
        is_warm.append(ranker.rank(X, 1).warm)
    assert is_warm == [False, True, False, True]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"row_groups": [0, 1] * 9}, "2 row_groups outside test_rows, 0 of the 2 classes"),
        ({"row_groups": [0, 1, 0, 2, 0, 3] * 3}, "1 of the 2 classes"),
        ({"row_groups": ["a"] * 18}, "row_groups has a single group"),
        ({"row_groups": [0, 1]}, "row_groups has 2 values"),
        ({"sample_weight": [-1] * 18}, "sample_weight is negative"),
        ({"sample_weight": [1] * 7 + [0] * 11}, "y has 7 non-missing values with a positive"),
    ],
)
def test_invalid_row_metadata_raises_data_error(options, expected_message):
    with pytest.raises(DataError, match=expected_message):
        streamsel.OnlineRanker([0, 1] * 9, **options)


def make_dependent_noise(rng, kind):
    """Return 10 columns and an unrelated target. The last 600 of 2,000 rows have new subjects."""
    if kind == "repeated_rows":
        subjects = np.append(rng.integers(70, size=1400), rng.integers(70, 100, size=600))
        values = rng.normal(size=(100, 11))[subjects]
    else:
        values = rng.normal(size=(100, 11)).repeat(20, axis=0) + 0.1 * rng.normal(size=(2000, 11))
    return values[:, 1:], values[:, 0] > 0


@pytest.mark.parametrize("kind", ["repeated_rows", "adjacent_rows"])
def test_dependent_noise_scores_at_chance_without_row_groups(rng, kind):
    X, y = make_dependent_noise(rng, kind)
    best = streamsel.rank(X, y, test_rows=range(1400, 2000))[0]
    assert abs(best.score - 0.5) < 3 * best.score_error < 0.25
    assert abs(best.test_score - 0.5) < 3 * best.test_error
    assert best.test_error > 1.5 * np.sqrt(best.test_score * (1 - best.test_score) / 600)


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("test_row_count", [1, 2, 5])
def test_few_test_rows_have_a_score(rng, task, test_row_count):
    X = rng.normal(size=(200, 2))
    y = make_target(rng, X[:, 0], task)
    assert np.isfinite(streamsel.rank(X, y, test_rows=range(test_row_count))[0].test_score)
