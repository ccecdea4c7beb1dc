"""Suspected leaks in a job's status and events."""

import pytest

from harness.datasets import flip_bits, make_bernoulli
from streamsel.data.batch import Batch
from streamsel.protocol.messages import DeleteMessage, FinishMessage
from streamsel.protocol.status import encode_status
from tests.support.in_memory_log import InMemoryLog, make_target_message


@pytest.fixture
def log(rng):
    """A running job that has a pinned, honest column and a near copy of its target."""
    y, log = make_bernoulli(rng, 2000), InMemoryLog()
    log.send_messages(
        "job",
        make_target_message(y, coverage=None),
        Batch.from_group("pinned", {"cause": flip_bits(rng, y, 0.3)}, "pin"),
        Batch.from_feature("near_target", flip_bits(rng, y, 0.001), None),
    )
    return log


def test_running_job_names_suspected_leak(log):
    status = log.statuses["job"]
    assert (status.phase, status.features) == ("running", ["cause", "near_target"])
    assert status.suspected_leaks == ["near_target"]


def test_finished_job_names_suspected_leak(log):
    log.send_messages("job", FinishMessage())
    assert log.statuses["job"].suspected_leaks == log.events[-1].suspected_leaks == ["near_target"]


def test_failed_job_names_suspected_leak(log):
    log.partition.handle_data_loss(3, 5)
    log.commit_and_restart()
    status = log.statuses["job"]
    assert status.phase == "failed"
    assert status.suspected_leaks == status.finished_event.suspected_leaks == ["near_target"]


@pytest.mark.parametrize(
    "job_messages", [[FinishMessage(), DeleteMessage()], [DeleteMessage(True)]]
)
def test_deleted_job_stores_no_feature_name(log, job_messages):
    log.send_messages("job", *job_messages)
    assert log.statuses["job"].phase == "deleted"
    for value in [encode_status(log.statuses["job"]), *log.get_compacted_state().values()]:
        assert b"near_target" not in value
