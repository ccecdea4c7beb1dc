"""Wall-clock timing and Markdown tables. `make gpu` imports this module on Python 3.12."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def measure_best_times[Key](
    functions: Mapping[Key, Callable[[], object]], rounds: int = 9
) -> dict[Key, float]:
    """Return the minimum duration of each function, in seconds, over `rounds + 1` calls.

    The calls are interleaved, so that a change in machine load affects all functions equally.
    """
    min_seconds = dict.fromkeys(functions, float("inf"))
    for _ in range(rounds + 1):  # The first round may include JIT compilation.
        for key, function in functions.items():
            start_time = time.perf_counter()
            function()
            min_seconds[key] = min(min_seconds[key], time.perf_counter() - start_time)
    return min_seconds


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as `rows` yields it."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
