import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamsel
from harness.datasets import make_bernoulli
from streamsel import DataError
from streamsel.data.blocks import Block, Columns, pack_bits
from tests.support.references import compute_naive_cmi, compute_naive_entropy


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", "uint64", "float32", "float64"])
@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([1, 2, 63, 64, 65, 128, 500]),
    x_levels=st.sampled_from([1, 2, 3, 8, 9, 40, 120]),
    y_levels=st.sampled_from([1, 2, 3, 30]),
    z_levels=st.sampled_from([1, 2, 50]),
)
def test_measures_match_naive_reference(dtype, seed, n_rows, x_levels, y_levels, z_levels):
    rng = np.random.default_rng(seed)
    X = (rng.integers(x_levels, size=(n_rows, 3)) - (0 if dtype[0] == "u" else 5)).astype(dtype)
    if dtype[0] == "f":
        X[rng.random(X.shape) < 0.1] = np.nan
    y, z = rng.integers(y_levels, size=n_rows), rng.integers(z_levels, size=n_rows)

    expected = [compute_naive_entropy(x) for x in X.T]
    assert streamsel.entropy(X) == pytest.approx(expected, abs=1e-10)
    expected = [compute_naive_cmi(x, y) for x in X.T]
    assert streamsel.mutual_info(X, y) == pytest.approx(expected, abs=1e-10)
    expected = [compute_naive_cmi(x, y, z) for x in X.T]
    assert streamsel.conditional_mutual_info(X, y, given=z) == pytest.approx(expected, abs=1e-10)


@given(n_rows=st.integers(1, 700), n_classes=st.sampled_from([2, 3, 200]))
def test_packed_columns_match_naive_reference(n_rows, n_classes):
    rng = np.random.default_rng(n_rows)
    X, y = make_bernoulli(rng, 4, n_rows, probability=0.3), rng.integers(n_classes, size=n_rows)
    packed = Columns(list("abcd"), [Block("bits", pack_bits(X), n_rows)])
    expected = [compute_naive_cmi(x, y) for x in X]
    assert streamsel.mutual_info(packed, y) == pytest.approx(expected, abs=1e-10)


def test_high_cardinality_labels_match_naive_reference(rng):
    x, y, z = (rng.integers(3000, size=6000).astype(str) for _ in range(3))
    assert streamsel.mutual_info({"x": x}, y) == pytest.approx([compute_naive_cmi(x, y)])
    actual = streamsel.conditional_mutual_info({"x": x}, y, given=z)
    assert actual == pytest.approx([compute_naive_cmi(x, y, z)])


def test_cmi_conditions_on_several_columns_jointly(rng):
    a, b, c = make_bernoulli(rng, 3, 400)
    actual = streamsel.conditional_mutual_info(a, a ^ b ^ c, given=np.stack([b, c], axis=1))
    assert actual == pytest.approx([compute_naive_cmi(a, a ^ b ^ c, b, c)])
    assert actual[0] > 0.95


def test_floats_get_equal_frequency_bins(rng):
    x = rng.lognormal(size=800)
    assert streamsel.entropy(x) == pytest.approx([3.0])
    assert streamsel.entropy(x, bins=4) == pytest.approx([2.0])
    assert streamsel.mutual_info(x, x > np.median(x)) == pytest.approx([1.0])


def test_column_order_is_preserved_across_thread_tasks(rng):
    X = make_bernoulli(rng, 200, 5000)
    assert streamsel.mutual_info(X, X[:, 4321]).argmax() == 4321


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: streamsel.mutual_info([[0], [1]], [0, 1, 1]), "2 rows but the target has 3"),
        (lambda: streamsel.conditional_mutual_info([0, 1], [0, 1], given=[0]), "'given0' has 1"),
        (lambda: streamsel.mutual_info([], []), "no rows"),
        (lambda: streamsel.entropy([0, 1], bins=1), "bins must be"),
    ],
)
def test_invalid_input_raises_data_error(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_only_integers_get_more_levels_than_bins():
    values = np.arange(1600) % 16
    assert streamsel.entropy({"integers": values, "tenths": values / 10}) == pytest.approx([4, 3])
