"""Running CLI commands, in this process or in a subprocess on a pseudo-terminal."""

import json
import os
import pty
import select
import subprocess
import sys
import time

from typer.testing import CliRunner

from streamsel.cli.main import app

STREAMSEL = (sys.executable, "-m", "streamsel")
TIMEOUT_SECONDS = 180


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_cli_json(*arguments):
    return json.loads(run_cli(*arguments, "--json"))


class Terminal:
    """A command whose standard error, and by default standard output, is a pseudo-terminal."""

    def __init__(self, *arguments, stdout=None):
        self._master_fd, slave_fd = pty.openpty()
        self.process = subprocess.Popen(
            [*STREAMSEL, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=stdout or slave_fd,
            stderr=slave_fd,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"},
        )
        os.close(slave_fd)
        self._output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        os.close(self._master_fd)

    @property
    def text(self):
        return self._output.decode(errors="replace")

    def read_until(self, text):
        """Read until the output contains `text` or, if `text` is None, until it ends."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while text is None or text not in self.text:
            assert time.monotonic() < deadline, self.text[-2000:]
            try:
                if select.select([self._master_fd], [], [], 1)[0]:
                    self._output += os.read(self._master_fd, 1 << 16)
            except OSError:  # The subprocess has closed the terminal.
                assert text is None, self.text[-2000:]
                return

    def wait_for_exit(self):
        self.read_until(None)
        return self.process.wait(TIMEOUT_SECONDS)
