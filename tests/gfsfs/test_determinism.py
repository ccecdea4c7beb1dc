"""The selection does not depend on the CPU's instruction set, the thread count or a fork."""

import multiprocessing
import os

import numpy as np

from harness.datasets import flip_bits, make_bernoulli
from streamsel import select
from tests.support.python_process import run_python

CORRELATED_FLOATS_SCRIPT = """
import numpy as np, streamsel
rng = np.random.default_rng(0)
X = rng.normal(size=(4100, 300)).astype(np.float32)
X[:, 150:] += X[:, :150]
y = X[:, :40].sum(axis=1) + rng.normal(size=4100) > 0
print(streamsel.select(X, y, max_features=20, coverage=None).events)
"""

MIXED_STREAM_SCRIPT = """
import streamsel
from harness.datasets import flatten_groups, make_mixed_stream
y, groups = make_mixed_stream(0)
X, feature_groups = flatten_groups(groups)
print(streamsel.select(X, y, feature_groups).events)
"""


def test_generic_cpu_target_gives_same_events_as_native_target(tmp_path):
    native_output = run_python(CORRELATED_FLOATS_SCRIPT)
    generic_output = run_python(
        CORRELATED_FLOATS_SCRIPT, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)
    )
    assert "FeatureSelected" in native_output
    assert generic_output == native_output


def test_events_are_independent_of_thread_count():
    single_thread_output = run_python(MIXED_STREAM_SCRIPT, NUMBA_NUM_THREADS="1")
    assert "FeatureSelected" in single_thread_output
    assert run_python(MIXED_STREAM_SCRIPT, NUMBA_NUM_THREADS="5") == single_thread_output


def test_select_runs_in_process_forked_after_thread_pool_start(rng):
    X = np.asfortranarray(make_bernoulli(rng, 5000, 3000))
    y = flip_bits(rng, X[:, 2000], 0.2)
    assert select(X, y).indices == [2000]  # This call starts the parent's thread pool.

    child_process = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(0 if select(X, y).indices == [2000] else 1)
    )
    child_process.start()
    child_process.join(timeout=120)
    child_process.kill()

    assert child_process.exitcode == 0
