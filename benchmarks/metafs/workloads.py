"""The workloads of the MetaFS benchmarks: a train/test split and the pool selected from it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import streamsel
from benchmarks.metafs.reference_network import evaluate_subsets
from benchmarks.quality.scoring import Split, load_split
from streamsel.data.splits import assign_folds
from streamsel.data.table import convert_column
from streamsel.metafs.encoding import encode_column
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.row_layout import create_row_layout
from streamsel.metafs.search import SubsetSearch
from streamsel.typing import Array

SUBSET_SIZES = {"gisette_6000x1000": 50, "mnist49": 20, "madelon": 8, "pcmac": 20, "ames": 10}
IMAGE_DATASETS = ["gisette_6000x1000", "mnist49"]
_POOL_SIZE_RATIO = 4
_NETWORKS_PER_SCORE = 10


@dataclass(frozen=True)
class Workload:
    """One train/test split of one dataset."""

    data_directory: Path
    dataset_name: str
    seed: int

    @property
    def subset_size(self) -> int:
        """The number of columns per ranked subset."""
        return SUBSET_SIZES[self.dataset_name]

    @cached_property
    def data(self) -> Split:
        """The training and test rows of all columns."""
        return load_split(self.data_directory, self.dataset_name, self.seed)

    @cached_property
    def pool_indices(self) -> Array:
        """The indices of the columns that `select` keeps."""
        max_features = _POOL_SIZE_RATIO * self.subset_size
        selection = streamsel.select(
            self.data.X_train, self.data.y_train, max_features=max_features
        )
        return np.array(selection.indices)

    @cached_property
    def pool(self) -> Array:
        """The training rows of the pool's columns."""
        return self.data.X_train[:, self.pool_indices]

    def score_columns(self, column_indices: list[int] | Array) -> float:
        """Return the mean test score of reference networks trained on these columns of `data`."""
        data, subsets = self.data, [sorted(column_indices)] * _NETWORKS_PER_SCORE
        metrics = evaluate_subsets(data.X_train, data.y_train, data.X_test, data.y_test, subsets)
        return float(metrics.scores.mean())

    def create_search(self) -> SubsetSearch:
        """Return an untrained search of the pool. It requires classes and no missing values."""
        y = self.data.y_train
        layout = create_row_layout(assign_folds(y), y)
        fit_rows, output_rows = np.arange(len(y)), layout.rows.ravel()
        inputs = [
            encode_column(convert_column(values, ""), fit_rows, output_rows)
            for values in self.pool.T
        ]
        data = FoldMinibatches.from_arrays(layout, inputs, y[output_rows], int(y.max()) + 1)
        return SubsetSearch(data, [1] * len(inputs), self.subset_size, seed=0)


def list_workloads(data_directory: Path, dataset_names: list[str], n_splits: int) -> list[Workload]:
    """Return `n_splits` consecutive workloads for each dataset."""
    return [
        Workload(data_directory, name, seed) for name in dataset_names for seed in range(n_splits)
    ]


def average_splits(results: list, n_splits: int) -> Array:
    """Reduce results in the order of `list_workloads` to one mean per dataset."""
    values = np.array(results)
    return values.reshape(-1, n_splits, *values.shape[1:]).mean(axis=1)
