import numpy as np
import pandas as pd
import pytest

from harness.datasets import make_bernoulli, sample_logistic_target


@pytest.fixture
def markup_name():
    """A column name that contains HTML, Rich markup and a terminal escape sequence."""
    return "<b>[red]\x1b[2J"


@pytest.fixture
def pandas_dataset(rng, markup_name):
    """A frame of extension dtypes with causes in columns 0, 2 and 4, and 30 missing targets."""
    n_rows = 2000
    flag, color_code, day_offset = make_bernoulli(rng, 3, n_rows)
    X = pd.DataFrame(
        {
            "flag": pd.array(np.where(rng.random(n_rows) < 0.1, None, flag == 1), "boolean"),
            "count": pd.array(np.where(rng.random(n_rows) < 0.1, None, 7), "Int64"),
            markup_name: pd.Categorical(np.array(["red", "blue"])[color_code]),
            "text": pd.array(rng.choice(["a", "b"], n_rows), "string"),
            "day": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(day_offset, "D"),
        }
    )
    log_odds = 2.0 * (flag + color_code + day_offset) - 3
    y = pd.Series(sample_logistic_target(rng, log_odds), dtype="Int64")
    return X, y.mask(y.index < 30)
