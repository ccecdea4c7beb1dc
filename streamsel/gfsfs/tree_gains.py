"""What boosted trees gain from each candidate, beside the additive model."""

from collections.abc import Sequence

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import CorrelationCache, EncodedCandidate
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.models.additive import AdditiveFit, fit_additive_model
from streamsel.models.boosting import BinnedMatrix, Booster
from streamsel.models.objective import Objective
from streamsel.typing import Array

_ROUNDS_PER_CHECK = 4


def measure_ranking_gains(
    candidates: Sequence[EncodedCandidate], fit: AdditiveFit, encoder: ModelEncoder
) -> Array:
    """Return the discounted gain of each candidate's splits. `fit` is of the tree rows."""
    booster = _create_booster(encoder, _shrink_predictions(fit, encoder.tree_objective))
    gains = booster.add_trees(_build_matrix(candidates), constants.BOOSTING_ROUNDS)
    return np.asarray(gains.discounted.clip(0))


def measure_member_gains(
    members: Sequence[EncodedCandidate],
    fit: AdditiveFit,
    root_positions: Sequence[int],
    encoder: ModelEncoder,
) -> tuple[Array, Array]:
    """Return two out-of-bag gains of each member's splits, or 0 where they are negative.

    The first is on the residuals of the additive model. If the trees gain there, that model cannot
    show a column to be redundant, and the second is of trees that are grown as for ranking. With
    pinned members it equals the first: the others would get credit for what those can express.
    """
    offset, max_rounds = encoder.take_tree_rows(fit.predictions), constants.BOOSTING_ROUNDS
    gains = residual_gains = _measure_gains(members, offset, root_positions, encoder, max_rounds)
    has_pinned = any(member.candidate.pinned for member in members)
    min_gain = constants.MIN_TREE_STATISTIC * compute_tree_dispersion(fit, encoder)
    if gains.sum() > min_gain and not has_pinned:
        offset = encoder.take_tree_rows(_shrink_predictions(fit, encoder.objective))
        gains = _measure_gains(members, offset, root_positions, encoder, max_rounds)
    return residual_gains.clip(0), gains.clip(0)


def compute_tree_dispersion(fit: AdditiveFit, encoder: ModelEncoder) -> float:
    """Return the divisor that converts the gains of `measure_member_gains` to G statistics."""
    if encoder.tree_rows is None or encoder.objective.weights is None:
        return fit.dispersion
    residuals = encoder.take_tree_rows(fit.residuals)
    return fit.residual_variance * encoder.tree_objective.compute_weight_effect(residuals)


def probe_trees(
    candidates: Sequence[EncodedCandidate], cache: CorrelationCache, encoder: ModelEncoder
) -> bool:
    """Return whether a few trees gain on the residuals of the additive model of `candidates`.

    `candidates` are ordered by importance, and `cache` is for the tree rows. With few effective
    rows per candidate, those residuals are overfitted and the probe has no power: it returns True.
    """
    objective = encoder.tree_objective
    min_rows = constants.MIN_PROBE_ROWS_PER_TERM * len(candidates)
    if objective.kish_row_count < min_rows * objective.degrees:
        return True
    fit = fit_additive_model(
        cache.build_terms(candidates), cache.compute_correlations(candidates), objective
    )
    if objective.count_effective_rows(fit.residuals) < min_rows * objective.degrees:
        return True
    roots = range(min(len(candidates), _ROUNDS_PER_CHECK))
    gains = _measure_gains(candidates, fit.predictions, roots, encoder, 2 * _ROUNDS_PER_CHECK)
    return bool(max(gains.sum(), gains.max()) > constants.MIN_TREE_STATISTIC * fit.dispersion)


def _measure_gains(
    candidates: Sequence[EncodedCandidate],
    offset: Array,
    root_positions: Sequence[int],
    encoder: ModelEncoder,
    max_rounds: int,
) -> Array:
    """Boost the pinned candidates alone, and then all while the trees gain out of bag."""
    if pinned := [encoded for encoded in candidates if encoded.candidate.pinned]:
        booster = _create_booster(encoder, offset)
        booster.add_trees(_build_matrix(pinned), constants.BOOSTING_ROUNDS)
        offset = booster.predictions
    booster, matrix = _create_booster(encoder, offset), _build_matrix(candidates)
    total = np.zeros(len(candidates))
    for _ in range(0, max_rounds, _ROUNDS_PER_CHECK):
        gains = booster.add_trees(matrix, _ROUNDS_PER_CHECK, root_positions).out_of_bag
        total += gains
        if gains.sum() <= 0:
            break
    return total


def _shrink_predictions(fit: AdditiveFit, objective: Objective) -> Array:
    """Return part of the additive prediction.

    The remaining main effects lead greedy splits to interactions. With few effective rows per
    coefficient the additive model overfits, so the part is smaller.
    """
    n_rows = objective.count_effective_rows(fit.residuals)
    weight = constants.OFFSET_WEIGHT * n_rows / (n_rows + fit.solution.weights.size)
    return np.asarray(objective.intercepts + weight * (fit.predictions - objective.intercepts))


def _create_booster(encoder: ModelEncoder, offset: Array) -> Booster:
    return Booster(encoder.tree_objective, offset, groups=encoder.tree_groups)


def _build_matrix(candidates: Sequence[EncodedCandidate]) -> BinnedMatrix:
    return BinnedMatrix.from_columns([encoded.column.levels for encoded in candidates])
