"""`OnlineSelector` copies the columns that it needs later, and releases the others."""

import tracemalloc

import pytest

from harness.datasets import flip_bits, make_bernoulli
from streamsel import OnlineSelector, constants


def test_mutating_input_array_after_add_feature_has_no_effect(rng):
    cause = make_bernoulli(rng, 500)
    selector = OnlineSelector(flip_bits(rng, cause, 0.1))
    buffer = cause.copy()
    selector.add_feature("cause", buffer, "g")

    buffer[:] = 0
    selector.end_group("g")

    assert OnlineSelector.restore(selector.snapshot()).add_feature("copy", cause) == []
    assert selector.selection.features == ["cause"]


@pytest.mark.parametrize("group", [None, "open group"])
def test_rejected_columns_are_retained_only_in_reservoir(rng, group):
    n_rows = 20_000
    selector = OnlineSelector(make_bernoulli(rng, n_rows))
    for index in range(100):
        selector.add_feature(f"warm-up {index}", make_bernoulli(rng, n_rows))

    tracemalloc.start()
    for index in range(3000):
        selector.add_feature(f"x{index}", make_bernoulli(rng, n_rows), group)
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    # A candidate has 1 byte per row of values, and about 3 of encoding.
    assert retained_bytes < 3 * constants.RESERVOIR_SIZE * 4 * n_rows
