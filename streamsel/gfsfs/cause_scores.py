"""Scores that tell a cause from its noisy proxies, given many of them.

Beside those, a cause adds no more than another proxy would, but they explain most of its variance.
With f the fraction that they do not explain, the score is f / (f + 0.03) ** 2. It falls again
towards f = 0, an exact linear combination. Only the tree rows are used.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import CorrelationCache, EncodedCandidate
from streamsel.models.additive import invert_hessian
from streamsel.models.ridge import RidgeSolution
from streamsel.typing import Array

_BEST_UNEXPLAINED_FRACTION = 0.03
_NO_PRODUCTS = np.zeros(0)


class CauseScorer:
    """Scores terms given `candidates`. `cache` is for the tree rows.

    Attributes
    ----------
    indices : list of int
        The stream indices of the candidates.
    """

    def __init__(self, candidates: Sequence[EncodedCandidate], cache: CorrelationCache) -> None:
        self.indices = [encoded.index for encoded in candidates]
        self._terms = cache.build_terms(candidates)
        self._penalty = constants.RIDGE_PENALTY / self._terms.n_rows
        precision = invert_hessian(cache.compute_correlations(candidates), 1.0, self._penalty)
        self._solution = RidgeSolution(precision, np.zeros((len(candidates), 0)))

    def compute_scores(self) -> Array:
        """Return the score of each of the candidates given the others."""
        return np.asarray(_convert_to_scores(1 / self._solution.precision.diagonal()))

    def score_candidate(self, encoded: EncodedCandidate) -> float:
        """Return the score of another candidate."""
        correlations = self._terms.correlate_term(encoded.column.tree_term)
        extension = self._solution.evaluate_term(correlations, 1 + self._penalty, _NO_PRODUCTS)
        return float(_convert_to_scores(extension.variance))


def _convert_to_scores(unexplained_fractions: Any) -> Any:
    # Rounded, so that rounding errors in the inverse decide nothing.
    return np.float32(
        unexplained_fractions / (unexplained_fractions + _BEST_UNEXPLAINED_FRACTION) ** 2
    )
