"""Plug-in entropy, mutual information and conditional mutual information of columns, in bits.

Text and categorical columns have one level per label, and integer-valued columns with at most 256
distinct values have one per value. Other numeric columns get `bins` quantile bins. Missing values
form a separate level.
"""

from typing import Any

import numpy as np

from streamsel.data.alignment import IndexValidator
from streamsel.data.binning import BinningParameters
from streamsel.data.blocks import Columns
from streamsel.data.table import Table, convert_column, validate_row_counts
from streamsel.errors import DataError
from streamsel.stats import measures
from streamsel.typing import Array

_MAX_NUMERIC_LEVELS = 256
_DEFAULT_BINS = 8


def entropy(X: Any, *, bins: int = _DEFAULT_BINS) -> Array:
    """Compute the plug-in entropy H(x) of each column x.

    Parameters
    ----------
    X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
        A mapping goes from names to columns. A 1-D input is one column. Missing values form a
        separate level.
    bins : int, default=8
        Quantile bins per numeric column, from 2 to 256. A column with at most `bins` distinct
        values, or at most 256 distinct integers, has one level per value instead.

    Returns
    -------
    float64 array of shape (n_columns,)
        In bits.

    Raises
    ------
    DataError
        If `bins` or a column is invalid, or if there are no rows.

    Examples
    --------
    >>> entropy({"coin": [0, 1, 0, 1], "suit": ["a", "b", "c", None]})
    array([1., 2.])
    """
    binning = _parse_bins(bins)
    results = [np.empty(0)]
    for columns in Table(X):
        if len(columns):
            n_rows = _get_row_count(columns, "X")
            validate_row_counts(columns, n_rows, reference_name="the first column")
            results.append(measures.compute_column_entropies(columns, binning))
    return np.concatenate(results)


def mutual_info(X: Any, y: Any, *, bins: int = _DEFAULT_BINS) -> Array:
    """Compute the plug-in mutual information I(x; y) of each column x.

    The estimate is not bias-corrected, so it is usually above 0 for independent columns.

    Parameters
    ----------
    X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
        As in `entropy`.
    y : array-like of shape (n_rows,)
        Discretized like a column of `X`, so missing values form a separate level.
    bins : int, default=8
        As in `entropy`.

    Returns
    -------
    float64 array of shape (n_columns,)
        In bits.

    Raises
    ------
    DataError
        If `bins` or a column is invalid, if there are no rows, or if the row counts or the pandas
        indexes differ.

    Examples
    --------
    >>> mutual_info([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 1, 1])
    array([1., 0.])
    """
    return conditional_mutual_info(X, y, given={}, bins=bins)


def conditional_mutual_info(X: Any, y: Any, given: Any, *, bins: int = _DEFAULT_BINS) -> Array:
    """Compute the plug-in conditional mutual information I(x; y | given) of each column x.

    Parameters
    ----------
    X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
        As in `entropy`.
    y : array-like of shape (n_rows,)
        As in `mutual_info`.
    given : array-like of shape (n_rows,), or a table like `X`
        The conditioning column, or several columns to condition on jointly.
    bins : int, default=8
        As in `entropy`. It applies to `X`, `y` and `given`.

    Returns
    -------
    float64 array of shape (n_columns,)
        In bits.

    Raises
    ------
    DataError
        If `bins` or a column is invalid, if there are no rows, or if the row counts or the pandas
        indexes differ.

    Examples
    --------
    Conditional on one input of an XOR, the other input determines the output:

    >>> conditional_mutual_info([[0], [0], [1], [1]], [0, 1, 1, 0], given=[0, 1, 0, 1])
    array([1.])
    """
    binning = _parse_bins(bins)
    target = Columns(["y"], [convert_column(y, "The target")])
    n_rows = _get_row_count(target, "The target")
    index_validator = IndexValidator(y)
    index_validator.validate_index(given)
    index_validator.validate_index(X)
    conditioning_table, table = Table(given, prefix="given"), Table(X)
    conditioning_columns = conditioning_table.read_all_columns()
    validate_row_counts(conditioning_columns, n_rows)
    y_codes = measures.compute_joint_codes(target, binning, n_rows)
    z_codes = measures.compute_joint_codes(conditioning_columns, binning, n_rows)
    results = [np.empty(0)]
    for columns in table:
        if len(columns):
            validate_row_counts(columns, n_rows)
            results.append(measures.compute_conditional_mi(columns, binning, y_codes, z_codes))
    return np.concatenate(results)


def _parse_bins(bins: int) -> BinningParameters:
    if not isinstance(bins, int | np.integer) or not 2 <= bins <= _MAX_NUMERIC_LEVELS:
        raise DataError(f"bins must be an integer from 2 to {_MAX_NUMERIC_LEVELS}, not {bins!r}.")
    return BinningParameters(int(bins), _MAX_NUMERIC_LEVELS, integers_only=True)


def _get_row_count(columns: Columns, description: str) -> int:
    if not columns.blocks[0].n_rows:
        raise DataError(f"{description} has no rows. Pass at least one row.")
    return columns.blocks[0].n_rows
