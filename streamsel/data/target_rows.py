"""A target's training rows as arrays, and its test rows in the same form."""

from dataclasses import replace

import numpy as np

from streamsel.data.target import Target
from streamsel.typing import Array


def create_test_target(target: Target) -> Target | None:
    """Return a target whose training rows are the test rows of `target`, if it has any."""
    if target.test_set is None:
        return None
    rows, values, groups, weights = target.test_set
    return replace(
        target, training_rows=rows, values=values, groups=groups, weights=weights, test_set=None
    )


def get_training_rows(target: Target) -> Array:
    """Return the indices of the training rows, even if they are all rows."""
    return np.arange(len(target.values)) if target.training_rows is None else target.training_rows


def get_classes(target: Target) -> Array:
    """Return the class index of each training row, which is 0 for regression."""
    return np.zeros(len(target.values), np.int32) if target.task == "regression" else target.values
