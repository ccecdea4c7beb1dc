import pytest

from streamsel.service.commit_policy import is_commit_due


@pytest.mark.parametrize("n_partitions", [1, 4, 12])
@pytest.mark.parametrize("commit_duration", [0.005, 0.05, 0.2])
def test_commits_take_under_half_of_time_under_backlog(n_partitions, commit_duration):
    now = total_commit_duration = 0.0
    last_commit_times = [0.0] * n_partitions
    for record_index in range(20_000):
        now += 0.001
        partition_index = record_index % n_partitions
        elapsed = now - last_commit_times[partition_index]
        if is_commit_due(elapsed, commit_duration, n_partitions, has_events=True, is_idle=False):
            total_commit_duration += commit_duration
            now += commit_duration
            last_commit_times[partition_index] = now
    assert 0 < total_commit_duration < now / 2
    assert now - min(last_commit_times) < 6


def test_idle_worker_commits_events_immediately_after_slow_commit():
    assert is_commit_due(0, 60, 4, has_events=True, is_idle=True)


def test_interval_after_slow_commit_is_capped():
    assert is_commit_due(6, 60, 4, has_events=False, is_idle=False)


def test_idle_worker_delays_commit_without_events():
    assert not is_commit_due(0.5, 0, 4, has_events=False, is_idle=True)
