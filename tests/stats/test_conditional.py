import numpy as np
import pytest

from streamsel.stats.conditional import compute_pairwise_cmi
from tests.support.references import compute_naive_cmi, compute_naive_corrected_mi


@pytest.mark.parametrize("n_classes", [2, 5])
def test_pairwise_cmi_matches_naive_cmi_minus_its_bias(rng, n_classes):
    n_rows, level_counts = 12_000, np.array([2, 5, 1, 3, 8])
    levels = rng.integers(level_counts[:, None], size=(5, n_rows), dtype=np.uint8)
    y = (levels[0] + levels[1] * (levels[3] > 0) + (rng.random(n_rows) < 0.2)) % n_classes

    cmi = compute_pairwise_cmi(levels, y.astype(np.int32))

    for given, column in np.ndindex(cmi.shape):
        degrees = (level_counts[column] - 1) * (n_classes - 1) * level_counts[given]
        expected = compute_naive_cmi(levels[column], y, levels[given])
        expected -= degrees / (2 * np.log(2) * n_rows)
        if given == column:
            expected = compute_naive_corrected_mi(y, levels[column])
        assert cmi[given, column] == pytest.approx(expected, abs=1e-4)


def test_xor_inputs_have_one_bit_given_each_other_and_a_copy_has_none(rng):
    a, b = rng.integers(2, size=(2, 4000), dtype=np.uint8)
    cmi = compute_pairwise_cmi(np.array([a, b, 1 - a]), (a ^ b).astype(np.int32))
    np.testing.assert_allclose(cmi, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], atol=0.005)


def test_pairwise_cmi_of_noise_is_unbiased_with_few_rows(rng):
    levels = rng.integers(4, size=(150, 200), dtype=np.uint8)
    cmi = compute_pairwise_cmi(levels, (np.arange(200) % 3).astype(np.int32))
    plug_in_bias = 3 * 2 * 4 / (2 * np.log(2) * 200)
    assert abs(cmi.mean()) < 0.1 * plug_in_bias


def test_integer_weights_equal_repeated_rows(rng):
    levels, weights = rng.integers(3, size=(4, 500), dtype=np.uint8), rng.integers(4, size=500)
    y = ((levels[0] + levels[1] * rng.integers(2, size=500)) % 3).astype(np.int32)
    expected = compute_pairwise_cmi(levels.repeat(weights, axis=1), y.repeat(weights))
    actual = compute_pairwise_cmi(levels, y, weights.astype(np.float32))
    np.testing.assert_array_equal(actual, expected)
