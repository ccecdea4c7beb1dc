"""Detection of selected columns that probably contain the target.

A *near copy* almost determines the target alone. A *target encoding* is the mean target of a key,
computed from the same rows. The thresholds affect only the flags, never the selection.
"""

from functools import cached_property

import numpy as np

from streamsel.data.blocks import Block
from streamsel.data.target import Target
from streamsel.gfsfs.events import LeakReason
from streamsel.gfsfs.leak_statistics import (
    NeighborSample,
    ValueTable,
    build_value_table,
    compute_dispersions,
    compute_prior_agreement,
    compute_smoothing_errors,
    find_correlated_class,
    reduce_fractions,
    sample_distinct_values,
)
from streamsel.typing import Array

# Near copies.
MAX_RELATIVE_DISTANCE = 0.3
"""The limit on `compute_relative_distance`. It is 0.19 for 5% flipped labels, 0.35 for AUC 0.95."""
DISTANCE_MARGIN = 1.8
"""The limit is lowered by this over sqrt(effective rows), which is two standard errors."""
MIN_EFFECTIVE_ROWS = 24
"""With fewer, an exact fit can be chance. Noise separates 12 rows from 12 with p < 1e-6."""
MIN_BITS_PER_MINORITY_ROW = 0.5
"""A column is tested if its MI is this many bits per row outside of the most frequent target value.

A copy has at least 1, even after a median split.
"""
MIN_MONOTONE_STEPS = 3
"""A monotone function of a regression target is a copy from this many steps, or 4 values."""
MAX_MISSING_MISMATCH = 0.05
"""Missing values identify a class if the two sets of rows differ by this fraction of the class."""
MIN_MISSING_CLASS_ROWS = 10

# Target encodings.
MIN_KEYS = 13
"""An encoding of fewer categories, such as the months, is not flagged."""
MAX_DISPERSION = 0.6
"""The limit on `Dispersion.ratio`. An encoding has the fraction of its rows that are test rows."""
FITTED_SIGNIFICANCE = 1e-5
"""For a fitted line or curve, on which the true means of many other columns lie."""
IDENTITY_SIGNIFICANCE = 1e-3
"""For the identity, on which only the true means of a calibrated score lie."""
MAX_EXACT_ERROR = 0.1
"""A mean is reproduced exactly, except for rounding, within this many standard errors."""
MIN_EXACT_FRACTION = 0.75
"""The fraction of the means that a smoothing formula must reproduce. Rounding merges some keys."""
MAX_SMALL_KEY_ROWS = 32
"""Class frequencies with denominators up to this are attributed to small keys."""
MIN_SMALL_KEY_FRACTION = 1 / 3
"""A smoothing formula is fitted if this fraction of the rows with mixed classes has small keys."""
MAX_DESIGN_GAP_RATIO = 1.5
"""Values are equally spaced, except for rounding, if their gaps are within this ratio."""
MAX_DESIGN_DISPERSION = 0.25
"""In a balanced design, the values' variances differ by less than this times sampling noise."""

_MODE_SAMPLE_ROWS = 4096
_MIN_LINE_VALUES = 3
_NO_WEIGHTS = np.zeros(0, np.float32)
_NO_LABEL = -1
_ROUNDING_ERROR = 1e-9


class LeakDetector:
    """Checks columns against the training rows of one target."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def check_column(self, column: Block, bits: float) -> LeakReason | None:
        """Return why a column with all rows and an MI of `bits` is a suspected leak, or None."""
        if column.kind != "bits":
            values, rows = column.values[0], self._target.training_rows
            values = values if rows is None else values[rows]
            # An encoding of very small keys is a near copy too, which is the less specific reason.
            if column.kind == "numbers" and self._is_target_encoding(values):
                return "target_encoding"
            if len(self._class_counts) > 2 and self._is_missing_in_one_class(
                values < 0 if column.kind == "labels" else np.isnan(values)
            ):
                return "near_copy"
        return "near_copy" if bits >= self._min_copy_bits and self._is_near_copy(column) else None

    @cached_property
    def _class_counts(self) -> Array:
        """Empty for regression."""
        is_regression = self._target.task == "regression"
        return np.zeros(0, np.int64) if is_regression else np.bincount(self._target.values)

    @cached_property
    def _min_copy_bits(self) -> float:
        values, weights = self._target.values, self._target.weights
        rows = slice(None, None, 1 + len(values) // _MODE_SAMPLE_ROWS)
        counts = self._class_counts
        if not len(counts):
            counts = np.unique_counts(values[rows]).counts
        mode_fraction = counts.max() / counts.sum()
        if weights is not None:
            totals = np.bincount(np.unique_inverse(values[rows]).inverse_indices, weights[rows])
            mode_fraction = max(mode_fraction, totals.max() / totals.sum())
        return float(MIN_BITS_PER_MINORITY_ROW * (1 - mode_fraction))

    @cached_property
    def _sample(self) -> NeighborSample:
        return NeighborSample(self._target)

    @cached_property
    def _response(self) -> Array:
        return self._target.values.astype(np.float64, copy=False)

    @cached_property
    def _has_integer_response(self) -> bool:
        return len(self._class_counts) > 0 or _are_integers(self._response)

    def _is_near_copy(self, column: Block) -> bool:
        n_rows = self._sample.effective_row_count
        if n_rows < MIN_EFFECTIVE_ROWS:
            return False
        values, is_ordered = column.unpack_values()[0], column.kind != "labels"
        is_rounding_possible = is_ordered and self._target.task == "regression"
        if is_rounding_possible and self._sample.count_monotone_steps(values) >= MIN_MONOTONE_STEPS:
            return True
        distance = self._sample.compute_relative_distance(values, is_ordered=is_ordered)
        return distance <= max(
            _ROUNDING_ERROR, MAX_RELATIVE_DISTANCE - DISTANCE_MARGIN / n_rows**0.5
        )

    def _is_missing_in_one_class(self, is_missing: Array) -> bool:
        if np.count_nonzero(is_missing) < MIN_MISSING_CLASS_ROWS:
            return False
        missing_counts = np.bincount(self._target.values[is_missing])
        label = missing_counts.argmax()
        n_mismatches = missing_counts.sum() + self._class_counts[label] - 2 * missing_counts[label]
        return bool(n_mismatches <= MAX_MISSING_MISMATCH * self._class_counts[label])

    def _is_target_encoding(self, values: Array) -> bool:
        """Test the weighted and unweighted means of each response that `values` may encode."""
        n_classes = len(self._class_counts)
        if n_classes and values.dtype.kind != "f":  # Class frequencies are not integers.
            return False
        # One dtype needs one compilation, and float32 also merges most floating-point errors.
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(values, np.float32).view()
        values.setflags(write=False)
        sample = sample_distinct_values(values)
        distinct_values, rows, _ = sample
        n_values, min_values = len(distinct_values), _MIN_LINE_VALUES if n_classes else MIN_KEYS
        if n_values < min_values or len(rows) - n_values < MIN_KEYS:
            return False
        if n_classes and _are_integers(distinct_values):
            return False
        labels = [1 if n_classes else _NO_LABEL]
        if n_classes > 2:  # One class's frequency, or the mean index of ordinal classes.
            labels = [find_correlated_class(*sample, self._target.values, n_classes), _NO_LABEL]
        weightings = [_NO_WEIGHTS]
        if self._target.weights is not None:
            weightings.append(self._target.weights)
        for label in labels:
            for weights in weightings:
                table = build_value_table(*sample, self._response, weights, label)
                prior = None
                if label != _NO_LABEL and not len(weights):
                    prior = self._class_counts[label] / len(values)
                if not self._has_exact_means(table, prior):
                    continue
                is_indicator = label != _NO_LABEL or len(np.unique(self._target.values)) == 2
                if not _is_balanced_design(values, table, is_indicator):
                    return True
        return False

    def _has_exact_means(self, table: ValueTable, prior: float | None) -> bool:
        """Return whether the values predict their mean responses better than sampling noise allows.

        `prior` is the overall mean if the means are unweighted class frequencies, or else None.
        """
        n_values = len(table.values)
        if n_values < (MIN_KEYS if prior is None else _MIN_LINE_VALUES):
            return False
        identity, line, curve = compute_dispersions(table, float(self._has_integer_response))
        if n_values >= MIN_KEYS:
            for dispersion, significance in (
                (identity, IDENTITY_SIGNIFICANCE),
                (line, FITTED_SIGNIFICANCE),
                (curve, FITTED_SIGNIFICANCE),
            ):
                if dispersion.ratio <= MAX_DISPERSION and dispersion.p_value <= significance:
                    return True
        if prior is None:
            return False
        # Small keys share few class frequencies, so the values are fewer than the keys.
        if line.ratio <= MAX_EXACT_ERROR**2:
            return _has_small_keys(table)
        return _is_smoothed_frequency(table, prior)


def _are_integers(values: Array) -> bool:
    return not np.count_nonzero(values != np.rint(values))


def _is_balanced_design(values: Array, table: ValueTable, is_indicator: bool) -> bool:
    """Return whether the column is a factor of a balanced design, whose means are exact too.

    Such a factor has equally spaced and equally frequent values, or the same residuals at each
    value. The variances of an indicator follow from its means, so they are no evidence.
    """
    counts, variances = table.counts, table.variances
    if counts.var() <= counts.mean():
        gaps = np.diff(np.unique(values[np.isfinite(values)]).astype(np.float64))
        if gaps.max() <= MAX_DESIGN_GAP_RATIO * gaps.min():
            return True
    if is_indicator:
        return False
    # For normal residuals, each term has an expectation of 1.
    terms = (counts - 1) / 2 * (variances / np.average(variances, weights=counts) - 1) ** 2
    return bool(terms.mean() <= MAX_DESIGN_DISPERSION)


def _has_small_keys(table: ValueTable) -> bool:
    """Return whether the class frequencies are those of many small keys."""
    denominators, factors = reduce_fractions(table)
    n_mixed_keys = factors[denominators > 1].sum()
    return bool(denominators.max() <= MAX_SMALL_KEY_ROWS and n_mixed_keys >= MIN_KEYS)


def _is_smoothed_frequency(table: ValueTable, prior: float) -> bool:
    """Return whether the values are the class frequencies of keys, with additive smoothing."""
    # Smoothing moves no frequency across the prior, which rejects most columns without a fit.
    if compute_prior_agreement(table, prior) < MIN_EXACT_FRACTION:
        return False
    # A large denominator belongs to a large key, or to unequal keys that share a value.
    is_small = reduce_fractions(table)[0] <= MAX_SMALL_KEY_ROWS
    mixed_counts = table.counts * (table.variances > 0)
    if (
        np.count_nonzero(is_small) <= _MIN_LINE_VALUES
        or mixed_counts @ is_small <= MIN_SMALL_KEY_FRACTION * mixed_counts.sum()
    ):
        return False
    table = ValueTable(*(field[is_small] for field in table))
    has_many_values = len(table.values) >= MIN_KEYS
    if not (has_many_values or _has_small_keys(table)):
        return False
    errors = compute_smoothing_errors(table, prior, allow_rescaling=has_many_values)
    is_exact = errors <= MAX_EXACT_ERROR
    is_mixed = table.variances > 0
    # The frequencies 0 and 1 fit many key sizes, so the others must reach the fraction alone too.
    return bool(
        np.any(
            (is_exact.mean(axis=1) >= MIN_EXACT_FRACTION)
            & (is_exact[:, is_mixed].sum(axis=1) >= MIN_EXACT_FRACTION * is_mixed.sum())
        )
    )
