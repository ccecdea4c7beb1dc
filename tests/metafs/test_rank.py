import sys
import tracemalloc

import numpy as np
import pytest
import torch

import streamsel
from harness.datasets import flip_bits, make_bernoulli, sample_logistic_target
from streamsel import DataError
from tests.support.devices import ALL_DEVICES

BINARY_X = [[0], [1]] * 9
BINARY_Y = [0, 1] * 9


def rank_with_progress(rank_function, *args):
    """Return the ranking and the (stage, fraction) arguments of each progress call."""
    progress_calls = []
    ranking = rank_function(*args, progress=lambda *call: progress_calls.append(call))
    return ranking, progress_calls


@pytest.fixture
def linear_problem(rng):
    """A regression on the first 4 of 40 columns, with too many subsets of 4 to enumerate."""
    X = rng.normal(size=(500, 40))
    return X, X[:, :4].sum(axis=1)


@pytest.mark.parametrize("device", ALL_DEVICES)
def test_rank_prefers_complementary_columns_to_correlated_ones(rng, device):
    X = rng.normal(size=(3000, 30))
    y = sample_logistic_target(rng, 3 * X[:, 0] + 1.5 * X[:, 10] - 1.5 * X[:, 20])
    X[:, 1:6] = X[:, :1] + 0.7 * X[:, 1:6]

    ranking = streamsel.rank(X, y, subset_size=3, device=device)

    assert ranking[0].indices == [0, 10, 20]
    assert ranking[0].features == ["x0", "x10", "x20"]
    assert ranking.device.startswith(device)
    losses = [combination.loss for combination in ranking]
    assert losses == sorted(losses)
    assert len({tuple(combination.indices) for combination in ranking}) == len(ranking) > 1
    assert sum(ranking.inclusion.values()) == pytest.approx(3)
    assert min(ranking.inclusion[name] for name in ranking[0].features) > 0.5


@pytest.mark.parametrize("device", ALL_DEVICES)
def test_regression_uses_categorical_heavy_tailed_and_missing_values(rng, device):
    n_rows = 2000
    city_codes = rng.integers(5, size=n_rows)
    log_size = rng.normal(size=n_rows)
    is_missing = make_bernoulli(rng, n_rows)
    X = {f"noise{index}": rng.standard_cauchy(n_rows) for index in range(9)} | {
        "city": np.array(list("abcde"))[city_codes],
        "size": np.exp(8 * log_size),
        "incomplete": np.where(is_missing, np.nan, rng.normal(size=n_rows)),
    }
    city_effects = np.array([2, -1, 0, 1, -2])[city_codes]
    y = 1e6 * (city_effects + log_size + 2 * is_missing + 0.3 * rng.normal(size=n_rows))
    y[:50] = np.nan

    ranking = streamsel.rank(X, y, subset_size=3, device=device)

    assert ranking[0].features == ["city", "size", "incomplete"]
    assert ranking.metric == "r2"
    assert 0.9 < ranking[0].score < 0.99


@pytest.mark.parametrize(("order", "n_columns"), [(2, 30), (3, 14)])
def test_rank_finds_parity_interaction(rng, order, n_columns):
    X = make_bernoulli(rng, 3000, n_columns)
    y = flip_bits(rng, X[:, :order].sum(axis=1) % 2, 0.05)
    assert streamsel.rank(X, y, order)[0].indices == list(range(order))


def test_rank_weights_imbalanced_classes_equally(rng):
    X = rng.normal(size=(6000, 30))
    y = sample_logistic_target(rng, 2.5 * X[:, 4] + 2.5 * X[:, 9] - 9)
    best = streamsel.rank(X, y, 2)[0]
    assert y.mean() < 0.02
    assert best.indices == [4, 9]
    assert best.score > 0.85
    assert 0.005 < best.score_error < 0.05


@pytest.mark.parametrize("n_mislabeled", [1, 4, 10])
def test_rank_is_robust_to_small_class_of_mislabeled_rows(rng, n_mislabeled):
    X = rng.normal(size=(1000, 6))
    y = np.where(sample_logistic_target(rng, X[:, :3] @ [2, 1.5, 0.7]), "churn", "stay")
    y[:n_mislabeled] = "Stay"
    assert streamsel.rank(X, y, 2)[0].indices == [0, 1]


def test_rank_includes_column_that_separates_small_class(rng):
    X = rng.normal(size=(1000, 6))
    y = sample_logistic_target(rng, X[:, :3] @ [2, 1.5, 0.7]).astype(int)
    y[X[:, 5].argsort()[:15]] = 2
    assert streamsel.rank(X, y, 3)[0].indices == [0, 1, 5]


def test_rank_finds_informative_columns_among_2000(rng):
    X = rng.normal(size=(1500, 2000)).astype(np.float32)
    y = X[:, [5, 700, 1999]].sum(axis=1) + rng.normal(size=1500)
    assert streamsel.rank(X, y, 3)[0].indices == [5, 700, 1999]


def test_row_subsampling_bounds_peak_memory(rng):
    X = make_bernoulli(rng, 40, 2_000_000).T
    streamsel.rank(X[:100], X[:100, 0], 40)  # Keeps imports out of the measurement.
    tracemalloc.start()
    best = streamsel.rank(X, X[:, 3] & X[:, 8], 2)[0]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert best.indices == [3, 8]
    assert peak_bytes < 4 * X.size / 2  # Half of one copy as float32.


def test_best_score_of_each_subset_size_matches_least_squares(rng):
    X = rng.normal(size=(2000, 8))
    y = X[:, :3] @ [3, 2, 1] + rng.normal(size=2000)
    combinations = streamsel.rank(X, y, [3, 1, 2]).best_by_size.values()
    assert [combination.indices for combination in combinations] == [[0], [0, 1], [0, 1, 2]]
    expected_scores = [1 - np.linalg.lstsq(X[:, :size], y)[1][0] / (y @ y) for size in (1, 2, 3)]
    scores = [combination.score for combination in combinations]
    assert scores == pytest.approx(expected_scores, abs=0.03)


def test_rank_combines_whole_feature_groups(rng):
    codes = rng.integers(4, size=(2000, 30))
    X = (codes[:, :, None] == np.arange(4)).reshape(2000, -1)
    y = sample_logistic_target(rng, 3.0 * (codes[:, 2] == 1) - 3.0 * (codes[:, 7] >= 2))
    best = streamsel.rank(X, y, 2, feature_groups=[f"g{index // 4}" for index in range(120)])[0]
    assert (best.groups, best.size) == (["g2", "g7"], 2)
    assert best.indices == [8, 9, 10, 11, 28, 29, 30, 31]


def test_rank_excludes_test_rows_from_training(rng):
    X = rng.normal(size=(1200, 5))
    y = sample_logistic_target(rng, 3 * X[:, 1])
    is_test_row = np.arange(1200) % 3 == 0
    original = streamsel.rank(X, y, 1, test_rows=is_test_row, device="cpu")[0]
    X[is_test_row] *= -1
    negated = streamsel.rank(X, y, 1, test_rows=np.flatnonzero(is_test_row), device="cpu")[0]
    assert (negated.indices, negated.loss) == (original.indices, original.loss)
    assert abs(original.test_score - original.score) < 3 * original.test_error
    assert negated.test_score == pytest.approx(1 - original.test_score, abs=0.03)


def test_empty_test_rows_equal_no_test_rows(rng):
    X = rng.normal(size=(200, 3))
    y = X[:, 1] > 0
    ranking = streamsel.rank(X, y, 1, test_rows=[], device="cpu")
    assert ranking == streamsel.rank(X, y, 1, device="cpu")


def test_search_without_time_budget_converges(linear_problem):
    ranking = streamsel.rank(*linear_problem, 4)
    assert (ranking.ended, ranking[0].indices) == ("converged", [0, 1, 2, 3])


def test_exhausted_time_budget_returns_full_ranking(linear_problem):
    ranking = streamsel.rank(*linear_problem, 4, time_budget=1e-6)
    assert (ranking.ended, len(ranking)) == ("time_budget", 10)


def test_step_limit_returns_full_ranking(linear_problem, monkeypatch):
    monkeypatch.setattr("streamsel.metafs.search._MAX_COLLABORATION_ROUNDS", 1)
    ranking = streamsel.rank(*linear_problem, 4)
    assert (ranking.ended, len(ranking)) == ("step_limit", 10)


# Several seeds, because untrained weights favor a new feature with probability 1/2.
@pytest.mark.parametrize("seed", range(5))
def test_warm_start_takes_fewer_rounds_and_selects_better_new_feature(seed):
    rng = np.random.default_rng(seed)
    informative = rng.normal(size=(11, 3000))
    y = sample_logistic_target(rng, np.array([1] * 9 + [0.5, 0.9]) @ informative)
    pool = {f"noise{index}": rng.normal(size=3000) for index in range(30)}
    pool |= dict(zip("abcdefghij", informative, strict=False))
    new_columns = {f"new{index}": rng.normal(size=3000) for index in range(3)}
    new_columns["better"] = informative[10]
    ranker = streamsel.OnlineRanker(y)

    cold_ranking, cold_progress_calls = rank_with_progress(ranker.rank, pool, 10)
    warm_ranking, warm_progress_calls = rank_with_progress(ranker.rank, pool | new_columns, 10)

    assert (cold_ranking.warm, cold_ranking[0].features) == (False, list("abcdefghij"))
    assert (warm_ranking.warm, warm_ranking[0].features) == (True, [*"abcdefghi", "better"])
    assert len(warm_progress_calls) < len(cold_progress_calls)


def test_seed_determines_ranking_without_using_global_rng(rng):
    X = rng.normal(size=(300, 14))
    y = sample_logistic_target(rng, X[:, 0])
    global_rng_state = torch.get_rng_state()
    ranking, same_seed_ranking, other_seed_ranking = (
        streamsel.rank(X, y, 4, seed=seed, device="cpu") for seed in (1, 1, 2)
    )
    assert ranking == same_seed_ranking != other_seed_ranking
    assert torch.equal(global_rng_state, torch.get_rng_state())


def test_subset_size_above_pool_size_returns_whole_pool(rng):
    X = make_bernoulli(rng, 200, 2)
    ranking = streamsel.rank(X, X[:, 0])
    assert [combination.indices for combination in ranking] == [[0, 1]]
    assert ranking[0].score == pytest.approx(1)


def test_rank_trains_when_caller_disables_autograd(rng):
    X = make_bernoulli(rng, 200, 2)
    with torch.no_grad():
        assert streamsel.rank(X, X[:, 0])[0].score == pytest.approx(1)


def test_last_progress_call_reports_completion():
    _, progress_calls = rank_with_progress(streamsel.rank, BINARY_X, BINARY_Y)
    assert progress_calls[-1] == ("ranking", 1.0)


@pytest.mark.parametrize(
    ("X", "y", "options", "expected_message"),
    [
        (BINARY_X, BINARY_Y, {"subset_size": 0}, "subset_size must be"),
        (BINARY_X, BINARY_Y, {"subset_size": []}, "subset_size must be"),
        (BINARY_X, BINARY_Y, {"top": 10_001}, "top must be at most 10,000"),
        (BINARY_X, BINARY_Y, {"time_budget": 0}, "time_budget must be"),
        (BINARY_X, BINARY_Y, {"test_rows": [18]}, "test_rows must be integer indices below 18"),
        (BINARY_X, BINARY_Y, {"test_rows": range(0, 18, 2)}, "only one class"),
        (BINARY_X, BINARY_Y, {"device": "invalid"}, "device='invalid'"),
        (BINARY_X, [0, 1] * 8, {}, "18 rows but the target has 16"),
        ([[0], [1]], [0, 1], {}, "at least 8 rows"),
        ({}, BINARY_Y, {}, "no columns"),
    ],
)
def test_invalid_input_raises_data_error(X, y, options, expected_message):
    with pytest.raises(DataError, match=expected_message):
        streamsel.rank(X, y, **options)


def test_missing_torch_raises_import_error_with_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[torch\]"'):
        streamsel.rank(BINARY_X, BINARY_Y)
