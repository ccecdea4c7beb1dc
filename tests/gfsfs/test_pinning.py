"""Pinned columns are always selected, and other columns are tested conditionally on them."""

import pytest

from harness.datasets import flip_bits, make_bernoulli
from streamsel import OnlineSelector, select


@pytest.fixture
def redundant_dataset(rng, additive_dataset):
    causes, y = additive_dataset
    derived_columns = {"not a": 1 - causes["a"], "a and b": causes["a"] & causes["b"]}
    return derived_columns | causes | {"noise": rng.normal(size=len(y))}, y


def test_columns_redundant_given_pinned_columns_are_rejected(redundant_dataset):
    X, y = redundant_dataset
    assert select(X, y, pinned=["a", "b"]).features == ["a", "b", "c"]


def test_columns_pinned_by_name_or_index_count_towards_max_features(redundant_dataset):
    X, y = redundant_dataset
    X["sum"] = X["a"] + X["b"] + X["c"]
    selection = select(X, y, pinned=["noise", 2], max_features=3)
    assert (selection.features, selection.indices) == (["a", "noise", "sum"], [2, 5, 6])


def test_pin_displaces_selected_duplicate(rng):
    x = make_bernoulli(rng, 2000)
    selector = OnlineSelector(flip_bits(rng, x, 0.1))
    selector.add_feature("copy", x)
    selector.pin({"pinned": x})
    assert selector.selection.features == ["pinned"]
