"""Pairs of columns in one group that are informative only jointly."""

import numpy as np
import pytest

from harness.datasets import flip_bits, make_bernoulli
from streamsel import OnlineSelector, select

N_ROWS = 2000


@pytest.mark.parametrize("group_size", [2, 8, 64])
@pytest.mark.parametrize("is_binary", [True, False])
def test_xor_pair_within_group_is_selected(rng, group_size, is_binary):
    n_columns = 5 * group_size
    X = (
        make_bernoulli(rng, N_ROWS, n_columns)
        if is_binary
        else rng.normal(size=(N_ROWS, n_columns))
    )
    first_index, last_index = 2 * group_size, 3 * group_size - 1
    y = flip_bits(rng, (X[:, first_index] > 0) ^ (X[:, last_index] > 0), 0.1)

    selection = select(X, y, np.arange(n_columns) // group_size)

    assert set(selection.indices) >= {first_index, last_index}
    assert len(selection.indices) <= 3  # FDR control allows an occasional false discovery.
    partners = [
        event.partner
        for event in selection.events
        if getattr(event, "reason", None) == "interaction"
    ]
    assert partners == [f"x{last_index}", f"x{first_index}"]


def test_xor_pair_is_selected_once(rng):
    a, b = make_bernoulli(rng, 2, N_ROWS)
    selector = OnlineSelector(flip_bits(rng, a ^ b, 0.1))
    selector.add_group("pair", {"a": a, "b": b, "a copy": a, "not b": 1 - b})
    assert selector.add_group("duplicate pair", {"c": a, "d": b}) == []
    assert selector.selection.features == ["a", "b"]


def test_xor_column_displaces_pair_of_twice_its_size(rng):
    a, b = make_bernoulli(rng, 2, N_ROWS)
    selector = OnlineSelector(flip_bits(rng, a ^ b, 0.1))
    selector.add_group("pair", {"a": a, "b": b})
    selector.add_feature("xor", a ^ b)
    selector.finish()
    assert selector.selection.features == ["xor"]
