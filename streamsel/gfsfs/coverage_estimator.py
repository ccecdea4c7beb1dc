"""Coverage: the fraction of the target's entropy that the selection explains.

The plug-in joint MI of a dozen random bits explains any target, so coverage is estimated from the
cross-validated log loss of the selection's model. That is a lower bound in expectation.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.models.cross_validation import FoldLimits, fit_fold_model, iter_fold_rows
from streamsel.models.objective import Objective
from streamsel.models.terms import TermMatrix
from streamsel.stats.measures import compute_entropy


class CoverageEstimator:
    """Estimates the coverage of some members on first use."""

    def __init__(self, members: Sequence[EncodedCandidate], encoder: ModelEncoder) -> None:
        self._columns, self._encoder = [member.column for member in members], encoder
        self._selection_bias = _compute_selection_bias(members, encoder.discretizer.kish_row_count)

    @cached_property
    def coverage(self) -> float:
        """The estimate, from 0 to 1."""
        *_, coverage = self._iter_upper_bounds()
        return coverage

    def is_at_least(self, min_coverage: float) -> bool:
        """Return whether `coverage` is at least `min_coverage`, from as few folds as possible."""
        for upper_bound in self._iter_upper_bounds():
            if upper_bound < min_coverage:
                return False
        self.coverage = upper_bound
        return True

    def _iter_upper_bounds(self) -> Iterator[float]:
        """Yield the coverage after each fold, with a loss of 0 for the remaining folds.

        A target of more than `MAX_LEVELS` classes is predicted as two digits, the second given the
        first, whose losses add up by the chain rule.
        """
        classes, weights = self._encoder.classes, self._encoder.tree_objective.weights
        entropy = compute_entropy(np.bincount(classes, weights))
        groups = self._encoder.tree_groups
        # A sample of very unequal groups can have a single one, which cannot be held out.
        if not self._columns or not entropy or (groups is not None and not groups.any()):
            yield 0.0
            return
        high_digits, low_digits = np.divmod(classes, constants.MAX_LEVELS)
        loss, limits = self._selection_bias, FoldLimits(3 * constants.BOOSTING_ROUNDS)
        for rows, n_training_rows in iter_fold_rows(classes, groups):
            encoded = [self._encoder.encode_fold(c, rows, n_training_rows) for c in self._columns]
            terms = TermMatrix([term for term, _ in encoded], len(rows))
            levels = [column_levels for _, column_levels in encoded]
            for digits in (low_digits[rows], high_digits[rows]):
                if digits.any():
                    objective = Objective.from_classes(
                        digits, int(digits.max()) + 1, None if weights is None else weights[rows]
                    )
                    model = fit_fold_model(terms, levels, objective, n_training_rows, limits)
                    loss += model.validation_deviance / (2 * math.log(2) * len(classes))
                    levels = [*levels, digits.astype(np.uint8)]
            yield float(f"{max(0.0, 1 - loss / entropy):.6f}")


def _compute_selection_bias(members: Sequence[EncodedCandidate], n_rows: float) -> float:
    """Return the bits per row by which selecting on the same rows lowers the held-out loss.

    The maximum of m null columns gains about b = log2(m) bits over all rows. A member with a gain
    of g bits over all rows contributes min(g, b**3 / g**2): all of a gain up to b, and little of a
    much larger one. A member's rows are divided by its design effect.
    """
    # The members are the best of at least the columns up to the last member.
    n_columns = 1 + max((member.candidate.features[-1].index for member in members), default=0)
    null_gain = math.log2(max(1.0, n_columns / max(1, len(members))))
    candidates = [member.candidate for member in members if not member.candidate.pinned]
    row_counts = n_rows / np.array([candidate.design_effect or 1.0 for candidate in candidates])
    gains = np.maximum(np.array([candidate.bits for candidate in candidates]) * row_counts, 1e-9)
    return float((np.minimum(gains, null_gain**3 / gains**2) / row_counts).sum())
