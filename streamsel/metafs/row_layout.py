"""The layout of rows in minibatches: subsampling, oversampling and loss weights."""

from typing import NamedTuple

import numpy as np

from streamsel.data.splits import N_FOLDS
from streamsel.typing import Array

_MAX_MINIBATCH_SIZE = 64
_MIN_ROWS_FOR_FULL_WEIGHT = 50


class RowLayout(NamedTuple):
    """The row in each slot of each minibatch.

    Arrays have shape (N_FOLDS, minibatches_per_fold, minibatch_size). A row may fill several slots
    of its fold. A padding slot has a random row, and both weights 0.

    Attributes
    ----------
    rows : int array
    sample_weights : float64 array
        A weighted sum over the slots estimates the weighted sum over all rows.
    loss_weights : float32 array
        `sample_weights`, rescaled to balance the classes and to have mean 1.
    n_effective_rows : float
        Kish's effective sample size of the distinct rows, summed over the classes.
    """

    rows: Array
    sample_weights: Array
    loss_weights: Array
    n_effective_rows: float


def create_row_layout(
    folds: Array,
    classes: Array,
    weights: Array | None = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> RowLayout:
    """Arrange the rows of each fold in minibatches, with equally many in every fold.

    Rows of a rare class, of a large weight or of a small fold are repeated within their fold, and
    their weight is divided among the copies. This lowers the variance of a minibatch's loss.

    Parameters
    ----------
    folds : int array of shape (n_rows,)
        The result of `assign_folds`. Folds may be empty.
    classes : int array of shape (n_rows,)
        Class indices; all 0 for regression.
    weights : array of shape (n_rows,), default=None
        Positive sample weights.
    max_rows : int, default=None
        If a fold exceeds `max_rows / N_FOLDS` rows, each class of each fold is subsampled to an
        equal part of `max_rows`.
    seed : int, default=0
    """
    rng = np.random.default_rng(seed)
    n_classes = int(np.count_nonzero(np.bincount(classes)))
    weights = np.broadcast_to(1.0, len(folds)) if weights is None else weights.astype(np.float64)
    if max_rows is not None and np.bincount(folds).max() * N_FOLDS > max_rows:
        rows_per_stratum = max(1, max_rows // (n_classes * N_FOLDS))
        rows, weights = _subsample_strata(classes * N_FOLDS + folds, weights, rows_per_stratum, rng)
        folds, classes = folds[rows], classes[rows]
    else:
        rows = np.arange(len(folds))

    fractions = weights / np.bincount(classes, weights)[classes]  # Of the class's weight.
    # A class gets at least about half as many slots as the mean class has rows.
    copy_counts = (fractions * (len(rows) // (2 * n_classes))).astype(np.int64).clip(min=1)
    fold_sizes = np.bincount(folds, copy_counts).astype(np.int64)
    copy_counts *= fold_sizes.max() // fold_sizes[folds]
    slots = _shuffle_into_minibatches(folds, copy_counts, rng)

    squared_sums = np.bincount(classes, fractions**2)
    class_sizes = np.divide(1, squared_sums, np.zeros(len(squared_sums)), where=squared_sums > 0)
    # A class within one fold is never both trained on and validated, like a class of one row.
    is_in_one_fold = count_folds_per_class(folds, classes) == 1
    class_weights = _compute_class_weights(np.where(is_in_one_fold, 1, class_sizes))
    is_padding = slots < 0
    # Padding takes random rows, because the whitening is fitted on all slots.
    slots[is_padding] = rng.integers(len(rows), size=is_padding.sum())
    slot_fractions = ~is_padding / copy_counts[slots]
    loss_weights = (class_weights[classes] * fractions)[slots] * slot_fractions
    return RowLayout(
        rows=rows[slots],
        sample_weights=weights[slots] * slot_fractions,
        loss_weights=(loss_weights / loss_weights.mean()).astype(np.float32),
        n_effective_rows=float(class_sizes.sum()),
    )


def count_folds_per_class(folds: Array, classes: Array) -> Array:
    """Return the number of folds that contain each class."""
    counts = np.bincount(classes * N_FOLDS + folds, minlength=(classes.max() + 1) * N_FOLDS)
    return np.asarray(np.count_nonzero(counts.reshape(-1, N_FOLDS), axis=1))


def _subsample_strata(
    strata: Array, weights: Array, max_rows: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return at most `max_rows` rows of each stratum, and their adjusted weights.

    This is priority sampling (Duffield, Lund and Thorup, 2007). A row's priority is its weight over
    a uniform variate. The rows of highest priority are kept, and their weights are raised to the
    next highest priority, which makes weighted sums unbiased. They are then rescaled to the
    stratum's exact total.
    """
    # NumPy's stable sort is a radix sort for 16-bit keys.
    order = np.argsort(strata.astype(np.min_scalar_type(strata.max())), kind="stable")
    sampled_rows, adjusted_weights = [], []
    for stratum_rows in np.split(order, np.bincount(strata).cumsum()[:-1]):
        rows, threshold = stratum_rows, 0.0
        if len(rows) > max_rows:
            priorities = weights[rows] / (1 - rng.random(len(rows)))
            indices = np.argpartition(-priorities, max_rows)
            rows, threshold = np.sort(rows[indices[:max_rows]]), priorities[indices[max_rows]]
        sampled_rows.append(rows)
        raised = weights[rows].clip(min=threshold)
        adjusted_weights.append(raised / raised.sum() * weights[stratum_rows].sum())
    return np.concatenate(sampled_rows), np.concatenate(adjusted_weights)


def _shuffle_into_minibatches(folds: Array, copy_counts: Array, rng: np.random.Generator) -> Array:
    """Return the row of each slot, in the shape of `RowLayout.rows`, with -1 for padding."""
    rows = np.arange(len(folds)).repeat(copy_counts)
    rows_by_fold = [rows[folds[rows] == fold] for fold in range(N_FOLDS)]
    max_fold_size = max(map(len, rows_by_fold))
    n_minibatches = -(-max_fold_size // _MAX_MINIBATCH_SIZE)
    minibatch_size = -(-max_fold_size // n_minibatches)
    slots = np.full((N_FOLDS, minibatch_size * n_minibatches), -1)
    for fold, fold_rows in enumerate(rows_by_fold):
        slots[fold, : len(fold_rows)] = rng.permutation(fold_rows)
    # The transposition distributes the trailing padding over the minibatches.
    return np.ascontiguousarray(slots.reshape(N_FOLDS, minibatch_size, -1).transpose(0, 2, 1))


def _compute_class_weights(class_sizes: Array) -> Array:
    """Return each class's relative weight in the loss, from its effective number of rows.

    A class of n rows has the weight min(1, n / m)**2, where m is the smaller of 50 and the second
    largest size. With equal weights, the noisy loss of a few mislabeled rows would determine the
    ranking. The two largest classes always have the full weight.
    """
    full_weight_size = np.sort(class_sizes)[-2:][0].clip(1, _MIN_ROWS_FOR_FULL_WEIGHT)
    return np.asarray((class_sizes / full_weight_size).clip(max=1) ** 2)
