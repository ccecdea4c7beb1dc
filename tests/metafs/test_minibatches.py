import numpy as np
import torch

from streamsel.data.splits import N_FOLDS, assign_folds
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.row_layout import create_row_layout


def test_to_device_keeps_leading_minibatches_that_fit_half_of_free_gpu_memory(monkeypatch):
    classes = np.arange(1024) % 2
    layout = create_row_layout(assign_folds(classes), classes)
    rows = layout.rows.ravel()
    data = FoldMinibatches.from_arrays(layout, [rows[None]], classes[rows], n_outputs=2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (data.inputs.nbytes, 0))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)

    truncated = data.to_device(torch.device("cuda"))

    expected_rows = layout.rows[:, :2].reshape(2 * N_FOLDS, -1)
    assert (data.minibatches_per_fold, truncated.minibatches_per_fold) == (4, 2)
    assert truncated.inputs[0].tolist() == expected_rows.tolist()
    assert truncated.targets.tolist() == classes[expected_rows].tolist()
    assert truncated.row_weights.shape == expected_rows.shape
