"""The paper's Table 3, on each device. It needs torch and NumPy, and scikit-learn for the tree.

Run as `python -m benchmarks.metafs.device [DATA_DIRECTORY]`. Without the argument, it generates
data with the shape of Gisette's pool.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.report import measure_best_times, print_table
from streamsel.data.splits import assign_folds
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.row_layout import create_row_layout
from streamsel.metafs.search import SubsetSearch

_N_ROWS = 4800
_N_LATENT_FACTORS = 60
_POOL_SIZE = 200
_SUBSET_SIZE = 50
_SUBSET_COUNTS = {"cpu": 64, "cuda": 4096}
_N_TREES = 4


def main() -> None:
    """Print the time to evaluate one subset, and the time of a whole search."""
    torch.set_num_threads(1)
    X, y = _load_gisette_pool(Path(sys.argv[1])) if sys.argv[1:] else _generate_pool()
    X = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)
    print_table(["Operation", "Device", "ms", "Speedup over a tree"], _iter_timings(X, y))


def _load_gisette_pool(data_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    from benchmarks.metafs.workloads import Workload  # Needs all of streamsel's dependencies.

    workload = Workload(data_directory, "gisette_6000x1000", seed=0)
    return workload.pool, workload.data.y_train


def _generate_pool() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(_N_ROWS, _N_LATENT_FACTORS))
    column_factors = rng.integers(_N_LATENT_FACTORS, size=_POOL_SIZE)
    X = factors[:, column_factors] + rng.normal(size=(_N_ROWS, _POOL_SIZE))
    y = (factors @ 0.95 ** np.arange(_N_LATENT_FACTORS) > 0).astype(int)
    return X, y


def _iter_timings(X: np.ndarray, y: np.ndarray) -> Iterator[list[str]]:
    n_train, n_features = len(y) * 4 // 5, X.shape[1]
    all_subsets = torch.rand(max(_SUBSET_COUNTS.values()), n_features).topk(_SUBSET_SIZE).indices
    tree_ms = None
    if find_spec("sklearn"):
        fit_trees = partial(_fit_and_score_trees, X, y, n_train, all_subsets[:_N_TREES].numpy())
        tree_ms = _measure_milliseconds(fit_trees) / _N_TREES
        yield ["Refit a tree, and score it on 20% of the rows", "cpu", f"{tree_ms:.3f}", ""]

    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        device_name = torch.cuda.get_device_name() if device == "cuda" else device
        data = _build_minibatches(X, y, device)
        holdout_data = _build_minibatches(X[n_train:], y[n_train:], device)
        subsets = all_subsets[: _SUBSET_COUNTS[device]].to(device)
        create_search = partial(SubsetSearch, data, [1] * n_features, _SUBSET_SIZE, seed=0)
        for label, scored_data in (("20% of the rows", holdout_data), ("all rows", data)):
            score_subsets = partial(_score_subsets, create_search(), subsets, scored_data)
            subset_ms = _measure_milliseconds(score_subsets) / len(subsets)
            speedup = f"{tree_ms / subset_ms:.0f}x" if tree_ms else "no scikit-learn"
            yield [f"Evaluate a subset on {label}", device_name, f"{subset_ms:.3f}", speedup]
        for use_cuda_graphs in [False, True] if device == "cuda" else [False]:
            run_search = partial(_run_search, create_search, use_cuda_graphs)
            search_ms = _measure_milliseconds(run_search, n_rounds=2)
            label = "Search with CUDA graphs" if use_cuda_graphs else "Search"
            yield [label, device_name, f"{search_ms:.0f}", ""]


def _measure_milliseconds(function: Callable[[], None], n_rounds: int = 9) -> float:
    return 1000 * measure_best_times({"function": function}, n_rounds)["function"]


def _build_minibatches(X: np.ndarray, y: np.ndarray, device: str) -> FoldMinibatches:
    layout = create_row_layout(assign_folds(y), y)
    rows = layout.rows.ravel()
    data = FoldMinibatches.from_arrays(layout, [X[rows].T], y[rows], n_outputs=2)
    return data.to_device(torch.device(device))


def _fit_and_score_trees(X: np.ndarray, y: np.ndarray, n_train: int, subsets: np.ndarray) -> None:
    from sklearn.tree import DecisionTreeClassifier

    for subset in subsets:
        tree = DecisionTreeClassifier().fit(X[:n_train, subset], y[:n_train])
        tree.score(X[n_train:, subset], y[n_train:])


def _score_subsets(search: SubsetSearch, subsets: torch.Tensor, data: FoldMinibatches) -> None:
    search.compute_losses(subsets, data).cpu()  # The copy waits for the GPU.


def _run_search(create_search: Callable[..., SubsetSearch], use_cuda_graphs: bool) -> None:
    search = create_search(use_cuda_graphs=use_cuda_graphs)
    search.run_training()
    search.rank_subsets(top=10).subsets.cpu()


if __name__ == "__main__":
    main()
