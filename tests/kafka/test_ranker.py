"""The ranker under continuous input and after a restart."""

import threading
from contextlib import contextmanager

import pytest

import streamsel
from harness.datasets import sample_logistic_target
from harness.processes import TIMEOUT_SECONDS, run_agent_process
from streamsel import Publisher

pytestmark = pytest.mark.kafka


@contextmanager
def publish_in_background(publishers, name, values):
    """Publish one column to every job every 10 ms."""
    stop_requested = threading.Event()

    def publish_until_stopped():
        while not stop_requested.wait(0.01):
            for publisher in publishers:
                publisher.publish_feature(name, values)

    thread = threading.Thread(target=publish_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()


def list_combinations(ranking):
    return [combination.features for combination in ranking]


def test_ranker_serves_all_busy_jobs_and_resumes_after_kill(bootstrap, job, rng, tmp_path):
    causes = rng.normal(size=(6, 2000))
    y = sample_logistic_target(rng, causes.sum(axis=0))
    pool = dict(zip("abcdef", causes, strict=True))
    publishers = [Publisher(bootstrap, job=f"{job}-{index}") for index in range(2)]
    subscriptions = [
        streamsel.subscribe_rankings(bootstrap, job=publisher.job, timeout=TIMEOUT_SECONDS)
        for publisher in publishers
    ]

    with run_agent_process(tmp_path, "worker", bootstrap):
        for publisher in publishers:
            publisher.set_target(y, subset_size=2)
            publisher.publish_group("first", {name: pool[name] for name in "abcde"})
        with (
            publish_in_background(publishers, "constant", y * 0),
            run_agent_process(tmp_path, "ranker", bootstrap, "--interval", 0) as first_ranker,
        ):
            assert [next(rankings).warm for rankings in subscriptions] == [False, False]
            for publisher in publishers:
                publisher.publish_feature("f", pool["f"])
            assert [next(rankings).warm for rankings in subscriptions] == [True, True]
            first_ranker.kill()
        for publisher in publishers:
            publisher.finish()
            publisher.close()
        with run_agent_process(tmp_path, "ranker", bootstrap):
            final_rankings = [list(rankings)[-1] for rankings in subscriptions]

    expected = streamsel.rank(pool, y, subset_size=2)
    for final_ranking in final_rankings:
        assert list_combinations(final_ranking) == list_combinations(expected)
