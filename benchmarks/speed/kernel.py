"""The bit-packed counting kernel, compared with a scalar histogram on one thread."""

from collections.abc import Sequence

import numba
import numpy as np

from benchmarks.report import measure_best_times, print_table
from benchmarks.speed.formatting import format_ratio
from streamsel.data.batch import Batch
from streamsel.data.binning import BinningParameters
from streamsel.data.blocks import Block, stack_blocks
from streamsel.protocol import messages
from streamsel.stats.contingency import EncodedTarget, build_contingency_tables
from streamsel.typing import Array

_N_ROWS = 100_000
_N_COLUMNS = 2_000
_BASELINE_LABEL = "Scalar Numba histogram"


def benchmark_kernel() -> None:
    """Check that the kernels build the same contingency tables, and time them."""
    rng = np.random.default_rng(0)
    columns = rng.integers(2, size=(_N_COLUMNS, _N_ROWS), dtype=np.uint8)
    y = rng.integers(2, size=_N_ROWS, dtype=np.uint8)
    target = EncodedTarget(y)
    # The round trip through the wire format produces exactly the arrays that a worker counts.
    batch, _ = messages.decode_message(messages.encode_message(Batch.from_group("g", columns.T)))
    assert isinstance(batch, Batch)

    functions = {
        _BASELINE_LABEL: lambda: _build_scalar_tables(columns, y),
        "Packed, from bits (the worker)": lambda: _build_packed_tables(
            batch.columns.blocks, target
        ),
        "Packed, from bytes, packing included": lambda: _build_packed_tables(
            [Block("numbers", columns, _N_ROWS)], target
        ),
    }
    expected_tables = _build_scalar_tables(columns, y)
    assert all(np.array_equal(function(), expected_tables) for function in functions.values())
    durations = measure_best_times(functions)
    print_table(
        [f"{_N_ROWS:,} x {_N_COLUMNS:,} binary", "ms", "G cells/s", "Speed-up"],
        (
            [
                label,
                f"{1e3 * seconds:.1f}",
                f"{columns.size / seconds / 1e9:.1f}",
                format_ratio(durations[_BASELINE_LABEL], seconds),
            ]
            for label, seconds in durations.items()
        ),
    )


@numba.njit
def _build_scalar_tables(columns: Array, y: Array) -> Array:
    """Return the (n_columns, 2, 2) contingency tables of binary columns, counting row by row."""
    tables = np.zeros((len(columns), 2, 2), np.int64)
    for column_index in range(len(columns)):
        table, values = tables[column_index], columns[column_index]
        for row in range(len(y)):
            table[values[row], y[row]] += 1
    return tables


def _build_packed_tables(blocks: Sequence[Block], target: EncodedTarget) -> Array:
    results = (
        build_contingency_tables(stack_blocks([block]), BinningParameters(2, 2), target)
        for block in blocks
    )
    return np.concatenate([result.tables[:, :2] for result in results])
