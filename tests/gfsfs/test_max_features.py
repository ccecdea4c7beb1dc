"""The selection when more columns are relevant than `max_features` allows."""

import numpy as np
import pytest

from harness.datasets import sample_logistic_target
from streamsel import select


@pytest.mark.parametrize(
    ("max_features", "expected_indices"), [(1, [1]), (2, [1, 3]), (3, [1, 3, 5])]
)
def test_max_features_keeps_largest_coefficients(rng, max_features, expected_indices):
    X = rng.normal(size=(5000, 6))
    y = sample_logistic_target(rng, X @ [0.5, 2, 0.6, 1.5, 0.4, 1.1])
    selection = select(X, y, max_features=max_features)
    assert selection.indices == expected_indices
    assert "over_cap" in {getattr(event, "reason", None) for event in selection.events}


def test_full_selection_has_one_proxy_per_strong_cause(rng):
    causes = rng.normal(size=(40, 3000))
    y = np.linspace(1, 0.3, 40) @ causes + rng.normal(size=3000)
    cause_by_column = rng.permutation(np.arange(400) % 40)
    noise = rng.uniform(0.3, 1, (400, 1)) * rng.normal(size=(400, 3000))
    X = (causes[cause_by_column] + noise).T

    selected_causes = cause_by_column[select(X, y, max_features=20).indices]

    assert len(set(selected_causes)) == 20
    assert np.mean(selected_causes < 25) >= 0.9
