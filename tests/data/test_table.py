from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import streamsel
from harness.datasets import flip_bits, make_bernoulli
from streamsel import DataError

MIXED_COLUMNS = {
    "count": [1, None, 2, 2],
    "flag": [True, False, None, True],
    "text": ["a", "b", None, "c"],
    "day": [date(2020, 1, 1), date(2020, 1, 1), date(2021, 1, 1), None],
    "empty": [None] * 4,
}


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pd.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).astype({"text": "category", "day": "datetime64[s]"}),
        pl.DataFrame,
        lambda data: pl.DataFrame(data).cast({"text": pl.Categorical}),
        pa.table,
    ],
)
def test_entropy_is_independent_of_dataframe_type(convert):
    assert streamsel.entropy(convert(MIXED_COLUMNS)).tolist() == [1.5, 1.5, 2.0, 1.5, 0.0]


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        sparse.csr_matrix,
        sparse.coo_array,
        np.ma.masked_array,
        lambda X: X.astype(bool),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
    ],
)
def test_selection_is_independent_of_matrix_type(rng, convert):
    X = make_bernoulli(rng, 300, 12)
    y = flip_bits(rng, X[:, 7], 0.1)
    expected = streamsel.select(X, y).features
    assert "x7" in expected
    assert streamsel.select(convert(X), y).features == expected


def test_masked_values_are_missing():
    assert streamsel.entropy(np.ma.masked_array([1, 1], [True, False])).tolist() == [1.0]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1, "x"]}, "Feature 'a' must hold only numbers, only text"),
        ({"a": [[1, 2], [3, 4]]}, r"Feature 'a' has shape \(2, 2\)"),
        ({"a": "ab"}, "Feature 'a' is a str"),
        ({"a": np.array([1j, 2j])}, "Feature 'a' must hold"),
        ([[1, 2], [3]], "rows of different lengths"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), "'a' occurs 2 times"),
        ({1: [0, 1], "1": [0, 1]}, "'1' occurs 2 times"),
    ],
)
def test_invalid_columns_raise_data_error(X, message):
    with pytest.raises(DataError, match=message):
        streamsel.select(X, [0, 1])


def test_misaligned_pandas_index_raises_data_error():
    frame = pd.DataFrame({"a": [0, 1, 1], "y": [0, 1, 1]})
    with pytest.raises(DataError, match="index differs"):
        streamsel.select(frame[["a"]], frame["y"][::-1])
