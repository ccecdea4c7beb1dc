"""Recursive elimination: the ranking of the reservoir at a refit."""

import math
from collections.abc import Sequence

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import CorrelationCache, EncodedCandidate
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.gfsfs.pairwise import compute_candidate_cmi, compute_pairwise_scores
from streamsel.gfsfs.tree_gains import measure_ranking_gains
from streamsel.models.additive import AdditiveFit, fit_additive_model
from streamsel.models.objective import Objective
from streamsel.models.terms import TermMatrix
from streamsel.stats.weights import apply_weights
from streamsel.typing import Array

_MIN_PAIRWISE_WEIGHT = 0.01  # Below this, the pairwise scores are not worth their cost.


def eliminate_candidates(
    candidates: Sequence[EncodedCandidate],
    cache: CorrelationCache,
    encoder: ModelEncoder,
    max_columns: int,
    *,
    has_trees: bool,
    is_final: bool,
) -> tuple[list[int], list[int]]:
    """Remove the lowest retention score until `max_columns` remain, and refit after each step.

    With only the additive model, one step removes all. Otherwise a step removes half of the
    unpinned columns or, in the final refit, `ELIMINATION_FRACTION` once they are fewer than four
    times the capacity for them. The models use only the tree rows, as `cache` must.

    Returns
    -------
    survivors : list of int
        Ascending positions in `candidates`. They include the pinned ones.
    eliminated : list of int
        The other positions, from the last that was eliminated to the first.
    """
    sizes = np.array([len(encoded.candidate.features) for encoded in candidates])
    is_pinned = np.array([encoded.candidate.pinned for encoded in candidates])
    positions, eliminated = np.arange(len(candidates)), list[int]()
    n_pinned, n_columns = int(is_pinned.sum()), int(sizes.sum())
    capacity = max_columns - n_pinned
    cmi = _compute_weighted_cmi(candidates, encoder) if n_columns > max_columns else None
    while n_columns > max_columns:
        active = [candidates[position] for position in positions.tolist()]
        terms = cache.build_terms(active)
        fit = fit_additive_model(terms, cache.compute_correlations(active), encoder.tree_objective)
        solution, n_unpinned = fit.solution, n_columns - n_pinned
        wald_weights = _compute_wald_weights(terms, fit, encoder.tree_objective)
        offsets, is_protected = np.zeros(len(active)), is_pinned[positions]
        if has_trees:
            offsets = measure_ranking_gains(active, fit, encoder) / fit.dispersion
            if n_unpinned > 2 * capacity and not encoder.has_few_rows:
                # Among its many proxies, a cause has neither a large gain nor a large statistic.
                is_protected = solution.find_survivors(is_protected, n_pinned + (capacity + 1) // 2)
        offsets[is_protected] = np.inf
        fraction = constants.ELIMINATION_FRACTION if is_final and n_unpinned < 4 * capacity else 0.5
        fraction = fraction if has_trees or cmi is not None else 1.0
        step_columns = max(max_columns, int(n_columns - fraction * n_unpinned))
        while n_columns > step_columns:
            scores = wald_weights * solution.compute_wald_statistics() + offsets
            if cmi is not None:
                scores += compute_pairwise_scores(cmi[positions][:, positions])
            # Among equal scores, the latest candidate is removed.
            worst = len(scores) - 1 - int((scores / sizes[positions])[::-1].argmin())
            eliminated.append(positions.item(worst))
            n_columns -= sizes.item(eliminated[-1])
            solution, is_remaining = solution.remove_term(worst), positions != eliminated[-1]
            positions, offsets = positions[is_remaining], offsets[is_remaining]
            wald_weights = wald_weights[is_remaining]
    return positions.tolist(), eliminated[::-1]


def _compute_weighted_cmi(
    candidates: Sequence[EncodedCandidate], encoder: ModelEncoder
) -> Array | None:
    """Return the pairwise CMI as weighted G statistics, or None unless there are few rows."""
    n_rows = encoder.kish_row_count
    weight = (constants.SMALL_SAMPLE_ROWS / n_rows) ** 4
    if weight < _MIN_PAIRWISE_WEIGHT:
        return None
    return compute_candidate_cmi(candidates, encoder) * (weight * math.log(4) * n_rows)


def _compute_wald_weights(terms: TermMatrix, fit: AdditiveFit, objective: Objective) -> Array:
    """Return the factors of the Wald statistics in the retention scores.

    For a term whose rows the model separates, the mean curvature overstates the likelihood ratio
    and the term's own curvature understates it, so their geometric mean is used.
    """
    weights = np.full(len(terms), constants.ADDITIVE_WEIGHT / fit.dispersion)
    if objective.is_regression:
        return weights
    curvatures = objective.compute_derivatives(fit.predictions)[1].sum(axis=0)
    curvatures = apply_weights(curvatures, objective.weights)
    relative_curvatures = terms.sum_weighted_squares(curvatures) / max(curvatures.mean(), 1e-30)
    return np.asarray(weights * np.sqrt(relative_curvatures.clip(max=1)))
