"""The thread pool for kernels, which release the GIL.

Numba's `parallel=True` is not used: depending on its threading layer, it aborts when it is called
from two threads or after a fork.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba


def get_thread_count() -> int:
    """Return `NUMBA_NUM_THREADS`, which defaults to the cores that this process may use."""
    return int(numba.config.NUMBA_NUM_THREADS)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to each item in the thread pool, and return the results in order."""
    if len(items) < 2 or get_thread_count() == 1:
        return [function(item) for item in items]
    return list(_get_executor(os.getpid()).map(function, items))


@cache
def _get_executor(_process_id: int) -> ThreadPoolExecutor:
    # Cached by process id, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(get_thread_count(), thread_name_prefix="streamsel")
