"""A target with row metadata, through a real broker, a worker and a ranker."""

import numpy as np
import pandas as pd
import pytest

import streamsel
from harness.datasets import make_row_metadata, sample_logistic_target
from harness.job_checks import read_events
from harness.processes import TIMEOUT_SECONDS, run_agent_process, wait_until
from streamsel import DataError, Publisher
from streamsel.protocol import chunks

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module", autouse=True)
def worker(bootstrap, tmp_path_factory):
    with run_agent_process(tmp_path_factory.mktemp("worker"), "worker", bootstrap) as process:
        yield process


def test_selection_and_ranking_match_library(bootstrap, job, rng, tmp_path):
    columns = dict(zip("abcdef", rng.normal(size=(6, 2000)), strict=True))
    y = sample_logistic_target(rng, columns["a"] + columns["b"] + columns["c"])
    row_metadata = make_row_metadata(rng, len(y))

    with run_agent_process(tmp_path, "ranker", bootstrap):
        with Publisher(bootstrap, job=job) as publisher:
            publisher.set_target(y, subset_size=2, **row_metadata)
            publisher.set_target(y, subset_size=2, **row_metadata)
            with pytest.raises(DataError, match="another target, or other row_groups"):
                publisher.set_target(y, subset_size=2)
            publisher.publish_table(columns)
            publisher.finish()
        *_, ranking = streamsel.subscribe_rankings(bootstrap, job=job, timeout=TIMEOUT_SECONDS)

    *events, finished_event = read_events(bootstrap, job)
    expected = streamsel.select(columns, y, **row_metadata)
    assert events == expected.events
    assert finished_event.test_score == pytest.approx(expected.test_score)
    assert finished_event.test_score > 0.65
    pool = {name: columns[name] for name in expected.features}
    expected_ranking = streamsel.rank(pool, y, subset_size=2, **row_metadata)
    assert len(ranking) == len(expected_ranking) >= 3
    for combination, expected_combination in zip(ranking, expected_ranking, strict=True):
        assert combination.features == expected_combination.features
        assert combination.loss == pytest.approx(expected_combination.loss, abs=1e-4)
        assert combination.test_score == pytest.approx(expected_combination.test_score, abs=1e-4)
        assert combination.test_score > 0.6
    fetched_columns = streamsel.fetch_columns(bootstrap, job=job).to_pydict()
    assert fetched_columns == {name: values.tolist() for name, values in pool.items()}


def test_invalid_row_metadata_raises_before_sending(bootstrap, job):
    y = pd.Series([0, 1] * 20)
    with Publisher(bootstrap, job=job) as publisher:
        for arguments, message in [
            ({"row_groups": range(39)}, "row_groups has 39 values"),
            ({"row_groups": ["a"] * 40}, "single group"),
            ({"sample_weight": y - 1}, "sample_weight is negative"),
            ({"sample_weight": [None] + [1] * 39}, "sample_weight is missing"),
            ({"sample_weight": y[::-1] + 1}, "index"),
            ({"test_rows": [40]}, "test_rows must be integer indices below 40"),
        ]:
            with pytest.raises(DataError, match=message):
                publisher.set_target(y, **arguments)
        publisher.set_target(y)
        publisher.finish()
    assert [event.type for event in read_events(bootstrap, job)] == ["job_finished"]


def test_named_producer_resends_target_after_version_was_rejected(bootstrap, job, rng, monkeypatch):
    """Only a message of several chunks has a deterministic id, and so can be taken for a retry."""
    weights = rng.random(chunks.CHUNK_BYTES // 8)
    y, split_message = np.arange(len(weights)) % 2, chunks.split_message

    def split_with_unsupported_version(message, message_id):
        return split_message(message[:4] + bytes([99]) + message[5:], message_id)

    with monkeypatch.context() as patch, Publisher(bootstrap, job=job, producer="p") as publisher:
        patch.setattr(chunks, "split_message", split_with_unsupported_version)
        publisher.set_target(y, sample_weight=weights)
    events = streamsel.subscribe(bootstrap, job=job, timeout=TIMEOUT_SECONDS)
    assert "format version 99" in next(events).error
    wait_until(
        lambda: job in [status.job for status in streamsel.list_jobs(bootstrap)], "the job's status"
    )

    with Publisher(bootstrap, job=job, producer="p") as publisher:
        publisher.set_target(y, sample_weight=weights)
        publisher.finish()

    assert [event.type for event in events] == ["job_finished"]
