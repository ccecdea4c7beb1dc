"""`SubsetSearch` on each device. `make gpu` runs these with only torch, NumPy and pytest."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from streamsel.data.splits import assign_folds
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.row_layout import create_row_layout
from streamsel.metafs.search import SubsetSearch
from streamsel.metafs.trainer import Trainer
from tests.support.devices import ALL_DEVICES, CUDA_DEVICES, CUDA_MARKS

INFORMATIVE_INDICES = [3, 11, 25]


def create_search(device, n_columns=40, subset_size=3, **options):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(n_columns, 2000))
    y = (inputs[INFORMATIVE_INDICES].sum(axis=0) + 0.5 * rng.normal(size=2000) > 0).astype(int)
    layout = create_row_layout(assign_folds(y), y)
    rows = layout.rows.ravel()
    data = FoldMinibatches.from_arrays(layout, [inputs[:, rows]], y[rows], n_outputs=2)
    return SubsetSearch(
        data.to_device(torch.device(device)), [1] * n_columns, subset_size, seed=0, **options
    )


def find_best_subset(search):
    search.run_training()
    return sorted(search.rank_subsets(top=1).subsets[0].tolist())


def simulate_memory_limit(monkeypatch, max_subsets_per_fold):
    compute_outputs = Trainer._compute_outputs

    def compute_outputs_or_raise(trainer, subsets, minibatch_indices):
        if subsets.shape[1] > max_subsets_per_fold:
            raise torch.OutOfMemoryError
        return compute_outputs(trainer, subsets, minibatch_indices)

    monkeypatch.setattr(Trainer, "_compute_outputs", compute_outputs_or_raise)


class SynchronizationRecorder(TorchDispatchMode):
    """Records the operations whose value or output shape the host must wait for."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        synchronizing_tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        is_integer_indexing = operation is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        if synchronizing_tags & set(operation.tags) and not is_integer_indexing:
            self.operations.append(str(operation))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("device", "use_cuda_graphs"),
    [
        ("cpu", False),
        pytest.param("cuda", False, marks=CUDA_MARKS),
        pytest.param("cuda", True, marks=CUDA_MARKS),
    ],
)
def test_search_finds_informative_features(device, use_cuda_graphs):
    search = create_search(device, use_cuda_graphs=use_cuda_graphs)
    assert find_best_subset(search) == INFORMATIVE_INDICES


@pytest.mark.parametrize("device", ALL_DEVICES)
def test_search_uses_weights_with_unequal_groups_and_an_empty_fold(device):
    rng = np.random.default_rng(0)
    inputs, groups = rng.normal(size=(40, 2000)), np.repeat([0, 1, 2], [1100, 600, 300])
    is_heavy = rng.random(2000) < 0.25
    y = (np.where(is_heavy, inputs[INFORMATIVE_INDICES], inputs[:3]).sum(axis=0) > 0).astype(int)
    layout = create_row_layout(assign_folds(y, groups), y, np.where(is_heavy, 1, 0.01))
    rows = layout.rows.ravel()
    data = FoldMinibatches.from_arrays(layout, [inputs[:, rows]], y[rows], n_outputs=2)
    data = data.to_device(torch.device(device))
    search = SubsetSearch(data, [1] * 40, subset_size=3, seed=0)

    assert find_best_subset(search) == INFORMATIVE_INDICES
    subsets = torch.tensor([INFORMATIVE_INDICES], device=device)
    is_correct = search.predict_targets(subsets, data)[0].cpu().numpy() == y[layout.rows]
    assert np.average(is_correct, weights=layout.sample_weights) > 0.9


@pytest.mark.parametrize("device", CUDA_DEVICES)
@pytest.mark.parametrize(("n_columns", "subset_size"), [(400, 190), (600, 300), (5000, 30)])
def test_cuda_graph_captures_large_steps(device, n_columns, subset_size):
    """At these sizes torch uses other kernels. The last two also use the masked first layer."""
    search = create_search(device, n_columns, subset_size)
    assert set(INFORMATIVE_INDICES) < set(find_best_subset(search))


@pytest.mark.parametrize("device", CUDA_DEVICES)
def test_searches_run_concurrently_in_threads(device):
    with ThreadPoolExecutor(4) as executor:
        subsets = list(executor.map(lambda _: find_best_subset(create_search(device)), range(8)))
    assert subsets == [INFORMATIVE_INDICES] * 8


@pytest.mark.parametrize("device", CUDA_DEVICES)
def test_finished_searches_release_device_memory(device):
    memory_usage = []
    for _ in range(6):
        find_best_subset(create_search(device))
        memory_usage.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    assert np.all(np.array(memory_usage[-1]) <= memory_usage[1])


@pytest.mark.parametrize("device", ALL_DEVICES)
def test_training_steps_do_not_synchronize_with_device(device):
    trainer = create_search(device).trainer
    with SynchronizationRecorder() as recorder:
        trainer.update_hypernetwork()
        trainer.update_cross_covariance()
        trainer.update_sampler()
        assert recorder.operations == []
        trainer.learning_rate.item()  # Positive control.
    assert recorder.operations == ["aten._local_scalar_dense.default"]


@pytest.mark.parametrize("device", ALL_DEVICES)
def test_out_of_memory_halves_batch_size_until_it_is_one(device, monkeypatch):
    simulate_memory_limit(monkeypatch, max_subsets_per_fold=2)
    search = create_search(device)
    assert find_best_subset(search) == INFORMATIVE_INDICES
    assert search.trainer.subsets_per_fold == 2

    simulate_memory_limit(monkeypatch, max_subsets_per_fold=0)
    with pytest.raises(torch.OutOfMemoryError):
        search.run_training()
    assert search.trainer.subsets_per_fold == 1


@pytest.mark.parametrize("device", CUDA_DEVICES)
def test_search_reduces_batch_size_under_cuda_memory_limit(device):
    find_best_subset(create_search(device))  # Allocates the libraries' workspaces.
    search = create_search(device)
    search.trainer.subsets_per_fold = 1 << 14
    torch.cuda.empty_cache()
    max_bytes = torch.cuda.memory_reserved() + (1 << 30)
    _, total_bytes = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(max_bytes / total_bytes)
    try:
        assert find_best_subset(search) == INFORMATIVE_INDICES
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert 1 < search.trainer.subsets_per_fold < 1 << 14
