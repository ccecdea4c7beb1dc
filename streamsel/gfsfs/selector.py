"""The state of the sequential half of GFSFS: the model of the selection, and the reservoir."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate, remove_duplicates
from streamsel.gfsfs.cause_scores import CauseScorer
from streamsel.gfsfs.conditional_test import ConditionalTest
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.gfsfs.refit import refit_selection
from streamsel.gfsfs.reservoir import QueueScores, Reservoir, get_queue_size
from streamsel.gfsfs.selection_model import Evaluation, SelectionModel
from streamsel.gfsfs.state import SelectorState
from streamsel.gfsfs.stepwise import ModelBuilder
from streamsel.options import Options


class Selector:
    """Owns the model of the selection and the reservoir. It knows nothing of groups or events.

    Attributes
    ----------
    model : SelectionModel
        Its members are the selection, including any from groups that are still open.
    reservoir : Reservoir
        It stays empty with `whole_groups`, where it would have to hold whole groups.
    """

    def __init__(self, encoder: ModelEncoder, options: Options) -> None:
        self._encoder, self._options = encoder, options
        self._builder = ModelBuilder(encoder, options.max_features)
        self.model = self._builder.fit_members([], np.zeros((0, 0)), has_trees=False)
        self.reservoir = Reservoir()
        self._cause_scorer = CauseScorer((), self._builder.tree_correlations)

    def get_state(self) -> tuple[SelectorState, set[EncodedCandidate]]:
        """Return the state, and the candidates that it refers to."""
        model = self.model
        candidates = {*model.members, *model.fit.members, *self.reservoir}
        state = SelectorState(
            candidates=[e.candidate for e in sorted(candidates, key=lambda e: e.index)],
            members=[encoded.index for encoded in model.members],
            fitted_members=[encoded.index for encoded in model.fit.members],
            has_trees=model.fit.has_trees,
            retained=[encoded.index for encoded in self.reservoir.retained],
            queues=self.reservoir.get_queues(),
        )
        return state, candidates

    def load_state(self, state: SelectorState, candidates: Mapping[int, EncodedCandidate]) -> None:
        """Invert `get_state`. `candidates` is keyed by stream index."""
        builder = self._builder
        fitted, members, retained = (
            [candidates[index] for index in indices]
            for indices in (state.fitted_members, state.members, state.retained)
        )
        fit = builder.fit_members(fitted, builder.compute_correlations(fitted), state.has_trees).fit
        self.model = SelectionModel.from_members(
            fit, members, builder.compute_correlations(members)
        )
        self.reservoir = Reservoir(retained)
        self.reservoir.load_queues(state.queues, candidates)

    def choose_term(self, encoded: EncodedCandidate, test: ConditionalTest) -> EncodedCandidate:
        """Return the linear variant of a new candidate if that is significant and adds more.

        Level scores follow a column's marginal effect, which confounding can make very different
        from its effect given the members.
        """
        if (linear := encoded.create_linear_variant()) is None:
            return encoded
        statistic = self.model.evaluate_candidate(linear).statistic
        if statistic < test.compute_threshold(self.model, linear):
            return encoded
        return linear if statistic > self.model.evaluate_candidate(encoded).statistic else encoded

    def evaluate_candidate(
        self, encoded: EncodedCandidate, z_score: float, test: ConditionalTest
    ) -> tuple[Evaluation, bool]:
        """Add a candidate to the model if it improves the selection, and offer it to the reservoir.

        Return its evaluation given the previous members, and whether it passed the test.
        """
        model, evaluation = self.model, self.model.evaluate_candidate(encoded)
        cause_score = 0.0
        if test.is_relevant(encoded) and not self._options.whole_groups:
            cause_score = self._compute_cause_score(encoded)
        if is_accepted := test.accepts_candidate(model, encoded, evaluation):
            self.model = self._builder.add_candidate(model, encoded, evaluation, test)
        elif model.n_columns > len(model.members):
            self.model = self._builder.replace_pair(model, encoded, evaluation, test)
            if self.model is not model:
                replaced = set(model.members).difference(self.model.members)
                self.reservoir.discard_candidates(replaced.__contains__)
        if not self._options.whole_groups:
            # Rounded, so that the rounding errors of a restored model decide nothing.
            scores = QueueScores(
                statistic=float(np.float32(evaluation.statistic)),
                cause_score=cause_score,
                z_score=z_score,
                bits=encoded.candidate.bits,
            )
            self.reservoir.offer_candidate(encoded, scores)
        return evaluation, is_accepted

    def pin_candidates(self, candidates: Sequence[EncodedCandidate], test: ConditionalTest) -> None:
        """Add pinned candidates, and remove the members that they make redundant."""
        builder, members = self._builder, remove_duplicates([*self.model.members, *candidates])
        self.model = builder.fit_significant_members(
            members, builder.compute_correlations(members), self.model.fit.has_trees, test
        )

    def discard_candidates(self, predicate: Callable[[EncodedCandidate], bool]) -> None:
        """Remove the candidates for which `predicate` is true from the model and the reservoir."""
        self.reservoir.discard_candidates(predicate)
        for position in reversed(range(len(self.model.members))):
            if predicate(self.model.members[position]):
                self.model = self.model.remove_member(position)

    def refresh_outdated_model(self, test: ConditionalTest) -> None:
        """Fit the model again if stepwise updates have made its residuals out of date."""
        model, fit = self.model, self.model.fit
        change = abs(model.compute_explained_deviance() - fit.linearized_explained_deviance)
        # The second term bounds the number of refreshes as the deviance approaches 0.
        fraction = constants.REFRESH_LOSS_FRACTION
        is_first_member = bool(model.members) and not fit.members
        if is_first_member or change > fraction * (fit.deviance + fraction * fit.null_deviance):
            self.model = self._builder.refresh_model(model, test)

    def review_selection(self, test: ConditionalTest) -> None:
        """Refit if that can improve on the stepwise updates. Otherwise apply the new thresholds.

        It can the first time, if many relevant candidates are queued, or if only the residual test
        shows a queued candidate to matter.
        """
        model, reservoir = self.model, self.reservoir
        queued = reservoir.get_queued_candidates().difference(model.members)
        is_first = bool(queued) and not reservoir.retained
        has_hidden_effect = any(
            encoded in queued
            and not test.is_relevant(encoded)
            and max(0.0, z_score) ** 2 > test.compute_threshold(model, encoded)
            for encoded, z_score in reservoir.iter_z_scores()
        )
        if (
            is_first
            or has_hidden_effect
            or sum(map(test.is_relevant, queued)) > get_queue_size() // 2
        ):
            self.refit_model(test)
        elif test.find_failing_members(model):
            self.model = self._builder.refresh_model(model, test)

    def refit_model(
        self,
        test: ConditionalTest,
        other_candidates: Sequence[EncodedCandidate] = (),
        *,
        is_final: bool = False,
    ) -> None:
        """Select from the members, the reservoir and `other_candidates`, and empty the queues."""
        candidates = remove_duplicates([*self.model.members, *self.reservoir, *other_candidates])
        if candidates and test.allows_selection(self.model):
            self.model, retained = refit_selection(
                self.model, candidates, self._builder, self._options, test, is_final=is_final
            )
        else:
            candidates.sort(key=lambda encoded: (encoded.candidate.p_value, encoded.index))
            retained = candidates[: constants.RESERVOIR_SIZE]
            if self.model.members:
                self.model = self._builder.fit_members([], np.zeros((0, 0)), has_trees=False)
        self.reservoir = Reservoir(() if self._options.whole_groups else retained)

    def _compute_cause_score(self, encoded: EncodedCandidate) -> float:
        fit = self.model.fit
        if self._encoder.has_few_rows:
            return fit.pairwise_scorer.score_candidate(encoded)
        # Before the first refit, no candidate is retained, so the members are used.
        others = self.reservoir.retained or self.model.members
        if self._cause_scorer.indices != [other.index for other in others]:
            self._cause_scorer = CauseScorer(others, self._builder.tree_correlations)
        return self._cause_scorer.score_candidate(encoded)
