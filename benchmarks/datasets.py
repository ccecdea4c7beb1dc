"""Loading and dummy encoding of the real data sets: `NAME.npz` files with arrays `X` and `y`."""

from pathlib import Path

import numpy as np

from streamsel.typing import Array

DUMMIES_PER_COLUMN = 4


def load_dataset(data_directory: Path, name: str) -> dict[str, Array]:
    """Return all arrays of `NAME.npz` by key."""
    with np.load(data_directory / f"{name}.npz") as archive:
        return dict(archive)


def encode_dummies(X: Array) -> tuple[Array, Array]:
    """One-hot encode each column as a group of four dummy columns.

    If all values of `X` are in [0, 3], they are the codes. Otherwise each column is binned at its
    quartiles.

    Returns
    -------
    dummies : uint8 array of shape (n_rows, 4 * n_columns)
    feature_groups : int array of shape (4 * n_columns,)
        The index in `X` of each dummy's source column.
    """
    codes = X
    if X.min() < 0 or X.max() > DUMMIES_PER_COLUMN - 1:
        quartiles = np.quantile(X, [0.25, 0.5, 0.75], axis=0).T
        codes = (X[:, :, None] > quartiles).sum(axis=2)
    one_hot = codes[:, :, None] == np.arange(DUMMIES_PER_COLUMN)
    feature_groups = np.repeat(np.arange(X.shape[1]), DUMMIES_PER_COLUMN)
    return one_hot.reshape(len(X), -1).astype(np.uint8), feature_groups
