import numpy as np
import pytest

import streamsel
from streamsel import DataError
from streamsel.data.table import convert_column
from streamsel.data.target import Target


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b", "c"] * 9, "classification"),
        ([0.5, 1.5] * 9, "classification"),
        (list(range(26)) * 9, "classification"),
        ([0.5, 1.5, 2.5] * 9, "regression"),
        (list(range(100_000, 400_000, 1000)), "regression"),
        (np.random.default_rng(0).poisson(30, 2000), "regression"),
    ],
)
def test_task_is_inferred_from_values(y, task):
    assert Target.from_block(convert_column(y, "y")).task == task


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        ([3, 3, 3], "auto", r"only one class \(3\)"),
        (["a", "a", None], "auto", r"only one class \('a'\)"),
        ([np.nan], "auto", "no values"),
        (["a", "b"], "regression", "finite numbers"),
        ([1.5, 2.5, np.inf], "auto", "finite numbers"),
        ([f"id{i}" for i in range(50)], "auto", "50 classes in 50 rows"),
    ],
)
def test_invalid_target_raises_data_error(y, task, message):
    with pytest.raises(DataError, match=message):
        streamsel.OnlineSelector(y, task=task)
