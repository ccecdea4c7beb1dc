"""The 20 workloads of the held-out loss benchmark: real data, and columns generated from it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import load_dataset
from benchmarks.quality.feature_generators import (
    append_arithmetic_features,
    append_nested_arithmetic_features,
    build_conjunction_features,
    build_convolution_features,
)
from streamsel.typing import Array

_MAX_ROWS = 7000


@dataclass(frozen=True)
class NpzSource:
    """A random sample of `NAME.npz`: 7,000 rows, or `class_sizes[c]` rows of each class `c`."""

    name: str
    class_sizes: dict[int, int] | None = None

    def load_arrays(self, data_directory: Path) -> tuple[Array, Array]:
        """Return X and y."""
        arrays = load_dataset(data_directory, self.name)
        X, y = arrays["X"], arrays["y"]
        rows = np.random.default_rng(0).permutation(len(y))
        if self.class_sizes is None:
            rows = rows[:_MAX_ROWS]
        else:
            samples = [rows[y[rows] == label][:size] for label, size in self.class_sizes.items()]
            rows = np.concatenate(samples)
        return X[rows], y[rows]


def read_encoded_frame(
    path: Path, delimiter: str, target_name: str, id_name: str | None
) -> pd.DataFrame:
    """Read the rows that have a target, with text as integer codes and `id_name` as the index."""
    frame = pd.read_csv(path, sep=delimiter, na_values=" ", index_col=id_name)
    frame = frame[frame[target_name].notna()]
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].factorize()[0]
    return frame


@dataclass(frozen=True)
class CsvSource:
    """The rows of `raw/FILE_NAME` that have a target, with text as integer codes."""

    file_name: str
    target_name: str
    delimiter: str = ","
    id_name: str | None = None

    def load_arrays(self, data_directory: Path) -> tuple[Array, Array]:
        """Return X and y."""
        path = data_directory / "raw" / self.file_name
        frame = read_encoded_frame(path, self.delimiter, self.target_name, self.id_name)
        y = frame.pop(self.target_name).to_numpy()
        return np.ascontiguousarray(frame), y


@dataclass(frozen=True)
class Workload:
    """A source and a generator of candidate columns. A regression has a `transform_target`."""

    source: NpzSource | CsvSource
    generate_features: Callable[[Array], Array] = np.asarray
    transform_target: Callable[[Array], Array] | None = None

    def load_arrays(self, data_directory: Path) -> tuple[Array, Array]:
        """Return float32 candidates, and a float target or integer classes from 0."""
        X, y = self.source.load_arrays(data_directory)
        X = self.generate_features(X.astype(np.float32))
        if self.transform_target is None:
            return X, np.unique_inverse(y).inverse_indices
        return X, self.transform_target(y.astype(np.float64))


_PLAIN_NAMES = [
    "mnist49",
    "gisette_6000x1000",
    "mfeat",
    "madelon",
    "musk2",
    "pcmac",
    "dexter",
    "arcene",
]

WORKLOADS = {
    **{name: Workload(NpzSource(name)) for name in _PLAIN_NAMES},
    "california_gen": Workload(
        NpzSource("california"), append_nested_arithmetic_features, lambda dollars: dollars / 1e5
    ),
    "telescope_gen": Workload(NpzSource("telescope"), append_nested_arithmetic_features),
    "ames_gen": Workload(NpzSource("ames"), append_arithmetic_features, np.log),
    "communities_gen": Workload(NpzSource("communities"), append_arithmetic_features, np.asarray),
    "wine_gen": Workload(
        CsvSource("winequality-red.csv", "quality", ";"), append_arithmetic_features, np.asarray
    ),
    "telco_gen": Workload(
        CsvSource("Telco-Customer-Churn.csv", "Churn", id_name="customerID"),
        append_arithmetic_features,
    ),
    "bank_gen": Workload(CsvSource("bank-additional.csv", "y", ";"), append_arithmetic_features),
    "splice_cross": Workload(NpzSource("splice"), build_conjunction_features),
    "chess_cross": Workload(NpzSource("kr_vs_kp"), build_conjunction_features),
    "memset_cross": Workload(NpzSource("memset", {1: 4000, 0: 6000}), build_conjunction_features),
    "ucr_strawberry": Workload(NpzSource("ucr_strawberry"), build_convolution_features),
    "ucr_swedish_leaf": Workload(NpzSource("ucr_swedish_leaf"), build_convolution_features),
}
