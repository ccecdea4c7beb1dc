"""Encoding of columns as network inputs, and of a regression target.

Each transformation is fitted on the search rows only, so that test rows cannot affect it.
"""

import numpy as np
from scipy import special

from streamsel.data.blocks import Block
from streamsel.typing import Array

_MAX_ONE_HOT_INPUTS = 32
_MAX_WHITENED_INPUTS = 256
_EIGENVALUE_RTOL = 1e-4  # Components below this fraction of the largest variance are dropped.
_WHITENING_VARIANCE_FLOOR = 0.25
_TARGET_CLIP_TAIL = 0.01
_TARGET_CLIP_MARGIN = 3.0  # In multiples of the distance between the two tails' quantiles.


def estimate_input_count(block: Block, fit_rows: Array) -> int:
    """Estimate the number of inputs that encode a block's columns, from `fit_rows` only."""
    if block.kind != "labels":
        return len(block)
    n_levels = np.count_nonzero(np.bincount(block.values[0, fit_rows] + 1))
    return min(_MAX_ONE_HOT_INPUTS, int(n_levels))


def encode_column(column: Block, fit_rows: Array, output_rows: Array) -> Array:
    """Encode one column as centered inputs.

    Parameters
    ----------
    column : Block
        A block of one column.
    fit_rows : int array of shape (n_fit_rows,)
        The rows that the encoding is fitted on.
    output_rows : int array of shape (n_output_rows,)
        The rows to encode. They may repeat.

    Returns
    -------
    float32 array of shape (width, n_output_rows)
    """
    values = column.unpack_values()[0]
    encode_values = _encode_one_hot if column.kind == "labels" else _encode_normal_scores
    return encode_values(values[fit_rows], values[output_rows])


def _encode_one_hot(fit_codes: Array, codes: Array) -> Array:
    """Return 2 * (indicator - frequency) for the most frequent levels. Missing (-1) is a level."""
    counts = np.bincount(fit_codes + 1)
    width = min(_MAX_ONE_HOT_INPUTS, np.count_nonzero(counts))
    # Ties go to the first level in the fit rows, because the codes depend on all other rows too.
    first_rows = np.full(len(counts), len(fit_codes))
    np.minimum.at(first_rows, fit_codes + 1, np.arange(len(fit_codes)))
    top_levels = np.lexsort((first_rows, -counts))[:width, None]
    frequencies = (counts[top_levels] / len(fit_codes)).astype(np.float32)
    return np.asarray(2 * ((codes + 1 == top_levels) - frequencies))


def _encode_normal_scores(fit_values: Array, values: Array) -> Array:
    """Return the standardized normal scores of the mid-ranks, and a missingness indicator.

    Ranks are invariant to outliers, infinities and units. A missing value has score 0. The
    indicator is omitted unless `fit_values` has both present and missing values.
    """
    distinct_values, counts = np.unique(fit_values[fit_values == fit_values], return_counts=True)
    is_present = values == values
    if len(distinct_values) > 1:
        scores = special.ndtri(_compute_midranks(counts))
        scores -= np.average(scores, weights=counts)
        scores /= np.sqrt(np.average(scores**2, weights=counts))
        inputs = [scores[np.searchsorted(distinct_values[:-1], values)] * is_present]
    else:
        inputs = [np.zeros(len(values))]
    present_fraction = counts.sum() / len(fit_values)
    if 0 < present_fraction < 1:
        indicator_std = np.sqrt(present_fraction * (1 - present_fraction))
        inputs.append((is_present - present_fraction) / indicator_std)
    return np.array(inputs, np.float32)


def whiten_inputs(inputs: Array, n_fit_rows: int) -> Array:
    """Apply PCA whitening to the inputs of one feature.

    The sampler's gradient sums the separate effects of a feature's inputs. An input that is a
    linear combination of the others, such as the last one-hot indicator, has no separate effect.

    Parameters
    ----------
    inputs : float32 array of shape (width, n_rows)
        Centered inputs. They are returned unchanged if `width` is 1 or above 256.
    n_fit_rows : int
        The covariance is estimated from this many leading rows.

    Returns
    -------
    float32 array of shape (n_components, n_rows)
    """
    if not 1 < len(inputs) <= _MAX_WHITENED_INPUTS:
        return inputs
    fit_inputs = inputs[:, :n_fit_rows]
    covariance = (fit_inputs @ fit_inputs.T).astype(np.float64) / n_fit_rows
    variances, components = np.linalg.eigh(covariance)
    is_retained = variances >= _EIGENVALUE_RTOL * variances[-1]
    # The floor keeps a low-variance component, such as a rare level's, from being amplified.
    scales = np.sqrt(np.maximum(variances[is_retained], _WHITENING_VARIANCE_FLOOR))
    whitening_matrix = components[:, is_retained] / scales
    return np.asarray(whitening_matrix.T.astype(np.float32) @ inputs)


def standardize_target(fit_values: Array, fit_weights: Array | None, values: Array) -> Array:
    """Winsorize and standardize a regression target's `values`, with statistics of `fit_values`.

    Without winsorizing, a few extreme values would dominate the squared error.
    """
    scale = np.abs(fit_values).max() or 1.0  # Squares of large values would overflow.
    fit_values, values = fit_values / scale, values / scale
    weights = np.ones(len(fit_values)) if fit_weights is None else fit_weights.astype(np.float64)
    order = np.argsort(fit_values)
    # A quantile is the first value from its end whose weight is mostly outside of the tail.
    low, high = (
        fit_values[rows[np.searchsorted(_compute_midranks(weights[rows]), _TARGET_CLIP_TAIL)]]
        for rows in (order, order[::-1])
    )
    if high > low:
        margin = _TARGET_CLIP_MARGIN * (high - low)
        fit_values = fit_values.clip(low - margin, high + margin)
        values = values.clip(low - margin, high + margin)
    mean = np.average(fit_values, weights=weights)
    std = np.sqrt(np.average((fit_values - mean) ** 2, weights=weights))
    return np.asarray((values - mean) / (std or 1.0), dtype=np.float32)


def _compute_midranks(weights: Array) -> Array:
    """Return the mid-ranks between 0 and 1 of sorted values with these weights or counts."""
    return np.asarray((weights.cumsum() - weights / 2) / weights.sum())
