"""Ordered target encoding of categorical columns with many labels.

Each row gets a statistic of the target over the earlier rows with the same label, in a random
order. No row's encoding depends on a target of its own group, so the encoded column has the mutual
information that it would have on new groups, and gains nothing from its cardinality.
"""

import numpy as np

from streamsel.constants import MAX_LEVELS
from streamsel.jit import jit_kernel
from streamsel.typing import Array

_PRIOR_WEIGHT = 1.0  # The weight of the overall mean, in rows.


@jit_kernel
def encode_ordered_mean(
    labels: Array, n_labels: int, classes: Array, row_order: Array, groups: Array
) -> Array:
    """Return each row's smoothed mean class index over the earlier rows with its label.

    Parameters
    ----------
    labels : integer array of shape (n_rows,)
        Codes from 0 to `n_labels - 1`.
    n_labels : int
    classes : int32 array of shape (n_rows,)
        Two classes, or the ordered bins of a regression target.
    row_order : int64 array of shape (n_rows,)
        A random permutation of the rows, in which each group is contiguous.
    groups : int32 array of shape (n_rows,)
        Only the rows of earlier groups count.
    """
    prior = _PRIOR_WEIGHT * classes.mean()
    sums, counts = np.zeros(n_labels), np.zeros(n_labels)
    means, n_counted = np.empty(len(labels)), 0
    for index, row in enumerate(row_order):
        while n_counted < index and groups[row_order[n_counted]] != groups[row]:
            sums[labels[row_order[n_counted]]] += classes[row_order[n_counted]]
            counts[labels[row_order[n_counted]]] += 1
            n_counted += 1
        means[row] = (sums[labels[row]] + prior) / (counts[labels[row]] + _PRIOR_WEIGHT)
    return means


def encode_ordered_mode(
    labels: Array, classes: Array, n_classes: int, row_order: Array, groups: Array
) -> Array:
    """Return a level for the most frequent class among the earlier rows with each row's label.

    The level is 0 for a label's first group, and otherwise `1 + mode % (MAX_LEVELS - 1)`. The
    parameters are those of `encode_ordered_mean`, except that the classes have no order.
    """
    rows_by_label = row_order[np.argsort(labels[row_order], kind="stable")]
    return _compute_running_modes(labels, classes, n_classes, rows_by_label, groups)


@jit_kernel
def _compute_running_modes(
    labels: Array, classes: Array, n_classes: int, rows_by_label: Array, groups: Array
) -> Array:
    levels = np.zeros(len(labels), np.int64)
    class_counts = np.zeros(n_classes, np.int64)
    label_start = mode = level = 0
    for index, row in enumerate(rows_by_label):
        if labels[row] != labels[rows_by_label[label_start]]:
            # Clearing all classes for each label would cost n_labels * n_classes.
            for previous_row in rows_by_label[label_start:index]:
                class_counts[classes[previous_row]] = 0
            label_start = index
        if index == label_start:
            level = 0
        elif groups[row] != groups[rows_by_label[index - 1]]:
            level = 1 + mode % (MAX_LEVELS - 1)
        levels[row] = level
        class_counts[classes[row]] += 1
        if class_counts[classes[row]] > class_counts[mode]:
            mode = classes[row]
    return levels
