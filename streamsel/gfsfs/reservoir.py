"""The bounded set of unselected candidates that a refit can still select."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from streamsel import constants
from streamsel.gfsfs.candidates import EncodedCandidate
from streamsel.gfsfs.state import QueueEntry

type _Heap = list[tuple[float, int, EncodedCandidate]]
"""A min-heap of (score, -stream index, candidate): of equal scores, the latest leaves first."""


class QueueScores(NamedTuple):
    """The reasons to retain a candidate until the next refit.

    Attributes
    ----------
    statistic : float
        Its score statistic given the members.
    cause_score : float
        From `CauseScorer`, given all candidates of the last refit. With few rows, its
        pairwise score instead.
    z_score : float
        Of the residual test, which also responds to interactions.
    bits : float
        Its marginal MI.
    """

    statistic: float
    cause_score: float
    z_score: float
    bits: float


def get_queue_size() -> int:
    """Return the number of candidates that each queue holds."""
    return constants.RESERVOIR_SIZE // 2


class Reservoir:
    """The best candidates of the last refit, and four queues of those that have arrived since.

    The queues hold the highest `QueueScores`, one field each.

    Attributes
    ----------
    retained : tuple of EncodedCandidate
    """

    def __init__(self, retained: Sequence[EncodedCandidate] = ()) -> None:
        self.retained = tuple(retained)
        self._heaps: list[_Heap] = [[] for _ in QueueScores._fields]

    def __iter__(self) -> Iterator[EncodedCandidate]:
        """Iterate over the candidates. One that is in several queues is repeated."""
        yield from self.retained
        for heap in self._heaps:
            yield from (encoded for _, _, encoded in heap)

    def offer_candidate(self, encoded: EncodedCandidate, scores: QueueScores) -> None:
        """Add a candidate to each queue for which its score is high enough."""
        queue_size = get_queue_size()
        for heap, score in zip(self._heaps, scores, strict=True):
            if len(heap) < queue_size:
                heapq.heappush(heap, (score, -encoded.index, encoded))
            elif (score, -encoded.index) > heap[0][:2]:
                heapq.heapreplace(heap, (score, -encoded.index, encoded))

    def get_queued_candidates(self) -> set[EncodedCandidate]:
        """Return the candidates in the queues."""
        return {encoded for heap in self._heaps for _, _, encoded in heap}

    def iter_z_scores(self) -> Iterator[tuple[EncodedCandidate, float]]:
        """Yield the candidates with the highest z-scores of the residual test."""
        for score, _, encoded in self._heaps[QueueScores._fields.index("z_score")]:
            yield encoded, score

    def discard_candidates(self, predicate: Callable[[EncodedCandidate], bool]) -> None:
        """Remove the candidates for which `predicate` is true."""
        self.retained = tuple(encoded for encoded in self.retained if not predicate(encoded))
        self._heaps = [
            sorted(item for item in heap if not predicate(item[2])) for heap in self._heaps
        ]

    def get_queues(self) -> list[list[QueueEntry]]:
        """Return the queues in their stored form."""
        return [
            [QueueEntry(encoded.index, score) for score, _, encoded in sorted(heap)]
            for heap in self._heaps
        ]

    def load_queues(
        self, queues: Sequence[Sequence[QueueEntry]], candidates: Mapping[int, EncodedCandidate]
    ) -> None:
        """Invert `get_queues`. `candidates` is keyed by stream index."""
        for heap, queue in zip(self._heaps, queues, strict=False):
            heap[:] = sorted(
                (entry.score, -entry.index, candidates[entry.index]) for entry in queue
            )
