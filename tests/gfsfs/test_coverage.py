"""The coverage estimate, and stopping at the `coverage` threshold."""

import tracemalloc

import numpy as np
import pytest
from scipy import special, stats

from harness.datasets import make_bernoulli
from streamsel import select


@pytest.fixture
def boolean_dataset(rng):
    """The target is a Boolean function of columns 3, 9 and 20, and column 30 is its copy."""
    X = make_bernoulli(rng, 2000, 40)
    y = (X[:, 3] & X[:, 9]) | X[:, 20]
    X[:, 30] = y
    return X, y


def test_coverage_of_pinned_noise_is_near_zero(rng):
    X, y = make_bernoulli(rng, 1000, 30), make_bernoulli(rng, 1000)
    assert select(X, y, pinned=range(30)).coverage < 0.01


@pytest.mark.parametrize("has_labels", [False, True])
def test_coverage_of_pinned_noise_is_near_zero_with_row_groups(rng, has_labels):
    groups = rng.permutation(np.arange(400).repeat(5))
    X = rng.normal(size=(400, 30))[groups] + 0.1 * rng.normal(size=(2000, 30))
    if has_labels:
        X = {f"x{index}": rng.integers(20, size=400).astype(str)[groups] for index in range(30)}
    y = make_bernoulli(rng, 400)[groups]
    assert (
        select(X, y, pinned=[f"x{index}" for index in range(30)], row_groups=groups).coverage < 0.02
    )


@pytest.mark.parametrize("n_groups", [2, 3, 50])
def test_coverage_of_signal_does_not_depend_on_group_count(rng, n_groups):
    X = make_bernoulli(rng, 6000, 1)
    y = X[:, 0] ^ make_bernoulli(rng, 6000, probability=0.1)
    selection = select(X, y, pinned=[0], row_groups=rng.integers(n_groups, size=6000))
    assert selection.coverage == pytest.approx(1 - stats.entropy([0.1, 0.9], base=2), abs=0.03)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_coverage_is_zero_if_each_class_is_one_group(n_classes):
    y = np.arange(600) % n_classes
    assert select({"x": y}, y, pinned=["x"], row_groups=y).coverage == 0


@pytest.mark.parametrize("n_causes", [1, 3, 30])
def test_coverage_approximates_explained_fraction_of_entropy(rng, n_causes):
    X = make_bernoulli(rng, 10_000, 100)
    probabilities = special.expit(5 * (X[:, :n_causes] - 0.5).sum(axis=1) / np.sqrt(n_causes))
    y = rng.random(10_000) < probabilities
    conditional_entropy = np.mean(special.entr(probabilities) + special.entr(1 - probabilities))
    expected_coverage = 1 - conditional_entropy / np.log(2)
    assert select(X, y).coverage == pytest.approx(expected_coverage, abs=0.04)


def test_selection_stops_when_coverage_is_reached(boolean_dataset):
    selection = select(*boolean_dataset)
    assert (selection.indices, selection.coverage_reached) == ([3, 9, 20], True)
    last_event = selection.events[-1]
    assert (last_event.type, last_event.columns_seen) == ("coverage_reached", 21)


@pytest.mark.parametrize(("coverage", "expected_indices"), [(None, [30]), (0.02, [3])])
def test_coverage_option_sets_stopping_threshold(boolean_dataset, coverage, expected_indices):
    X, y = boolean_dataset
    assert select(X, y, coverage=coverage).indices == expected_indices


@pytest.mark.parametrize("n_classes", [3, 10, 100])
@pytest.mark.parametrize("accuracy", [0.7, 1.0])
def test_coverage_of_noisy_class_digits_matches_true_fraction(rng, n_classes, accuracy):
    n_rows = 15_000
    labels = rng.integers(n_classes, size=n_rows)
    y = np.where(rng.random(n_rows) < accuracy, labels, rng.integers(n_classes, size=n_rows))
    probabilities = (1 - accuracy) / n_classes + accuracy * np.eye(n_classes)[0]
    expected = 1 - stats.entropy(probabilities) / np.log(n_classes)
    selection = select({"tens": labels // 10, "units": labels % 10}, y, task="classification")
    assert expected - 0.08 < selection.coverage < expected + 0.02


@pytest.mark.parametrize("n_rows", [8000, 60_000])
def test_weighted_coverage_is_that_of_weighted_population(rng, n_rows):
    X, is_flipped = make_bernoulli(rng, n_rows, 1), make_bernoulli(rng, n_rows)
    weights = np.where(is_flipped, 1, 9)
    selection = select(X, X[:, 0] ^ is_flipped, pinned=[0], sample_weight=weights)
    assert selection.coverage == pytest.approx(1 - stats.entropy([0.1, 0.9], base=2), abs=0.02)


def test_coverage_includes_interactions(rng):
    X = make_bernoulli(rng, 8000, 2)
    y = X[:, 0] ^ X[:, 1] ^ make_bernoulli(rng, 8000, probability=0.1)
    expected = 1 - stats.entropy([0.1, 0.9], base=2)
    assert select(X, y, ["pair", "pair"]).coverage == pytest.approx(expected, abs=0.03)


def test_peak_memory_does_not_grow_as_rows_times_classes(rng):
    n_rows = 20_000

    def measure_peak_bytes(n_classes):
        is_rare = make_bernoulli(rng, n_rows, probability=0.2)
        y = np.where(is_rare, rng.integers(2, n_classes, n_rows), make_bernoulli(rng, n_rows))
        tracemalloc.start()
        try:
            assert select({"x": y.clip(0, 2)}, y, task="classification").coverage > 0.2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    select({"x": np.arange(300) % 3}, np.arange(300) % 3).to_dict()  # Loads the kernels.
    peak_bytes = measure_peak_bytes(950)
    assert peak_bytes < 1.5 * measure_peak_bytes(100)
    assert peak_bytes < 4 * n_rows * 950  # One float32 array of rows x classes.
