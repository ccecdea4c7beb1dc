"""The discretization of the target and of the columns that the selector works on."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamsel import constants
from streamsel.data.binning import (
    BinEdges,
    BinningParameters,
    compute_bin_edges,
    compute_levels,
    fill_edges_by_sorting,
)
from streamsel.data.blocks import Block, stack_blocks
from streamsel.data.splits import shuffle_rows
from streamsel.data.target import Target
from streamsel.gfsfs.screening.prefilter import count_irrelevant_columns
from streamsel.gfsfs.screening.row_numbers import remove_row_number_edges
from streamsel.gfsfs.screening.target_encoding import encode_ordered_mean, encode_ordered_mode
from streamsel.options import DEFAULT_OPTIONS
from streamsel.stats.contingency import (
    ContingencyTables,
    EncodedTarget,
    TableBuilder,
    build_contingency_tables,
)
from streamsel.stats.dependence.ties import number_keys
from streamsel.stats.measures import compute_entropy, renumber_codes
from streamsel.stats.row_structure import INDEPENDENT_ROWS, RowStructure
from streamsel.stats.weighted_tables import RowWeights
from streamsel.stats.weights import compute_kish_row_count
from streamsel.typing import Array


def _choose_bin_count(rows_per_class: float) -> int:
    """Return a count that grows slowly, because each bin's degrees of freedom cost power."""
    n_bins = round(constants.BIN_COUNT_SCALE * rows_per_class**0.25)
    return int(np.clip(n_bins, constants.MIN_DEFAULT_BINS, constants.MAX_DEFAULT_BINS))


def _discretize_regression_target(values: Array) -> Array:
    n_bins = _choose_bin_count(len(values) / constants.MAX_DEFAULT_BINS)
    bin_edges = compute_bin_edges(values[None, :], BinningParameters(n_bins, n_bins))
    return renumber_codes(compute_levels(values, bin_edges.get_column_edges(0)))


class Discretizer:
    """Maps columns to levels. A column's levels depend only on its values and the target.

    Parameters
    ----------
    target : Target
    bins : int or None
        Quantile bins per numeric column. None derives it from the rows per class.
    alpha : float, default=0.05
        The p-value up to which a test is corrected for dependent rows.
    structure : RowStructure
        The dependence that has been detected so far.

    Attributes
    ----------
    n_rows : int
        The number of training rows. All arrays cover only these.
    weights : float32 array of shape (n_rows,), or None
    kish_row_count : float
        sum(weights) ** 2 / sum(weights ** 2): the equivalent number of equally weighted rows.
    fold_groups : int32 array of shape (n_rows,), or None
        The groups of dependent rows, which a split must keep on one side.
    is_regression : bool
    encoded_target : EncodedTarget
        The classes, or the quantile bins of a regression target.
    entropy : float
        The entropy of `encoded_target`, in bits.
    min_class_fraction : float
        The frequency of the rarest class.
    binning : BinningParameters
    tester : RobustTester
    row_weights : RowWeights or None
    """

    def __init__(
        self,
        target: Target,
        bins: int | None,
        alpha: float = DEFAULT_OPTIONS.alpha,
        structure: RowStructure = INDEPENDENT_ROWS,
    ) -> None:
        self.target, self.alpha, self.structure = target, alpha, structure
        self._training_rows = target.training_rows
        self.is_regression = target.task == "regression"
        self.n_rows = len(target.values)
        self.weights = target.weights
        self.kish_row_count = float(self.n_rows)
        if target.weights is not None:
            self.kish_row_count = compute_kish_row_count(target.weights)
        self.encoded_target = EncodedTarget(
            _discretize_regression_target(target.values) if self.is_regression else target.values
        )
        self.tester = structure.create_tester(target, self.encoded_target.codes)
        self.fold_groups = structure.create_fold_groups(target, self.encoded_target.codes)
        self.row_weights = None
        class_totals: Array = self.encoded_target.class_counts
        if target.weights is not None:
            row_count = max(self.kish_row_count, len(class_totals))
            self.row_weights = RowWeights.from_weights(target.weights, row_count)
            class_totals = np.bincount(self.encoded_target.codes, target.weights)
        self.entropy = compute_entropy(self.encoded_target.class_counts)
        self.min_class_fraction = float(class_totals.min() / class_totals.sum())
        self.binning = BinningParameters(
            bins=bins or _choose_bin_count(self.kish_row_count / len(self.encoded_target)),
            max_levels=bins or constants.MAX_DISCRETE_LEVELS,
            min_count=max(
                constants.MIN_ROWS_PER_LEVEL, int(2 * constants.TAIL_FRACTION * self.n_rows)
            ),
        )
        self._max_labels = max(
            self.binning.bins,
            min(constants.MAX_LEVELS, self.n_rows // (2 * constants.MIN_ROWS_PER_LEVEL)),
        )

    @cached_property
    def shuffled_rows(self) -> Array:
        """A random permutation of the rows, with a fixed seed."""
        return shuffle_rows(self.n_rows)

    @cached_property
    def _encoding_order(self) -> tuple[Array, Array]:
        """The rows in a random order in which groups are contiguous, and each row's group."""
        if self.fold_groups is None:
            return self.shuffled_rows, np.arange(self.n_rows, dtype=np.int32)
        group_ranks = shuffle_rows(int(self.fold_groups.max()) + 1)
        return np.argsort(group_ranks[self.fold_groups], kind="stable"), self.fold_groups

    def take_training_rows(self, blocks: Sequence[Block]) -> Sequence[Block]:
        """Return the blocks with only the training rows."""
        if self._training_rows is None:
            return blocks
        return [block.take_rows(self._training_rows) for block in blocks]

    def encode_labels(self, block: Block) -> Block:
        """Convert a `labels` block of the labeled rows to the block that `build_tables` counts.

        Missing is a label like any other. A column with few labels keeps one level per label, and
        any other column gets ordered target encoding.

        Returns
        -------
        Block
            One contiguous `numbers` column: uint8 levels from 0, or float64 target means that
            remain to be binned.
        """
        labels = renumber_codes(block.values[0] + 1)
        if self._training_rows is not None:
            # Labels are numbered by their first row, which must not be an excluded one.
            labels = number_keys(labels.astype(np.uint64))[0]
        n_labels = int(labels.max()) + 1
        classes, n_classes = self.encoded_target.codes, len(self.encoded_target)
        if n_labels <= self._max_labels:
            values = labels.astype(np.uint8)
        elif self.is_regression or n_classes == 2:
            values = encode_ordered_mean(labels, n_labels, classes, *self._encoding_order)
        else:
            levels = encode_ordered_mode(labels, classes, n_classes, *self._encoding_order)
            values = levels.astype(np.uint8)
        return stack_blocks([Block("numbers", values[None, :], self.n_rows)])

    def build_tables(
        self, block: Block, *, with_median_splits: bool, extra_planes: Array | None = None
    ) -> ContingencyTables:
        """Bin and count a block from `stack_blocks` that has only the labeled rows.

        For a `labels` block, the result's `block` is that of `encode_labels`.
        """
        bin_edges = None
        if block.kind == "labels":
            block = self.encode_labels(block)
            if block.values.dtype == np.uint8:
                n_edges = int(block.values.max())
                edges = np.arange(n_edges, dtype=np.uint8)
                bin_edges = BinEdges(edges[None, :], np.array([n_edges]))
        if block.kind == "numbers" and bin_edges is None:
            return self._build_numeric_tables(block, with_median_splits, extra_planes)
        return build_contingency_tables(
            block,
            self.binning,
            self.encoded_target,
            bin_edges=bin_edges,
            with_median_splits=with_median_splits,
            extra_planes=extra_planes,
        )

    def _build_numeric_tables(
        self, block: Block, with_median_splits: bool, extra_planes: Array | None
    ) -> ContingencyTables:
        """Bin each column by the cheapest method that applies: its range, a subsample or a sort."""
        builder = TableBuilder(
            block,
            self.binning,
            self.encoded_target,
            with_median_splits=with_median_splits,
            extra_planes=extra_planes,
        )
        if not builder.count_small_range_columns():
            count_irrelevant_columns(builder)
            sorted_columns = fill_edges_by_sorting(block.values, self.binning, builder.bin_edges)
            if len(sorted_columns):
                remove_row_number_edges(block.values, sorted_columns, builder.bin_edges.edge_counts)
                builder.count_binned_columns()
        return builder.get_tables()
