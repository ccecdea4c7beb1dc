import numpy as np
import pytest

from streamsel.data.splits import (
    N_FOLDS,
    assign_folds,
    create_contiguous_blocks,
    sample_rows,
    sample_test_rows,
    take_latest_rows,
)
from streamsel.errors import DataError


@pytest.fixture
def groups():
    rng = np.random.default_rng(0)
    return rng.permutation(np.repeat(np.arange(200), rng.integers(1, 30, 200)))


def count_split_groups(sides, groups):
    return len(set(zip(groups, sides, strict=True))) - len(set(groups))


def test_folds_keep_groups_whole_and_balance_each_class(groups):
    classes = (groups % 5 == 0).astype(int)
    folds = assign_folds(classes, groups)
    assert count_split_groups(folds, groups) == 0
    for index in (0, 1):
        counts = np.bincount(folds[classes == index], minlength=N_FOLDS)
        assert counts.max() - counts.min() <= 10


@pytest.mark.parametrize("seed", [0, 1, 1 << 40])
def test_folds_of_rows_are_stratified(seed):
    classes = np.repeat([0, 1, 2], [80, 16, 4])
    counts = np.bincount(assign_folds(classes, seed=seed) + N_FOLDS * classes)
    assert counts.tolist() == [20] * 4 + [4] * 4 + [1] * 4


def test_test_rows_keep_groups_whole(groups):
    is_test_row = sample_test_rows(len(groups), 0.3, 0, groups)
    assert count_split_groups(is_test_row, groups) == 0
    assert is_test_row.mean() == pytest.approx(0.3, abs=0.01)


def test_latest_rows_keep_equal_times_on_one_side():
    times = np.array([3, 1, 3, 2, 3, 0, 0, 1])
    assert take_latest_rows(times, 0.3).tolist() == (times == 3).tolist()
    with pytest.raises(DataError, match="only one distinct time"):
        take_latest_rows(np.zeros(5), 0.3)


def test_contiguous_blocks_give_each_sorted_class_a_block_in_every_fold():
    classes = np.repeat([0, 1], [960, 40])
    blocks = create_contiguous_blocks(classes, 100)
    assert (np.diff(blocks) >= 0).all()
    assert set(assign_folds(classes, blocks)[classes == 1]) == set(range(N_FOLDS))


def test_row_sample_is_ascending_and_spans_all_rows():
    rows = sample_rows(1_000_000, 5000)
    assert (np.diff(rows) > 0).all()
    assert (len(rows), rows.mean()) == pytest.approx((5000, 500_000), rel=0.05)
