import numpy as np
import pytest

from streamsel.data.transpose import copy_contiguous


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(16, 16), (1000, 37), (17, 300), (5, 40)])
def test_copy_contiguous_equals_strided_view(rng, dtype, shape):
    X = rng.integers(100, size=shape).astype(dtype)
    for view in (X.T, X[::-1, 1:].T, X[::2].T, X[:, ::2].T):
        result = copy_contiguous(view)
        assert result.flags.c_contiguous
        np.testing.assert_array_equal(result, view)
