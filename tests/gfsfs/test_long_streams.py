"""Events over several refits do not depend on batch sizes, snapshots or the caller's buffers."""

from functools import cache
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
import pytest

from harness.datasets import flatten_groups, make_bernoulli
from streamsel import OnlineSelector, fold, select

N_ROWS, N_COLUMNS, N_CAUSES = 700, 330, 12


class Scenario(NamedTuple):
    group_sizes: tuple[int, ...] = (1,)
    task: str = "binary"
    n_rows: int = N_ROWS
    max_features: int = 10
    model: str = "auto"
    whole_groups: bool = False
    has_missing_targets: bool = False
    pin_interval: int = 0
    """Every group whose number is a positive multiple of this is pinned."""


SCENARIOS = {
    "single columns": Scenario(),
    "below max_features": Scenario(task="regression", max_features=50),
    "few rows": Scenario(n_rows=150, model="additive"),
    "small groups": Scenario((1, 2, 4, 7), "multiclass"),
    "large groups": Scenario((3, 70, 1, 100), "regression"),
    "pins": Scenario((2, 1, 4), pin_interval=50),
    "whole groups": Scenario((2, 1, 4), whole_groups=True, max_features=14),
    "whole groups and pins": Scenario((2, 1, 4), "regression", whole_groups=True, pin_interval=50),
    "missing targets": Scenario((2, 5, 1), "regression", has_missing_targets=True),
}


def make_column(rng, causes):
    """Return noise or a noisy proxy of one cause, in one of seven storage types."""
    n_rows = causes.shape[1]
    values = rng.normal(size=n_rows) + rng.choice([0, 1, 2]) * causes[rng.integers(N_CAUSES)]
    converters = [
        lambda: values,
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, values).astype(np.float32),
        lambda: values > 0,
        lambda: np.digitize(values, [-1, 1]).astype(np.uint8),
        lambda: np.digitize(values, [-1, 0, 1]).astype(str),
        lambda: np.round(values * 20).astype(str),
        lambda: np.round(values * 10).astype(np.int16),
    ]
    return converters[rng.integers(len(converters))]()


def make_stream(scenario):
    """Return the target and `{group: {name: values}}`. One small group has an XOR pair."""
    rng, n_rows = np.random.default_rng(0), scenario.n_rows
    causes, (a, b) = rng.normal(size=(N_CAUSES, n_rows)), make_bernoulli(rng, 2, n_rows)
    y = np.linspace(1.5, 0.5, N_CAUSES) @ causes + 4.0 * (a ^ b) - 2 + rng.normal(size=n_rows)
    if scenario.task != "regression":
        y = np.digitize(y, [0] if scenario.task == "binary" else [-2, 2])
    if scenario.has_missing_targets:
        y = np.where(rng.random(n_rows) < 0.15, np.nan, y)
    groups, n_columns = {}, 0
    while n_columns < N_COLUMNS:
        size, group = (
            scenario.group_sizes[len(groups) % len(scenario.group_sizes)],
            f"g{len(groups)}",
        )
        groups[group] = {f"{group}_{index}": make_column(rng, causes) for index in range(size)}
        n_columns += size
    if scenario.group_sizes != (1,):
        groups["g2"] |= {"a": a, "b": b}
    return y, groups


def get_options(scenario):
    return {name: getattr(scenario, name) for name in ("max_features", "model", "whole_groups")}


def assert_consistent_events(selection, max_features):
    features, groups = set(), set()
    for seq, event in enumerate(selection.events):
        assert event.seq == seq
        match event.type:
            case "feature_selected":
                assert event.feature not in features
                features.add(event.feature)
            case "feature_deselected":
                features.remove(event.feature)
            case "group_selected":
                assert event.group not in groups
                groups.add(event.group)
            case "group_deselected":
                groups.remove(event.group)
        assert len(features) <= max_features
    assert sorted(fold(selection.events)) == sorted(selection.features)
    assert groups == set(selection.groups)


def overwrite_columns(columns):
    for values in columns.values():
        values[:] = values[0]


def run_stream(scenario, groups_per_call, restore_interval=0, *, overwrites_buffers=False):
    y, groups = make_stream(scenario)
    selector, n_calls = OnlineSelector(y, **get_options(scenario)), 0
    pinned_groups = list(groups)[:: scenario.pin_interval][1:] if scenario.pin_interval else []
    for is_pinned, names in groupby(groups, pinned_groups.__contains__):
        for call_groups in batched(names, groups_per_call, strict=False):
            columns, labels = flatten_groups({name: groups[name] for name in call_groups})
            if is_pinned:
                selector.pin(columns)
            else:
                selector.add_table(columns, labels)
            if overwrites_buffers:
                overwrite_columns(columns | {"y": y})
            n_calls += 1
            if restore_interval and n_calls % restore_interval == 0:
                selector = OnlineSelector.restore(selector.snapshot())
    selector.finish()
    return selector.selection


@cache
def get_expected_selection(scenario):
    return run_stream(scenario, N_COLUMNS)


@pytest.fixture(params=SCENARIOS.values(), ids=SCENARIOS.keys())
def scenario(request):
    return request.param


def test_events_fold_to_selection_within_max_features(scenario):
    selection = get_expected_selection(scenario)
    assert any(event.type == "feature_deselected" for event in selection.events)
    assert_consistent_events(selection, scenario.max_features)


@pytest.mark.parametrize("groups_per_call", [1, 13])
def test_events_do_not_depend_on_batch_size(scenario, groups_per_call):
    assert run_stream(scenario, groups_per_call).events == get_expected_selection(scenario).events


def test_events_do_not_depend_on_snapshots(scenario):
    n_groups = N_COLUMNS / np.mean(scenario.group_sizes)
    actual, expected = (
        run_stream(scenario, 1, 1 + int(n_groups / 20)),
        get_expected_selection(scenario),
    )
    assert actual.events == expected.events
    assert (actual, actual.coverage) == (expected, expected.coverage)


def test_caller_can_overwrite_its_buffers(scenario):
    actual = run_stream(scenario, 3, 20, overwrites_buffers=True)
    assert actual.events == get_expected_selection(scenario).events


@pytest.mark.parametrize("name", [name for name in SCENARIOS if "pins" not in name])
def test_select_matches_finished_online_selector(name):
    y, groups = make_stream(scenario := SCENARIOS[name])
    X, labels = flatten_groups(groups)
    assert select(X, y, labels, **get_options(scenario)) == get_expected_selection(scenario)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("has_pin", [False, True])
def test_interleaved_large_groups_do_not_depend_on_snapshots(rng, task, has_pin):
    y, groups = make_stream(Scenario((90, 3, 1, 120, 70, 10), task))
    X, labels = flatten_groups(groups)
    order = np.argsort(np.arange(len(X)) + rng.normal(0, 70, len(X)))
    names, labels = np.array(list(X))[order].tolist(), np.array(labels)[order].tolist()

    def run_interleaved_stream(restore_interval):
        selector = OnlineSelector(y, max_features=10)
        for index, (name, group) in enumerate(zip(names, labels, strict=True)):
            selector.add_feature(name, values := X[name].copy(), group)
            overwrite_columns({name: values})
            if group not in labels[index + 1 :]:
                selector.end_group(group)
            if has_pin and index == 250:
                selector.pin({"pinned": X["g0_0"]})
            if index % restore_interval == restore_interval - 1:
                selector = OnlineSelector.restore(selector.snapshot())
        selector.finish()
        return selector.selection

    expected = run_interleaved_stream(len(names) + 1)
    assert len(expected.features) > 5
    assert_consistent_events(expected, 10)
    assert run_interleaved_stream(19).events == expected.events
    if not has_pin:
        assert select({name: X[name] for name in names}, y, labels, max_features=10) == expected


@pytest.mark.parametrize("restore_interval", [7, 31])
def test_names_of_unselected_columns_can_be_reused(restore_interval):
    y, groups = make_stream(Scenario())

    def run_stream_with_reused_names(restore_interval):
        selector, selected = OnlineSelector(y, max_features=10), []
        for index, values in enumerate(flatten_groups(groups)[0].values()):
            names = (f"x{number % 40}" for number in range(index, index + 40))
            selector.add_feature(next(name for name in names if name not in selected), values)
            selected = selector.selection.features
            if index % restore_interval == restore_interval - 1:
                selector = OnlineSelector.restore(selector.snapshot())
        selector.finish()
        return selector.selection

    expected = run_stream_with_reused_names(N_COLUMNS + 1)
    assert_consistent_events(expected, 10)
    assert run_stream_with_reused_names(restore_interval).events == expected.events


def test_events_with_reused_names_do_not_depend_on_batch_size():
    y, groups = make_stream(Scenario())
    columns = list(flatten_groups(groups)[0].values())
    selector, tables = OnlineSelector(y, max_features=10), []
    for chunk in batched(columns, 30, strict=False):
        tables.append({})
        reserved_names = set()
        for values in chunk:
            reserved_names.update(selector.selection.features, tables[-1])
            name = next(f"x{i}" for i in range(N_COLUMNS) if f"x{i}" not in reserved_names)
            selector.add_feature(name, values)
            tables[-1][name] = values

    batched_selector = OnlineSelector(y, max_features=10)
    for table in tables:
        batched_selector.add_table(table)
    assert batched_selector.selection.events == selector.selection.events
