"""The job commands (publish, status, watch, report) and the programs in examples/."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import streamsel
from harness.datasets import flip_bits, make_bernoulli, sample_logistic_target
from harness.job_checks import read_events
from harness.processes import (
    TIMEOUT_SECONDS,
    delete_topic_records,
    run_agent_process,
    run_services,
    wait_until,
)
from tests.support.cli_runner import STREAMSEL, Terminal, run_cli, run_cli_json
from tests.support.html_parser import ParsedPage

pytestmark = pytest.mark.kafka

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def agents(bootstrap, tmp_path_factory):
    directory = tmp_path_factory.mktemp("agents")
    with (
        run_agent_process(directory, "worker", bootstrap),
        run_agent_process(directory, "ranker", bootstrap, "--interval", 1),
    ):
        yield


@pytest.fixture
def data_path(tmp_path, rng):
    cause, other, noise = make_bernoulli(rng, 3, 3000)
    X = {"proxy": flip_bits(rng, cause, 0.2), "g_noise": noise, "g_other": other, "cause": cause}
    y = sample_logistic_target(rng, 4.0 * cause + 2 * other - 3)
    path = tmp_path / "data.pq"
    pd.DataFrame(X | {"y": y}).to_parquet(path)
    return path


@pytest.fixture
def job_arguments(bootstrap, job):
    return ("--job", job, "--bootstrap", bootstrap)


@pytest.fixture
def finished_job(bootstrap, agents, job, job_arguments, data_path):
    run_cli("publish", data_path, "--target", "y", *job_arguments)
    read_events(bootstrap, job)
    return job


def run_example(name, *arguments):
    command_line = [sys.executable, EXAMPLES_DIRECTORY / name, *arguments]
    return subprocess.check_output(command_line, text=True, timeout=TIMEOUT_SECONDS)


def wait_for_zero_lag(bootstrap):
    wait_until(lambda: run_cli_json("status", "--bootstrap", bootstrap)["lag"] == 0, "zero lag")


def test_status_shows_lag_until_worker_starts(job, data_path):
    # The module's broker may already have a worker and jobs.
    with run_services(n_workers=0) as (directory, bootstrap, _):
        run_cli("publish", data_path, "--target", "y", "--job", job, "--bootstrap", bootstrap)
        status = run_cli_json("status", "--bootstrap", bootstrap)
        assert (status["jobs"], status["workers"], status["lag"]) == ([], 0, 3)
        with run_agent_process(directory, "worker", bootstrap):
            wait_for_zero_lag(bootstrap)


def test_status_lists_finished_job_and_agent_counts(bootstrap, finished_job):
    wait_for_zero_lag(bootstrap)
    output = " ".join(run_cli("status", "--bootstrap", bootstrap).split())
    expected = rf"{finished_job} finished 4 2 \d\d\.\d% 0 0 .* Workers: 1. Rankers: 1."
    assert re.search(expected, output)


@pytest.mark.usefixtures("agents")
def test_watch_and_report_match_select_after_repeated_publish(
    bootstrap, job, job_arguments, data_path, tmp_path
):
    input_arguments = (data_path, "--target", "y", "--group-pattern", "(g)_", "--pin", "g_noise")
    for _ in range(2):  # Publishing is idempotent.
        run_cli("publish", *input_arguments, *job_arguments)
    expected = run_cli_json("select", *input_arguments)

    piped_output = subprocess.check_output(
        [*STREAMSEL, "watch", *job_arguments], timeout=TIMEOUT_SECONDS
    )
    assert json.loads(piped_output.splitlines()[-1])["features"] == expected["features"]

    with Terminal("watch", *job_arguments) as terminal:
        assert terminal.wait_for_exit() == 0
    for expected_text in ("finished. Kept 3 of 4", "displaced by cause", "ranking score"):
        assert expected_text in terminal.text

    run_cli("report", *job_arguments, "--output", tmp_path / "report.html")
    page = ParsedPage((tmp_path / "report.html").read_text())
    assert "proxy" in page.sections["intervals"]
    assert f"{expected['coverage']:.1%} after 4 columns" in page.sections["coverage"]
    assert "cause" in page.sections["ranking"]
    assert streamsel.job_status(bootstrap, job=job).rejections == 0


@pytest.mark.usefixtures("agents")
def test_job_commands_report_leak_row_groups_and_test_score(
    bootstrap, job, job_arguments, data_path, tmp_path, rng
):
    data = pd.read_parquet(data_path)
    data = data.assign(paid=flip_bits(rng, data["y"].to_numpy(), 0.002), id=data.index // 3)
    data.assign(w=data.index % 4, t=rng.permutation(len(data))).to_parquet(data_path)
    input_arguments = (data_path, "--target", "y", "--row-groups", "id", "--weight", "w")
    input_arguments += ("--time", "t")
    for _ in range(2):
        run_cli("publish", *input_arguments, *job_arguments)
    expected = run_cli_json("select", *input_arguments)
    headline = expected["summary"][0].partition(" Task:")[0]
    expected_texts = [
        "'paid' nearly determines the target by itself. To exclude it, do not publish it.",
        f"Test score: {expected['test_score']:.3f} ± {expected['test_error']:.3f} (balanced",
        f"Effective rows: {expected['effective_rows']:,} of {expected['training_rows']:,}.",
    ]

    with Terminal("watch", *job_arguments) as terminal:
        assert terminal.wait_for_exit() == 0
    run_cli("report", *job_arguments, "--output", tmp_path / "report.html")
    page = ParsedPage((tmp_path / "report.html").read_text())
    status_text = run_cli("status", "--bootstrap", bootstrap)

    for text in (terminal.text, page.sections[None], status_text):
        assert [part for part in expected_texts if part not in " ".join(text.split())] == []
    assert headline in page.sections[None]
    assert "missing target" not in page.sections[None]
    assert f"{expected['coverage']:.1%} after" in page.sections["coverage"]
    assert "but 1 is a suspected leak" in terminal.text
    assert "near_copy" in page.sections["selected"]
    assert f"{expected['coverage']:.1%} with leaks" in " ".join(status_text.split())
    jobs = run_cli_json("status", "--bootstrap", bootstrap)["jobs"]
    assert [entry["suspected_leaks"] for entry in jobs if entry["job"] == job] == [["paid"]]


@pytest.mark.usefixtures("finished_job")
def test_publish_rejects_different_input_for_finished_job(job_arguments, data_path):
    with pytest.raises(streamsel.DataError, match="has ended"):
        run_cli("publish", data_path, "--target", "y", "--exclude", "cause", *job_arguments)


@pytest.mark.usefixtures("agents")
def test_watch_shows_running_job_with_escaped_names_until_sigint(
    bootstrap, job, job_arguments, rng
):
    y = make_bernoulli(rng, 2000)
    with Terminal("watch", *job_arguments) as terminal:
        terminal.read_until("Waiting")
        with streamsel.Publisher(bootstrap, job=job) as publisher:
            publisher.set_target(pd.Series(y))
            publisher.publish_feature("[red]\x1b[2J", flip_bits(rng, y, 0.1))
            with pytest.raises(streamsel.DataError, match="index differs"):
                publisher.publish_feature("reversed", pd.Series(y)[::-1])
        terminal.read_until(r"[red]\x1b[2J")
        terminal.read_until("running. Kept 1 of 1 columns, covering 5")
        terminal.read_until("ranking score")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait_for_exit() == 130
    assert "Traceback" not in terminal.text
    assert "\x1b[2J" not in terminal.text


@pytest.mark.usefixtures("finished_job")
def test_report_works_after_events_expire(bootstrap, job_arguments, tmp_path):
    delete_topic_records(bootstrap, "streamsel.events")
    run_cli("report", *job_arguments, "--output", tmp_path / "report.html")
    assert "cause" in ParsedPage((tmp_path / "report.html").read_text()).sections["redundancy"]


def test_genotypes_example_selects_causal_positions():
    output = run_example("genotypes.py")
    assert re.search(r"'pos20_G' .* was displaced by 'pos300_G'", output)
    assert re.findall(r"pos(\d+)_", output.splitlines()[-1]) == ["300"] * 4 + ["410"] * 4


@pytest.mark.usefixtures("agents")
def test_stop_at_coverage_example_selects_same_feature_in_process_and_through_kafka(bootstrap):
    in_process_lines = run_example("stop_at_coverage.py").splitlines()
    kafka_lines = run_example("stop_at_coverage.py", bootstrap).splitlines()
    assert in_process_lines == ["Stopped after 333 features.", "Selected: ['s3 > s8 at lag 2']"]
    assert kafka_lines[-1] == in_process_lines[-1]


def parse_model_line(line):
    """Return the score and the feature list in a line printed by current_model.py."""
    _, score, _, features = line.split(maxsplit=3)
    return float(score), features.strip()


@pytest.mark.usefixtures("agents")
def test_current_model_example_refits_when_selection_changes(bootstrap, job, data_path):
    data = pd.read_parquet(data_path)
    script_path = EXAMPLES_DIRECTORY / "current_model.py"
    command_line = [sys.executable, script_path, bootstrap, job, data_path, "y"]
    with (
        streamsel.Publisher(bootstrap, job=job) as publisher,
        subprocess.Popen(command_line, stdout=subprocess.PIPE, text=True) as subscriber,
    ):
        try:
            publisher.set_target(data["y"])
            publisher.publish_feature("proxy", data["proxy"])
            first_score, first_features = parse_model_line(subscriber.stdout.readline())
            publisher.publish_feature("cause", data["cause"])
        finally:
            publisher.finish()
        remaining_output, _ = subscriber.communicate(timeout=TIMEOUT_SECONDS)
    last_score, last_features = parse_model_line(remaining_output.splitlines()[-1])
    assert (first_features, last_features, subscriber.returncode) == ("['proxy']", "['cause']", 0)
    assert last_score > first_score


def test_current_model_example_does_not_import_streamsel():
    assert "import streamsel" not in (EXAMPLES_DIRECTORY / "current_model.py").read_text()
