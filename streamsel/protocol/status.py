"""The status record of a job on `streamsel.jobs`."""

from typing import Any, Literal, Self

import msgspec

from streamsel.gfsfs.diff import build_summary_events
from streamsel.gfsfs.events import CoverageReached, Event, JobFinished, fold, get_selected_events
from streamsel.options import JobOptions
from streamsel.pickling import reduce_struct
from streamsel.protocol.job_state import JobState, Phase
from streamsel.protocol.messages import serialize_job_options


class JobStatus(msgspec.Struct, frozen=True, kw_only=True):
    """The status of a job as of the worker's last commit.

    Parameters
    ----------
    version : {1}, default=1
        The format version of the record.
    job : str
        The job's name.
    phase : {"unknown", "waiting", "running", "finished", "failed", "deleted"}
        A "waiting" job has input but no target. An "unknown" job has had only rejected input.
    error : str or None
        The error of a failed or deleted job.
    next_seq : int
        The `seq` of the first event that `summary` does not reflect.
    partition : int
        The job's partition of `streamsel.features`.
    offset : int
        The offset of the job's last record that the worker has processed.
    target : str or None
        The hash of the target and its row metadata, or None if there is no target.
    options : JobOptions or None
        The options that were sent with the target.
    producers : list of str
        The names of the job's named producers.
    columns_seen : int
        The number of columns that the job has accepted.
    coverage : float or None, default=None
        The last measured coverage. For a running job it is a few seconds old, and initially None.
    open_groups : int
        The number of open groups.
    rejections : int
        The number of `input_rejected` events.
    last_rejection : str or None
        The `error` of the last `input_rejected` event.
    summary : list of Event
        The minimal events that `fold` to the selection, with `seq=-1`, followed by any
        `coverage_reached` and `job_finished` event.
    """

    version: Literal[1] = 1
    job: str
    phase: Phase
    error: str | None
    next_seq: int
    partition: int
    offset: int
    target: str | None
    options: JobOptions | None
    producers: list[str]
    columns_seen: int
    coverage: float | None = None
    open_groups: int
    rejections: int
    last_rejection: str | None
    summary: list[Event]

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_struct(self)

    @classmethod
    def from_state(cls, job: str, partition: int, state: JobState, coverage: float | None) -> Self:
        """Create the status for a checkpointed state.

        Parameters
        ----------
        job : str
        partition : int
        state : JobState
        coverage : float or None
            The last measured coverage. The final value replaces it if the job has finished.

        Returns
        -------
        JobStatus
        """
        engine = state.engine
        selection_events = build_summary_events(engine) if engine else ()
        lifecycle_events: list[Event | None] = [state.coverage_event, state.finished_event]
        return cls(
            job=job,
            phase=state.phase,
            error=state.error,
            next_seq=state.next_seq,
            partition=partition,
            offset=state.last_offset,
            target=state.target_hash,
            options=state.options,
            producers=list(state.producers),
            columns_seen=engine.columns_seen if engine else 0,
            coverage=state.finished_event.coverage if state.finished_event else coverage,
            open_groups=len(engine.open_groups) if engine else 0,
            rejections=state.rejection_count,
            last_rejection=state.last_rejection,
            summary=[
                *(msgspec.structs.replace(event, job=job, seq=-1) for event in selection_events),
                *(event for event in lifecycle_events if event),
            ],
        )

    @property
    def features(self) -> list[str]:
        """The names of the selected features, in stream order."""
        return fold(self.summary)

    @property
    def suspected_leaks(self) -> list[str]:
        """The selected features that probably contain the target, in stream order.

        The `feature_selected` event of each in `summary` has the reason, as `suspected_leak`.
        """
        events = get_selected_events(self.summary)
        return [name for name, event in events.items() if event.suspected_leak]

    @property
    def finished_event(self) -> JobFinished | None:
        """The `job_finished` event, or None if the job has not finished."""
        return next((event for event in self.summary if isinstance(event, JobFinished)), None)

    @property
    def coverage_reached(self) -> bool:
        """Whether the `coverage` option was reached, so that further columns are ignored."""
        return any(isinstance(event, CoverageReached) for event in self.summary)


def encode_status(status: JobStatus) -> bytes:
    """Return the record value of `status`."""
    options = serialize_job_options(status.options) if status.options else None
    return msgspec.json.encode(msgspec.structs.asdict(status) | {"options": options})
