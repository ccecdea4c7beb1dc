"""Priority sampling of weighted rows."""

import numpy as np
import pytest

from streamsel.stats.weights import compute_kish_row_count, sample_rows_by_priority


def test_sample_has_all_heavy_rows_and_unbiased_sums(rng):
    weights = np.r_[np.ones(50), rng.uniform(0, 0.002, 50_000)].astype(np.float32)
    rows, sample_weights = sample_rows_by_priority(rng.permutation(len(weights)), weights, 2000)
    assert rows[:50].tolist() == list(range(50))
    assert (sample_weights[:50] == 1).all()
    assert sample_weights[50:].sum() == pytest.approx(weights[50:].sum(), rel=0.02)
    assert compute_kish_row_count(sample_weights) > 0.95 * compute_kish_row_count(weights)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_smaller_sample_is_subset_of_larger(rng, is_weighted):
    order = rng.permutation(1000)
    weights = rng.integers(1, 4, 1000).astype(np.float32) if is_weighted else None
    smaller, larger = (
        sample_rows_by_priority(order, weights, size)[0].tolist() for size in (100, 500)
    )
    assert (len(smaller), len(larger)) == (100, 500)
    assert set(smaller) < set(larger)
