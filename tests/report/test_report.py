import os
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from harness.datasets import sample_logistic_target
from tests.support.cli_runner import run_cli, run_cli_json
from tests.support.html_parser import ParsedPage
from tests.support.programs import require_program

INJECTION_NAME = "\"><script>document.title='ran'</script><img src=x>{{7*7}}"
SELECTED_RGB, DESELECTED_RGB = [0x1F, 0x77, 0xB4], [0xE0, 0x8A, 0x1E]


@pytest.fixture(scope="module")
def input_path(tmp_path_factory):
    rng = np.random.default_rng(0)
    cause, other, noise = rng.normal(size=(3, 3000))
    columns = {
        "proxy": cause + rng.normal(size=3000),
        "noise": noise,
        INJECTION_NAME: other,
        "cause": cause,
        "y": sample_logistic_target(rng, 3 * cause + 2 * other),
    }
    path = tmp_path_factory.mktemp("report") / "a.parquet"
    pd.DataFrame(columns).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def screenshot_path(input_path):
    return input_path.with_suffix(".png")


@pytest.fixture(scope="module")
def rendered_page(input_path, screenshot_path):
    """The report's DOM after Chromium has loaded it. Chromium also writes `screenshot_path`."""
    report_path = input_path.with_suffix(".html")
    run_cli("rank", input_path, "--target", "y", "--subset-size", 1, "--report", report_path)
    profile_directory = input_path.with_name("profile")
    command = [require_program("chromium"), "--headless", f"--user-data-dir={profile_directory}"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium's sandbox does not start as root.
    command += ["--window-size=1300,900", "--dump-dom", f"--screenshot={screenshot_path}"]
    return ParsedPage(subprocess.check_output([*command, report_path.as_uri()], text=True))


def test_report_escapes_markup_in_column_names(rendered_page):
    assert not {"script", "img", "link", "iframe"} & rendered_page.tags
    for section_id in ("intervals", "groups", "redundancy", "ranking", "selected"):
        assert INJECTION_NAME in rendered_page.sections[section_id]


def test_tooltip_describes_deselection(rendered_page):
    suffix = "Entered at column 1. Left at column 4: redundant, displaced by cause."
    assert any(
        title.startswith("proxy") and title.endswith(suffix) for title in rendered_page.titles
    )


def test_coverage_curve_increases_to_final_coverage(rendered_page, input_path):
    curve = list(map(float, re.findall(r"([\d.]+)% after", rendered_page.sections["coverage"])))
    expected = 100 * run_cli_json("select", input_path, "--target", "y")["coverage"]
    assert curve == sorted(set(curve))
    assert len(curve) == 3
    assert curve[-1] == pytest.approx(expected, abs=0.5)


@pytest.mark.usefixtures("rendered_page")
@pytest.mark.parametrize("rgb", [SELECTED_RGB, DESELECTED_RGB], ids=["selected", "deselected"])
def test_browser_draws_interval_bars(screenshot_path, rgb):
    pixels = np.round(255 * imread(screenshot_path)[..., :3])
    assert (pixels == rgb).all(axis=2).sum() > 1000


def test_report_of_empty_selection_lists_near_misses(tmp_path, csv):
    exclusions = ("--exclude", "size", "--exclude", "kind")
    run_cli("select", csv, "--target", "Bought", *exclusions, "--report", tmp_path / "a.html")
    assert "'noise' (" in ParsedPage((tmp_path / "a.html").read_text()).sections[None]
