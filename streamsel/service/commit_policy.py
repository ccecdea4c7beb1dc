"""When a partition commits. A commit blocks record processing for several network round trips."""

_MIN_INTERVAL_WITH_EVENTS_SECONDS = 0.1
_MIN_INTERVAL_WITHOUT_EVENTS_SECONDS = 1.0
_MAX_INTERVAL_SECONDS = 5.0


def is_commit_due(
    elapsed_seconds: float,
    last_commit_duration: float,
    n_partitions: int,
    *,
    has_events: bool,
    is_idle: bool,
) -> bool:
    """Return whether a partition should commit now.

    Events are committed immediately on an idle worker. Otherwise the interval is
    2 * n_partitions * last_commit_duration, clipped, so that commits take less than half of the
    worker's time. With a fixed interval, a slow commit would last until the next one is due, and
    each would cover a single record.

    Parameters
    ----------
    elapsed_seconds : float
        Time since the end of this partition's last commit.
    last_commit_duration : float
        Duration of that commit, in seconds.
    n_partitions : int
        Number of partitions assigned to the worker.
    has_events : bool
        Whether the partition has uncommitted events.
    is_idle : bool
        Whether no further record is waiting.
    """
    if has_events and is_idle:
        return True
    min_interval = (
        _MIN_INTERVAL_WITH_EVENTS_SECONDS if has_events else _MIN_INTERVAL_WITHOUT_EVENTS_SECONDS
    )
    adaptive_interval = min(2 * n_partitions * last_commit_duration, _MAX_INTERVAL_SECONDS)
    return elapsed_seconds > max(min_interval, adaptive_interval)
