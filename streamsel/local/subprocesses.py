"""Child processes that only their parent stops, and that exit when it dies."""

import ctypes
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

_STOP_TIMEOUT_SECONDS = 30
_PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.


def start_process(command: Sequence[str], **popen_options: Any) -> subprocess.Popen[bytes]:
    """Start a child in a new session. Ctrl-C does not reach it, so the parent orders shutdown."""
    # Linux sends the parent-death signal when the spawning thread exits, so only the main thread
    # can request it.
    if sys.platform == "linux" and threading.current_thread() is threading.main_thread():
        prctl = ctypes.CDLL(None).prctl
        popen_options["preexec_fn"] = partial(prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, **popen_options
    )


def stop_process(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM and wait, and send SIGKILL after `_STOP_TIMEOUT_SECONDS`."""
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
