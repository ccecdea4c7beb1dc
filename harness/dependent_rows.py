"""Generators of noise columns and an unrelated target, both with dependent rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter

from streamsel.typing import Array

N_ROWS = 2000

type Generator = Callable[[np.random.Generator, int], tuple[Array, Array]]
"""Takes the number of columns, and returns `X` and `y`."""


def generate_panel(
    rng: np.random.Generator,
    n_columns: int,
    *,
    sizes: int | Array = 5,
    jitter: float = 0.3,
    is_shuffled: bool = False,
    is_sorted: bool = False,
    is_regression: bool = False,
) -> tuple[Array, Array, Array]:
    """Return `X`, `y` and the subject of each row. `sizes` are the rows per subject."""
    n_subjects = N_ROWS // sizes if isinstance(sizes, int) else len(sizes)
    subjects = np.repeat(np.arange(n_subjects), sizes)
    subjects = rng.permutation(subjects) if is_shuffled else subjects
    y = rng.normal(size=n_subjects) if is_regression else rng.integers(0, 2, n_subjects)
    X = rng.normal(size=(n_subjects, n_columns))[subjects]
    X += jitter * rng.normal(size=X.shape)
    return X, (np.sort(y) if is_sorted else y)[subjects], subjects


def _define_panel(**options: Any) -> Generator:
    return lambda rng, n_columns: generate_panel(rng, n_columns, **options)[:2]


def _generate_unequal_panel(rng: np.random.Generator, n_columns: int) -> tuple[Array, Array]:
    sizes = np.ceil(rng.lognormal(1, 1, 400)).astype(int)
    return generate_panel(rng, n_columns, sizes=sizes)[:2]


def _generate_mixed_panel(rng: np.random.Generator, n_columns: int) -> tuple[Array, Array]:
    X, y, _ = generate_panel(rng, n_columns, jitter=0, is_shuffled=True)
    X[:, 1::2] = rng.normal(size=X[:, 1::2].shape)
    return X, y


def _generate_oversampled(rng: np.random.Generator, n_columns: int) -> tuple[Array, Array]:
    rows = rng.permutation(np.r_[50:1000, rng.integers(0, 50, 950)])
    return rng.normal(size=(1000, n_columns))[rows], rows < 50


def _generate_bootstrap(rng: np.random.Generator, n_columns: int) -> tuple[Array, Array]:
    values = rng.normal(size=(N_ROWS // 2, n_columns + 1))[rng.integers(N_ROWS // 2, size=N_ROWS)]
    return values[:, 1:], values[:, 0]


def _define_series(apply_filter: Callable[[Array], Array], *, is_binary: bool = False) -> Generator:
    def generate_series(rng: np.random.Generator, n_columns: int) -> tuple[Array, Array]:
        values = apply_filter(rng.normal(size=(N_ROWS, n_columns + 1)))
        return values[:, 1:], values[:, 0] > np.median(values[:, 0]) if is_binary else values[:, 0]

    return generate_series


def _define_discrete(generate: Generator, edges: list[float]) -> Generator:
    def generate_discrete(rng: np.random.Generator, n_columns: int) -> tuple[Array, Array]:
        X, y = generate(rng, n_columns)
        return np.digitize(X, edges).astype(np.int8), y

    return generate_discrete


def _apply_volatility(values: Array) -> Array:
    return np.asarray(values * np.exp(lfilter([0.15], [1, -0.98], values[::-1], axis=0)))


_SHUFFLED_PANEL = _define_panel(jitter=0, is_shuffled=True)
_CUMULATIVE_SUM = partial(np.cumsum, axis=0)

GENERATORS: dict[str, Generator] = {
    "400 subjects x 5 adjacent rows": _define_panel(),
    "50 subjects x 40 adjacent rows": _define_panel(sizes=40),
    "adjacent subjects of unequal size": _generate_unequal_panel,
    "adjacent subjects, sorted by class": _define_panel(is_sorted=True),
    "adjacent subjects, correlation 0.1": _define_panel(sizes=20, jitter=3),
    "adjacent subjects, 2% sparse": _define_discrete(_define_panel(), [2.1]),
    "shuffled subjects": _SHUFFLED_PANEL,
    "shuffled subjects, half of the columns vary": _generate_mixed_panel,
    "shuffled subjects, genotypes": _define_discrete(_SHUFFLED_PANEL, [0, 1]),
    "oversampled 5% class": _generate_oversampled,
    "oversampled 5% class, binary": _define_discrete(_generate_oversampled, [0]),
    "bootstrap sample, regression": _generate_bootstrap,
    "random walks": _define_series(_CUMULATIVE_SUM),
    "random walks, binary target": _define_series(_CUMULATIVE_SUM, is_binary=True),
    "rolling means of 20": _define_series(partial(uniform_filter1d, size=20, axis=0)),
    "AR(1) with 0.9": _define_series(partial(lfilter, [1], [1, -0.9], axis=0)),
    "clustered volatility": _define_series(_apply_volatility),
}


def plant_column(X: Array, y: Array, column: int) -> Array:
    """Return a float copy of `X` in which `column` has a correlation of about 0.7 with `y`."""
    X = X.astype(np.float64)
    X[:, column] = X[:, column] / X[:, column].std() + y / y.std()
    return X
