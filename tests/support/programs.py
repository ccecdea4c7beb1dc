"""Lookup of the external programs that `.ci/run` installs."""

import os
import shutil

import pytest


def require_program(name):
    """Return the path of a program. If it is missing, fail the test in CI and skip it elsewhere."""
    path = shutil.which(name)
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"{name} is not on PATH")
    return path
