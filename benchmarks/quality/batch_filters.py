"""Mutual-information (MI) filters that hold all columns in memory.

Each returns the indices of `max_features` columns. In the formulas, x is a candidate column, y is
the target, and s ranges over the selected columns.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.quality.plugin_estimators import compute_cmi, compute_mi, discretize_columns
from streamsel.typing import Array


def select_top_k(X: Array, y: Array, max_features: int) -> list[int]:
    """Select the columns with the largest marginal MI, I(x; y)."""
    relevance = compute_mi(discretize_columns(X), _discretize_target(y))
    return np.argsort(-relevance, kind="stable")[:max_features].tolist()


def select_cmim(X: Array, y: Array, max_features: int) -> list[int]:
    """Select by conditional MI maximization, with the score min(I(x; y), min_s I(x; y | s))."""
    return _select_greedily(
        X,
        y,
        max_features,
        compute_pairwise_terms=compute_cmi,
        compute_scores=lambda relevance, terms: np.minimum(relevance, terms.min(axis=0)),
    )


def select_jmi(X: Array, y: Array, max_features: int) -> list[int]:
    """Select by joint MI, with the score sum_s I(x; y | s)."""
    return _select_greedily(
        X,
        y,
        max_features,
        compute_pairwise_terms=compute_cmi,
        compute_scores=lambda _relevance, terms: terms.sum(axis=0),
    )


def select_mrmr(X: Array, y: Array, max_features: int) -> list[int]:
    """Select by minimum redundancy and maximum relevance, with I(x; y) - mean_s I(x; s)."""
    return _select_greedily(
        X,
        y,
        max_features,
        compute_pairwise_terms=lambda columns, _y, selected: compute_mi(columns, selected),
        compute_scores=lambda relevance, terms: relevance - terms.mean(axis=0),
    )


def _discretize_target(y: Array) -> Array:
    return discretize_columns(y[:, None])[0].astype(int) if y.dtype.kind == "f" else y


def _select_greedily(
    X: Array,
    y: Array,
    max_features: int,
    *,
    compute_pairwise_terms: Callable[[Array, Array, Array], Array],
    compute_scores: Callable[[Array, Array], Array],
) -> list[int]:
    """Run forward selection, starting from the column with the largest marginal MI.

    Parameters
    ----------
    compute_pairwise_terms : callable
        Maps the discretized columns, the target and one selected column to a term per column.
    compute_scores : callable
        Maps the marginal MI, of shape (n_columns,), and the terms, of shape
        (n_selected, n_columns), to a score per column. The column with the largest is added.
    """
    columns, y = discretize_columns(X), _discretize_target(y)
    relevance = compute_mi(columns, y)
    selected_indices, pairwise_terms = [int(relevance.argmax())], []
    while len(selected_indices) < min(max_features, len(columns)):
        pairwise_terms.append(compute_pairwise_terms(columns, y, columns[selected_indices[-1]]))
        scores = compute_scores(relevance, np.array(pairwise_terms))
        scores[selected_indices] = -np.inf
        selected_indices.append(int(scores.argmax()))
    return selected_indices


BATCH_FILTERS = {
    "MI top-k": select_top_k,
    "CMIM": select_cmim,
    "JMI": select_jmi,
    "mRMR": select_mrmr,
}
