"""Single-pass baseline selectors. Each returns the indices of at most `max_features` columns.

The relevance of a column x is its marginal mutual information I(x; y) with the target.
"""

from collections.abc import Iterable
from itertools import compress

import numpy as np
from scipy import special

from benchmarks.quality.plugin_estimators import (
    combine_codes,
    compute_cmi,
    compute_g_statistic,
    compute_mi,
    discretize_columns,
)
from streamsel.typing import Array

_SAOLA_MIN_RELEVANCE_NATS = 1e-12
_SAOLA_GROUP_SIZE = 10  # The data sets have no groups, so group-SAOLA groups adjacent columns.
_OSFS_ALPHA = 0.01
_OSFS_MAX_CONDITIONS = 2  # With 3, one run on musk2 takes several minutes.
_OSFS_MIN_ROWS_PER_DEGREE_OF_FREEDOM = 5  # The conventional bound for a reliable G-test.
_GFSFS_MIN_CMI_NATS = 0.001 * np.log(2)
_GFSFS_COVERAGE = 0.99


def select_saola(X: Array, y: Array, max_features: int) -> list[int]:
    """Run SAOLA: discard x if a more relevant column s has I(x; s) >= I(x; y)."""
    columns = discretize_columns(X)
    relevance = compute_mi(columns, y)
    selected = _update_saola_selection(columns, relevance, [], range(len(columns)))
    return _get_most_relevant(selected, relevance, max_features)


def select_group_saola(X: Array, y: Array, max_features: int) -> list[int]:
    """Run SAOLA within each group, then between its remaining columns and the selection."""
    columns = discretize_columns(X)
    relevance = compute_mi(columns, y)
    selected: list[int] = []
    for start in range(0, len(columns), _SAOLA_GROUP_SIZE):
        group = range(start, min(start + _SAOLA_GROUP_SIZE, len(columns)))
        candidates = _update_saola_selection(columns, relevance, [], group)
        selected = _update_saola_selection(columns, relevance, selected, candidates)
    return _get_most_relevant(selected, relevance, max_features)


def select_fast_osfs(X: Array, y: Array, max_features: int) -> list[int]:
    """Run Fast-OSFS: discard a column that is independent of `y` given a subset of the selection.

    Independence is decided by a G-test, with at most `_OSFS_MAX_CONDITIONS` conditioning columns.
    """
    columns = discretize_columns(X)
    relevance = compute_mi(columns, y)
    level_counts = columns.max(axis=1).astype(int) + 1
    # A test has (levels - 1) * strata * (classes - 1) degrees of freedom.
    max_degrees_per_class = len(y) / (_OSFS_MIN_ROWS_PER_DEGREE_OF_FREEDOM * y.max())

    def is_test_reliable(column_index: int, n_strata: int) -> bool:
        return (level_counts[column_index] - 1) * n_strata <= max_degrees_per_class

    def is_independent(column_index: int, conditions: list[int], extensions: list[int]) -> bool:
        """Test given `conditions`, then given each reliable superset drawn from `extensions`."""
        g_statistic, degrees_of_freedom = compute_g_statistic(
            columns, level_counts, column_index, y, np.array(conditions, int)
        )
        if not degrees_of_freedom or special.chdtrc(degrees_of_freedom, g_statistic) > _OSFS_ALPHA:
            return True
        n_strata = level_counts[conditions].prod()
        return len(conditions) < _OSFS_MAX_CONDITIONS and any(
            is_independent(column_index, [*conditions, extension], extensions[position + 1 :])
            for position, extension in enumerate(extensions)
            if is_test_reliable(column_index, n_strata * level_counts[extension])
        )

    selected: list[int] = []
    for candidate in range(len(columns)):
        if is_independent(candidate, [], selected):
            continue
        for member in list(selected):
            if is_test_reliable(member, level_counts[candidate]) and is_independent(
                member, [candidate], [index for index in selected if index != member]
            ):
                selected.remove(member)
        selected = _get_most_relevant([*selected, candidate], relevance, max_features)
    return selected


def select_literal_gfsfs(X: Array, y: Array, max_features: int) -> list[int]:
    """Run GFSFS as published: keep x if the plug-in I(x; y | selection) exceeds 0.001 bits."""
    columns = discretize_columns(X)

    def encode_joint_variable(column_indices: Iterable[int]) -> Array:
        codes = np.zeros(len(y), int)
        for index in column_indices:
            _, codes = np.unique(combine_codes(codes, columns[index]), return_inverse=True)
        return codes

    def is_informative(column_index: int, condition: Array) -> bool:
        (cmi,) = compute_cmi(columns[column_index : column_index + 1], y, condition)
        return bool(cmi > _GFSFS_MIN_CMI_NATS)

    relevance = compute_mi(columns, y)
    (target_entropy,) = compute_mi(y[None], y)
    selected: list[int] = []
    joint_codes = encode_joint_variable(selected)
    for candidate in np.flatnonzero(relevance > _GFSFS_MIN_CMI_NATS).tolist():
        if not is_informative(candidate, joint_codes):
            continue
        selected.append(candidate)
        for member in selected[:-1]:
            condition = encode_joint_variable(index for index in selected if index != member)
            if not is_informative(member, condition):
                selected.remove(member)
        joint_codes = encode_joint_variable(selected)
        (joint_mi,) = compute_mi(y[None], joint_codes)
        if joint_mi >= _GFSFS_COVERAGE * target_entropy:
            break
    return _get_most_relevant(selected, relevance, max_features)


def _update_saola_selection(
    columns: Array, relevance: Array, selected: list[int], candidates: Iterable[int]
) -> list[int]:
    for candidate in candidates:
        candidate_relevance = relevance[candidate]
        if candidate_relevance <= _SAOLA_MIN_RELEVANCE_NATS:
            continue
        member_relevance = relevance[selected]
        pairwise_mi = compute_mi(columns[selected], columns[candidate])
        if ((member_relevance >= candidate_relevance) & (pairwise_mi >= candidate_relevance)).any():
            continue
        is_redundant = (member_relevance < candidate_relevance) & (pairwise_mi >= member_relevance)
        selected = [*compress(selected, ~is_redundant), candidate]
    return selected


def _get_most_relevant(column_indices: list[int], relevance: Array, max_features: int) -> list[int]:
    return sorted(column_indices, key=lambda index: -relevance[index])[:max_features]


STREAMING_SELECTORS = {
    "SAOLA": select_saola,
    "group-SAOLA": select_group_saola,
    "Fast-OSFS": select_fast_osfs,
    "literal GFSFS": select_literal_gfsfs,
}
