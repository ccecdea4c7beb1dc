"""Wall-clock time of `streamsel select`, from process start to exit."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.report import measure_best_times, print_table
from benchmarks.speed.inputs import InputSpec, generate_dataset

_FILE_SPECS = [InputSpec(200_000, 100), InputSpec(2000, 5000), InputSpec(200, 20_000)]
_READ_CSV_SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1])"


def benchmark_startup(data_directory: Path) -> None:
    """Time the command on titanic.csv, with an empty and then with a populated kernel cache."""
    input_path = data_directory / "raw" / "titanic.csv"
    rows = []
    with tempfile.TemporaryDirectory() as cache_directory:
        for label in ("First", "Second"):
            start_time = time.perf_counter()
            _run_select_command(input_path, "survived", NUMBA_CACHE_DIR=cache_directory)
            rows.append([label, f"{time.perf_counter() - start_time:.1f}"])
    print_table(["Run", "Seconds"], rows)


def benchmark_file_formats() -> None:
    """Time the command on tall and wide files of floats, compared with `pandas.read_csv` alone."""
    print_table(
        ["Input", "Parquet, s", "CSV, s", "pandas.read_csv, s"],
        map(_measure_file_formats, _FILE_SPECS),
    )


def _measure_file_formats(spec: InputSpec) -> list[str]:
    X, y = generate_dataset(spec)
    column_names = [f"x{index}" for index in range(spec.n_columns)]
    table = pa.table([*X.T.round(4), y], [*column_names, "y"])
    with tempfile.TemporaryDirectory() as directory:
        csv_path, parquet_path = Path(directory, "a.csv"), Path(directory, "a.parquet")
        csv.write_csv(table, csv_path)
        parquet.write_table(table, parquet_path)
        pandas_command = [sys.executable, "-c", _READ_CSV_SCRIPT, csv_path]
        functions = {
            "parquet": partial(_run_select_command, parquet_path, "y"),
            "csv": partial(_run_select_command, csv_path, "y"),
            "pandas": partial(subprocess.run, pandas_command, check=True),
        }
        durations = measure_best_times(functions, rounds=1).values()
    return [f"{spec.n_rows:,} x {spec.n_columns:,}", *(f"{seconds:.1f}" for seconds in durations)]


def _run_select_command(input_path: Path, target_name: str, **environment: str) -> None:
    command = [sys.executable, "-m", "streamsel", "select", input_path, "--target", target_name]
    subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
