import signal
import subprocess
import sys

import pytest

from tests.support.cli_runner import TIMEOUT_SECONDS, Terminal

SHOW_CURSOR, HIDE_CURSOR = "\x1b[?25h", "\x1b[?25l"

# Raises a signal after the temporary file is written and before it is renamed.
SIGNAL_BEFORE_RENAME = """
import pathlib, signal
from streamsel.cli.main import main
pathlib.Path.replace = lambda *_: signal.raise_signal(signal.{signal_name})
main()
"""


@pytest.mark.parametrize("stage", ["compiling", "reading"])
def test_sigint_restores_cursor_without_traceback_or_output_file(csv, tmp_path, monkeypatch, stage):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    arguments = ("select", csv, "--target", "Bought", "--output", tmp_path / "out.csv")
    with Terminal(*arguments) as terminal:
        terminal.read_until(stage)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait_for_exit() == 130
    assert "Traceback" not in terminal.text
    assert terminal.text.rindex(SHOW_CURSOR) > terminal.text.rindex(HIDE_CURSOR)
    assert {path.name for path in tmp_path.iterdir()} <= {"clean.csv", "cache"}


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize(("flag", "file_name"), [("--output", "o.csv"), ("--report", "o.html")])
def test_signal_during_write_removes_temporary_file(csv, tmp_path, flag, file_name, signal_name):
    code = SIGNAL_BEFORE_RENAME.format(signal_name=signal_name)
    arguments = ("select", csv, "--target", "Bought", flag, tmp_path / file_name)
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, timeout=TIMEOUT_SECONDS
    )
    assert result.returncode == 130, result.stderr
    assert list(tmp_path.iterdir()) == [csv]
