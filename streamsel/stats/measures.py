"""Plug-in entropy, mutual information and conditional mutual information, in bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsel.data.binning import BinningParameters, compute_bin_edges, compute_levels
from streamsel.data.blocks import Block, Columns, stack_blocks
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.parallel import map_threads
from streamsel.stats.contingency import EncodedTarget, add_histogram, build_contingency_tables
from streamsel.typing import Array

_MAX_TABLE_CELLS = 1 << 22  # Per task. A larger table is mostly empty, and is counted by sorting.
_MAX_BINCOUNT_RANGE_PER_ROW = 4
_MIN_MI = 1e-14  # A smaller difference of entropies is rounding error.


class _ConditionalEntropies(NamedTuple):
    """Arrays of shape (n_columns,). A stratum is a range of consecutive classes."""

    by_stratum: Array  # H(x | stratum)
    by_class: Array  # H(x | class)


def compute_joint_codes(columns: Columns, binning: BinningParameters, n_rows: int) -> Array:
    """Return each row's code, from 0 without gaps, for its combination of the columns' levels."""
    codes = np.zeros(n_rows, np.int64)
    for index in range(len(columns)):
        levels = _discretize_column(stack_blocks([columns.get_column(index)]), binning)
        codes = renumber_codes(codes * (int(levels.max()) + 1) + levels if index else levels)
    return codes


def renumber_codes(codes: Array) -> Array:
    """Replace non-negative integer codes with their dense ranks, from 0."""
    if codes.max() > _MAX_BINCOUNT_RANGE_PER_ROW * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    is_used = np.bincount(codes) > 0
    return codes if is_used.all() else (np.cumsum(is_used) - 1)[codes]


def compute_entropy(counts: Array) -> float:
    """Return the entropy of the distribution that is proportional to `counts`."""
    probabilities = counts[counts > 0] / counts.sum()
    return float(-(probabilities * np.log2(probabilities)).sum() + 0.0)  # Turns -0.0 into 0.0.


def compute_column_entropies(columns: Columns, binning: BinningParameters) -> Array:
    """Return H(x) for each column x."""
    constant = EncodedTarget(np.zeros(columns.blocks[0].n_rows, np.int32))
    class_strata = np.zeros(1, np.int64)
    return _compute_conditional_entropies(columns, binning, constant, class_strata).by_stratum


def compute_conditional_mi(
    columns: Columns, binning: BinningParameters, y: Array, z: Array
) -> Array:
    """Return I(x; y | z) = H(x | z) - H(x | y, z) for each column x.

    `y` and `z` are codes of shape (n_rows,) from `compute_joint_codes`.
    """
    # Each pair (z, y) is a class, so each value of z is a range of consecutive classes.
    target = EncodedTarget(renumber_codes(z * (int(y.max()) + 1) + y))
    class_strata = np.empty(len(target), np.int64)
    class_strata[target.codes] = z
    entropies = _compute_conditional_entropies(columns, binning, target, class_strata)
    difference: Array = entropies.by_stratum - entropies.by_class
    return np.where(difference > _MIN_MI, difference, 0.0)


def _compute_conditional_entropies(
    columns: Columns, binning: BinningParameters, target: EncodedTarget, class_strata: Array
) -> _ConditionalEntropies:
    """`class_strata` has the stratum of each class of `target`, in ascending order."""
    chunk_width = _MAX_TABLE_CELLS // ((binning.max_levels + 1) * len(target))

    def process_task(blocks: Sequence[Block]) -> list[_ConditionalEntropies]:
        block, parts = stack_blocks(blocks), []
        if block.kind != "labels" and chunk_width:
            for start in range(0, len(block), chunk_width):
                chunk = block.slice_columns(start, start + chunk_width)
                counts = build_contingency_tables(chunk, binning, target)
                parts.append(
                    _compute_table_entropies(counts.tables, counts.level_counts, class_strata)
                )
        else:
            for index in range(len(block)):
                levels = _discretize_column(block.slice_columns(index, index + 1), binning)
                parts.append(_compute_level_entropies(levels, target, class_strata))
        return parts

    results = map_threads(process_task, columns.split_into_tasks())
    return _ConditionalEntropies(
        by_stratum=np.concatenate([part.by_stratum for parts in results for part in parts]),
        by_class=np.concatenate([part.by_class for parts in results for part in parts]),
    )


def _discretize_column(column: Block, binning: BinningParameters) -> Array:
    """Return the int64 level of each row of a single-column block."""
    if column.kind == "labels":
        return np.asarray(column.values[0] + 1, dtype=np.int64)
    values = column.unpack_values()
    edges = compute_bin_edges(values, binning).get_column_edges(0)
    return compute_levels(values[0], edges).astype(np.int64)


def _compute_level_entropies(
    levels: Array, target: EncodedTarget, class_strata: Array
) -> _ConditionalEntropies:
    """Compute the entropies of one column with any number of levels."""
    n_levels = int(levels.max()) + 1
    if n_levels * len(target) <= _MAX_TABLE_CELLS:
        tables = np.zeros((1, n_levels, len(target)), np.int64)
        add_histogram(levels, target.codes, tables[0])
        return _compute_table_entropies(tables, np.array([n_levels]), class_strata)

    def compute_conditional_entropy(codes: Array) -> Array:
        _, joint_counts = np.unique(codes * n_levels + levels, return_counts=True)
        return np.array([compute_entropy(joint_counts) - compute_entropy(np.bincount(codes))])

    return _ConditionalEntropies(
        by_stratum=compute_conditional_entropy(class_strata[target.codes]),
        by_class=compute_conditional_entropy(target.codes.astype(np.int64)),
    )


@jit_kernel
def _compute_table_entropies(
    tables: Array, level_counts: Array, class_strata: Array
) -> _ConditionalEntropies:
    by_stratum, by_class = np.zeros(len(tables)), np.zeros(len(tables))
    stratum_counts = np.zeros(tables.shape[1], np.int64)
    for column in range(len(tables)):
        n_rows = 0
        for c in range(len(class_strata)):
            by_class[column] += _compute_total_bits(tables[column, : level_counts[column], c])
            for level in range(level_counts[column]):
                stratum_counts[level] += tables[column, level, c]
                n_rows += tables[column, level, c]
            if c + 1 == len(class_strata) or class_strata[c + 1] != class_strata[c]:
                by_stratum[column] += _compute_total_bits(stratum_counts)
                stratum_counts[:] = 0
        by_stratum[column] /= n_rows
        by_class[column] /= n_rows
    return _ConditionalEntropies(by_stratum, by_class)


@jit_no_refcount
def _compute_total_bits(counts: Array) -> float:
    """Return the entropy of `counts` times their sum."""
    total, bits = counts.sum(), 0.0
    for count in counts:
        if count:
            bits += count * np.log2(total / count)
    return bits
