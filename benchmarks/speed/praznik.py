"""Timing of the R package praznik, if the `Rscript` on PATH can load it."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from streamsel.parallel import get_thread_count
from streamsel.typing import Array

_SCRIPT_PATH = Path(__file__).with_name("praznik.R")
_MAX_FACTOR_LEVELS = 12
_REGRESSION_TARGET_BINS = 8


def measure_praznik_seconds(X: Array, y: Array, function_name: str) -> float:
    """Return a praznik function's minimum duration on streamsel's thread count, or NaN without it.

    The input is converted in advance to praznik's fastest form: small non-negative integers become
    factors, missing values become zero, and a regression target is quantile-binned.

    Parameters
    ----------
    function_name : {"CMIM", "miScores", "cmiScores"}
    """
    if not _has_praznik():
        return np.nan
    if y.dtype.kind == "f":
        y = np.argsort(np.argsort(y)) * _REGRESSION_TARGET_BINS // len(y)
    _, class_codes = np.unique(y, return_inverse=True)
    is_categorical = X.dtype.kind != "f" and X.min() >= 0 and X.max() < _MAX_FACTOR_LEVELS
    columns = X.T.astype(np.uint8) if is_categorical else np.nan_to_num(X.T.astype(np.float32))
    n_rows, n_columns = X.shape
    with tempfile.TemporaryDirectory() as directory:
        np.ascontiguousarray(columns).tofile(Path(directory, "X"))
        class_codes.astype(np.uint8).tofile(Path(directory, "y"))
        arguments = [directory, n_rows, n_columns, columns.itemsize, get_thread_count()]
        command = ["Rscript", _SCRIPT_PATH, *map(str, arguments), function_name]
        return float(subprocess.check_output(command, text=True))


@cache
def _has_praznik() -> bool:
    """Return whether R can load praznik. The result is cached, so the notice prints only once."""
    if rscript_path := shutil.which("Rscript"):
        command = [rscript_path, "-e", "library(praznik)"]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            return True
    print("\nSkipping praznik: no Rscript on PATH can load it. Install conda-forge's r-praznik.")
    return False
