"""The selection does not depend on how the columns are divided among calls and threads."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from harness.datasets import flatten_groups, make_mixed_stream
from streamsel import OnlineSelector, Selection, fold, select


class StreamCase(NamedTuple):
    y: np.ndarray
    groups: dict[str, dict[str, np.ndarray]]
    max_features: int
    expected: Selection


@pytest.fixture(params=[(0, 50), (1, 6), (2, 3)], ids=str)
def case(request):
    seed, max_features = request.param
    y, groups = make_mixed_stream(seed)
    X, feature_groups = flatten_groups(groups)
    expected = select(X, y, feature_groups, max_features=max_features)
    assert any(event.type == "feature_deselected" for event in expected.events)
    return StreamCase(y, groups, max_features, expected)


def test_add_group_matches_select(case):
    selector = OnlineSelector(case.y, max_features=case.max_features)
    events = []
    for group, columns in case.groups.items():
        events += selector.add_group(group, columns)
        assert sorted(fold(events)) == sorted(selector.selection.features)
        assert len(selector.selection.features) <= case.max_features
    events += selector.finish()
    assert selector.selection == case.expected
    assert [event.seq for event in events] == list(range(len(events)))
    assert selector.selection.coverage == case.expected.coverage


def test_add_feature_matches_select_across_snapshots(case):
    selector = OnlineSelector(case.y, max_features=case.max_features)
    column_count = 0
    for group, columns in case.groups.items():
        for name, values in columns.items():
            assert selector.add_feature(name, values, group) == []
            column_count += 1
            if column_count % 7 == 0:
                selector = OnlineSelector.restore(selector.snapshot())
        selector.end_group(group)
    selector.finish()
    assert selector.selection == case.expected


def test_add_table_matches_select(case):
    selector = OnlineSelector(case.y, max_features=case.max_features)
    group_items = list(case.groups.items())
    for table_items in (group_items[:25], group_items[25:]):
        selector.add_table(*flatten_groups(dict(table_items)))
    selector.finish()
    assert selector.selection == case.expected


def test_interleaved_groups_match_select(rng):
    y, groups = make_mixed_stream(3)
    X, feature_groups = flatten_groups(groups)
    column_order = rng.permutation(len(X))
    names = np.array(list(X))[column_order].tolist()
    feature_groups = np.array(feature_groups)[column_order].tolist()
    expected = select({name: X[name] for name in names}, y, feature_groups)

    selector = OnlineSelector(y)
    for index, (name, group) in enumerate(zip(names, feature_groups, strict=True)):
        selector.add_feature(name, X[name], group)
        if group not in feature_groups[index + 1 :]:
            selector.end_group(group)

    selector.finish()
    assert selector.selection == expected
    assert [names[index] for index in expected.indices] == expected.features


def test_concurrent_select_calls_match_sequential_call(case):
    X, feature_groups = flatten_groups(case.groups)
    with ThreadPoolExecutor(4) as executor:
        futures = [
            executor.submit(select, X, case.y, feature_groups, max_features=case.max_features)
            for _ in range(4)
        ]
    assert all(future.result() == case.expected for future in futures)


def test_replaying_group_events_gives_selected_groups(case):
    selected_groups = set()
    for event in case.expected.events:
        if event.type == "group_selected":
            assert event.group not in selected_groups
            selected_groups.add(event.group)
        elif event.type == "group_deselected":
            selected_groups.remove(event.group)
    assert selected_groups == set(case.expected.groups)
