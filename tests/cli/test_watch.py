"""The live view of `watch`, rendered from a constructed status."""

from io import StringIO

import msgspec
import pytest
from rich.console import Console

from streamsel.cli.watch import _LiveView
from streamsel.gfsfs.events import FeatureSelected, JobFinished
from streamsel.protocol.status import JobStatus

SCREEN_HEIGHT = 30
LEAK_NAMES = [f"mean{index}" for index in range(30)]


@pytest.fixture
def running_status():
    events = [
        FeatureSelected(
            feature=name,
            group=name,
            reason="informative",
            bits=0.1,
            p_value=1e-9,
            suspected_leak="target_encoding",
        )
        for name in LEAK_NAMES
    ]
    return JobStatus(
        job="churn",
        phase="running",
        error=None,
        next_seq=len(events),
        partition=0,
        offset=0,
        target=None,
        options=None,
        producers=[],
        columns_seen=40,
        coverage=0.99,
        open_groups=0,
        rejections=0,
        last_rejection=None,
        summary=events,
    )


def render_view(*updates):
    view = _LiveView("churn")
    for update in updates:
        view.apply_update(update)
    Console(file=(output := StringIO()), width=100, height=SCREEN_HEIGHT).print(view)
    return output.getvalue()


def test_running_job_shows_leaks_within_screen(running_status):
    output = render_view(running_status, *running_status.summary)
    text = " ".join(output.split())
    assert "but 30 are suspected leaks. The coverage of 99.0% includes suspected leaks." in text
    assert "To exclude them, do not publish them." in text
    assert "mean0 0.1000 target_encoding" in text
    assert "+ mean29: 0.100 bits, suspected leak" in text
    assert len(output.splitlines()) <= SCREEN_HEIGHT


def test_finished_job_shows_dependence_and_test_score_with_metric_of_task(running_status):
    finished_event = JobFinished(
        features=[],
        groups=[],
        coverage=0.0,
        columns_seen=40,
        row_dependence=["serial"],
        training_rows=2000,
        effective_rows=90,
        test_score=-0.01,
        test_error=0.02,
        task="regression",
    )
    status = msgspec.structs.replace(running_status, phase="finished", summary=[finished_event])
    output = render_view(status)
    assert "Test score: -0.010 ± 0.020 (R2)." in output
    assert "adjacent rows are correlated. Effective rows: 90 of 2,000." in output
