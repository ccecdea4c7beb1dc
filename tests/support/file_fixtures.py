"""A small table with mixed column types, as a dataframe and as a CSV file."""

import numpy as np
import pandas as pd
import pytest

from harness.datasets import sample_logistic_target

N_ROWS = 600


@pytest.fixture
def frame(rng):
    """The target `Bought` depends on `size`, which has missing values, and on `kind`."""
    sizes = rng.normal(size=N_ROWS).round(3)
    category_codes = rng.integers(3, size=N_ROWS)
    return pd.DataFrame(
        {
            "id": [f"row {index}" for index in range(N_ROWS)],
            "size": np.where(np.arange(N_ROWS) % 50 == 7, np.nan, sizes),
            "kind": np.array(["NA", "big, red", "small"])[category_codes],
            "noise": rng.integers(100, size=N_ROWS),
            "Bought": sample_logistic_target(rng, 2 * sizes + 2 * (category_codes - 1)),
        }
    )


@pytest.fixture
def csv(tmp_path, frame):
    path = tmp_path / "clean.csv"
    frame.to_csv(path, index=False)
    return path
