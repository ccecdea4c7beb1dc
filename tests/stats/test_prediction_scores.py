import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score

from streamsel.stats.prediction_scores import score_accuracies, score_predictions


def make_unequal_groups(rng, n_groups):
    return np.arange(n_groups).repeat(np.ceil(10 * rng.lognormal(0, 1.2, n_groups)).astype(int))


@pytest.mark.parametrize("metric", [balanced_accuracy_score, r2_score])
def test_score_and_error_match_naive_weighted_jackknife(rng, metric):
    groups, weights = 7 * rng.integers(60, size=600), rng.random(600)
    targets, predictions = rng.integers(3, size=600), rng.integers(3, size=600)
    if metric is r2_score:
        targets = targets + rng.normal(size=60)[groups // 7]
    else:  # Smoothing adds nothing to the variance of a recall of one half.
        predictions = np.where(rng.random(600) < 0.25, targets, predictions)

    def compute_naive_score(rows):
        return metric(targets[rows], predictions[rows], sample_weight=weights[rows])

    expected_score = compute_naive_score(slice(None))
    changes = [compute_naive_score(groups != group) - expected_score for group in set(groups)]
    (actual,) = score_predictions(predictions[None], targets, groups, weights)
    assert actual.score == pytest.approx(expected_score)
    assert actual.standard_error == pytest.approx(np.sqrt(59 * np.mean(np.square(changes))), 0.01)


@pytest.mark.parametrize("n_groups", [10, 20, 100])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_two_standard_errors_cover_the_true_score_with_unequal_groups(rng, task, n_groups):
    is_covered = []
    for _ in range(400):  # The true score is 0.5 in both tasks.
        groups = make_unequal_groups(rng, n_groups)
        signal, noise = rng.normal(size=(2, n_groups))[:, groups]
        predictions, targets = signal, signal + noise
        if task == "classification":
            predictions, targets = signal + rng.normal(size=len(groups)) > 0, (noise > 0) * 1
        (actual,) = score_predictions(predictions[None], targets, groups, np.ones(len(groups)))
        is_covered.append(abs(actual.score - 0.5) <= 2 * actual.standard_error)
    assert 0.9 <= np.mean(is_covered) < 0.995


def test_error_of_independent_rows_is_binomial_and_positive_for_perfect_predictions(rng):
    targets = np.arange(2000) % 2
    predictions = np.array([targets ^ (rng.random(2000) < 0.2), targets])
    noisy, perfect = score_predictions(predictions, targets, np.arange(2000), np.ones(2000))
    assert noisy.standard_error == pytest.approx(np.sqrt(0.2 * 0.8 / 2000), rel=0.05)
    assert perfect == pytest.approx((1, np.sqrt(1 / 1000 / 2000)), rel=0.01)


def test_class_in_one_group_has_the_largest_variance():
    targets = np.repeat([0, 1], 50)
    (actual,) = score_predictions(targets[None], targets, targets, np.ones(100))
    assert actual == pytest.approx((1, np.sqrt(2 * 0.25) / 2))


@pytest.mark.parametrize("dtype", [int, float])
def test_single_group_has_no_standard_error(dtype):
    targets = (np.arange(10) % 2).astype(dtype)
    (actual,) = score_predictions(targets[None], targets, np.zeros(10, int), np.ones(10))
    assert actual == (pytest.approx(1), None)


def test_accuracies_give_the_result_of_their_predictions(rng):
    targets, predictions = rng.choice([0, 2, 5], (2, 500), p=[0.7, 0.2, 0.1])
    metadata = rng.integers(40, size=500), rng.random(500).astype(np.float32)
    (expected,) = score_predictions(predictions[None], targets, *metadata)
    assert score_accuracies(predictions == targets, targets, *metadata) == expected


def test_fractional_accuracies_are_averaged_by_class():
    accuracies, targets = np.array([1, 0.5, 0, 0.25]), np.array([0, 0, 0, 1])
    assert score_accuracies(accuracies, targets, np.arange(4), np.ones(4)).score == 0.375


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("group_size", [1, 10])
def test_standard_errors_match_standard_deviation_of_scores(rng, group_size, is_weighted):
    groups, results = np.arange(200).repeat(group_size), []
    for _ in range(400):
        signal, error, log_weights = rng.normal(size=(3, 200))[:, groups]
        y = signal + 0.7 * error + 0.2 * rng.normal(size=len(groups))
        weights = np.exp(0.6 * is_weighted * log_weights)
        accuracy = score_accuracies((y > 0.5) == (signal > 0.5), y > 0.5, groups, weights)
        results.append([accuracy, *score_predictions(signal[None], y, groups, weights)])
    scores, errors = np.moveaxis(results, 2, 0)
    assert errors.mean(axis=0) == pytest.approx(scores.std(axis=0), rel=0.15)
