"""The fit of the models to the members of the selection."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate, build_term_matrix
from streamsel.gfsfs.model_encoder import ModelEncoder, Response
from streamsel.gfsfs.pairwise import PairwiseScorer
from streamsel.gfsfs.screening.residuals import build_residual_planes
from streamsel.gfsfs.tree_gains import compute_tree_dispersion, measure_member_gains
from streamsel.models.additive import fit_additive_model
from streamsel.models.ridge import apply_precision
from streamsel.stats.weights import apply_weights
from streamsel.typing import Array


class VarianceFactors(NamedTuple):
    """Divisors, of at least 1, that make a term's statistic robust to heteroscedasticity.

    They are variances of the residuals in the rows where the term varies, over those in all rows.
    With weights, they are variances of the weighted residuals.

    Attributes
    ----------
    regular : float
        From the squared residuals or, for classes, from the model's own variances.
    conservative : float
        The largest of all estimates. It understates a rare level, so it is only for a column whose
        marginal test is no evidence.
    """

    regular: float
    conservative: float


class ModelFit:
    """The additive model of `members` and, with `has_trees`, boosted trees on its residuals.

    It is a pure function of its arguments, so a checkpoint stores only those.

    Attributes
    ----------
    additive : AdditiveFit
    response : Response
        The working response, whose ridge regression on any terms approximates their model.
    products : array of shape (n_members, n_outputs)
        Of the members' terms with `response`.
    linearized_explained_deviance : float
        What the members explain of `response`.
    deviance, null_deviance : float
        Of the additive model, and of the constant model.
    effective_row_count : float
        See `Objective.count_effective_rows`.
    explained_fraction : float
        The fraction of the null deviance that the additive model and the trees remove.
    residual_tree_statistics, tree_statistics : dict of int to float
        The results of `measure_member_gains` as G statistics, by stream index.
    """

    def __init__(
        self,
        members: Sequence[EncodedCandidate],
        correlations: Array,
        encoder: ModelEncoder,
        *,
        has_trees: bool,
    ) -> None:
        self.members, self.encoder, self.has_trees = members, encoder, has_trees
        objective, terms = encoder.objective, build_term_matrix(members, encoder.n_rows)
        self.additive = fit_additive_model(terms, correlations, objective)
        response, self._joint_wald_statistic = self.additive.compute_working_response(objective)
        self.response = Response.from_vectors(response, encoder.term_weights)
        self.products = np.zeros((len(members), len(response)))
        for position, term in enumerate(terms.terms):
            self.products[position] = self.response.multiply_term(term)
        weights = apply_precision(self.additive.solution.precision, self.products)
        self.linearized_explained_deviance = float((weights * self.products).sum())
        self.deviance = float(objective.compute_deviances(self.additive.residuals).sum(dtype=float))
        self.null_deviance = encoder.null_deviance
        self._variance_factors: dict[int, VarianceFactors] = {}
        self.tree_statistics: dict[int, float] = {}
        self.residual_tree_statistics: dict[int, float] = {}
        self.effective_row_count = objective.count_effective_rows(self.additive.residuals)
        self.explained_fraction = 1 - self.deviance / max(self.null_deviance, 1e-300)
        dispersion = compute_tree_dispersion(self.additive, encoder)
        self._tree_weight_effect = dispersion / self.additive.residual_variance
        if has_trees and members:
            order = np.argsort(-self.additive.solution.compute_wald_statistics(), kind="stable")
            residual_gains, gains = measure_member_gains(
                members, self.additive, order.tolist(), encoder
            )
            indices = [member.index for member in members]
            self.tree_statistics = dict(zip(indices, (gains / dispersion).tolist(), strict=True))
            self.residual_tree_statistics = dict(
                zip(indices, (residual_gains / dispersion).tolist(), strict=True)
            )
            tree_deviance = gains.sum() * encoder.n_rows / len(encoder.classes)
            self.explained_fraction += tree_deviance / max(self.null_deviance, 1e-300)

    @cached_property
    def residual_planes(self) -> Array | None:
        """The bit planes with which screening tests columns against the residuals."""
        if not self.members:
            return None
        encoder, additive = self.encoder, self.additive
        return build_residual_planes(
            apply_weights(additive.residuals / encoder.objective.scales, encoder.objective.weights),
            additive.predictions - encoder.objective.intercepts,
            encoder.rows,
            encoder.discretizer.n_rows,
        )

    @cached_property
    def pairwise_scorer(self) -> PairwiseScorer:
        """Scores candidates by their CMI given each member."""
        return PairwiseScorer(self.members, self.encoder)

    def get_variance_factors(self, encoded: EncodedCandidate) -> VarianceFactors:
        """Return the factors of a term."""
        factors = self._variance_factors.get(encoded.index)
        if factors is None:
            term = build_term_matrix([encoded], self.encoder.n_rows)
            observed, *others = (
                term.sum_weighted_squares(row).item() for row in self._relative_variances
            )
            expected = others[0] if others else observed
            # Where a fitted term separates a few rows, their variances vanish with its Hessian.
            separation = 1 / max(others[-1], 1e-30) if others else 1.0
            factors = VarianceFactors(max(1.0, expected), max(1.0, observed, expected, separation))
            if len(self._variance_factors) > 2 * (len(self.members) + constants.RESERVOIR_SIZE):
                self._variance_factors.clear()
            self._variance_factors[encoded.index] = factors
        return factors

    def convert_to_bits(self, statistic: float, tree_statistic: float = 0.0) -> float:
        """Convert the Wald statistic of a term, and the gain of its splits, to CMI in bits."""
        objective, weight_effect = self.encoder.objective, self.additive.weight_effect
        n_rows = objective.n_rows / weight_effect
        n_tree_rows = len(self.encoder.classes) / self._tree_weight_effect
        excess = max(0.0, statistic - objective.degrees)
        if objective.is_regression:
            tree_fraction = min(tree_statistic / n_tree_rows, 0.99)
            nats = (math.log1p(excess / n_rows) - math.log1p(-tree_fraction)) / 2
        else:
            # A Wald statistic equals the change of deviance only if it is small. The correction is
            # linear in the statistic, and exact for the removal of all terms.
            if (joint := self._joint_wald_statistic) > 0:
                ratio = (self.null_deviance - self.deviance) / weight_effect / joint
                excess *= 1 + (ratio - 1) * min(1.0, excess / joint)
            nats = (excess / n_rows + tree_statistic / n_tree_rows) / 2
            nats = min(nats, self.null_deviance / (2 * objective.n_rows))
        return float(f"{nats / math.log(2):.4g}")

    @cached_property
    def _relative_variances(self) -> Array:
        """The observed variance of each row and, for classes, the expected one, with mean 1.

        With weights, the weighted curvature follows, because it differs from the expected variance.
        """
        objective, additive = self.encoder.objective, self.additive
        weights = objective.weights
        estimates = [np.square(apply_weights(additive.residuals, weights))]
        if not objective.is_regression:
            curvatures = objective.compute_derivatives(additive.predictions)[1]
            if weights is not None:
                curvatures *= weights
                estimates.append(curvatures * weights)
            estimates.append(curvatures)
        variances = np.stack(
            [(estimate / objective.scales**2).sum(axis=0) for estimate in estimates]
        )
        return np.asarray(variances / variances.mean(axis=1, keepdims=True).clip(1e-30))
