"""Synthetic inputs of the speed benchmarks."""

from typing import NamedTuple

import numpy as np

from streamsel.data.batch import Batch
from streamsel.data.blocks import Block, Columns
from streamsel.data.column_names import GeneratedNames
from streamsel.typing import Array

N_INFORMATIVE = 60


class InputSpec(NamedTuple):
    """A synthetic data set: uniform uint8 codes below `n_levels`, or with None, normal float32."""

    n_rows: int
    n_columns: int
    n_levels: int | None = None
    n_classes: int = 2


INPUT_SPECS = {
    "100,000 x 2,000 binary": InputSpec(100_000, 2000, n_levels=2),
    "10,000 x 20,000 with 4 levels": InputSpec(10_000, 20_000, n_levels=4),
    "7,000 x 5,000 float32": InputSpec(7000, 5000),
}


def generate_dataset(spec: InputSpec) -> tuple[Array, Array]:
    """Return a column-major `X`, and `y` from a logistic model of `N_INFORMATIVE` columns."""
    rng = np.random.default_rng(0)
    transposed_shape = (spec.n_columns, spec.n_rows)
    if spec.n_levels:
        X = rng.integers(spec.n_levels, size=transposed_shape, dtype=np.uint8).T
    else:
        X = rng.standard_normal(transposed_shape, np.float32).T
    informative = X[:, rng.choice(spec.n_columns, N_INFORMATIVE, replace=False)].astype(np.float32)
    informative = (informative - informative.mean(axis=0)) / informative.std(axis=0)
    if spec.n_classes == 2:
        return X, (0.4 * informative.sum(axis=1) > rng.logistic(size=spec.n_rows)).astype(np.uint8)
    logits = 0.4 * informative @ rng.normal(size=(N_INFORMATIVE, spec.n_classes))
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)  # Gumbel-max sampling.


def make_noise_batch(rng: np.random.Generator, column_indices: range, n_rows: int) -> Batch:
    """Return bit-packed Bernoulli(0.5) columns, one per group. `n_rows` is a multiple of 64."""
    names, n_columns = list(GeneratedNames("x", column_indices)), len(column_indices)
    words = rng.integers(1 << 64, size=(n_columns, n_rows // 64), dtype=np.uint64)
    columns = Columns(names, [Block("bits", words, n_rows)])
    return Batch(columns, names, [1] * n_columns, ["close"] * n_columns)
