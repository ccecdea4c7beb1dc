"""End-to-end tests with a publisher, a broker, a worker and a ranker."""

import json
import subprocess
from contextlib import closing

import msgspec
import numpy as np
import pytest
from kafka import KafkaProducer

import streamsel
from harness.datasets import (
    flatten_groups,
    flip_bits,
    make_bernoulli,
    make_mixed_stream,
    sample_logistic_target,
)
from harness.job_checks import read_events
from harness.processes import (
    TIMEOUT_SECONDS,
    get_metric,
    read_final_json_ranking,
    read_json_events,
    run_agent_process,
    wait_until,
)
from streamsel import DataError, Publisher
from streamsel.cli.synthetic_data import Genotypes
from tests.support.cli_runner import STREAMSEL

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module", autouse=True)
def worker(bootstrap, tmp_path_factory):
    with run_agent_process(tmp_path_factory.mktemp("worker"), "worker", bootstrap) as process:
        yield process


@pytest.fixture(scope="module", autouse=True)
def ranker(bootstrap, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranker")
    with run_agent_process(directory, "ranker", bootstrap, "--interval", 1) as process:
        yield process


def read_final_ranking(bootstrap, job):
    *_, final_ranking = streamsel.subscribe_rankings(bootstrap, job=job, timeout=TIMEOUT_SECONDS)
    return final_ranking


def run_cli_process(*arguments):
    command_line = [*STREAMSEL, *map(str, arguments)]
    return subprocess.check_output(command_line, text=True, timeout=TIMEOUT_SECONDS)


def test_json_consumer_reads_events_and_final_ranking(bootstrap, job, worker, ranker):
    initial_columns = get_metric(worker, "streamsel_columns_total")
    initial_rankings = get_metric(ranker, "streamsel_rankings_total")
    data = Genotypes(n_rows=4000, n_positions=300, seed=1)
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(data.trait, subset_size=4)
        for group, group_columns in data:
            publisher.publish_group(group, group_columns)
        publisher.finish()

    *events, finished_event = read_json_events(bootstrap, job)
    ranking = read_final_json_ranking(bootstrap, job)

    columns, group_labels = flatten_groups(dict(data))
    expected = streamsel.select(columns, data.trait, group_labels)
    assert [event | {"job": ""} for event in events] == msgspec.to_builtins(expected.events)
    assert finished_event["features"] == streamsel.fold(expected.events) == expected.features
    assert ranking["seq"] == finished_event["seq"]
    best_combination, names = ranking["combinations"][0], list(columns)
    assert best_combination["features"] == data.causal_names
    assert [names[index] for index in best_combination["indices"]] == data.causal_names
    assert get_metric(worker, "streamsel_columns_total") - initial_columns >= len(columns)
    wait_until(
        lambda: get_metric(ranker, "streamsel_rankings_total") > initial_rankings,
        "streamsel_rankings_total to increase",
    )


def test_mixed_dtypes_published_by_column_match_select(bootstrap, job):
    y, groups = make_mixed_stream(0)
    y = np.array(["no", "yes"])[y]
    columns, group_labels = flatten_groups(groups)
    pinned_columns = {"g0_0": groups["g0"].pop("g0_0")}
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y, max_features=6)
        publisher.pin(pinned_columns)
        for group, group_columns in groups.items():
            for name, values in group_columns.items():
                buffer = values.copy()
                publisher.publish_feature(name, buffer, group)
                buffer[:] = buffer[0]  # The publisher must have copied the values.
            if group_columns:
                publisher.end_group(group)
        publisher.finish()
    expected = streamsel.select(columns, y, group_labels, max_features=6, pinned=["g0_0"])
    assert read_events(bootstrap, job)[:-1] == expected.events
    assert read_events(bootstrap, job, from_seq=3)[:-1] == expected.events[3:]


def test_table_split_into_several_messages_matches_select(bootstrap, job, rng):
    X = rng.normal(size=(5000, 200))
    y = sample_logistic_target(rng, X[:, ::30].sum(axis=1))
    group_labels = [index // 7 if index < 100 else "big" for index in range(200)]
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y)
        publisher.publish_table(X, group_labels)
        publisher.finish()
    assert read_events(bootstrap, job)[:-1] == streamsel.select(X, y, group_labels).events


def test_columns_larger_than_one_record_reach_ranker(bootstrap, job, rng):
    columns = dict(zip("abc", rng.normal(size=(3, 400_000)), strict=True))
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(columns["b"] + rng.normal(size=400_000))
        publisher.publish_group("g", columns)
        publisher.finish()
    best_combination = read_final_ranking(bootstrap, job)[0]
    assert best_combination.features == ["b"]
    assert best_combination.score == pytest.approx(0.5, abs=0.02)


def test_running_job_is_ranked_after_each_pool_change(bootstrap, job, rng):
    a, b = make_bernoulli(rng, 2, 1000)
    rankings = streamsel.subscribe_rankings(bootstrap, job=job, timeout=TIMEOUT_SECONDS)
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(sample_logistic_target(rng, 3.0 * a - 2.0 * b))
        publisher.publish_feature("a", a)
        first = next(rankings)
        publisher.publish_feature("copy", a)
        publisher.publish_feature("b", b)
        second = next(rankings)
        publisher.finish()
    (last,) = rankings
    assert (list(first.inclusion), first.seq, first.final) == (["a"], 1, False)
    assert (list(second.inclusion), second.seq, second.final) == (["a", "b"], 3, False)
    assert (list(last.inclusion), last.seq, last.final) == (["a", "b"], 4, True)


def test_whole_groups_job_is_ranked_over_all_columns_of_selected_groups(bootstrap, job, rng):
    names = ["noise_1", "noise_2", "a_cause", "a_noise", "b_noise", "b_cause"]
    columns = dict(zip(names, make_bernoulli(rng, len(names), 2000), strict=True))
    y = sample_logistic_target(rng, 3.0 * columns["a_cause"] - 2.0 * columns["b_cause"])
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(y, whole_groups=True, subset_size=2, seed=3)
        publisher.publish_table(columns, [name.partition("_")[0] for name in names])
        publisher.finish()
    events = read_events(bootstrap, job)
    ranking = read_final_ranking(bootstrap, job)

    pool_names = ["a_cause", "a_noise", "b_noise", "b_cause"]
    assert (ranking.error, ranking.seq) == (None, events[-1].seq)
    assert sorted(streamsel.fold(events)) == sorted(pool_names)
    assert list(ranking.inclusion) == pool_names
    # whole_groups applies to selection only: subset_size counts columns, as in rank() without
    # feature_groups.
    expected = streamsel.rank({name: columns[name] for name in pool_names}, y, 2, seed=3)
    assert ranking[0].features == ["a_cause", "b_cause"]
    for combination, expected_combination in zip(ranking, expected, strict=True):
        assert combination.features == expected_combination.features
        assert combination.loss == pytest.approx(expected_combination.loss, rel=1e-4)
        assert [names[index] for index in combination.indices] == combination.features


def test_empty_selection_has_final_ranking_with_error(bootstrap, job):
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target([0, 1] * 20)
        publisher.finish()
    (ranking,) = streamsel.subscribe_rankings(bootstrap, job=job, timeout=TIMEOUT_SECONDS)
    assert (len(ranking), ranking.error) == (0, "There are no columns to rank.")


def test_publisher_raises_for_invalid_input_and_remains_usable(bootstrap, job, rng):
    x = make_bernoulli(rng, 500)
    with Publisher(bootstrap, job=job) as publisher:
        with pytest.raises(DataError, match="only one class"):
            publisher.set_target(np.ones(500))
        publisher.set_target(flip_bits(rng, x, 0.1))
        with pytest.raises(DataError, match="'short' has 499 rows"):
            publisher.publish_feature("short", x[1:])
        publisher.publish_feature("x", x)
        publisher.finish()
    events = read_events(bootstrap, job)
    assert "input_rejected" not in [event.type for event in events]
    assert events[-1].features == ["x"]


def send_malformed_record(bootstrap, publisher, x):
    with closing(KafkaProducer(bootstrap_servers=bootstrap)) as producer:
        producer.send("streamsel.features", b"garbage", publisher.job.encode()).get(timeout=30)


def send_short_column(bootstrap, publisher, x):
    publisher.publish_feature("short", x[1:])


def send_duplicate_name(bootstrap, publisher, x):
    publisher.publish_group("other", {"x": x})


@pytest.mark.parametrize(
    ("send_invalid_input", "expected_error"),
    [
        (send_malformed_record, "Not a streamsel"),
        (send_short_column, "499 rows"),
        (send_duplicate_name, "already"),
    ],
)
def test_worker_rejects_invalid_input_with_event_and_job_continues(
    bootstrap, job, rng, send_invalid_input, expected_error
):
    x, z = make_bernoulli(rng, 2, 500)
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(sample_logistic_target(rng, 3.0 * x - 3.0 * z))
        publisher.publish_feature("x", x)
    # This publisher has not set the target, so only the worker can validate its input.
    with Publisher(bootstrap, job=job) as publisher:
        send_invalid_input(bootstrap, publisher, x)
        publisher.publish_feature("z", z)
        publisher.finish()
    events = read_events(bootstrap, job)
    (error,) = [event.error for event in events if event.type == "input_rejected"]
    assert expected_error in error
    assert events[-1].features == ["x", "z"]


def test_event_and_ranking_above_default_record_size_are_delivered(bootstrap, job, rng):
    # JSON escapes each control character as 6 bytes, so these names take over 1 MiB.
    names = [f"{index:04}" + "\x01" * 396 for index in range(450)]
    with Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(make_bernoulli(rng, 64), max_features=450, subset_size=1)
        publisher.pin(dict(zip(names, make_bernoulli(rng, 450, 64), strict=True)))
        publisher.finish()
    assert read_events(bootstrap, job)[-1].features == names
    assert list(read_final_ranking(bootstrap, job).inclusion) == names


def test_subscribe_times_out_without_events(bootstrap, job):
    with pytest.raises(TimeoutError, match="streamsel worker"):
        next(streamsel.subscribe(bootstrap, job=job, timeout=0.3))


def test_demo_finds_planted_columns_through_kafka(bootstrap):
    assert "Found 4 of 4" in run_cli_process("demo", "--bootstrap", bootstrap)


def test_watch_prints_events_of_published_csv(bootstrap, job, tmp_path):
    csv_path = tmp_path / "data.csv"
    csv_path.write_text("noise,cause,y\n" + "a,0,no\nb,0,no\na,1,yes\nb,1,yes\n" * 20)
    run_cli_process("publish", csv_path, "--target", "y", "--job", job, "--bootstrap", bootstrap)
    lines = run_cli_process("watch", "--job", job, "--bootstrap", bootstrap).splitlines()
    assert json.loads(lines[-1])["features"] == ["cause"]
