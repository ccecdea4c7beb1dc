"""Stepwise selection: adding and removing members until all of them pass the conditional test."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamsel.gfsfs.candidates import CorrelationCache, EncodedCandidate
from streamsel.gfsfs.conditional_test import ConditionalTest
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.gfsfs.model_fit import ModelFit
from streamsel.gfsfs.selection_model import Evaluation, SelectionModel
from streamsel.models.ridge import MIN_LAPACK_SIZE
from streamsel.typing import Array


class ModelBuilder:
    """Creates models of at most `max_features` columns. Its only state is cached correlations.

    Attributes
    ----------
    encoder : ModelEncoder
    tree_correlations : CorrelationCache
        For terms in the tree rows.
    """

    def __init__(self, encoder: ModelEncoder, max_features: int) -> None:
        self.encoder, self._max_features = encoder, max_features
        self._correlations = self.tree_correlations = CorrelationCache(
            encoder, uses_tree_rows=False
        )
        if encoder.tree_rows is not None:
            self.tree_correlations = CorrelationCache(encoder, uses_tree_rows=True)

    def compute_correlations(self, candidates: Sequence[EncodedCandidate]) -> Array:
        """Return the correlation matrix of the terms of `candidates`."""
        return self._correlations.compute_correlations(candidates)

    def fit_members(
        self, members: Sequence[EncodedCandidate], correlations: Array, has_trees: bool
    ) -> SelectionModel:
        """Fit a model to exactly `members`."""
        fit = ModelFit(members, correlations, self.encoder, has_trees=has_trees)
        return SelectionModel.from_members(fit, members, correlations)

    def fit_significant_members(
        self,
        members: Sequence[EncodedCandidate],
        correlations: Array,
        has_trees: bool,
        test: ConditionalTest,
    ) -> SelectionModel:
        """Alternately fit a model and remove members, until none is removed."""
        while True:
            fitted = self.fit_members(members, correlations, has_trees)
            model = self.remove_members(fitted, test)
            if model is None or model is fitted:
                return fitted
            members, correlations = model.members, model.correlations

    def refresh_model(self, model: SelectionModel, test: ConditionalTest) -> SelectionModel:
        """Fit `model` to its current members, and remove those that then add nothing."""
        has_trees = model.fit.has_trees
        return self.fit_significant_members(model.members, model.correlations, has_trees, test)

    def remove_members(
        self,
        model: SelectionModel,
        test: ConditionalTest,
        new_member: EncodedCandidate | None = None,
    ) -> SelectionModel | None:
        """Remove members, weakest first, while `max_features` is exceeded or one adds nothing.

        Return None if `new_member` would be removed.
        """
        while True:
            members = model.members
            if model.n_columns > self._max_features:
                positions = [p for p, member in enumerate(members) if not member.candidate.pinned]
            elif not (positions := test.find_failing_members(model)):
                return model
            # Rounded, so that the rounding errors of a restored model decide nothing.
            statistics = (model.statistics + model.tree_statistics).astype(np.float32).tolist()
            _, negated_position = min(
                (statistics[position] / len(members[position].candidate.features), -position)
                for position in positions
            )
            if members[-negated_position] is new_member:
                return None
            model = model.remove_member(-negated_position)

    def add_candidate(
        self,
        model: SelectionModel,
        encoded: EncodedCandidate,
        evaluation: Evaluation,
        test: ConditionalTest,
    ) -> SelectionModel:
        """Add a candidate that `test` accepts, unless it would be the member to be removed."""
        # One that is merely not shown to be redundant evicts a member only in a refit.
        is_full = model.n_columns >= self._max_features
        is_significant = evaluation.statistic >= test.compute_threshold(model, encoded)
        if is_full and not is_significant:
            return model
        extended = model.add_member(encoded, evaluation)
        # It rarely makes a member fail, and testing them all is quadratic, so a refit does that.
        is_large = MIN_LAPACK_SIZE <= extended.n_columns <= self._max_features
        if is_large and not is_significant:
            return extended
        return self.remove_members(extended, test, encoded) or model

    def replace_pair(
        self,
        model: SelectionModel,
        encoded: EncodedCandidate,
        evaluation: Evaluation,
        test: ConditionalTest,
    ) -> SelectionModel:
        """Replace the most correlated member by a column, if it is a pair that adds nothing."""
        position = int(np.abs(evaluation.correlations).argmax())
        pair = model.members[position]
        if len(pair.candidate.features) <= len(encoded.candidate.features):
            return model
        extended, threshold = (
            model.add_member(encoded, evaluation),
            test.compute_threshold(model, pair),
        )
        is_replaced = extended.statistics[position] < threshold <= model.statistics[position]
        return extended.remove_member(position) if is_replaced else model

    def fill_selection(
        self, model: SelectionModel, candidates: Iterable[EncodedCandidate], test: ConditionalTest
    ) -> SelectionModel:
        """Add each accepted candidate below the cap, or if it is significant and evicts a member.

        After a ranking by trees, it replaces only a member that adds nothing beside it.
        """
        initial_model = model
        for encoded in candidates:
            known = self._correlations.get_correlations(encoded, model.members)
            evaluation = model.evaluate_candidate(encoded, known)
            if test.accepts_candidate(model, encoded, evaluation):
                extended = model.add_member(encoded, evaluation)
                if extended.n_columns <= self._max_features or (
                    evaluation.statistic >= test.compute_threshold(model, encoded)
                    and (not model.fit.has_trees or test.find_failing_members(extended))
                ):
                    model = self.remove_members(extended, test, encoded) or model
        return model if model is initial_model else self.refresh_model(model, test)
