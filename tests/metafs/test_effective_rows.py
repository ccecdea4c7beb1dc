import numpy as np
import pytest

from streamsel.metafs.effective_rows import count_effective_rows


@pytest.mark.parametrize("dtype", [int, float])
def test_count_is_that_of_the_independent_target_values(rng, dtype):
    groups, targets = np.arange(5000) // 10, rng.integers(3, size=5000).astype(dtype)
    assert count_effective_rows(targets[groups], groups, None) == pytest.approx(500)
    assert count_effective_rows(targets, groups, None) == pytest.approx(5000, rel=0.15)
    weights = np.where(groups < 100, 1, 1e-9)
    assert count_effective_rows(targets[groups], groups, weights) == pytest.approx(100)
    assert count_effective_rows((np.arange(5000) % 2).astype(dtype), groups, None) == 5000
