"""Mutual information of the joint levels of candidates, from contingency tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.stats.conditional import compute_joint_information, compute_pairwise_cmi
from streamsel.stats.measures import renumber_codes
from streamsel.typing import Array


def compute_candidate_cmi(candidates: Sequence[EncodedCandidate], encoder: ModelEncoder) -> Array:
    """Return the matrix with I(candidate i; y | candidate j) at [j, i], and the MI at [i, i]."""
    levels = np.stack([encoded.column.coarse_levels for encoded in candidates])
    return compute_pairwise_cmi(levels, encoder.classes, encoder.table_weights)


def compute_pairwise_scores(cmi: Array) -> Array:
    """Return a weighted geometric mean of each candidate's MI, mean CMI and minimum CMI.

    The mean, as in JMI, rewards strength. The minimum, over the candidates of larger MI, rewards
    diversity as in CMIM. It is often 0 by chance, so it is increased by a tenth of the MI.
    """
    bits = cmi.diagonal()
    is_stronger = bits[:, None] > bits
    min_cmi = np.where(is_stronger, cmi, bits).min(axis=0)
    return np.asarray(_combine_scores(bits, cmi.mean(axis=0), min_cmi))


class PairwiseScorer:
    """Gives the score of `compute_pairwise_scores` that a candidate would have among `members`."""

    def __init__(self, members: Sequence[EncodedCandidate], encoder: ModelEncoder) -> None:
        self._classes, self._weights = encoder.classes, encoder.table_weights
        # Given the constant in the first row, the CMI is the MI.
        constant = np.zeros(len(self._classes), np.uint8)
        self._levels = np.stack([constant, *(member.column.coarse_levels for member in members)])
        self._bits = self._compute_joint_bits(constant)

    def score_candidate(self, encoded: EncodedCandidate) -> float:
        """Return the score in bits."""
        cmi = self._compute_joint_bits(encoded.column.coarse_levels) - self._bits
        bits = cmi.item(0)
        return float(_combine_scores(bits, cmi.mean(), cmi[self._bits > bits].min(initial=bits)))

    def _compute_joint_bits(self, levels: Array) -> Array:
        return compute_joint_information(levels, self._levels, self._classes, self._weights)


def _combine_scores(bits: Any, mean_cmi: Any, min_cmi: Any) -> Any:
    bits, mean_cmi, min_cmi = np.maximum((bits, mean_cmi, min_cmi), 0)
    return (mean_cmi**2 * (min_cmi + bits / 10) ** 3 * bits**4) ** (1 / 9)


def compute_joint_bits(members: Sequence[EncodedCandidate], encoder: ModelEncoder) -> float:
    """Return the MI of the joint levels of the most informative `members`.

    They are combined by descending MI, while the table has `MIN_ROWS_PER_LEVEL` rows per cell.
    """
    members = sorted(members, key=lambda encoded: (-encoded.candidate.bits, encoded.index))
    n_classes = len(encoder.discretizer.encoded_target)
    max_levels = encoder.tree_objective.kish_row_count // (constants.MIN_ROWS_PER_LEVEL * n_classes)
    bits = members[0].candidate.bits
    if len(members) == 1:
        return bits
    joint = members[0].column.coarse_levels.astype(np.int32)
    constant = np.zeros((1, len(joint)), np.uint8)
    for member in members[1:]:
        joint = renumber_codes(joint * constants.MAX_LEVELS + member.column.coarse_levels)
        if joint.max() >= min(max_levels, constants.MAX_LEVELS):
            break
        joint_bits = compute_joint_information(
            joint.astype(np.uint8), constant, encoder.classes, encoder.table_weights
        )
        bits = max(bits, joint_bits.item())
    return bits
