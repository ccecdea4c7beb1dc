"""Significance thresholds that account for every test so far, in constant memory.

The state is a cumulative histogram of p-values. The bin of a p-value is
floor(4 * log2(alpha / p)), so a higher bin is more significant, and bin -1 is above alpha. A
threshold is the lowest bin that passes.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.errors import FormatError
from streamsel.gfsfs.screening.marginal import ScreeningResult
from streamsel.gfsfs.state import PValueHistogram
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.options import Options
from streamsel.typing import Array

N_P_VALUE_BINS = 192  # Down to alpha / 2e14. No p-value passes a threshold of N_P_VALUE_BINS.

_BINS_PER_HALVING = 4
# The largest p-value of each bin, as a fraction of alpha.
_ALPHA_FRACTIONS = 2.0 ** (-np.arange(N_P_VALUE_BINS) / _BINS_PER_HALVING)
_EXCESS_STANDARD_DEVIATIONS = 2.0
_NO_PAIR_TESTS = np.zeros(0)


class Thresholds(NamedTuple):
    """Two thresholds, as p-value bins.

    Attributes
    ----------
    fdr : int
        The Benjamini-Hochberg threshold, or a lower one if the p-values between it and `bonferroni`
        far exceed their null expectation, which indicates many weak signals. Nothing passes it
        until some test has passed `bonferroni`.
    bonferroni : int
        The Bonferroni threshold with Tarone's correction: a column too sparse to reach a bin does
        not count as a test for that bin.
    """

    fdr: int
    bonferroni: int


THRESHOLDS_DTYPE = np.dtype([(name, np.int64) for name in Thresholds._fields])


class SignificanceResult(NamedTuple):
    """What passed in a batch.

    Attributes
    ----------
    thresholds : THRESHOLDS_DTYPE array of shape (n_segments,)
        The thresholds after each segment.
    has_significant_pair : bool array of shape (n_segments,)
        Whether the segment's best pair passed the Bonferroni threshold.
    is_relevant : bool array of shape (n_columns,)
        Whether the column passed the FDR threshold when it arrived.
    has_any_pair : bool
    """

    thresholds: Array
    has_significant_pair: Array
    is_relevant: Array
    has_any_pair: bool


class MultipleTestingState:
    """Accumulates p-values in stream order, and gives the thresholds after each segment."""

    def __init__(self, options: Options, histogram: PValueHistogram | None = None) -> None:
        self._alpha = options.alpha
        zeros = [0] * N_P_VALUE_BINS
        self._n_testable = np.array(histogram.n_testable if histogram else zeros, np.float64)
        self._n_significant = np.array(histogram.n_significant if histogram else zeros, np.float64)
        if not len(self._n_testable) == len(self._n_significant) == N_P_VALUE_BINS:
            raise FormatError(
                f"The stored p-value histogram has {len(self._n_testable)} and "
                f"{len(self._n_significant)} bins, expected {N_P_VALUE_BINS}."
            )

    def get_histogram(self) -> PValueHistogram:
        """Return the state in its stored form."""
        return PValueHistogram(
            n_testable=self._n_testable.astype(int).tolist(),
            n_significant=self._n_significant.astype(int).tolist(),
        )

    def replace_significant_tests(self, p_values: Iterable[float]) -> None:
        """Count only `p_values` as significant, because the earlier p-values were too small."""
        self._n_significant[:] = 0
        for p_value in p_values:
            self._n_significant[: get_p_value_bin(p_value, self._alpha) + 1] += 1

    def compute_thresholds(self) -> Thresholds:
        """Return the current thresholds."""
        return _compute_thresholds(
            self._alpha, constants.EXCESS_RATIO, self._n_testable, self._n_significant, 0
        )

    def update_histogram(
        self, screening: ScreeningResult, segment_offsets: Array
    ) -> SignificanceResult:
        """Count each segment's columns, and then its best pair as one more test."""
        interactions = screening.interactions
        return _update_histogram(
            screening.p_values,
            screening.min_p_values,
            _NO_PAIR_TESTS if interactions is None else interactions.group_p_values,
            segment_offsets,
            self._alpha,
            constants.EXCESS_RATIO,
            self._n_testable,
            self._n_significant,
        )


@jit_no_refcount
def get_p_value_bin(p_value: float, alpha: float) -> int:
    """Return the histogram bin of `p_value`, or -1 if it is above `alpha`."""
    if p_value > alpha:
        return -1
    if p_value <= alpha * _ALPHA_FRACTIONS[-1]:
        return N_P_VALUE_BINS - 1
    return math.floor(_BINS_PER_HALVING * math.log2(alpha / p_value))


@jit_no_refcount
def _find_bonferroni_bin(n_testable: Array, start_bin: int) -> int:
    p_value_bin = start_bin
    while (
        p_value_bin < N_P_VALUE_BINS and _ALPHA_FRACTIONS[p_value_bin] * n_testable[p_value_bin] > 1
    ):
        p_value_bin += 1
    return p_value_bin


@jit_kernel
def _compute_thresholds(
    alpha: float,
    excess_ratio: float,
    n_testable: Array,
    n_significant: Array,
    bonferroni_bin: int,
) -> Thresholds:
    """Search upwards from an earlier value of `bonferroni_bin`, which never falls."""
    bonferroni_bin = _find_bonferroni_bin(n_testable, bonferroni_bin)
    if bonferroni_bin == N_P_VALUE_BINS or not n_significant[bonferroni_bin]:
        return Thresholds(N_P_VALUE_BINS, N_P_VALUE_BINS)
    fdr_bin = bonferroni_bin
    for p_value_bin in range(bonferroni_bin):
        null_mean = alpha * _ALPHA_FRACTIONS[p_value_bin] * n_testable[p_value_bin]
        count = n_significant[p_value_bin]
        excess = count - n_significant[bonferroni_bin] - excess_ratio * null_mean - 1
        has_excess = (excess > 0) & (excess**2 > _EXCESS_STANDARD_DEVIATIONS**2 * null_mean)
        controls_fdr = null_mean <= alpha * (count - 1)
        fdr_bin = min(fdr_bin, p_value_bin if has_excess | controls_fdr else N_P_VALUE_BINS)
    return Thresholds(fdr_bin, bonferroni_bin)


@jit_kernel
def _update_histogram(
    p_values: Array,
    min_p_values: Array,
    pair_p_values: Array,
    segment_offsets: Array,
    alpha: float,
    excess_ratio: float,
    n_testable: Array,
    n_significant: Array,
) -> SignificanceResult:
    n_segments = len(segment_offsets) - 1
    thresholds = np.empty(n_segments, THRESHOLDS_DTYPE)
    has_significant_pair = np.zeros(n_segments, np.bool_)
    is_relevant = np.zeros(len(p_values), np.bool_)
    current, bonferroni_bin, has_any_pair = Thresholds(N_P_VALUE_BINS, N_P_VALUE_BINS), 0, False
    for segment in range(n_segments):
        stop = segment_offsets[segment + 1]
        has_pair_test = len(pair_p_values) > 0 and not np.isnan(pair_p_values[segment])
        for index in range(segment_offsets[segment], stop + has_pair_test):
            is_pair = index == stop
            p_value = pair_p_values[segment] if is_pair else p_values[index]
            p_value_bin = get_p_value_bin(p_value, alpha)
            max_bin = get_p_value_bin(0.0 if is_pair else min_p_values[index], alpha)
            for lower_bin in range(max(p_value_bin, max_bin) + 1):
                n_testable[lower_bin] += 1
            for lower_bin in range(p_value_bin + 1):
                n_significant[lower_bin] += 1
            bonferroni_bin = _find_bonferroni_bin(n_testable, bonferroni_bin)
            if p_value_bin >= 0 or index >= stop - 1:
                current = _compute_thresholds(
                    alpha, excess_ratio, n_testable, n_significant, bonferroni_bin
                )
            if is_pair:
                has_significant_pair[segment] = p_value_bin >= current.bonferroni
                has_any_pair |= has_significant_pair[segment]
            else:
                is_relevant[index] = p_value_bin >= current.fdr
        record = thresholds[segment]
        record.fdr, record.bonferroni = current
    return SignificanceResult(thresholds, has_significant_pair, is_relevant, has_any_pair)
