"""Memory measurements, in megabytes of 10^6 bytes."""

import mmap
import tracemalloc
from collections.abc import Callable
from pathlib import Path


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    """Return the peak of the allocations that `tracemalloc` traces during one call."""
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def read_resident_megabytes() -> float:
    """Return the resident set size of this process. Linux only."""
    _total_pages, resident_pages, *_ = Path("/proc/self/statm").read_text().split()
    return int(resident_pages) * mmap.PAGESIZE / 1e6
