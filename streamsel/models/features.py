"""Encodings of columns that are fitted to training rows, and then applied to new rows."""

from collections.abc import Sequence

import numpy as np

from streamsel.data.binning import BinningParameters, compute_sorted_edges, write_levels
from streamsel.data.splits import N_FOLDS
from streamsel.models.clipping import compute_clipping_bounds
from streamsel.models.terms import Term, create_term
from streamsel.stats.weights import apply_weights
from streamsel.typing import Array

_N_BINS = 128
_PRIOR_ROWS = 5.0  # The weight of the overall mean in the target mean of a label.


class NumericFeature:
    """A clipped term and quantile bins. Missing values get the median, and a bin of their own.

    Parameters
    ----------
    values : float64 array of shape (n_training_rows,)
    term_weights : int32 array of shape (n_training_rows,), or None

    Attributes
    ----------
    term : Term
    levels : uint8 array of shape (n_training_rows,)
    """

    def __init__(self, values: Array, term_weights: Array | None) -> None:
        present = np.sort(values[values == values])
        self._edges = compute_sorted_edges(present, BinningParameters(_N_BINS, _N_BINS))
        low, high = compute_clipping_bounds(present, values)
        median = float(present[len(present) // 2]) if len(present) else low
        self._term_parameters = low, high, min(max(median, low), high)
        self.term = create_term(values, *self._term_parameters, term_weights)
        self.levels = self.compute_levels(values)

    def create_term(self, values: Array) -> Term:
        """Return the term of new rows, with the mean and the norm of the training rows."""
        term = create_term(values, *self._term_parameters)
        return term._replace(mean=self.term.mean, norm=self.term.norm)

    def compute_levels(self, values: Array) -> Array:
        """Return the uint8 levels of new rows."""
        levels = np.empty(len(values), np.uint8)
        write_levels(values, self._edges, levels)
        return levels


class LabelEncoder:
    """Converts labels to numeric columns: their frequency rank, and a mean of each response.

    The rank lets trees find a label that has no marginal effect. The means of a training row are
    those of the other folds, so that a rare label does not reveal its row's target.

    Parameters
    ----------
    labels : int array of shape (n_training_rows,)
    responses : array of shape (n_responses, n_training_rows)
    weights : float32 array of shape (n_training_rows,), or None
        With mean 1.
    folds : int array of shape (n_training_rows,)

    Attributes
    ----------
    training_columns : list of float64 arrays of shape (n_training_rows,)
    """

    def __init__(
        self, labels: Array, responses: Array, weights: Array | None, folds: Array
    ) -> None:
        self._labels, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        # The last entry of a table is for a label that no training row has.
        ranks = np.argsort(np.argsort(-np.append(counts, 0), kind="stable")).astype(np.float64)
        self._tables, self.training_columns = [ranks], [ranks[codes]]
        cells = codes * N_FOLDS + folds

        def sum_by_label_and_fold(values: Array | None) -> Array:
            return np.bincount(cells, values, len(ranks) * N_FOLDS).reshape(-1, N_FOLDS)

        fold_weights = sum_by_label_and_fold(weights)
        total_weights = fold_weights.sum(axis=1) + _PRIOR_ROWS
        for response in responses:
            centered = response - np.average(response, weights=weights)
            fold_sums = sum_by_label_and_fold(apply_weights(centered, weights))
            sums = fold_sums.sum(axis=1)
            self._tables.append(sums / total_weights)
            means = (sums[:, None] - fold_sums) / (total_weights[:, None] - fold_weights)
            self.training_columns.append(means[codes, folds])

    def encode_labels(self, labels: Array) -> Sequence[Array]:
        """Return the columns of new rows."""
        codes = self._labels.searchsorted(labels)
        codes[self._labels.take(codes, mode="clip") != labels] = len(self._labels)
        return [table[codes] for table in self._tables]
