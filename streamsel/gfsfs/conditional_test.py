"""The test of whether a candidate or a member adds to the rest of the selection."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.conditional_correction import get_correction
from streamsel.gfsfs.multiple_testing import N_P_VALUE_BINS, get_p_value_bin
from streamsel.gfsfs.selection_model import Evaluation, SelectionModel
from streamsel.jit import jit_kernel
from streamsel.stats.chi_square import compute_chi2_isf
from streamsel.typing import Array

_ROUNDING_STATISTIC = 1e-3  # Below this, a member explains a column exactly, as the target would.


class ConditionalTest(NamedTuple):
    """The test at one position of the stream.

    Attributes
    ----------
    alpha : float
    n_tests : int
        The number of columns that have been screened.
    fdr_bin, bonferroni_bin : int
        The thresholds of the marginal tests.
    """

    alpha: float
    n_tests: int
    fdr_bin: int
    bonferroni_bin: int

    def is_relevant(self, encoded: EncodedCandidate) -> bool:
        """Return whether the marginal test of a candidate passes the FDR threshold."""
        return _get_p_value_bin(encoded.candidate.p_value, self.alpha) >= self.fdr_bin

    def allows_selection(self, model: SelectionModel) -> bool:
        """Return whether a column is pinned, or a marginal test has rejected the global null."""
        return self.fdr_bin < N_P_VALUE_BINS or model.n_pinned > 0

    def accepts_candidate(
        self, model: SelectionModel, encoded: EncodedCandidate, evaluation: Evaluation
    ) -> bool:
        """Return whether a candidate adds to `model`, which made the `evaluation`."""
        is_accepted = self._accepts_column(
            model,
            encoded,
            evaluation.correlations,
            evaluation.statistic,
            0.0,
            len(model.members) + 1,
        )
        return is_accepted and encoded.duplicate_key not in model.duplicate_keys

    def find_failing_members(self, model: SelectionModel) -> list[int]:
        """Return the positions of the unpinned members that add nothing to the others."""
        fit, members = model.fit, model.members
        statistics, tree_statistics = model.statistics.tolist(), model.tree_statistics.tolist()
        # A member that exceeds the highest threshold needs no further test, which saves time.
        degrees = fit.encoder.objective.degrees + max(
            (m.column.n_fitted_scores for m in members), default=0
        )
        max_threshold = _get_critical_value(self._compute_level(model, 0), degrees)
        return [
            position
            for position, member in enumerate(members)
            if not member.candidate.pinned
            and (
                statistics[position] < max_threshold * fit.get_variance_factors(member).conservative
                or get_correction(member, fit)
            )
            and not self._accepts_column(
                model,
                member,
                model.correlations[position],
                statistics[position],
                tree_statistics[position],
                len(members),
            )
        ]

    def compute_threshold(
        self, model: SelectionModel, encoded: EncodedCandidate, n_members: int | None = None
    ) -> float:
        """Return the critical value for a column as one of `n_members`, by default one more."""
        return _get_critical_value(*self._get_level_and_degrees(model, encoded, n_members))

    def _get_level_and_degrees(
        self, model: SelectionModel, encoded: EncodedCandidate, n_members: int | None
    ) -> tuple[float, int]:
        if not self._passes_bonferroni(encoded):
            n_members = 0  # It may be pure noise, which a selection has with probability alpha.
        n_members = len(model.members) + 1 if n_members is None else n_members
        degrees = model.fit.encoder.objective.degrees + encoded.column.n_fitted_scores
        return self._compute_level(model, n_members), degrees

    def _passes_bonferroni(self, encoded: EncodedCandidate) -> bool:
        return _get_p_value_bin(encoded.candidate.p_value, self.alpha) >= self.bonferroni_bin

    def _compute_level(self, model: SelectionModel, n_members: int) -> float:
        """Return the Benjamini-Hochberg p-value cutoff for the last of `n_members` discoveries."""
        if not self.allows_selection(model):
            return 0.0
        tests_per_discovery = max(1.0, self.n_tests / max(1, n_members - model.n_pinned))
        # Rounded down to a power of 2 ** (1 / 4), like the thresholds of the marginal tests.
        return float(self.alpha * 2 ** (-math.ceil(4 * math.log2(tests_per_discovery)) / 4))

    def _accepts_column(
        self,
        model: SelectionModel,
        encoded: EncodedCandidate,
        correlations: Array,
        statistic: float,
        tree_statistic: float,
        n_members: int,
    ) -> bool:
        """Return whether a column is significant, or is relevant and not shown to be redundant."""
        fit, column = model.fit, encoded.column
        threshold = self.compute_threshold(model, encoded, n_members) - tree_statistic
        is_significant = threshold <= 0
        if 0 < threshold <= statistic:
            marginal_g = (
                math.log(4) * fit.encoder.discretizer.kish_row_count * encoded.candidate.bits
            )
            factors = fit.get_variance_factors(encoded)
            factor = factors.regular if marginal_g >= threshold else factors.conservative
            is_significant = statistic >= threshold * factor
        if is_significant:
            correction = get_correction(encoded, fit)
            level, degrees = self._get_level_and_degrees(model, encoded, n_members)
            if (
                not correction
                or correction.compute_p_value(statistic + tree_statistic, degrees) <= level
            ):
                return True
        # Beside pinned columns, a marginal test says nothing about what a column adds.
        if model.n_pinned or not self.is_relevant(encoded):
            return False
        statistic = max(0.0, statistic - column.n_fitted_scores) + tree_statistic
        if (
            not self._passes_bonferroni(encoded)
            and encoded.candidate.bits * math.log(2) < constants.NEGLIGIBLE_NATS
        ):
            return False
        if (
            fit.encoder.rows is not None
            and self._passes_bonferroni(encoded)
            and math.log(4) * fit.encoder.kish_row_count * encoded.candidate.bits < 2 * threshold
        ):
            return True  # Only all rows show its effect, and the model has a sample of them.
        # The standard deviation of a chi-square statistic grows with the root of its degrees.
        degrees = fit.encoder.objective.degrees
        if statistic < _compute_equivalence_bound(fit.effective_row_count / degrees**0.5):
            return False
        if fit.encoder.has_few_rows:
            return True
        # The whole model lacks the power, but one member may explain the column, as its cause does.
        products = column.marginal_products
        pairwise_statistic = _compute_min_pairwise_statistic(
            products, correlations, model.marginal_products, threshold
        )
        bound = _compute_equivalence_bound(constants.PAIRWISE_POWER_RATIO * fit.effective_row_count)
        cutoff = min(threshold, max(1.0, bound), float(np.square(products).sum()) / 2)
        return pairwise_statistic >= cutoff or (
            pairwise_statistic > _ROUNDING_STATISTIC and statistic >= max(cutoff, 3 * degrees)
        )


def _compute_equivalence_bound(n_rows: float) -> float:
    """Return the statistic below which a column adds less than `NEGLIGIBLE_NATS`.

    The root of a statistic has a standard error of 1, and the bound is two of them below its mean.
    """
    return max(0.0, math.sqrt(2 * n_rows * constants.NEGLIGIBLE_NATS) - 2) ** 2


@jit_kernel
def _compute_min_pairwise_statistic(
    products: Array, correlations: Array, member_products: Array, margin: float
) -> float:
    """Return a term's least score statistic given one member that is stronger by `margin`."""
    minimum = np.inf
    for member, correlation in enumerate(correlations):
        statistic = marginal_statistic = member_statistic = 0.0
        for output, product in enumerate(products):
            statistic += (product - correlation * member_products[member, output]) ** 2
            marginal_statistic += product**2
            member_statistic += member_products[member, output] ** 2
        if member_statistic > marginal_statistic + margin:
            minimum = min(minimum, statistic / max(1 - correlation**2, 1e-6))
    return minimum


@lru_cache(maxsize=4096)
def _get_critical_value(p_value: float, degrees: int) -> float:
    """Return the chi-square statistic with this p-value. It is infinite for 0."""
    return compute_chi2_isf(p_value, float(degrees)) if p_value else math.inf


_get_p_value_bin = lru_cache(maxsize=4096)(get_p_value_bin)
