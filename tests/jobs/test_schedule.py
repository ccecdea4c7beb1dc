from copy import deepcopy

import numpy as np
import pytest

from harness.datasets import make_bernoulli, sample_logistic_target
from streamsel import JobRanking
from streamsel.data.batch import Batch
from streamsel.jobs.job import Job
from streamsel.jobs.schedule import RankingSchedule
from streamsel.protocol.job_state import JobState, RecordMetadata
from streamsel.protocol.messages import FinishMessage
from streamsel.protocol.producer_sequence import ANONYMOUS_PRODUCER
from tests.support.in_memory_log import make_target_message


@pytest.fixture(scope="module")
def states():
    """The successive states of one job."""
    rng = np.random.default_rng(0)
    a, b = make_bernoulli(rng, 2, 1000)
    job_messages = {
        "no_features": make_target_message(sample_logistic_target(rng, 2.0 * a - 2.0 * b)),
        "one_feature": Batch.from_feature("a", a, None),
        "two_features": Batch.from_feature("b", b, None),
        "finished": FinishMessage(),
    }
    job, states = Job("job", JobState(), {}), {}
    for name, message in job_messages.items():
        job.apply_message(message, ANONYMOUS_PRODUCER, b"", RecordMetadata(0, 0, 0))
        states[name] = deepcopy(job.create_checkpoint().state)
    return states


def make_ranking(job, *features, final=False):
    inclusion = dict.fromkeys(features, 1.0)
    return JobRanking(
        combinations=[], metric=None, inclusion=inclusion, device="cpu", job=job, seq=0, final=final
    )


def test_unranked_job_is_due_once_it_has_features(states):
    schedule = RankingSchedule(interval=30)
    assert schedule.get_next_due_job({"job": states["no_features"]}, 0) is None
    assert schedule.get_next_due_job({"job": states["one_feature"]}, 0) == "job"


def test_ranked_job_is_due_only_after_pool_change_and_interval(states):
    schedule = RankingSchedule(interval=30)
    schedule.record_ranking(make_ranking("job", "a"), 0)
    assert schedule.get_next_due_job({"job": states["one_feature"]}, 999) is None
    assert schedule.get_next_due_job({"job": states["two_features"]}, 29) is None
    assert schedule.get_next_due_job({"job": states["two_features"]}, 30) == "job"


def test_finished_job_is_due_immediately_until_its_final_ranking(states):
    schedule = RankingSchedule(interval=30)
    schedule.record_ranking(make_ranking("job", "a", "b"), 0)
    assert schedule.get_next_due_job({"job": states["finished"]}, 1) == "job"
    schedule.record_ranking(make_ranking("job", "a", "b", final=True), 2)
    assert schedule.get_next_due_job({"job": states["finished"]}, 999) is None


def test_least_recently_ranked_job_is_next(states):
    schedule = RankingSchedule(interval=0)
    schedule.record_ranking(make_ranking("first", "a"), 2)
    schedule.record_ranking(make_ranking("second", "a"), 1)
    job_states = dict.fromkeys(["first", "second"], states["two_features"])
    assert schedule.get_next_due_job(job_states, 3) == "second"
