"""Run as `python -m benchmarks.speed DATA [PART]...`. Without a PART, all parts run."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.speed.command_line import benchmark_file_formats, benchmark_startup
from benchmarks.speed.kafka_latency import benchmark_latency
from benchmarks.speed.kafka_throughput import benchmark_throughput
from benchmarks.speed.kernel import benchmark_kernel
from benchmarks.speed.layouts import benchmark_layouts
from benchmarks.speed.measures import benchmark_measures
from benchmarks.speed.online import (
    benchmark_add_group,
    benchmark_long_stream,
    benchmark_rejected_columns,
)
from benchmarks.speed.selection import benchmark_scaling, benchmark_select, benchmark_workloads


def main(arguments: list[str]) -> None:
    """Run the requested parts in the order of the arguments."""
    if not arguments:
        sys.exit(__doc__)
    data_directory, requested_parts = Path(arguments[0]), arguments[1:]
    benchmarks = {
        "kernel": benchmark_kernel,
        "select": benchmark_select,
        "layouts": benchmark_layouts,
        "streams": partial(benchmark_workloads, data_directory),
        "measures": benchmark_measures,
        "online": benchmark_add_group,
        "rejected": benchmark_rejected_columns,
        "scaling": benchmark_scaling,
        "long-stream": benchmark_long_stream,
        "start-up": partial(benchmark_startup, data_directory),
        "files": benchmark_file_formats,
        "throughput": benchmark_throughput,
        "latency": benchmark_latency,
    }
    if unknown_parts := set(requested_parts) - benchmarks.keys():
        sys.exit(f"Unknown PART {min(unknown_parts)!r}. Pass any of: {', '.join(benchmarks)}.")
    for part in requested_parts or benchmarks:
        benchmarks[part]()


if __name__ == "__main__":
    main(sys.argv[1:])
