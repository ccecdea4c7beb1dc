"""The speed of the information measures, compared with praznik and with bit-packed NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import streamsel
from benchmarks.report import measure_best_times, print_table
from benchmarks.speed.formatting import format_milliseconds, format_ratio
from benchmarks.speed.inputs import INPUT_SPECS, generate_dataset
from benchmarks.speed.praznik import measure_praznik_seconds
from streamsel.data.blocks import pack_bits
from streamsel.parallel import map_threads
from streamsel.typing import Array

_BLOCK_BYTES = 1 << 21  # Small enough to stay in the CPU cache.


def benchmark_measures() -> None:
    """Time `mutual_info` and `conditional_mutual_info` on the discrete inputs."""
    print_table(
        ["Input", "Function", "ms", "Against praznik", "Against packed NumPy"], _iter_table_rows()
    )


def _iter_table_rows() -> Iterator[list[str]]:
    for label, spec in INPUT_SPECS.items():
        if spec.n_levels is None:
            continue
        X, y = generate_dataset(spec)
        condition = X[:, 0]  # praznik.R also conditions on the first column.
        for measure, arguments, joint_codes, praznik_function in (
            (streamsel.mutual_info, (X, y), y, "miScores"),
            (streamsel.conditional_mutual_info, (X, y, condition), y + 2 * condition, "cmiScores"),
        ):
            functions = {
                "streamsel": partial(measure, *arguments),
                "numpy": partial(_count_with_numpy, X, joint_codes, spec.n_levels),
            }
            durations = measure_best_times(functions, rounds=4)
            praznik_seconds = measure_praznik_seconds(X, y, praznik_function)
            yield [
                label,
                measure.__name__,
                format_milliseconds(durations["streamsel"]),
                format_ratio(praznik_seconds, durations["streamsel"]),
                format_ratio(durations["numpy"], durations["streamsel"]),
            ]


def _count_with_numpy(X: Array, class_codes: Array, n_levels: int) -> list[Array]:
    """Count each nonzero level by class with `bitwise_count`, on streamsel's thread count.

    It omits the entropy computation, because counting is nearly all of the work.
    """
    class_masks = pack_bits(class_codes == np.arange(class_codes.max() + 1)[:, None])

    def count_block(block: Array) -> Array:
        indicators = [block] if n_levels == 2 else (block == level for level in range(1, n_levels))
        return np.array(
            [
                np.bitwise_count(bit_plane & class_mask).sum(axis=1)
                for bit_plane in map(pack_bits, indicators)
                for class_mask in class_masks
            ]
        )

    return map_threads(count_block, np.array_split(X.T, X.nbytes // _BLOCK_BYTES))
