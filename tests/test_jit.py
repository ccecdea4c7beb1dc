"""The disk cache of compiled kernels, tested on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamsel
from streamsel.jit import list_kernel_sources

PACKAGE_DIRECTORY = Path(streamsel.__file__).parent
HELPER_SOURCE = """
from typing import NamedTuple
from streamsel.jit import jit_no_refcount

class {type_name}(NamedTuple):
    value: int

ARGUMENT = {type_name}(10)

@jit_no_refcount
def add_offset(value):
    return value + {offset}
"""
KERNEL_SOURCE = """
from streamsel.data.helper import add_offset
from streamsel.jit import jit_kernel

@jit_kernel
def compute_value(argument):
    return add_offset(argument.value)
"""
PROGRAM = """
from streamsel.data.helper import ARGUMENT
from streamsel.gfsfs.kernel import compute_value
print(compute_value(ARGUMENT), len(compute_value.stats.cache_hits))
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "streamsel"
    shutil.copytree(PACKAGE_DIRECTORY, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "gfsfs" / "kernel.py").write_text(KERNEL_SOURCE)
    write_helper(copy, offset=1)
    return copy


def write_helper(package, offset, type_name="Argument"):
    source = HELPER_SOURCE.format(offset=offset, type_name=type_name)
    (package / "data" / "helper.py").write_text(source)


def run_kernel(package, **variables):
    """Return the kernel's result and the number of cache hits, from a new process."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-c", PROGRAM]
    output = subprocess.check_output(command, env=environment, cwd=package.parent, text=True)
    return tuple(map(int, output.split()))


@pytest.mark.parametrize("cache_directory", ["", "volume"], ids=["in_tree", "NUMBA_CACHE_DIR"])
def test_editing_a_helper_recompiles_its_caller_and_deletes_old_files(package, cache_directory):
    assert run_kernel(package, NUMBA_CACHE_DIR=cache_directory) == (11, 0)
    assert run_kernel(package, NUMBA_CACHE_DIR=cache_directory) == (11, 1)
    old_files = set(package.parent.rglob("*.nb[ic]"))

    write_helper(package, offset=2)

    assert run_kernel(package, NUMBA_CACHE_DIR=cache_directory) == (12, 0)
    new_files = set(package.parent.rglob("*.nb[ic]"))
    assert len(new_files) == len(old_files) == 2
    assert not new_files & old_files


def test_renaming_an_argument_type_recompiles_the_kernel(package):
    run_kernel(package)
    write_helper(package, offset=1, type_name="Renamed")
    assert run_kernel(package) == (11, 0)


def test_read_only_installation_uses_the_user_cache_directory(package, tmp_path):
    # A file in the place of a directory also blocks root, unlike permissions.
    (package / "gfsfs" / "__pycache__").touch()
    (tmp_path / "blocked").touch()
    results = [
        run_kernel(package, XDG_CACHE_HOME=str(tmp_path / name))
        for name in ("cache", "cache", "blocked")
    ]
    assert results == [(11, 0), (11, 1), (11, 0)]


def test_cache_key_covers_every_module_that_a_kernel_module_imports():
    modules = [
        ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if "from streamsel.jit import" in path.read_text()
    ]
    program = (
        f"import sys, {', '.join(modules)}\n"
        "for name, module in list(sys.modules.items()):\n"
        "    if name.partition('.')[0] == 'streamsel': print(module.__file__)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert len(modules) > 10
    assert set(map(Path, imported)) <= set(list_kernel_sources())
