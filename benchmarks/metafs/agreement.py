"""The paper's Table 2: each method's ranking of subsets against networks retrained per subset."""

from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks.metafs.reference_network import evaluate_subsets
from benchmarks.metafs.workloads import IMAGE_DATASETS, Workload, average_splits, list_workloads
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table
from streamsel.typing import Array

_N_SUBSETS = 100
_NETWORKS_PER_SUBSET = 2
_N_RANDOM_ORDERS = 50
_PERSISTENCE = 0.98  # The expected evaluation depth is 1 / (1 - p) = 50 subsets.
_MODEL_FACTORIES = {
    "k-NN": KNeighborsClassifier,
    "Tree": lambda: DecisionTreeClassifier(random_state=0),
    "Linear": lambda: LogisticRegression(max_iter=300),
    "SVC": SVC,
}


def report_agreement(data_directory: Path, splits: int = 3) -> None:
    """Print rank-biased overlaps with the reference networks' order by test F1 and test loss."""
    workloads = list_workloads(data_directory, IMAGE_DATASETS, splits)
    mean_overlaps = average_splits(map_in_processes(_measure_agreement, workloads), splits)
    rows = (
        [name, distribution, *(f"{by_f1:.3f} / {by_loss:.3f}" for by_f1, by_loss in overlaps)]
        for name, dataset_overlaps in zip(IMAGE_DATASETS, mean_overlaps, strict=True)
        for distribution, overlaps in zip(("random", "converged"), dataset_overlaps, strict=True)
    )
    print_table(["Data", "Subsets", "MetaFS", *_MODEL_FACTORIES, "Random order"], rows)


def compute_rank_biased_overlap(costs: Array, reference_costs: Array) -> float:
    """Compute Webber, Moffat and Zobel's extrapolated RBO of two orders by increasing cost."""
    n_items = len(costs)
    ranks, reference_ranks = (
        np.argsort(np.argsort(values, kind="stable")) for values in (costs, reference_costs)
    )
    depths = np.arange(1, n_items + 1)
    overlaps = np.bincount(np.maximum(ranks, reference_ranks), minlength=n_items).cumsum()
    weights = (1 - _PERSISTENCE) * _PERSISTENCE ** (depths - 1)
    return float((overlaps / depths) @ weights + _PERSISTENCE**n_items)


def _measure_agreement(workload: Workload) -> list:
    """Return the overlaps for uniform subsets after pre-training, and for converged subsets."""
    search, rng = workload.create_search(), np.random.default_rng(0)
    search.run_pretraining()
    pool_size = len(workload.pool_indices)
    uniform_subsets = np.array(
        [rng.permutation(pool_size)[: workload.subset_size] for _ in range(_N_SUBSETS)]
    )
    uniform_losses = search.compute_losses(torch.tensor(uniform_subsets)).numpy()

    search.run_training()
    ranked = search.rank_subsets(_N_SUBSETS)
    # Shuffled, or a baseline's ties would be broken in MetaFS's order.
    order = rng.permutation(len(ranked.subsets))
    converged_subsets = ranked.subsets.numpy()[order]
    converged_losses = ranked.losses.numpy()[order]
    return [
        _compute_overlaps(workload, uniform_subsets, uniform_losses),
        _compute_overlaps(workload, converged_subsets, converged_losses),
    ]


def _compute_overlaps(workload: Workload, subsets: Array, metafs_losses: Array) -> list:
    """Return the overlaps by F1 and by loss for MetaFS, each baseline and a random order."""
    data = workload.data
    repeated_subsets = np.tile(workload.pool_indices[subsets], (_NETWORKS_PER_SUBSET, 1)).tolist()
    metrics = evaluate_subsets(
        data.X_train, data.y_train, data.X_test, data.y_test, repeated_subsets
    )
    references = [
        costs.reshape(_NETWORKS_PER_SUBSET, -1).mean(axis=0)
        for costs in (-metrics.scores, metrics.losses)
    ]

    X, y, n_train = scale(workload.pool.astype(float)), data.y_train, len(data.y_train) * 4 // 5
    method_costs = [metafs_losses]
    for create_model in _MODEL_FACTORIES.values():
        accuracies = [
            create_model()
            .fit(X[:n_train, subset], y[:n_train])
            .score(X[n_train:, subset], y[n_train:])
            for subset in subsets
        ]
        method_costs.append(-np.array(accuracies))
    overlaps = [
        [compute_rank_biased_overlap(costs, reference) for reference in references]
        for costs in method_costs
    ]

    random_costs = np.random.default_rng(0).random((_N_RANDOM_ORDERS, len(subsets)))
    random_overlap = np.mean(
        [compute_rank_biased_overlap(costs, metafs_losses) for costs in random_costs]
    )
    return [*overlaps, [random_overlap] * len(references)]
