"""The statistics of the leak tests. `leaks.py` has their thresholds."""

import math
from typing import NamedTuple

import numpy as np

from streamsel.data.row_metadata import number_by_first_row
from streamsel.data.splits import shuffle_rows
from streamsel.data.target import Target
from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.stats.chi_square import compute_chi2_sf
from streamsel.typing import Array

_SAMPLE_ROWS = 2048
_MAX_SHUFFLED_ROWS = 16_384
_MIN_CLASS_QUOTA = 20
_MAX_REPLICATES = 8
_LAGS_PER_SAMPLE = 64
_MIN_LAGS_PER_CLASS = 8

_MAX_SAMPLED_VALUES = 512
_SLOT_BITS = 11
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_N_CURVE_TERMS = 6
_MAX_SMOOTHING_CANDIDATES = 16
_RELATIVE_TOLERANCE = 1e-12


class NeighborSample:
    """A fixed sample of the training rows, on which columns are compared with the target.

    Rows are drawn in proportion to their weights. Classes get equal quotas, and an imbalanced
    target gets several replicates, which share the rows of the rare classes.

    Attributes
    ----------
    rows : int array of shape (n_replicates, n_sample_rows)
        Indices into a column with all rows, in random order.
    effective_row_count : float
        The number of independent rows that would give the same precision.
    """

    def __init__(self, target: Target) -> None:
        self._is_regression = target.task == "regression"
        classes = np.zeros(len(target.values), np.int32) if self._is_regression else target.values
        rows = _sample_balanced_rows(classes, target.weights)
        self.rows = rows if target.training_rows is None else target.training_rows[rows]
        self._groups = None if target.groups is None else target.groups[rows]

        # All replicates have the same class counts.
        _, codes, counts = np.unique(target.values[rows], return_inverse=True, return_counts=True)
        codes, counts, size = codes.reshape(rows.shape), counts // len(rows), rows.shape[1]
        n_pairs = max(1, size * (size - 1))
        if self._is_regression:
            rows_below = counts.cumsum()
            self._targets: Array = (rows_below - counts / 2)[codes]
            gaps = (counts[:-1] + counts[1:]) / 2
            self._random_distance = 2 * gaps @ (rows_below * (size - rows_below))[:-1] / n_pairs
            self._lag = max(1, size // _LAGS_PER_SAMPLE)
        else:
            self._targets = codes
            self._random_distance = counts @ (size - counts) / n_pairs
            self._lag = max(1, size // max(_LAGS_PER_SAMPLE, _MIN_LAGS_PER_CLASS * len(counts)))
        order = self._targets[0].argsort(kind="stable")
        self._rows_by_target = self.rows[0, order]
        copy_distances = self._compute_distances(self._targets[:1, order])
        self._copy_distance = copy_distances.sum() / max(1, copy_distances.size)

        # Balancing n rows with infinitely many others has the precision of 4 * n rows.
        unique_rows, multiplicities = np.unique_counts(rows)
        n_minority_rows = len(unique_rows) - np.unique_counts(target.values[unique_rows])[1].max()
        kish_row_count = rows.size**2 / (multiplicities @ multiplicities)
        self.effective_row_count = min(float(kish_row_count), 4.0 * int(n_minority_rows))

    def compute_relative_distance(self, values: Array, *, is_ordered: bool) -> float:
        """Compute the mean target distance of neighbors in `values`: 0 for a copy, 1 for noise.

        This is one minus Chatterjee's rank correlation, but for rows that are 1/64 of the sample
        apart in the order of `values`. Adjacent rows could be repeated rows, or of one subject.
        The distance is the difference of the ranks, or whether the classes differ.

        Parameters
        ----------
        values : array of shape (n_rows,)
            A column with all rows. NaN is one more value.
        is_ordered : bool
            False for labels, which get a random order.
        """
        keys = values[self.rows]
        if not is_ordered:
            keys = number_by_first_row(keys.ravel() + 1).reshape(keys.shape)
        order = _compute_stable_order(keys)
        distances = self._compute_distances(self._targets.take(order))
        if self._groups is not None:
            groups = self._groups.take(order)
            distances = distances[groups[:, self._lag :] != groups[:, : -self._lag]]
        scale = self._random_distance - self._copy_distance
        if not distances.size or scale <= 0:
            return 1.0
        return float((distances.mean() - self._copy_distance) / scale)

    def count_monotone_steps(self, values: Array) -> int:
        """Return how often `values` changes as the target increases, or 0 unless it is monotone."""
        ordered = values[self._rows_by_target]
        n_rises = np.count_nonzero(ordered[1:] > ordered[:-1])
        n_falls = np.count_nonzero(ordered[1:] < ordered[:-1])
        n_ties = np.count_nonzero(ordered[1:] == ordered[:-1])
        n_steps = int(max(n_rises, n_falls))
        return n_steps if n_steps + n_ties == len(ordered) - 1 else 0

    def _compute_distances(self, targets: Array) -> Array:
        first, second = targets[:, : -self._lag], targets[:, self._lag :]
        return np.asarray(np.abs(first - second) if self._is_regression else first != second)


def _compute_stable_order(keys: Array) -> Array:
    """Return the flat indices that sort each row stably. Two SIMD sorts beat NumPy's stable one."""
    order = keys.argsort(axis=1) + np.arange(0, keys.size, keys.shape[1])[:, None]
    sorted_keys = keys.take(order)
    previous = sorted_keys[:, :-1]
    is_larger = (sorted_keys[:, 1:] != previous) & (previous == previous)  # NaN sorts last.
    if is_larger.all():
        return order
    order[:, 1:] += is_larger.cumsum(axis=1) << 32
    return np.sort(order, axis=1) & 0xFFFFFFFF


def _sample_balanced_rows(classes: Array, weights: Array | None) -> Array:
    """Return indices of shape (n_replicates, n_sample_rows), with equal quotas for the classes."""
    if weights is None and len(classes) > _MAX_SHUFFLED_ROWS:
        # Thinning the frequent classes costs much less than shuffling all rows.
        limits = np.minimum(255, 256 * 2 * _SAMPLE_ROWS // np.bincount(classes)).astype(np.uint8)
        draws = np.frombuffer(np.random.RandomState(0).bytes(len(classes)), np.uint8)
        order = np.flatnonzero(draws <= limits.take(classes))
        order = order[shuffle_rows(len(order))]
    else:
        order = shuffle_rows(len(classes))
    counts = usable_counts = np.bincount(classes[order])
    if weights is not None:
        # A prefix of this order is a weighted sample without replacement (Efraimidis and Spirakis).
        weights = weights.astype(np.float64)
        order = np.argsort(-np.log((order + 0.5) / len(classes)) / weights)
        kish_counts = np.bincount(classes, weights) ** 2 / np.bincount(classes, weights**2)
        usable_counts = kish_counts.round().astype(np.int64)
    order = order[np.argsort(classes[order].astype(np.uint16), kind="stable")]
    quota = max(_MIN_CLASS_QUOTA, min(int(usable_counts.min()), _SAMPLE_ROWS // len(counts)))
    sizes = np.minimum(usable_counts, quota)
    max_replicates = min(_MAX_REPLICATES, _SAMPLE_ROWS // int(sizes.sum()))
    n_replicates = max(1, min(max_replicates, int(usable_counts.max()) // quota))
    sample_classes = np.repeat(np.arange(len(counts)), sizes)
    offsets = np.arange(sizes.sum()) + np.arange(n_replicates)[:, None] * quota
    starts = counts.cumsum() - counts
    rows = order[starts[sample_classes] + offsets % usable_counts[sample_classes]]
    return np.asarray(rows[:, shuffle_rows(rows.shape[1], seed=1)])


class ValueTable(NamedTuple):
    """The response by repeated value of a column. Each array has shape (n_values,)."""

    values: Array
    counts: Array  # Rows; with weights, Kish's effective count.
    means: Array
    variances: Array  # Unbiased, so that `variances / counts` is the variance of `means`.


class Dispersion(NamedTuple):
    """The squared residuals of the means about a curve, relative to their sampling variance."""

    ratio: float  # About 1 or more for a column that does not depend on its own rows' targets.
    p_value: float  # Of the lower tail.


@jit_kernel
def sample_distinct_values(values: Array) -> tuple[Array, Array, Array]:
    """Sample up to 512 distinct finite values of a contiguous float32 column, with all their rows.

    The sample depends only on the hashes of the values, and so not on the order of the rows.

    Returns
    -------
    distinct_values : float64 array of shape (n_values,)
    rows, codes : int32 arrays of shape (n_sampled_rows,)
        Each sampled row and its index into `distinct_values`.
    """
    patterns = values.view(np.uint32)
    distinct_values = np.empty(_MAX_SAMPLED_VALUES)
    rows, codes = np.empty(len(values), np.int32), np.empty(len(values), np.int32)
    slots = np.empty(1 << _SLOT_BITS, np.int16)
    max_hash = ~np.uint64(0)
    while True:
        slots[:] = -1
        n_values = n_rows = 0
        for row in range(len(values)):
            value = values[row]
            pattern = patterns[row] * (value != 0)  # -0.0 equals 0.0.
            digest = np.uint64(pattern + 1) * _HASH_MULTIPLIER
            if digest > max_hash or not math.isfinite(value):
                continue
            slot = np.int64((digest * _HASH_MULTIPLIER) >> np.uint64(64 - _SLOT_BITS))
            while slots[slot] >= 0 and distinct_values[slots[slot]] != value:
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] < 0:
                if n_values == _MAX_SAMPLED_VALUES:
                    break
                slots[slot], distinct_values[n_values] = n_values, value
                n_values += 1
            rows[n_rows], codes[n_rows] = row, slots[slot]
            n_rows += 1
        else:
            return distinct_values[:n_values], rows[:n_rows], codes[:n_rows]
        max_hash >>= np.uint64(2)


@jit_kernel
def find_correlated_class(
    distinct_values: Array, rows: Array, codes: Array, classes: Array, n_classes: int
) -> int:
    """Return the class whose indicator has the largest absolute correlation with the column."""
    sums, counts, total = np.zeros(n_classes), np.zeros(n_classes), 0.0
    for index in range(len(rows)):
        sums[classes[rows[index]]] += distinct_values[codes[index]]
        counts[classes[rows[index]]] += 1
        total += distinct_values[codes[index]]
    best_class, best_score = 0, 0.0
    for label in range(n_classes):
        covariance = sums[label] - counts[label] * total / len(rows)
        score = covariance**2 / max(1.0, counts[label] * (len(rows) - counts[label]))
        if score > best_score:
            best_class, best_score = label, score
    return best_class


@jit_kernel
def build_value_table(
    distinct_values: Array, rows: Array, codes: Array, response: Array, weights: Array, label: int
) -> ValueTable:
    """Compute the moments of the response for each value that has several rows.

    Parameters
    ----------
    distinct_values, rows, codes : arrays
        The result of `sample_distinct_values`.
    response : float64 array of shape (n_rows,)
    weights : float32 array of shape (n_rows,), or empty for equal weights
    label : int
        If it is not negative, the response is the indicator of `response == label`.
    """
    # Sums of w, w * d, w**2, w**2 * d and w**2 * d**2. The deviation d from the response of the
    # value's first row avoids cancellation.
    sums, origins = np.zeros((len(distinct_values), 5)), np.empty(len(distinct_values))
    for index in range(len(rows)):
        row, code = rows[index], codes[index]
        y = response[row] if label < 0 else 1.0 * (response[row] == label)
        weight = np.float64(weights[row]) if len(weights) else 1.0
        if not sums[code, 0]:
            origins[code] = y
        deviation = weight * (y - origins[code])
        sums[code, 0] += weight
        sums[code, 1] += deviation
        sums[code, 2] += weight * weight
        sums[code, 3] += weight * deviation
        sums[code, 4] += deviation * deviation
    table, size = np.empty((4, len(distinct_values))), 0
    for code in range(len(distinct_values)):
        count, mean = sums[code, 0] ** 2 / sums[code, 2], sums[code, 1] / sums[code, 0]
        if count > 1.5:
            squares = sums[code, 4] - 2 * mean * sums[code, 3] + mean**2 * sums[code, 2]
            table[0, size], table[1, size] = distinct_values[code], count
            table[2, size] = origins[code] + mean
            table[3, size] = max(0.0, squares) / sums[code, 2] * count / (count - 1)
            size += 1
    return ValueTable(table[0][:size], table[1][:size], table[2][:size], table[3][:size])


@jit_kernel
def compute_dispersions(
    table: ValueTable, response_step: float
) -> tuple[Dispersion, Dispersion, Dispersion]:
    """Compute the dispersion of the means about the identity, a fitted line and a fitted curve.

    The fits are least squares, weighted by the counts n. The curve has the terms 1, v, v**2, v**3,
    1 / n and v / n of the value v; the last two invert additive smoothing. `response_step` is 1 for
    an integer response, whose means can fit exactly by chance, and otherwise 0.
    """
    values, counts, means, _ = table
    size = len(values)
    # The rows of `basis` become orthonormal by Gram-Schmidt. All vectors are scaled by sqrt(n).
    basis, residuals = np.empty((_N_CURVE_TERMS, size)), np.empty(size)
    leverages = np.zeros(size)
    low, high = values.min(), values.max()
    for index in range(size):
        root = math.sqrt(counts[index])
        value = (2 * values[index] - low - high) / (high - low)
        basis[0, index], basis[1, index] = root, root * value
        basis[2, index], basis[3, index] = root * value**2, root * value**3
        basis[4, index], basis[5, index] = 1 / root, value / root
        residuals[index] = root * (means[index] - values[index])
    identity_squares = _compute_dot(residuals, residuals)
    for index in range(size):
        residuals[index] = basis[0, index] * means[index]
    identity = line = Dispersion(math.inf, 1.0)
    total_squares = 0.0
    for term in range(_N_CURVE_TERMS):
        vector = basis[term]
        initial_squares = _compute_dot(vector, vector)
        for previous in range(term):
            _remove_projection(vector, basis[previous])
        squares = _compute_dot(vector, vector)
        scale = squares**-0.5 if squares > _RELATIVE_TOLERANCE * initial_squares else 0.0
        for index in range(size):
            vector[index] *= scale
        _remove_projection(residuals, vector)
        if term == 0:
            total_squares = _compute_dot(residuals, residuals)
            identity = _test_squares(
                table, leverages, identity_squares, total_squares, response_step
            )
        for index in range(size):
            leverages[index] += vector[index] ** 2
        if term == 1:
            squares = _compute_dot(residuals, residuals)
            line = _test_squares(table, leverages, squares, total_squares, response_step)
    squares = _compute_dot(residuals, residuals)
    return identity, line, _test_squares(table, leverages, squares, total_squares, response_step)


@jit_no_refcount
def _compute_dot(first: Array, second: Array) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@jit_no_refcount
def _remove_projection(vector: Array, unit_vector: Array) -> None:
    coefficient = _compute_dot(vector, unit_vector)
    for index in range(len(vector)):
        vector[index] -= coefficient * unit_vector[index]


@jit_no_refcount
def _test_squares(
    table: ValueTable, leverages: Array, squares: float, total_squares: float, response_step: float
) -> Dispersion:
    """Compare a fit's residual sum of squares with its expectation, by Satterthwaite's chi-square.

    Each value has its own variance, so unequal variances and outliers lower only the degrees of
    freedom. `total_squares`, about the overall mean, caps the expectation: equal means are the
    result of matching or stratification, and not of an encoding.
    """
    expected = expected_variance = correction = 0.0
    for index in range(len(leverages)):
        count, variance = table.counts[index], table.variances[index]
        if variance > 0:
            share = max(0.0, 1 - leverages[index])
            expected += share * variance
            expected_variance += share * variance**2
            correction += share * response_step**2 / (12 * count)  # For continuity.
    scale = min(expected, total_squares)
    if not scale > _RELATIVE_TOLERANCE * total_squares:
        return Dispersion(math.inf, 1.0)
    degrees = expected**2 / expected_variance
    statistic = degrees * (squares + correction) / expected
    return Dispersion(squares / scale, 1 - compute_chi2_sf(statistic, degrees))


@jit_kernel
def reduce_fractions(table: ValueTable) -> tuple[Array, Array]:
    """Return the denominators of the means of an indicator in lowest terms, and the common factors.

    Keys with equal sizes and sums share one value. Its denominator divides their size, and its
    common factor is at least their number.
    """
    denominators = np.empty(len(table.counts), np.int64)
    factors = np.empty(len(table.counts), np.int64)
    for index in range(len(factors)):
        count = round(table.counts[index])
        factors[index] = math.gcd(round(table.means[index] * count), count)
        denominators[index] = count // factors[index]
    return denominators, factors


@jit_kernel
def compute_prior_agreement(table: ValueTable, prior: float) -> float:
    """Return the fraction of the values whose side of the column's mean gives that of `prior`."""
    total_count = n_agreements = 0.0
    for count in table.counts:
        total_count += count
    center = _compute_dot(table.values, table.counts) / total_count
    for index in range(len(table.values)):
        n_agreements += (table.values[index] > center) == (table.means[index] > prior)
    return max(n_agreements, len(table.values) - n_agreements) / len(table.values)


def compute_smoothing_errors(table: ValueTable, prior: float, *, allow_rescaling: bool) -> Array:
    """Fit smoothed encodings to the table of an indicator, whose key sizes n are unknown.

    Every affine function v of (n * mean + m * prior) / (n + m) satisfies
    n * v = a * n + b * n * mean + c - m * v. Each n is a multiple of the mean's denominator and
    divides the value's count. A large denominator probably equals n, so candidates for (a, b, c, m)
    are solved from those means, as in RANSAC: from single ones, with a = 0, b = 1 and
    c = m * prior, and with `allow_rescaling` also from four consecutive ones.

    Returns
    -------
    float array of shape (n_candidates, n_values)
        The absolute error of each mean, in standard errors. It is infinite if no n is valid.
    """
    denominators, factors = reduce_fractions(table)
    values, means = table.values, table.means
    order = np.lexsort((values, -denominators))[:_MAX_SMOOTHING_CANDIDATES]
    order = order[denominators[order] > 1]
    n, v, mean = denominators[order], values[order], means[order]
    with np.errstate(all="ignore"):
        smoothing = n * (mean - v) / (v - prior)
        candidates = np.outer(smoothing, [0, 0, prior, 1]) + np.array([0, 1, 0, 0])
        if allow_rescaling and len(order) > 4:
            windows = np.arange(len(order) - 3)[:, None] + np.arange(4)
            matrices = np.column_stack([n, n * mean, np.ones(len(n)), -v])[windows]
            is_regular = np.abs(np.linalg.det(matrices)) > 0
            solutions = np.linalg.solve(matrices[is_regular], (n * v)[windows[is_regular], None])
            candidates = np.vstack([candidates, solutions[:, :, 0]])
        a, b, c, m = candidates[candidates[:, 3] > 0].T[:, :, None]
        excesses, shrinkages = values - a - b * means, (c - m * values) / denominators
        multiples = np.nan_to_num(shrinkages / excesses).clip(1, factors).round()
        errors = np.abs((excesses - shrinkages / multiples) / b)
    errors *= np.sqrt(table.counts / (prior * (1 - prior)))
    return np.where(factors % multiples.astype(np.int64) == 0, errors, np.inf)
