"""Short fault runs. `python -m benchmarks.delivery faults` runs a long one."""

import pytest

from harness.fault_run import FAULTS, FaultRun
from harness.job_streams import JOBS

pytestmark = pytest.mark.kafka


def test_output_is_exactly_once_after_each_fault_type(tmp_path):
    results = FaultRun(tmp_path, seed=0).run_faults(FAULTS)
    mismatches = {result.job: result.find_mismatches() for result in results}
    assert mismatches == {job: [] for job in JOBS}
    assert sum(result.event_count for result in results) > 500


def test_fault_run_detects_duplicates_when_events_commit_before_checkpoint(tmp_path):
    run = FaultRun(tmp_path, seed=0, break_commit_order=True)
    results = run.run_faults(["kill after commit"])

    # The next worker resumes from the older checkpoint, and emits the committed events again.
    affected_results = [result for result in results if result.find_mismatches()]
    assert affected_results
    for result in affected_results:
        assert result.find_mismatches() == ["events"]
        assert len(result.events) > len(result.expected_events)
        distinct_events = []
        for event in result.events:
            if event not in distinct_events:
                distinct_events.append(event)
        assert distinct_events == result.expected_events
