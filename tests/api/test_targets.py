"""Target types, task inference and missing target values."""

import numpy as np
import pytest

from harness.datasets import sample_logistic_target
from streamsel import select


@pytest.mark.parametrize(
    ("make_target", "expected_task"),
    [
        pytest.param(
            lambda rng, signal: signal + rng.normal(size=len(signal)), "regression", id="continuous"
        ),
        pytest.param(
            lambda _rng, signal: (1000 * np.round(np.exp(5 + signal / 3))).astype(int),
            "regression",
            id="integer prices",
        ),
        pytest.param(
            lambda _rng, signal: np.argsort(np.argsort(signal)) * 26 // len(signal),
            "classification",
            id="26 classes",
        ),
        pytest.param(
            lambda rng, signal: signal + rng.normal(size=len(signal)) > 4,
            "classification",
            id="1% minority class",
        ),
        pytest.param(
            lambda _rng, signal: np.array(["low", "mid", "high"])[np.digitize(signal, [-1, 1])],
            "classification",
            id="text",
        ),
    ],
)
def test_select_infers_task_and_recovers_causes(rng, make_target, expected_task):
    X = rng.normal(size=(8000, 60))
    selection = select(X, make_target(rng, X[:, 11] - X[:, 44]))
    assert (selection.indices, selection.task) == ([11, 44], expected_task)


def test_task_option_overrides_inferred_task(rng):
    x = rng.integers(12, size=2000)
    assert select({"x": x}, x).task == "classification"
    selection = select({"x": x}, x, task="regression")
    assert (selection.task, selection.features) == ("regression", ["x"])


def test_rows_with_missing_target_are_excluded(rng):
    X = rng.normal(size=(2000, 5))
    y = sample_logistic_target(rng, 2 * X[:, 1]).astype(float)
    y[:300] = np.nan
    selection = select(X, y)
    assert selection.rows_without_target == 300
    assert selection.events == select(X[300:], y[300:]).events
