"""Statistics that `SelectionHistory` reconstructs from a selection's events and columns."""

import pytest

from harness.datasets import sample_logistic_target
from streamsel import Options, conditional_mutual_info, mutual_info, select
from streamsel.data.table import convert_column
from streamsel.data.target import Target
from streamsel.report.history import SelectionHistory


@pytest.fixture
def correlated_dataset(rng):
    a, b, common_factor = rng.normal(size=(3, 5000))
    X = {"a": a + common_factor, "noise": rng.normal(size=5000), "b": b + common_factor}
    return X, sample_logistic_target(rng, 1.5 * X["a"] + X["b"])


def build_history(X, y):
    return SelectionHistory(
        Target.from_block(convert_column(y, "y")),
        Options(),
        select(X, y).events,
        lambda names: {name: convert_column(X[name], name) for name in names},
    )


def test_coverage_curve_matches_select_on_each_column_prefix(correlated_dataset):
    X, y = correlated_dataset
    expected_curve = [(1, select({"a": X["a"]}, y).coverage), (3, select(X, y).coverage)]
    assert build_history(X, y).compute_coverage_curve() == expected_curve


def test_overlap_is_fraction_of_mi_removed_by_conditioning(correlated_dataset):
    X, y = correlated_dataset
    (remaining_fraction,) = conditional_mutual_info(X["b"], y, X["a"]) / mutual_info(X["b"], y)

    names, overlaps = build_history(X, y).compute_overlaps(10)

    assert names == ["a", "b"]
    assert overlaps[1, 0] == pytest.approx(1 - remaining_fraction, abs=0.04)
    assert overlaps[1, 0] > overlaps[0, 1]
