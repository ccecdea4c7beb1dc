import json
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.support.cli_runner import STREAMSEL, Terminal, run_cli, run_cli_json


def test_demo_finds_planted_columns():
    output = run_cli("demo")
    assert "displaced by" in output
    assert "Found 4 of 4 planted columns." in output


def test_rank_reports_feature_indices_of_file(csv):
    ranking = run_cli_json("rank", csv, "--target", "Bought", "--subset-size", 2)
    best = ranking["combinations"][0]
    assert (best["features"], best["indices"]) == (["size", "kind"], [1, 2])


def test_rank_excludes_test_rows_from_selection_and_compares_sizes(tmp_path, rng):
    frame = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["a", "b", "leak"])
    frame["y"] = 2 * frame["a"] + frame["b"] + rng.normal(size=1000)
    is_test_row = np.random.default_rng(0).permutation(1000) < 300
    frame.loc[is_test_row, "leak"] = frame["y"]
    frame.to_csv(tmp_path / "a.csv", index=False)
    command = ("rank", tmp_path / "a.csv", "--target", "y", "--test-share", 0.3)
    command += ("--subset-size", 1, "--subset-size", 2)

    ranking = run_cli_json(*command)

    assert list(ranking["inclusion"]) == ["a", "b"]
    assert ranking["combinations"][0]["test_score"] == pytest.approx(5 / 6, abs=0.05)
    assert "size loss ranking score test score" in " ".join(run_cli(*command).split())


def test_markup_and_control_characters_in_names_are_escaped(tmp_path, frame):
    frame.rename(columns={"size": "[red]\x1b[2J"}).to_csv(tmp_path / "a.csv", index=False)
    assert r"[red]\x1b[2J" in run_cli("select", tmp_path / "a.csv", "--target", "Bought")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "Bougt"], "Did you mean 'Bought'?"),
        (["--target", "Bought", "--explain", "sise"], "Did you mean 'size'"),
        (["--target", "id"], "the target is not an identifier"),
        (["--target", "Bought", "--max-features", "many"], "--max-features"),
        (["--target", "Bought", "--model", "forest"], "--model"),
        ([], "--target"),
    ],
)
def test_error_prints_one_line_and_exits_nonzero(csv, arguments, message):
    result = subprocess.run([*STREAMSEL, "select", csv, *arguments], capture_output=True, text=True)
    assert result.returncode != 0
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr


def test_explain_matches_name_case_insensitively(csv):
    assert "'noise' (0.0" in run_cli("select", csv, "--target", "Bought", "--explain", "Noise")


def test_json_output_includes_explanations(csv):
    arguments = ("--max-features", 1, "--explain", "kind", "--explain", "size")
    explanations = run_cli_json("select", csv, "--target", "Bought", *arguments)["explanations"]
    assert {explanation["outcome"] for explanation in explanations} == {"over_cap", "selected"}


def test_empty_selection_lists_near_misses(csv):
    output = run_cli("select", csv, "--target", "Bought", "--exclude", "size", "--exclude", "kind")
    assert "Near misses:" in output
    assert "is irrelevant" in output


def test_progress_goes_to_terminal_while_stdout_is_piped(csv):
    arguments = ("select", csv, "--target", "Bought", "--json")
    with Terminal(*arguments, stdout=subprocess.PIPE) as terminal:
        assert terminal.wait_for_exit() == 0
        assert "selecting" in terminal.text
        assert json.loads(terminal.process.stdout.read())["features"] == ["size", "kind"]
