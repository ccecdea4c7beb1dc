"""The number of independent rows that a grouped target is equivalent to."""

import numpy as np

from streamsel.typing import Array


def count_effective_rows(targets: Array, groups: Array, weights: Array | None) -> float:
    """Return the variance of the target over the cluster-robust variance of its weighted mean.

    It is about the number of groups if the target is constant within them, and about the number of
    rows if it is independent of them. For classes, both variances sum over the class indicators.

    Parameters
    ----------
    targets : array of shape (n_rows,)
        Integer class indices, or standardized floats for regression.
    groups : int array of shape (n_rows,)
        Indices from 0.
    weights : array of shape (n_rows,), or None
    """
    weights = np.ones(len(targets)) if weights is None else weights.astype(np.float64)
    weights = weights / weights.sum()
    if targets.dtype.kind == "f":
        deviations = targets - weights @ targets
        variance = weights @ deviations**2
        mean_variance = np.square(np.bincount(groups, weights * deviations)).sum()
    else:
        priors, group_weights = np.bincount(targets, weights), np.bincount(groups, weights)
        cells = groups.astype(np.int64) * len(priors) + targets
        cell_weights = np.bincount(np.unique(cells, return_inverse=True)[1], weights)
        variance = 1 - priors @ priors
        # sum((cell weight - prior * group weight)**2), expanded so that empty cells need no memory.
        mean_variance = (
            cell_weights @ cell_weights
            - 2 * (weights * priors[targets]) @ group_weights[groups]
            + (priors @ priors) * (group_weights @ group_weights)
        )
    if mean_variance <= max(0.0, variance) / len(targets):
        return len(targets)
    return max(1.0, float(variance / mean_variance))
