"""Group sizes, redundancy between groups, and the `whole_groups` option."""

import numpy as np
import pytest

from harness.datasets import sample_logistic_target
from streamsel import OnlineSelector, fold, select

N_ROWS = 2000


def make_noisy_sums(rng, causes, n_columns):
    """Return columns that are redundant given all causes, but not given any single one."""
    total = sum(causes.values())
    return {f"sum{index}": total + 0.5 * rng.normal(size=len(total)) for index in range(n_columns)}


@pytest.fixture
def one_hot_dataset(rng):
    """Twelve groups of four dummies. The causes are in groups 1, 5 and 10, and 1 is the weakest."""
    factors = rng.integers(4, size=(N_ROWS, 12))
    X = (factors[:, :, None] == np.arange(4)).reshape(N_ROWS, -1)
    y = sample_logistic_target(rng, 1.0 * X[:, 4] + 3.0 * X[:, 21] + 2.0 * X[:, 42] - 1.5)
    return X, y, np.arange(48) // 4


@pytest.mark.parametrize("group_size", [1, 3000])
def test_causes_are_selected_at_extreme_group_sizes(rng, group_size):
    cause_indices = [1001, 2999, 5000]
    causes = rng.normal(size=(N_ROWS, 3))
    X = rng.normal(size=(N_ROWS, 6000)).astype(np.float32)
    X[:, ::6] += 0.7 * np.tile(causes, 334)[:, :1000]
    X[:, cause_indices] = causes
    y = sample_logistic_target(rng, 2.5 * causes.sum(axis=1))

    selected_indices = set(select(X, y, np.arange(6000) // group_size).indices)

    assert selected_indices >= set(cause_indices)
    assert len(selected_indices) <= 6


def test_group_redundant_given_selected_group_is_rejected(rng, additive_dataset):
    causes, y = additive_dataset
    selector = OnlineSelector(y)
    selector.add_group("causes", causes)
    assert selector.add_group("sums", make_noisy_sums(rng, causes, 3)) == []


def test_jointly_redundant_columns_are_rejected_without_groups(rng, additive_dataset):
    causes, y = additive_dataset
    X = causes | make_noisy_sums(rng, causes, 3)
    assert select(X, y).features == ["a", "b", "c"]


def test_new_group_displaces_group_that_it_makes_redundant(rng, additive_dataset):
    causes, y = additive_dataset
    selector = OnlineSelector(y)
    selector.add_feature("sum", make_noisy_sums(rng, causes, 1)["sum0"])

    _feature_removal, group_removal, *_ = selector.add_group("causes", causes)

    assert group_removal.group == "sum"
    assert (group_removal.reason, group_removal.displaced_by) == ("group_redundant", "causes")
    assert selector.selection.groups == ["causes"]


def test_groups_are_selected_partially_by_default(one_hot_dataset):
    X, y, feature_groups = one_hot_dataset
    indices = select(X, y, feature_groups).indices
    assert set(indices) >= {4, 21, 42}
    assert len(indices) <= 4  # FDR control allows an occasional false discovery.


def test_whole_groups_selects_groups_that_contain_causes(one_hot_dataset):
    X, y, feature_groups = one_hot_dataset
    assert select(X, y, feature_groups, whole_groups=True).groups == ["1", "5", "10"]


def test_whole_groups_are_not_split_to_fill_max_features(one_hot_dataset):
    X, y, feature_groups = one_hot_dataset
    selection = select(X, y, feature_groups, whole_groups=True, max_features=11)
    assert selection.indices == [20, 21, 22, 23, 40, 41, 42, 43]
    assert fold(selection.events) == selection.features
