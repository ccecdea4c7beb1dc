"""A refit: the choice of the members and of the retained candidates from the whole reservoir."""

from collections.abc import Sequence

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.cause_scores import CauseScorer
from streamsel.gfsfs.conditional_test import ConditionalTest
from streamsel.gfsfs.elimination import eliminate_candidates
from streamsel.gfsfs.selection_model import SelectionModel
from streamsel.gfsfs.stepwise import ModelBuilder
from streamsel.gfsfs.tree_gains import probe_trees
from streamsel.options import Options


def refit_selection(
    model: SelectionModel,
    candidates: Sequence[EncodedCandidate],
    builder: ModelBuilder,
    options: Options,
    test: ConditionalTest,
    *,
    is_final: bool,
) -> tuple[SelectionModel, list[EncodedCandidate]]:
    """Select from `candidates`, which have no duplicates and include the members of `model`.

    Return the new model, and the candidates that remain in the reservoir.
    """
    encoder, has_trees = builder.encoder, False
    if options.model == "auto":
        statistics = dict(zip(model.members, model.statistics.astype(np.float32), strict=True))
        by_statistic = sorted(candidates, key=lambda encoded: -statistics.get(encoded, 0.0))
        has_trees = probe_trees(by_statistic, builder.tree_correlations, encoder)
    ranked = []
    if has_trees or is_final or encoder.has_few_rows:
        survivors, eliminated = eliminate_candidates(
            candidates,
            builder.tree_correlations,
            encoder,
            options.max_features,
            has_trees=has_trees,
            is_final=is_final,
        )
        ranked = [candidates[position] for position in survivors + eliminated]
        members = ranked[: len(survivors)]
        model = builder.fit_significant_members(
            members, builder.compute_correlations(members), has_trees, test
        )
    else:
        # Stepwise updates have already made the additive model's choice.
        model = builder.fit_significant_members(model.members, model.correlations, False, test)
    scores = CauseScorer(candidates, builder.tree_correlations).compute_scores()
    selected, size = set(model.members), constants.RESERVOIR_SIZE
    others = dict.fromkeys([e for e in ranked if e not in selected][: size - size // 4])
    for position in np.argsort(-scores, kind="stable").tolist():
        if len(others) < size and candidates[position] not in selected:
            others[candidates[position]] = None
    model = builder.fill_selection(model, others, test)
    return model, sorted(selected.union(others), key=lambda encoded: encoded.index)
