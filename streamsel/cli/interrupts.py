"""Signal handling. Ctrl-C exits immediately, except in blocks that must clean up.

A `KeyboardInterrupt` is unreliable elsewhere: Numba's compiler callbacks swallow it, DuckDB
converts it to another exception, and interpreter shutdown waits for running threads.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SHOW_CURSOR_SEQUENCE = b"\x1b[?25h\n"
_SIGINT_EXIT_CODE = 130


def install_interrupt_handler() -> None:
    """Make SIGINT restore the terminal's cursor and exit without unwinding the stack."""
    signal.signal(signal.SIGINT, _handle_interrupt)


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """Within the block, raise `KeyboardInterrupt` on SIGINT, SIGTERM and an unignored SIGHUP."""
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    previous_handlers = {
        number: signal.signal(number, signal.default_int_handler) for number in signal_numbers
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _handle_interrupt(*_: object) -> None:
    for stream in (sys.__stderr__, sys.__stdout__):
        if stream and stream.isatty():
            os.write(stream.fileno(), _SHOW_CURSOR_SEQUENCE)
            break
    os._exit(_SIGINT_EXIT_CODE)
