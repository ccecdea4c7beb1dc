"""Contingency tables of weighted rows, scaled to the equivalent number of unweighted rows."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamsel.data.binning import write_levels
from streamsel.jit import jit_kernel
from streamsel.stats.contingency import ContingencyTables
from streamsel.typing import Array

_MAX_INTEGER_WEIGHT = 1 << 30


class RowWeights(NamedTuple):
    """Weights as integers, whose sums are exact, and the factor that converts a sum to rows.

    All rows together count as the Kish row count, sum(w) ** 2 / sum(w ** 2).
    """

    integers: Array
    scale: float

    @classmethod
    def from_weights(cls, weights: Array, row_count: float) -> RowWeights:
        """Quantize weights with a maximum of 1, which are to count as `row_count` rows."""
        integers = np.ceil(weights.astype(np.float64) * _MAX_INTEGER_WEIGHT).astype(np.int64)
        return cls(integers, row_count / int(integers.sum()))

    def count_tables(self, contingency: ContingencyTables, classes: Array) -> Array:
        """Return the weighted counterpart of `contingency.tables`. All have equal class counts."""
        tables, values = np.zeros_like(contingency.tables), contingency.block.values
        if contingency.bin_edges is None:
            _add_bits(values, classes, self.integers, tables)
        else:
            _add_numbers(values, *contingency.bin_edges, classes, self.integers, tables)
        # Rounding the cumulative sums over the levels preserves the total of each class.
        cumulative = np.rint(tables.cumsum(axis=1) * self.scale).astype(np.int64)
        return np.diff(cumulative, axis=1, prepend=0)


@jit_kernel
def _add_bits(bits: Array, classes: Array, weights: Array, tables: Array) -> None:
    totals = np.zeros(tables.shape[2], np.int64)
    for row in range(len(weights)):
        totals[classes[row]] += weights[row]
    for column, words in enumerate(bits):
        counts = tables[column, 1]
        for index in range(len(words)):
            word = words[index]
            while word:
                row = 64 * index + int(trailing_zeros(word))
                counts[np.uint32(classes[row])] += weights[row]
                word &= word - np.uint64(1)
        for class_index, total in enumerate(totals):
            tables[column, 0, class_index] = total - counts[class_index]


@jit_kernel
def _add_numbers(
    values: Array, edges: Array, edge_counts: Array, classes: Array, weights: Array, tables: Array
) -> None:
    levels = np.empty(len(classes), np.uint16)
    for column in range(len(tables)):
        table = tables[column]
        write_levels(values[column], edges[column, : edge_counts[column]], levels)
        for row in range(len(levels)):
            table[levels[row], np.uint32(classes[row])] += weights[row]
