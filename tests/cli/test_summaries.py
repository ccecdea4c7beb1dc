"""Suspected leaks, row dependence and test scores in the output of the commands."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import streamsel
from harness.datasets import flip_bits, sample_logistic_target
from streamsel import DataError
from streamsel.cli.display import format_event
from streamsel.gfsfs.selection import create_finished_event
from tests.support.cli_runner import run_cli, run_cli_json
from tests.support.html_parser import ParsedPage

LEAK_NAME = "it's <b>paid</b>"
LEAK_TEXT = f"Suspected leak (near_copy): {LEAK_NAME!r} nearly determines the target by itself."
COMMANDS = {"select": ("select",), "rank": ("rank", "--subset-size", 1)}


@pytest.fixture
def leaky_frame(rng):
    x = rng.normal(size=1000)
    y = sample_logistic_target(rng, 2 * x)
    return pd.DataFrame({"x": x, LEAK_NAME: flip_bits(rng, y, 0.002), "y": y}).astype(float)


@pytest.fixture
def panel_frame(rng):
    """200 subjects with 5 adjacent rows. `x` and `y` are constant within a subject."""
    x = rng.normal(size=200)
    frame = pd.DataFrame({"id": range(200), "x": x, "y": sample_logistic_target(rng, 3 * x)})
    return frame.loc[frame.index.repeat(5)].assign(noise=rng.normal(size=1000))


@pytest.fixture
def write_csv(tmp_path):
    def write_frame(frame):
        frame.to_csv(tmp_path / "a.csv", index=False)
        return tmp_path / "a.csv"

    return write_frame


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_leak_is_reported_with_option_that_excludes_it(tmp_path, leaky_frame, write_csv, command):
    arguments = (*command, write_csv(leaky_frame), "--target", "y")

    output = run_cli(*arguments, "--report", tmp_path / "a.html")

    page = ParsedPage((tmp_path / "a.html").read_text())
    for text in (output, page.sections[None]):
        assert "but 1 is a suspected leak. The coverage of" in text
        assert LEAK_TEXT in text
    assert "near_copy" in page.sections["selected"]
    assert "b" not in page.tags
    options = shlex.split(output.partition("To exclude it: ")[2].splitlines()[0])
    assert options == ["--exclude", LEAK_NAME]
    assert "leak" not in run_cli(*arguments, *options)


def test_json_has_leak_reasons_and_summary(leaky_frame, write_csv):
    arguments = (write_csv(leaky_frame), "--target", "y", "--explain", LEAK_NAME)
    result = run_cli_json("select", *arguments)
    assert result["suspected_leaks"] == [LEAK_NAME]
    assert result["leak_reasons"] == {LEAK_NAME: "near_copy"}
    assert result["summary"][1].startswith(LEAK_TEXT)
    assert result.pop("explanations")[0]["suspected_leak"] == "near_copy"
    assert run_cli_json(*COMMANDS["rank"], *arguments)["selection"] == result


def test_python_result_and_event_lines_give_leak_reason(leaky_frame):
    selection = streamsel.select(leaky_frame.drop(columns="y"), leaky_frame["y"])

    assert f"{LEAK_TEXT} Drop it from the input." in " ".join(str(selection).split())
    assert "&lt;b&gt;paid&lt;/b&gt;&quot; nearly determines" in selection._repr_html_()
    assert "suspected leak (near_copy): it nearly" in str(selection.explain(LEAK_NAME))
    reasons = selection.to_frame().set_index("feature")["suspected_leak"].dropna()
    assert reasons.to_dict() == {LEAK_NAME: "near_copy"}
    events = [*selection.events, create_finished_event(selection, None)]
    lines = [format_event(event).plain for event in events]
    assert sum("suspected leak: it nearly determines" in line for line in lines) == 1
    assert lines[-1].endswith("includes suspected leaks.")


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_given_row_groups_are_reported_without_advice(panel_frame, write_csv, command):
    output = run_cli(*command, write_csv(panel_frame), "--target", "y", "--row-groups", "id")
    assert "Rows are dependent: they are in the given row groups" in output
    assert " of 1,000." in output
    assert "--row-groups" not in output


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_detected_dependence_suggests_row_groups(panel_frame, write_csv, command):
    output = run_cli(*command, write_csv(panel_frame), "--target", "y", "--exclude", "id")
    assert "Rows are dependent: " in output
    assert "pass --row-groups COL" in output


@pytest.mark.parametrize(
    ("weights", "is_shown"), [([3, 3], False), ([0, 3], False), ([1, 9], True)]
)
def test_effective_rows_are_shown_only_for_unequal_weights(frame, write_csv, weights, is_shown):
    path = write_csv(frame.assign(w=np.resize(weights, len(frame))))
    output = run_cli("select", path, "--target", "Bought", "--weight", "w")
    assert ("Effective rows" in output) == is_shown
    assert "dependent" not in output
    assert "missing target" not in output


@pytest.mark.parametrize(("target", "metric"), [("Bought", "balanced accuracy"), ("size", "R2")])
def test_select_prints_test_score(csv, target, metric):
    arguments = ("select", csv, "--target", target, "--test-share", 0.3)
    result = run_cli_json(*arguments)
    expected = f"Test score: {result['test_score']:.3f} ± {result['test_error']:.3f} ({metric})."
    assert expected in run_cli(*arguments)


def test_rank_explains_empty_selection_of_grouped_noise(panel_frame, write_csv, rng):
    path = write_csv(panel_frame.assign(y=rng.integers(2, size=200).repeat(5)))
    arguments = ("--target", "y", "--row-groups", "id", "--test-share", 0.3)
    message = r"no column is informative about target 'y'\. .* of 700\. Best near miss: "
    with pytest.raises(DataError, match=message):
        run_cli(*COMMANDS["rank"], path, *arguments)


def test_report_curve_allows_for_detected_repeated_rows(tmp_path, write_csv, rng):
    X = rng.normal(size=(300, 4))
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=sample_logistic_target(rng, X.sum(1)))
    path = write_csv(frame.loc[rng.permutation(frame.index.repeat(8))])

    result = run_cli_json("select", path, "--target", "y", "--report", tmp_path / "a.html")

    curve_text = ParsedPage((tmp_path / "a.html").read_text()).sections["coverage"]
    final_percent = float(re.findall(r"([\d.]+)% after", curve_text)[-1])
    assert "repeated_rows" in result["row_dependence"]
    assert final_percent == pytest.approx(100 * result["coverage"], abs=2)
