import numpy as np
import pytest

from streamsel.data.blocks import stack_blocks
from streamsel.data.table import convert_column
from streamsel.data.target import Target
from streamsel.gfsfs.screening.discretizer import Discretizer

N_ROWS = 600


def create_discretizer(y):
    return Discretizer(Target.from_block(convert_column(y, "y")), bins=None)


def create_block(values):
    return stack_blocks([convert_column(values, "x")])


@pytest.mark.parametrize(
    ("n_labels", "n_classes", "dtype"),
    [(5, 2, np.uint8), (100, 2, np.float64), (100, 4, np.uint8)],
    ids=["label_codes", "ordered_mean", "ordered_mode"],
)
def test_encode_labels_returns_the_block_that_is_counted(rng, n_labels, n_classes, dtype):
    discretizer = create_discretizer(rng.integers(n_classes, size=N_ROWS))
    block = create_block(rng.integers(n_labels, size=N_ROWS).astype(str))
    encoded = discretizer.encode_labels(block)
    assert (encoded.kind, encoded.values.dtype) == ("numbers", dtype)
    assert encoded.values.flags.c_contiguous
    counted = discretizer.build_tables(block, with_median_splits=False).block
    np.testing.assert_array_equal(encoded.values, counted.values, strict=True)


def test_ordered_mean_uses_only_earlier_rows_with_the_same_label(rng):
    y, labels = rng.integers(2, size=N_ROWS), rng.integers(100, size=N_ROWS)
    discretizer = create_discretizer(y)
    ranks = np.argsort(discretizer.shuffled_rows)
    is_earlier = (labels[:, None] == labels) & (ranks[:, None] > ranks)
    expected = (is_earlier @ y + y.mean()) / (is_earlier.sum(axis=1) + 1)
    actual = discretizer.encode_labels(create_block(labels.astype(str))).values[0]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("column", "is_row_number"),
    [
        (np.arange(N_ROWS), True),
        (np.arange(N_ROWS) + 1000.0, True),
        (np.arange(N_ROWS) * 3 // 2, True),
        (np.arange(N_ROWS) * 3, False),
        (np.arange(N_ROWS) + 0.5, False),
    ],
    ids=["from_zero", "float_with_offset", "with_gaps", "large_step", "fractional"],
)
def test_only_row_number_columns_get_a_single_level(column, is_row_number):
    discretizer = create_discretizer(np.arange(N_ROWS) >= N_ROWS // 2)
    tables = discretizer.build_tables(create_block(column), with_median_splits=False)
    assert (tables.level_counts[0] == 1) == is_row_number
