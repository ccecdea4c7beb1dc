"""Detection of row-number columns, which predict the target of any file that is sorted by class."""

import numpy as np

from streamsel.jit import jit_kernel
from streamsel.typing import Array

_MAX_MEAN_STEP = 2  # Allows for the gaps that deleted rows leave.


@jit_kernel
def remove_row_number_edges(values: Array, columns: Array, edge_counts: Array) -> None:
    """Set the edge count of each row-number column to 0, which gives it a single level.

    A row-number column has strictly increasing integers with a range below `2 * n_rows`.

    Parameters
    ----------
    values : array of shape (n_columns, n_rows)
    columns : int64 array
        The indices of the columns to check.
    edge_counts : int64 array of shape (n_columns,)
        Modified in place.
    """
    for column in columns:
        x, row = values[column], 1
        while row < len(x) and x[row] > x[row - 1] and x[row] == np.floor(x[row]):
            row += 1
        if row == len(x) and float(x[-1]) - float(x[0]) < _MAX_MEAN_STEP * len(x):
            edge_counts[column] = 0
