"""`select` records a bounded number of the columns of an iterable."""

import pickle

import pytest

from harness.datasets import flatten_groups, make_bernoulli, make_mixed_stream
from streamsel import DataError, select
from streamsel.api import selection as selection_module

COLUMN_LIMIT = 10


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(selection_module, "_MAX_RECORDED_COLUMNS", COLUMN_LIMIT)


def select_both_ways(seed):
    """Return the column names, and the selections from an iterable and from the same table."""
    y, groups = make_mixed_stream(seed)
    columns, labels = flatten_groups(groups)
    expected = select(columns, y, labels, max_features=3)
    return list(columns), select(iter(groups.items()), y, max_features=3), expected


def test_short_iterable_explains_every_column():
    names, selection, expected = select_both_ways(0)
    assert list(map(selection.explain, names)) == list(map(expected.explain, names))


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("seed", [0, 1])
def test_long_iterable_explains_first_columns_selection_and_near_misses(seed):
    names, selection, expected = select_both_ways(seed)
    near_miss_names = [explanation.feature for explanation in expected.near_misses]
    assert not set(near_miss_names) <= set(names[: 2 * COLUMN_LIMIT])
    assert selection.near_misses == expected.near_misses
    for name in [*names[:COLUMN_LIMIT], *expected.features, *near_miss_names]:
        assert selection.explain(name) == expected.explain(name)


@pytest.mark.usefixtures("small_limit")
def test_unrecorded_column_raises_with_limit_and_remedy_after_pickling():
    names, selection, expected = select_both_ways(0)
    name = max(names[2 * COLUMN_LIMIT :], key=lambda name: expected.explain(name).p_value)
    for result in (selection, pickle.loads(pickle.dumps(selection))):
        with pytest.raises(DataError, match=r"first 10 columns.*OnlineSelector\(explain=True\)"):
            result.explain(name)


@pytest.mark.usefixtures("small_limit")
def test_history_size_is_independent_of_stream_length(rng):
    y = make_bernoulli(rng, 200)

    def measure_history_bytes(n_columns):
        columns = ((f"x{index:04}", make_bernoulli(rng, 200)) for index in range(n_columns))
        return len(pickle.dumps(select(columns, y).__getstate__()["decision_history"]))

    assert measure_history_bytes(3000) < 1.2 * measure_history_bytes(300)
