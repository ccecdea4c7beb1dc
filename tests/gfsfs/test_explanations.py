"""`Selection.explain` and `Selection.near_misses` report the decision on each column."""

from collections import Counter

import numpy as np
import pytest

from harness.datasets import (
    flatten_groups,
    flip_bits,
    make_bernoulli,
    make_mixed_stream,
    sample_logistic_target,
)
from streamsel import DataError, OnlineSelector, mutual_info, select


@pytest.fixture
def dataset(rng):
    """Three causes of decreasing strength, a proxy and a copy of the first, and noise."""
    cause, second, third, noise = make_bernoulli(rng, 4, 6000)
    y = sample_logistic_target(rng, 4.0 * cause + 2.5 * second + 0.8 * third - 3.6)
    noise[np.argsort(y, kind="stable")] = np.arange(len(y)) % 2  # Balanced within each class.
    X = {
        "proxy": flip_bits(rng, cause, 0.2),
        "noise": noise,
        "cause": cause,
        "copy": 1 - cause,
        "second": second,
        "third": third,
    }
    return X, y


@pytest.mark.parametrize(
    ("feature", "expected_outcome", "is_displaced"),
    [
        ("proxy", "redundant", True),
        ("noise", "irrelevant", False),
        ("cause", "selected", False),
        ("copy", "redundant", False),
        ("second", "selected", False),
        ("third", "over_cap", False),
    ],
)
def test_explain_reports_outcome(dataset, feature, expected_outcome, is_displaced):
    X, y = dataset
    explanation = select(X, y, max_features=2).explain(feature)
    assert (explanation.outcome, explanation.displaced) == (expected_outcome, is_displaced)


def test_explain_names_displacing_column(dataset):
    X, y = dataset
    explanation = select(X, y, max_features=2).explain("proxy")
    assert explanation.other == "cause"
    assert "was displaced by 'cause'" in str(explanation)


def test_explain_reports_marginal_and_conditional_mi_of_duplicate(dataset):
    X, y = dataset
    explanation = select(X, y, max_features=2).explain("copy")
    assert explanation.other == "cause"
    assert explanation.bits == pytest.approx(mutual_info(X["copy"], y)[0], abs=1e-3)
    assert explanation.residual_bits == pytest.approx(0, abs=1e-6)


def test_explain_suggests_name_for_unknown_column(dataset):
    X, y = dataset
    selection = select(X, y, max_features=2)
    with pytest.raises(DataError, match="Did you mean 'second'"):
        selection.explain("secnd")


def test_explain_reports_pinned_and_whole_group_outcomes(dataset):
    X, y = dataset
    feature_groups = ["a", "b", "b", "c", "d", "e"]
    selection = select(X, y, feature_groups, pinned=["third"], whole_groups=True)
    assert selection.explain("third").outcome == "pinned"
    assert selection.explain("noise").outcome == "whole_group"


def test_column_after_coverage_stop_is_unjudged(dataset):
    X, y = dataset
    assert select(X, y, coverage=0.2).explain("second").outcome == "unjudged"


@pytest.mark.parametrize("whole_groups", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_explanations_are_consistent_with_events(seed, whole_groups):
    y, groups = make_mixed_stream(seed)
    if whole_groups:
        del groups["g30"]  # It has more than `max_features` columns.
    X, feature_groups = flatten_groups(groups)
    selection = select(X, y, feature_groups, max_features=12, whole_groups=whole_groups)
    removal_reasons = {
        event.feature: event.reason
        for event in selection.events
        if event.type == "feature_deselected"
    }
    for feature in X:
        explanation = selection.explain(feature)
        is_selected = feature in selection.features
        assert explanation.outcome != "unjudged"
        assert (explanation.outcome in ("selected", "whole_group")) == is_selected
        assert "None" not in str(explanation)
        if feature in removal_reasons and not is_selected:
            assert explanation.outcome == removal_reasons[feature]


def test_online_selector_with_explain_matches_select(dataset):
    X, y = dataset
    selector = OnlineSelector(y, explain=True)
    selector.add_table(X)
    assert selector.selection.explain("copy") == select(X, y).explain("copy")


def test_online_selector_without_explain_explains_only_selected_columns(dataset):
    X, y = dataset
    selector = OnlineSelector(y)
    selector.add_table(X)
    assert selector.selection.explain("cause").outcome == "selected"
    with pytest.raises(DataError, match="explain=True"):
        selector.selection.explain("copy")


def test_online_selector_without_explain_counts_rejections(dataset):
    X, y = dataset
    selector = OnlineSelector(y)
    selector.add_table(X)
    nonzero_counts = +selector._engine.decision_log.rejection_counts
    assert nonzero_counts == Counter(irrelevant=1, redundant=1)


def test_empty_selection_lists_near_misses_by_descending_mi(rng):
    X, y = make_bernoulli(rng, 500, 200), make_bernoulli(rng, 500)
    selection = select(X, y)
    expected_features = [f"x{index}" for index in np.argsort(-mutual_info(X, y))[:3]]
    assert selection.features == []
    assert [near_miss.feature for near_miss in selection.near_misses[:3]] == expected_features
    assert str(selection.near_misses[0]) in " ".join(str(selection).split())
