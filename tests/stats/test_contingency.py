"""Every counting path of the contingency tables, against counts from Boolean masks."""

import numpy as np
import pytest

from streamsel.data.binning import BinningParameters
from streamsel.data.blocks import Block, pack_bits, stack_blocks
from streamsel.stats.contingency import EncodedTarget, build_contingency_tables


def make_columns(rng, kind, shape):
    match kind:
        case "bits":
            return rng.integers(2, size=shape, dtype=np.uint8)
        case "small integers":
            return rng.integers(5, size=shape, dtype=np.uint8)
        case "twelve integers":
            return rng.integers(-3, 9, size=shape)
        case "wide integers":
            return rng.integers(-1000, 1000, size=shape)
        case "floats":
            return rng.lognormal(size=shape).astype(np.float32)
        case "missing values":
            return np.where(rng.random(shape) < 0.2, np.nan, rng.normal(size=shape))


# 3 classes are counted by popcounts. 60 exceed the limit on cells, and 150 that on class planes.
@pytest.mark.parametrize(("n_rows", "n_classes"), [(64, 2), (1001, 3), (1001, 60), (1001, 150)])
@pytest.mark.parametrize(
    "kind",
    ["bits", "small integers", "twelve integers", "wide integers", "floats", "missing values"],
)
def test_tables_and_extra_tables_match_naive_counts(rng, kind, n_rows, n_classes):
    X = make_columns(rng, kind, (4, n_rows))
    X[3] = 1
    y = rng.permutation(np.arange(n_rows) % n_classes)
    row_sets = rng.random((4, n_rows)) < [[0.0], [0.2], [0.5], [1.0]]
    block = Block("bits", pack_bits(X), n_rows) if kind == "bits" else Block("numbers", X, n_rows)

    result = build_contingency_tables(
        stack_blocks([block]),
        BinningParameters(bins=8, max_levels=12),
        EncodedTarget(y),
        extra_planes=pack_bits(row_sets),
    )

    for column, values in enumerate(X):
        edges = [0] if result.bin_edges is None else result.bin_edges.get_column_edges(column)
        levels = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
        n_levels = result.level_counts[column]
        assert levels.max() < n_levels
        is_in_level = (levels == np.arange(n_levels)[:, None]).astype(int)
        expected_table = is_in_level @ (y[:, None] == np.arange(n_classes))
        np.testing.assert_array_equal(result.tables[column, :n_levels], expected_table)
        np.testing.assert_array_equal(
            result.extra_tables[column, :n_levels], is_in_level @ row_sets.T
        )
