"""Ranking the pool in a job's checkpoint, with warm starts between its rankings."""

import logging
from collections.abc import Mapping

import msgspec

from streamsel.api.ranking import OnlineRanker
from streamsel.data.blocks import Block, Columns
from streamsel.errors import DataError
from streamsel.jobs.schedule import get_default_subset_size
from streamsel.protocol.job_state import JobState
from streamsel.ranking import JobRanking, Ranking

_MAX_CACHED_RANKERS = 32

log = logging.getLogger(__name__)


class Retrainer:
    """Ranks jobs, and keeps their `OnlineRanker`s in an LRU cache for warm starts."""

    def __init__(self, device: str | None, time_budget: float) -> None:
        self._device = device
        self._time_budget = time_budget
        self._rankers: dict[str, OnlineRanker] = {}  # The least recently used comes first.

    def rank_job(self, job: str, state: JobState, columns: Mapping[int, Block]) -> JobRanking:
        """Rank a job's pool. A failure is returned in `error`, so it does not stop other jobs.

        `columns` holds the columns that `state` refers to, by column key.
        """
        features = state.engine.get_selected_features() if state.engine and not state.error else []
        names = [feature.name for feature in features]
        stream_indices = [feature.index for feature in features]
        error_message = None
        try:
            if state.error:
                self._rankers.pop(job, None)
                raise DataError(state.error)
            pool = Columns(names, [columns[index] for index in stream_indices])
            ranking = self._run_search(job, state, pool, columns)
        except (DataError, RuntimeError, MemoryError) as error:  # torch raises RuntimeError.
            error_message = str(error) or repr(error)
            log.warning("Cannot rank %r: %s", job, error_message)
            inclusion = dict.fromkeys(names, 0.0)
            ranking = Ranking(combinations=[], metric=None, inclusion=inclusion, device="none")
        fields = msgspec.structs.asdict(ranking.remap_indices(stream_indices))
        return JobRanking(
            **fields, job=job, seq=state.next_seq - 1, final=state.finished, error=error_message
        )

    def _run_search(
        self, job: str, state: JobState, pool: Columns, columns: Mapping[int, Block]
    ) -> Ranking:
        options, engine_state = state.options, state.engine
        assert options is not None
        assert engine_state is not None
        ranker = self._rankers.pop(job, None)
        # The final search is a cold start, so it does not depend on the timing of earlier ones.
        if ranker is None or state.finished:
            target = engine_state.restore_target(columns)
            ranker = OnlineRanker(
                target.source,
                row_groups=target.row_metadata.row_groups,
                sample_weight=target.row_metadata.sample_weight,
                test_rows=target.row_metadata.test_rows,
                seed=options.seed,
                task=options.selection.task,
                device=self._device,
            )
        subset_size = options.subset_size or get_default_subset_size(len(pool))
        ranking = ranker.rank(pool, subset_size, time_budget=self._time_budget)
        if not state.finished:
            self._rankers[job] = ranker
            if len(self._rankers) > _MAX_CACHED_RANKERS:
                del self._rankers[next(iter(self._rankers))]
        return ranking
