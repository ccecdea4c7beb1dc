"""Scheduling of rankings. A job's pool is the set of its selected features."""

import math
from dataclasses import dataclass

from streamsel.options import DEFAULT_SUBSET_SIZE
from streamsel.protocol.job_state import JobState
from streamsel.ranking import JobRanking


def get_default_subset_size(pool_size: int) -> int:
    """Return half of `pool_size`, rounded up and clipped to [1, `DEFAULT_SUBSET_SIZE`]."""
    return min(DEFAULT_SUBSET_SIZE, max(1, (pool_size + 1) // 2))


@dataclass(frozen=True, kw_only=True)
class LastRanking:
    """A summary of a job's last published ranking."""

    features: frozenset[str]
    """The pool that was ranked. It is empty for a final ranking, to save memory."""
    final: bool
    error: str | None
    timestamp: float
    """The time of publication, in seconds."""
    score: float | None
    """The score of the best combination."""


_NO_RANKING = LastRanking(
    features=frozenset(), final=False, error=None, timestamp=-math.inf, score=None
)


class RankingSchedule:
    """A changed pool is due `interval` seconds after its last ranking, a finished job at once."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._last_rankings: dict[str, LastRanking] = {}

    def record_ranking(self, ranking: JobRanking, timestamp: float) -> None:
        """Record a ranking that was published at `timestamp`, in seconds."""
        self._last_rankings[ranking.job] = LastRanking(
            features=frozenset(() if ranking.final else ranking.inclusion),
            final=ranking.final,
            error=ranking.error,
            timestamp=timestamp,
            score=ranking[0].score if ranking else None,
        )

    def get_last_ranking(self, job: str) -> LastRanking | None:
        """Return the summary of a job's last ranking, or None if it has none."""
        return self._last_rankings.get(job)

    def has_final_ranking(self, job: str) -> bool:
        """Return whether a job's columns will not be ranked again."""
        return self._last_rankings.get(job, _NO_RANKING).final

    def is_ranking_complete(self, job: str, state: JobState) -> bool:
        """Return whether nothing more must be published for a job.

        A job that is deleted after its final ranking needs one more, which has only the error.
        """
        return self.has_final_ranking(job) and state.error in (None, self._last_rankings[job].error)

    def is_outdated(self, job: str, state: JobState) -> bool:
        """Return whether a job has finished, or its pool has changed, since its last ranking."""
        features = state.engine.get_selected_features() if state.engine else []
        pool = {feature.name for feature in features}
        has_changed = state.finished or pool != self._last_rankings.get(job, _NO_RANKING).features
        return has_changed and not self.is_ranking_complete(job, state)

    def get_next_due_job(self, job_states: dict[str, JobState], timestamp: float) -> str | None:
        """Return the least recently ranked job that is due at `timestamp`, in seconds."""
        last_timestamps = {}
        for job, state in job_states.items():
            last_timestamp = self._last_rankings.get(job, _NO_RANKING).timestamp
            is_eligible = state.finished or timestamp - last_timestamp >= self._interval
            if is_eligible and self.is_outdated(job, state):
                last_timestamps[job] = last_timestamp
        return min(last_timestamps, key=last_timestamps.__getitem__, default=None)
