"""A batch with its screening result, and the candidates that it holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamsel import constants
from streamsel.data.batch import Batch
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.model_encoder import ModelColumn, ModelEncoder
from streamsel.gfsfs.multiple_testing import SignificanceResult, get_p_value_bin
from streamsel.gfsfs.reservoir import get_queue_size
from streamsel.gfsfs.screening.marginal import (
    ScreeningResult,
    compute_residual_z_scores,
    screen_pair,
)
from streamsel.gfsfs.screening.residuals import N_CONTRASTS, NO_Z_SCORE
from streamsel.gfsfs.state import Candidate, Feature
from streamsel.jit import jit_kernel
from streamsel.typing import Array

_MAX_ENCODED_CELLS = 1 << 20  # Candidates are encoded this many cells at a time.


@dataclass(eq=False)
class ScreenedBatch:
    """Builds candidates on demand, so that a batch of irrelevant columns encodes nothing.

    A *column* is an index into the batch.

    Attributes
    ----------
    segment_offsets : int array of shape (n_segments + 1,)
        The columns that are decided on together: a small group, or one column of a large group.
    n_earlier_tests : int
        The number of columns that were screened before the batch.
    candidate_columns : int array
        The ascending columns that passed the marginal or the residual test.
    """

    batch: Batch
    stream_indices: Sequence[int]
    segment_offsets: Array
    screening: ScreeningResult
    significance: SignificanceResult
    encoder: ModelEncoder
    n_earlier_tests: int
    candidate_columns: Array = field(init=False)
    _model_columns: dict[int, ModelColumn] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._find_candidates()

    def list_candidate_segments(self, start: int) -> list[int]:
        """Return the segments from `start` on that have a candidate or a significant pair."""
        has_candidates = self.significance.has_significant_pair.copy()
        has_candidates[self.segment_offsets.searchsorted(self.candidate_columns, "right") - 1] = (
            True
        )
        return (start + np.flatnonzero(has_candidates[start:])).tolist()

    def repeat_residual_tests(self, segment: int, residual_planes: Array | None) -> None:
        """Test the columns from `segment` on against the residuals of a new model."""
        start, columns = self.segment_offsets.item(segment), self.batch.columns
        if start < len(columns):
            remaining = columns.slice_columns(start, len(columns))
            self.screening.z_scores[start:] = compute_residual_z_scores(
                remaining, self.encoder.discretizer, residual_planes
            )
            self._find_candidates()

    def get_columns(self, segment: int) -> range:
        """Return the columns of a segment."""
        return range(self.segment_offsets.item(segment), self.segment_offsets.item(segment + 1))

    def get_feature(self, column: int, segment: int) -> Feature:
        """Return the stream index, name and group of a column."""
        group = self.batch.groups[segment if len(self.batch) > 1 else 0]
        return Feature(self.stream_indices[column], self.batch.columns.names[column], group)

    def encode_candidates(self, segment: int, alpha: float) -> list[tuple[EncodedCandidate, float]]:
        """Return a segment's pairs and other candidates, by descending MI, with their z-scores."""
        columns = self.get_columns(segment)
        start, stop = self.candidate_columns.searchsorted((columns.start, columns.stop)).tolist()
        pairs = self._encode_pairs(segment, alpha)
        candidates = [(encoded, NO_Z_SCORE) for encoded in pairs.values()]
        for position in range(start, stop):
            column = self.candidate_columns.item(position)
            if any(column in pair for pair in pairs):
                continue
            if column not in self._model_columns:
                self._encode_next_columns(position)
            candidate = self.screening.create_candidate(column, self.get_feature(column, segment))
            values = (self.batch.columns.get_column(column),)
            encoded = EncodedCandidate(candidate, self._model_columns.pop(column), values)
            candidates.append((encoded, self.screening.z_scores.item(column)))
        if len(candidates) > 1:
            # The MIs of a column and its complement differ by rounding. The earlier comes first.
            candidates.sort(key=lambda item: (-np.float32(item[0].candidate.bits), item[0].index))
        return candidates

    def _find_candidates(self) -> None:
        self.candidate_columns = _find_candidate_columns(
            self.significance.is_relevant,
            self.screening.p_values,
            self.screening.z_scores,
            self.n_earlier_tests,
            constants.RESIDUAL_ADMISSION_RATE,
            get_queue_size(),
        )

    def _encode_next_columns(self, position: int) -> None:
        n_columns = max(1, _MAX_ENCODED_CELLS // self.encoder.discretizer.n_rows)
        columns = self.candidate_columns[position : position + n_columns].tolist()
        columns = [column for column in columns if column not in self._model_columns]
        for block in self.batch.columns.gather_blocks(columns):
            block_columns, columns = columns[: len(block)], columns[len(block) :]
            encoded = self.encoder.encode_block(block, self.screening.bits[block_columns].tolist())
            self._model_columns.update(zip(block_columns, encoded, strict=True))

    def _encode_pairs(self, segment: int, alpha: float) -> dict[tuple[int, int], EncodedCandidate]:
        interactions, discretizer = self.screening.interactions, self.encoder.discretizer
        if interactions is None or not self.significance.has_significant_pair[segment]:
            return {}
        pairs = {}
        for pair in interactions.iter_mutual_pairs(self.get_columns(segment)):
            p_value = interactions.p_values.item(pair[0])
            if (
                get_p_value_bin(p_value, alpha)
                >= self.significance.thresholds[segment]["bonferroni"]
            ):
                splits = interactions.median_split_bits[list(pair)]
                candidate = Candidate(
                    features=tuple(self.get_feature(column, segment) for column in pair),
                    bits=screen_pair(splits, discretizer).bits.item(),
                    p_value=p_value,
                )
                values = tuple(map(self.batch.columns.get_column, pair))
                pairs[pair] = EncodedCandidate(candidate, self.encoder.encode_pair(splits), values)
        return pairs


@jit_kernel
def _find_candidate_columns(
    is_relevant: Array,
    p_values: Array,
    z_scores: Array,
    n_earlier_tests: int,
    admission_rate: float,
    n_initial_columns: int,
) -> Array:
    """Return the relevant columns, those that pass the residual test, and the stream's first.

    The first columns need not pass a test, because there are no residuals yet to test them with.
    """
    columns, n_candidates = np.empty(len(p_values), np.int64), 0
    for column in range(len(p_values)):
        n_tests = n_earlier_tests + column + 1
        is_candidate = is_relevant[column] or (
            n_tests <= n_initial_columns and z_scores[column] > -np.inf
        )
        if not is_candidate and z_scores[column] > 0:
            p_value = N_CONTRASTS * math.erfc(z_scores[column] / math.sqrt(2)) / 2
            is_candidate = p_value * n_tests <= admission_rate
        columns[n_candidates] = column
        n_candidates += is_candidate
    return columns[:n_candidates]
