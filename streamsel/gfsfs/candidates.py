"""Candidates with their encoded columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from streamsel.data.blocks import Block, Columns
from streamsel.gfsfs.model_encoder import ModelColumn, ModelEncoder
from streamsel.gfsfs.screening.marginal import screen_columns
from streamsel.gfsfs.state import Candidate
from streamsel.models.terms import TermMatrix
from streamsel.typing import Array


@dataclass(eq=False)
class EncodedCandidate:
    """A candidate, its encoding, and the values of its columns.

    `values` can be views of the caller's batch until `copy_values`.
    """

    candidate: Candidate
    column: ModelColumn
    values: tuple[Block, ...] = ()
    _owns_values: bool = False

    @cached_property
    def index(self) -> int:
        """The stream index of its first column, which identifies it."""
        return self.candidate.features[0].index

    @cached_property
    def duplicate_key(self) -> tuple[bytes, float]:
        """A value that is equal for a column and its monotone transformations."""
        return self.column.compute_partition_hash(), float(np.float32(self.candidate.bits))

    def create_linear_variant(self) -> EncodedCandidate | None:
        """Return the candidate with its values as the term, or None unless it has level scores."""
        if self.column.linear_column is None:
            return None
        candidate = msgspec.structs.replace(self.candidate, is_linear=True)
        return EncodedCandidate(candidate, self.column.linear_column, self.values)

    def copy_values(self) -> None:
        """Replace views, which the caller could overwrite and which keep a batch in memory."""
        if not self._owns_values:
            self.values, self._owns_values = tuple(block.copy() for block in self.values), True


def encode_candidate(
    candidate: Candidate, values: Mapping[int, Block], encoder: ModelEncoder
) -> EncodedCandidate:
    """Encode a stored candidate from `values`, which are keyed by stream index."""
    blocks = tuple(values[feature.index] for feature in candidate.features)
    if len(blocks) == 1:
        (column,) = encoder.encode_block(blocks[0], [candidate.bits])
        if candidate.is_linear:
            column = column.linear_column or column
    else:
        columns = Columns([feature.name for feature in candidate.features], blocks)
        pairs = screen_columns(columns, encoder.discretizer, np.array([0, 2])).interactions
        assert pairs is not None
        column = encoder.encode_pair(pairs.median_split_bits)
    return EncodedCandidate(candidate, column, blocks)


def remove_duplicates(candidates: Iterable[EncodedCandidate]) -> list[EncodedCandidate]:
    """Return the pinned candidates and then the others in stream order, without later copies."""
    unique, keys = [], set()
    for encoded in sorted(set(candidates), key=lambda e: (not e.candidate.pinned, e.index)):
        if encoded.candidate.pinned or encoded.duplicate_key not in keys:
            unique.append(encoded)
            keys.add(encoded.duplicate_key)
    return unique


def build_term_matrix(candidates: Sequence[EncodedCandidate], n_rows: int) -> TermMatrix:
    """Return the terms of `candidates`."""
    return TermMatrix([encoded.column.term for encoded in candidates], n_rows)


def count_columns(candidates: Iterable[EncodedCandidate]) -> int:
    """Return the number of columns, in which a pair counts twice."""
    return sum(len(encoded.candidate.features) for encoded in candidates)


class CorrelationCache:
    """Computes correlation matrices of terms, and reuses the entries of the previous one.

    With `uses_tree_rows`, they are of the terms in the tree rows.
    """

    def __init__(self, encoder: ModelEncoder, *, uses_tree_rows: bool) -> None:
        self._uses_tree_rows = uses_tree_rows
        self._n_rows = len(encoder.classes) if uses_tree_rows else encoder.n_rows
        self._positions: dict[int, int] = {}
        self._matrix = np.full((1, 1), np.nan)  # Its last row and column stand for unknown terms.

    def build_terms(self, candidates: Sequence[EncodedCandidate]) -> TermMatrix:
        """Return the terms of `candidates` in the rows of this cache."""
        if self._uses_tree_rows:
            return TermMatrix([encoded.column.tree_term for encoded in candidates], self._n_rows)
        return build_term_matrix(candidates, self._n_rows)

    def get_correlations(
        self, encoded: EncodedCandidate, others: Sequence[EncodedCandidate]
    ) -> Array | None:
        """Return the correlations of one candidate with `others`, or None unless all are cached."""
        positions = [self._positions.get(other.index, -1) for other in others]
        correlations = self._matrix[self._positions.get(encoded.index, -1)].take(positions)
        return None if np.isnan(correlations.sum()) else correlations

    def compute_correlations(self, candidates: Sequence[EncodedCandidate]) -> Array:
        """Return the correlation matrix of the terms of `candidates`."""
        positions = [*(self._positions.get(encoded.index, -1) for encoded in candidates), -1]
        matrix = self._matrix.take(positions, 0).take(positions, 1)
        correlations = matrix[:-1, :-1].copy()
        self.build_terms(candidates).fill_correlations(correlations)
        if -1 in positions[:-1]:  # A subset does not replace the larger matrix.
            matrix[:-1, :-1], self._matrix = correlations, matrix
            self._positions = {
                encoded.index: position for position, encoded in enumerate(candidates)
            }
        return correlations
