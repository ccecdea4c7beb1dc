"""The model of the selection: stepwise updates of the linearization of a `ModelFit`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamsel.gfsfs.candidates import EncodedCandidate, build_term_matrix, count_columns
from streamsel.gfsfs.model_fit import ModelFit
from streamsel.models.additive import invert_hessian
from streamsel.models.ridge import (
    MIN_LAPACK_SIZE,
    Extension,
    RidgeSolution,
    apply_precision,
)
from streamsel.models.terms import TermMatrix
from streamsel.typing import Array


class Evaluation(NamedTuple):
    """A candidate given the members: its score statistic, and what is needed to add it."""

    statistic: float
    correlations: Array
    products: Array
    extension: Extension


@dataclass(frozen=True, eq=False)
class SelectionModel:
    """The ridge regression of `fit.response` on `members`. Updates return a new model.

    Attributes
    ----------
    correlations : array of shape (n_members, n_members)
    products : array of shape (n_members, n_outputs)
        Of the members' terms with the response.
    """

    fit: ModelFit
    members: tuple[EncodedCandidate, ...]
    terms: TermMatrix
    correlations: Array
    products: Array
    precision: Array

    @classmethod
    def from_members(
        cls, fit: ModelFit, members: Sequence[EncodedCandidate], correlations: Array
    ) -> SelectionModel:
        """Create the model of `members`, which may differ from those of `fit`."""
        terms = build_term_matrix(members, fit.encoder.n_rows)
        if members is fit.members:
            precision = fit.additive.solution.precision
            return cls(fit, tuple(members), terms, correlations, fit.products, precision)
        products = np.zeros((len(members), len(fit.response.norms)))
        for position, term in enumerate(terms.terms):
            products[position] = fit.response.multiply_term(term)
        return cls(fit, tuple(members), terms, correlations, products, _invert(fit, correlations))

    @cached_property
    def solution(self) -> RidgeSolution:
        """The precision and the weights."""
        return RidgeSolution(self.precision, apply_precision(self.precision, self.products))

    @cached_property
    def statistics(self) -> Array:
        """The Wald statistic of each member, given the others."""
        return np.asarray(self.solution.compute_wald_statistics() / self.fit.additive.dispersion)

    @cached_property
    def tree_statistics(self) -> Array:
        """The gain of each member's splits. It is 0 for one that was added since the fit."""
        return np.array([self.fit.tree_statistics.get(m.index, 0.0) for m in self.members])

    @cached_property
    def n_columns(self) -> int:
        """The number of columns, in which a pair counts twice."""
        return count_columns(self.members)

    @cached_property
    def n_pinned(self) -> int:
        """The number of pinned members."""
        return sum(member.candidate.pinned for member in self.members)

    @cached_property
    def duplicate_keys(self) -> set[tuple[bytes, float]]:
        """The `duplicate_key` of each member."""
        return {member.duplicate_key for member in self.members}

    @cached_property
    def marginal_products(self) -> Array:
        """The `marginal_products` of the members, of shape (n_members, n_outputs)."""
        products = [member.column.marginal_products for member in self.members]
        return np.array(products).reshape(self.products.shape)

    def compute_explained_deviance(self) -> float:
        """Return the deviance that the members remove from the linearized loss."""
        return float((self.solution.weights * self.products).sum())

    def compute_conditional_bits(self, position: int) -> float:
        """Return the CMI of a member with the target, given all other members."""
        member = self.members[position]
        statistic = self.statistics.item(position) - member.column.n_fitted_scores
        return self.fit.convert_to_bits(
            statistic, self.fit.residual_tree_statistics.get(member.index, 0.0)
        )

    def evaluate_candidate(
        self,
        encoded: EncodedCandidate,
        correlations: Array | None = None,
    ) -> Evaluation:
        """Return the score test of a candidate given all members, with any known `correlations`."""
        additive, term = self.fit.additive, encoded.column.term
        if correlations is None:
            correlations = self.terms.correlate_term(term)
        products = self.fit.response.multiply_term(term)
        diagonal = additive.curvature * (term.norm < math.inf) + additive.penalty
        extension = self.solution.evaluate_term(
            additive.curvature * correlations, diagonal, products
        )
        statistic = extension.loss_reduction / additive.dispersion
        return Evaluation(statistic, correlations, products, extension)

    def add_member(self, encoded: EncodedCandidate, evaluation: Evaluation) -> SelectionModel:
        """Return the model with one more member."""
        size = len(self.members)
        correlations = np.empty((size + 1, size + 1))
        correlations[:size, :size] = self.correlations
        correlations[size, :size] = correlations[:size, size] = evaluation.correlations
        correlations[size, size] = encoded.column.term.norm < math.inf
        return SelectionModel(
            self.fit,
            (*self.members, encoded),
            self.terms.append_term(encoded.column.term),
            correlations,
            np.concatenate([self.products, evaluation.products[None]]),
            self.solution.add_term(evaluation.extension).precision,
        )

    def remove_member(self, position: int) -> SelectionModel:
        """Return the model without one member."""
        remaining = [*range(position), *range(position + 1, len(self.members))]
        correlations = self.correlations.take(remaining, 0).take(remaining, 1)
        # A new inverse is bit for bit that of a restored model. An update differs by rounding.
        if len(remaining) < MIN_LAPACK_SIZE:
            precision = _invert(self.fit, correlations)
        else:
            precision = self.solution.remove_term(position).precision
        return SelectionModel(
            self.fit,
            self.members[:position] + self.members[position + 1 :],
            self.terms.take_terms(remaining),
            correlations,
            self.products.take(remaining, 0),
            precision,
        )


def _invert(fit: ModelFit, correlations: Array) -> Array:
    additive = fit.additive
    return invert_hessian(correlations, additive.curvature, additive.penalty)
