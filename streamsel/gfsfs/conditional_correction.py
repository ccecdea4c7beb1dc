"""The correction of one column's conditional test for dependent rows."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from streamsel.gfsfs.candidates import EncodedCandidate, build_term_matrix
from streamsel.gfsfs.model_fit import ModelFit
from streamsel.models.ridge import apply_precision
from streamsel.stats.dependence.robust_test import Correction
from streamsel.stats.dependence.serial import Autocorrelation, measure_autocorrelation
from streamsel.stats.dependence.ties import TieGroups
from streamsel.stats.row_structure import find_column_ties
from streamsel.typing import Array


class ConditionalCorrection(NamedTuple):
    """The design effects of a column given a fit, and the p-value of its test on differences."""

    correction: Correction
    difference_p_value: float

    def compute_p_value(self, statistic: float, degrees: int) -> float:
        """Return the p-value of a statistic that is chi-square if the rows are independent."""
        result = self.correction.correct_statistic(statistic, degrees)
        if result.kind != "serial":
            return result.p_value
        return 2 * min(result.p_value, max(self.difference_p_value, result.unordered_p_value))


class ColumnCorrector:
    """Holds what does not depend on the fit for one column, and caches its result for each fit."""

    def __init__(self, encoded: EncodedCandidate, fit: ModelFit) -> None:
        encoder, self._tester = fit.encoder, fit.encoder.tester
        self._ties: TieGroups | None = None
        self._autocorrelation: Autocorrelation | None = None
        if _may_be_dependent(encoded, encoder.discretizer.alpha):
            if len(encoded.values) == 1:
                self._ties = find_column_ties(encoded.values[0], encoder.source_rows, self._tester)
            scores = encoded.column.term.values.astype(np.float64)
            self._autocorrelation = self._tester.measure_column_autocorrelation(scores)
        self._is_independent = not (
            self._tester.has_known_dependence or self._ties or self._autocorrelation
        )
        self._results = WeakKeyDictionary[ModelFit, ConditionalCorrection | None]()

    def get_correction(
        self, encoded: EncodedCandidate, fit: ModelFit
    ) -> ConditionalCorrection | None:
        """Return the correction of the column given the other members of `fit`, if it needs one."""
        if self._is_independent:
            return None
        if fit not in self._results:
            self._results[fit] = self._estimate_correction(encoded, fit)
        return self._results[fit]

    def _estimate_correction(
        self, encoded: EncodedCandidate, fit: ModelFit
    ) -> ConditionalCorrection | None:
        term, additive, objective = encoded.column.term, fit.additive, fit.encoder.objective
        scores, residuals = (term.values - term.mean) / term.norm, additive.residuals
        indices = [member.index for member in fit.members]
        is_member = encoded.index in indices
        # Several outputs are projected on the direction of the column's effect.
        if is_member:
            effect = additive.curvature * additive.solution.weights[indices.index(encoded.index)]
        else:
            effect = (residuals * scores).sum(axis=1) / objective.scales[:, 0]
        size = float(np.square(effect).sum()) ** 0.5 or 1.0
        response = (residuals * (effect / size / objective.scales[:, 0])[:, None]).sum(axis=0)
        autocorrelations = []
        if self._autocorrelation:
            remainder = response if is_member else _remove_column(response, encoded, fit)
            n_parameters = len(indices) + (not is_member)
            if response_autocorrelation := measure_autocorrelation(
                remainder - remainder.mean(), n_parameters
            ):
                autocorrelations.append((self._autocorrelation, response_autocorrelation))
        correction = self._tester.estimate_correction(
            scores, response, self._ties, autocorrelations
        )
        if not correction:
            return None
        p_value = 1.0
        if correction.serial_bounds:
            partial_residuals = response + size * scores if is_member else response
            degrees = objective.degrees + encoded.column.n_fitted_scores
            p_value = self._tester.test_differences(scores, partial_residuals, degrees)
        return ConditionalCorrection(correction, p_value)


_correctors = WeakKeyDictionary[EncodedCandidate, ColumnCorrector]()


def get_correction(encoded: EncodedCandidate, fit: ModelFit) -> ConditionalCorrection | None:
    """Return the correction of a column given `fit`, or None if it shows no dependence.

    It is a pure function of its arguments, so a restored selector gets the same.
    """
    discretizer = fit.encoder.discretizer
    if not (
        discretizer.tester.has_known_dependence or _may_be_dependent(encoded, discretizer.alpha)
    ):
        return None
    if (corrector := _correctors.get(encoded)) is None:
        corrector = _correctors[encoded] = ColumnCorrector(encoded, fit)
    return corrector.get_correction(encoded, fit)


def _may_be_dependent(encoded: EncodedCandidate, alpha: float) -> bool:
    """Return False if screening has examined the column, and found no dependence."""
    candidate = encoded.candidate
    return bool(candidate.dependence) or candidate.p_value > alpha or len(candidate.features) > 1


def _remove_column(response: Array, encoded: EncodedCandidate, fit: ModelFit) -> Array:
    """Return the residuals of `response` on the part of a column that no member explains."""
    terms, term = build_term_matrix(fit.members, len(response)), encoded.column.term
    hessian_row = fit.additive.curvature * terms.correlate_term(term)
    coefficients = apply_precision(fit.additive.solution.precision, hessian_row[:, None])
    remainder = (term.values - term.mean) / term.norm - terms.combine_terms(coefficients)[0]
    slope = (remainder * response).sum() / max(np.square(remainder).sum(), 1e-300)
    return np.asarray(response - slope * remainder)
