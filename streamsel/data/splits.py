"""Every split of the rows: folds, test rows and contiguous blocks. A group stays on one side."""

from functools import lru_cache

import numpy as np

from streamsel.errors import DataError
from streamsel.typing import Array

N_FOLDS = 4


def shuffle_rows(n_rows: int, seed: int = 0) -> Array:
    """Return a random permutation of the rows."""
    # NumPy guarantees that the output of RandomState never changes. It takes 32-bit words.
    words = [seed & 0xFFFFFFFF, seed >> 32] if seed >> 32 else seed
    return np.random.RandomState(words).permutation(n_rows)


@lru_cache(maxsize=8)  # Seeding takes longer than a small selection's other uses of the sample.
def sample_rows(n_rows: int, n_sampled: int) -> Array:
    """Return about `n_sampled` random rows, ascending. The result must not be modified."""
    if n_sampled >= n_rows:
        return np.arange(n_rows)
    # The gaps of a Bernoulli sample are geometric.
    rows = np.random.RandomState(0).geometric(n_sampled / n_rows, 2 * n_sampled).cumsum() - 1
    return np.asarray(rows[rows < n_rows])


def assign_folds(classes: Array, groups: Array | None = None, seed: int = 0) -> Array:
    """Return the fold of each row, as int8 below `N_FOLDS`, stratified by class.

    Parameters
    ----------
    classes : int array of shape (n_rows,)
        Indices below 65,536.
    groups : int array of shape (n_rows,), or None
        Indices from 0. The groups are sorted by their most frequent class and by size, and each
        goes to the fold with the fewest rows of such groups. With fewer than `N_FOLDS` groups,
        some folds are empty.
    """
    if groups is None:
        order = shuffle_rows(len(classes), seed)
        # NumPy's stable sort is a radix sort for 16-bit keys.
        order = order[np.argsort(classes[order].astype(np.uint16), kind="stable")]
        folds = np.empty(len(classes), np.int8)
        folds[order] = np.arange(len(classes)) % N_FOLDS
        return folds
    sizes, strata = np.bincount(groups), _find_group_classes(classes, groups)
    order = shuffle_rows(len(sizes), seed)
    order = order[np.lexsort((-sizes[order], strata[order]))]
    group_folds, row_counts = np.empty(len(sizes), np.int8), np.zeros(N_FOLDS, np.int64)
    # A run of groups with one class and one size is assigned round-robin, smallest fold first.
    is_run_start = (np.diff(sizes[order]) != 0) | (np.diff(strata[order]) != 0)
    stratum, stratum_counts = -1, np.zeros(N_FOLDS, np.int64)
    for run in np.split(order, np.flatnonzero(is_run_start) + 1):
        if strata[run[0]] != stratum:
            stratum, stratum_counts = strata[run[0]], np.zeros(N_FOLDS, np.int64)
        group_folds[run] = np.resize(np.lexsort((row_counts, stratum_counts)), len(run))
        added_counts = np.bincount(group_folds[run], minlength=N_FOLDS) * sizes[run[0]]
        row_counts, stratum_counts = row_counts + added_counts, stratum_counts + added_counts
    return np.asarray(group_folds[groups])


def create_contiguous_blocks(classes: Array, block_length: int) -> Array:
    """Return int32 group indices for runs of about `block_length` adjacent rows.

    If the rows are sorted by class, each class has at least `N_FOLDS` blocks of its own, so that no
    fold has a class that the others lack.
    """
    starts = np.flatnonzero(np.diff(classes)) + 1
    if len(starts) >= np.count_nonzero(np.bincount(classes)):
        starts = starts[:0]
    blocks, n_blocks = [], 0
    for length in np.diff([0, *starts.tolist(), len(classes)]).tolist():
        count = min(length, max(N_FOLDS, length // block_length))
        blocks.append(n_blocks + np.arange(length) * count // length)
        n_blocks += count
    return np.concatenate(blocks).astype(np.int32)


def sample_test_rows(
    n_rows: int, test_fraction: float, seed: int, groups: Array | None = None
) -> Array:
    """Return a mask of a random `test_fraction` of the rows or, approximately, in groups."""
    rng = np.random.default_rng(seed)
    if groups is None:
        return rng.permutation(n_rows) < round(test_fraction * n_rows)
    return _take_last_units(rng.permutation(groups.max() + 1)[groups], test_fraction, "row group")


def take_latest_rows(times: Array, test_fraction: float, groups: Array | None = None) -> Array:
    """Return a mask of about the latest `test_fraction` of the rows.

    Rows with equal `times` stay on one side. With `groups`, the groups do instead, and they are
    ordered by their latest time, and then by their earliest.
    """
    ranks = np.unique(times, return_inverse=True)[1]
    if groups is None:
        return _take_last_units(ranks, test_fraction, "distinct time")
    latest, earliest = np.zeros(groups.max() + 1, np.int64), np.full(groups.max() + 1, len(times))
    np.maximum.at(latest, groups, ranks)
    np.minimum.at(earliest, groups, ranks)
    group_ranks = np.argsort(np.lexsort((earliest, latest)))
    return _take_last_units(group_ranks[groups], test_fraction, "row group")


def _take_last_units(unit_ranks: Array, test_fraction: float, unit_name: str) -> Array:
    """Return a mask of the highest ranks whose rows are nearest to `test_fraction` of all."""
    if not test_fraction:
        return np.zeros(len(unit_ranks), bool)
    n_later_rows = len(unit_ranks) - np.bincount(unit_ranks).cumsum()[:-1]
    if not len(n_later_rows):
        raise DataError(f"Cannot hold out test rows: there is only one {unit_name}.")
    return np.asarray(unit_ranks > np.abs(n_later_rows - test_fraction * len(unit_ranks)).argmin())


def _find_group_classes(classes: Array, groups: Array) -> Array:
    """Return the most frequent class of each group."""
    n_classes = int(classes.max()) + 1
    cells, counts = np.unique(groups.astype(np.int64) * n_classes + classes, return_counts=True)
    scores = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(scores, cells // n_classes, counts * n_classes + cells % n_classes)
    return scores % n_classes
