"""The sentences of `Summary`, from constructed events."""

import subprocess
from dataclasses import replace

import pytest

from streamsel.gfsfs.events import FeatureDeselected, FeatureSelected, JobFinished
from streamsel.gfsfs.summary import Summary


def create_selected_event(name, suspected_leak=None):
    return FeatureSelected(
        feature=name,
        group=name,
        reason="informative",
        bits=0.5,
        p_value=1e-9,
        suspected_leak=suspected_leak,
    )


def create_summary(reasons, interface="job", **fields):
    """Summarize a finished job of 100 rows. `reasons` maps its features to leak reasons or None."""
    finished_event = JobFinished(
        features=list(reasons),
        groups=list(reasons),
        coverage=1.0,
        columns_seen=50,
        suspected_leaks=[name for name, reason in reasons.items() if reason],
        training_rows=100,
        effective_rows=100,
    )
    events = [*map(create_selected_event, reasons, reasons.values(), strict=True), finished_event]
    return replace(Summary.from_job_events(events), interface=interface, **fields)


def test_independent_rows_without_leaks_give_only_headline():
    table = create_summary({"a": None}).to_text_table()
    assert table.notes == ["Kept 1 of 50 columns, covering 100.0% of the target."]
    assert table.headings == ["feature", "bits", "p-value"]


def test_headline_says_that_coverage_includes_leaks():
    assert create_summary({"a": None, "b": "near_copy"}).format_notes()[0] == (
        "Kept 2 of 50 columns, but 1 is a suspected leak. "
        "The coverage of 100.0% includes suspected leaks."
    )


@pytest.mark.parametrize(
    ("interface", "copy_remedy", "encoding_remedy"),
    [
        (
            "python",
            "Drop it from the input.",
            "Drop them from the input, or compute the encoding out of fold.",
        ),
        ("cli", "To exclude it: --exclude 'a b'", "To exclude them: --exclude c --exclude d"),
        ("job", "To exclude it, do not publish it.", "To exclude them, do not publish them."),
    ],
)
def test_leaks_have_reason_and_remedy_of_interface(interface, copy_remedy, encoding_remedy):
    reasons = {"a b": "near_copy", "c": "target_encoding", "d": "target_encoding", "e": None}
    assert create_summary(reasons, interface).describe_leaks() == [
        f"Suspected leak (near_copy): 'a b' nearly determines the target by itself. {copy_remedy}",
        "Suspected leaks (target_encoding): each of 'c' and 'd' has values that are means of the "
        f"target over the same rows. {encoding_remedy}",
    ]


@pytest.mark.parametrize("name", ["it's", "$(echo a) `b` $c", "a\n\x1b[2J'\\x41", "é\xa0€", "*"])
def test_shell_parses_exclude_option_as_column_name(name):
    (line,) = create_summary({name: "near_copy"}, "cli").describe_leaks()
    options = line.rpartition("To exclude it: ")[2]
    output = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {options}"])
    assert line.isprintable()
    assert output.decode().split("\0") == ["--exclude", name, ""]


@pytest.mark.parametrize("interface", ["python", "cli", "job"])
def test_many_leaks_give_short_text_and_are_all_marked(interface):
    reasons = {f"mean{index}": "target_encoding" for index in range(30)} | {"age": None}
    table = create_summary(reasons, interface).to_text_table()
    assert table.headings[-1] == "suspected leak"
    assert {row[0]: row[-1] or None for row in table.rows} == reasons
    assert "30 are suspected leaks" in table.notes[0]
    assert "'mean4' and 25 more" in table.notes[1]
    assert len(" ".join(table.notes)) < 500


def test_leak_without_reason_in_its_event_is_named():
    finished_event = JobFinished(
        features=["a"], groups=["a"], coverage=1.0, columns_seen=1, suspected_leaks=["a"]
    )
    table = Summary.from_job_events([create_selected_event("a"), finished_event]).to_text_table()
    assert table.notes[1].startswith("Suspected leak: 'a' probably contains the target.")
    assert table.rows[0][-1] == "yes"


def test_running_job_has_leaks_that_are_still_selected():
    deselected_event = FeatureDeselected(
        feature="a", group="a", reason="redundant", displaced_by="b", residual_bits=0, p_value=1
    )
    events = [create_selected_event(name, "near_copy") for name in "ab"] + [deselected_event]
    assert Summary.from_job_events(events).leaks == {"b": "near_copy"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["Effective rows: 40 of 100, because the weights are unequal."]),
        (
            {"row_dependence": ["row_groups", "serial"]},
            [
                "Rows are dependent: they are in the given row groups; adjacent rows are "
                "correlated. Effective rows: 40 of 100."
            ],
        ),
        (
            {"row_dependence": ["repeated_rows"], "interface": "python"},
            [
                "Rows are dependent: some rows are repeated. Effective rows: 40 of 100.",
                "If rows share a subject, pass row_groups.",
            ],
        ),
        (
            {"row_dependence": ["serial"], "interface": "cli"},
            [
                "Rows are dependent: adjacent rows are correlated. Effective rows: 40 of 100.",
                "If rows share a subject, pass --row-groups COL; for a time series, pass "
                "--time COL.",
            ],
        ),
        (
            {"row_dependence": ["serial"], "interface": "cli", "is_sorted_by_time": True},
            ["Rows are dependent: adjacent rows are correlated. Effective rows: 40 of 100."],
        ),
    ],
)
def test_dependence_suggests_only_options_that_were_not_given(fields, expected):
    assert create_summary({"a": None}, effective_rows=40, **fields).format_notes()[1:] == expected


@pytest.mark.parametrize(
    ("task", "reason", "expected"),
    [
        ("classification", None, "(balanced accuracy)."),
        ("regression", None, "(R2)."),
        ("regression", "near_copy", "(R2), which includes suspected leaks."),
    ],
)
def test_score_has_standard_error_and_metric(task, reason, expected):
    summary = create_summary({"a": reason}, task=task, test_score=0.0, test_error=0.0123)
    assert summary.format_notes()[-1] == f"Test score: 0.000 ± 0.012 {expected}"
