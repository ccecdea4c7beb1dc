"""The types that `select` accepts as `X`: arrays, sparse matrices, dataframes and iterables."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from harness.datasets import (
    flatten_groups,
    make_bernoulli,
    make_mixed_stream,
    sample_logistic_target,
)
from streamsel import select


def to_mapping(X):
    return {f"x{index}": column.copy() for index, column in enumerate(X.T)}


def to_chunked_arrow_table(X):
    return pa.concat_tables([pa.table(to_mapping(chunk)) for chunk in (X[:70], X[70:])])


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(np.ascontiguousarray, id="row-major"),
        pytest.param(sparse.csc_array, id="sparse binary"),
        pytest.param(lambda X: sparse.csc_array(2 * X), id="sparse non-binary"),
        pytest.param(lambda X: pd.DataFrame(to_mapping(X)), id="pandas"),
        pytest.param(lambda X: pl.DataFrame(to_mapping(X)), id="polars"),
        pytest.param(to_chunked_arrow_table, id="chunked arrow"),
    ],
)
def test_container_matches_column_major_array_without_full_copy(rng, monkeypatch, convert):
    monkeypatch.setattr("streamsel.data.table._CHUNK_BYTES", 1 << 20)
    X = np.asfortranarray(make_bernoulli(rng, 10_000, 6000, probability=0.01))
    y = sample_logistic_target(rng, 3.0 * X[:, ::600].sum(axis=1) - 1)
    expected_indices, container = select(X, y).indices, convert(X)
    assert select(container, y).indices == expected_indices
    assert set(expected_indices) >= set(range(0, 6000, 600))

    monkeypatch.setattr("streamsel.parallel.get_thread_count", lambda: 1)
    tracemalloc.start()
    select(container, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 4


@pytest.mark.parametrize("create_frame", [pl.DataFrame, pa.table], ids=["polars", "arrow"])
def test_null_in_one_column_preserves_int64_precision_of_others(create_frame):
    # The two values of "large" are equal after conversion to float64.
    X = create_frame({"nullable": [None, *[1] * 59], "large": [2**60, 2**60 + 1] * 30})
    assert select(X, [0, 1] * 30).features == ["large"]


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.from_pandas, pa.table], ids=["pandas", "polars", "arrow"]
)
def test_extension_dtype_columns_are_selected_by_name(pandas_dataset, markup_name, convert):
    X, y = pandas_dataset
    selection = select(convert(X), y)
    assert selection.features == ["flag", markup_name, "day"]
    assert selection.rows_without_target == 30


@pytest.mark.parametrize(
    "convert", [lambda items: items, iter, list], ids=["items view", "iterator", "list"]
)
def test_iterable_of_groups_matches_table_with_feature_groups(convert):
    y, groups = make_mixed_stream(0)
    X, feature_groups = flatten_groups(groups)
    assert select(convert(groups.items()), y) == select(X, y, feature_groups)


def test_iterable_of_dataframes_gets_numbered_group_names(pandas_dataset):
    X, y = pandas_dataset
    assert select(iter([X[["text"]], X[["flag"]]]), y).groups == ["group1"]


def test_iterable_of_named_columns_matches_dataframe(pandas_dataset):
    X, y = pandas_dataset
    assert select(X.items(), y) == select(X, y)
