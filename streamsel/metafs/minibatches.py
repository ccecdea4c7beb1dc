"""The rows of a search, as fixed minibatches of tensors.

One input's values in one minibatch are contiguous in memory, so gathering a subset's inputs copies
short runs instead of single elements.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from streamsel.data.splits import N_FOLDS
from streamsel.metafs.row_layout import RowLayout
from streamsel.typing import Array


@dataclass(frozen=True)
class FoldMinibatches:
    """The minibatches of all folds. Fold `f` starts at minibatch `f * minibatches_per_fold`.

    Attributes
    ----------
    inputs : float32 Tensor of shape (n_inputs + 1, n_minibatches, minibatch_size)
        The last one is the *zero input*. It is always 0, and pads subsets to one input count.
    targets : Tensor of shape (n_minibatches, minibatch_size)
        int64 class indices, or a standardized float32 regression target.
    row_weights : float32 Tensor of shape (n_minibatches, minibatch_size)
        See `RowLayout.loss_weights`.
    n_outputs : int
        The number of classes, or 1 for regression.
    n_effective_rows : float
        The equivalent number of independent rows of equal weight.
    """

    inputs: Tensor
    targets: Tensor
    row_weights: Tensor
    n_outputs: int
    n_effective_rows: float

    @classmethod
    def from_arrays(
        cls, layout: RowLayout, inputs: list[Array], targets: Array, n_outputs: int
    ) -> Self:
        """Build the minibatches on the CPU.

        Parameters
        ----------
        layout : RowLayout
        inputs : list of arrays of shape (width, n_slots)
            Rows are in the order of `layout.rows.ravel()`.
        targets : array of shape (n_slots,)
            In the same order.
        n_outputs : int
            The number of classes, or 1 for regression.
        """
        shape = (-1, layout.rows.shape[2])
        targets = targets.astype(np.int64 if n_outputs > 1 else np.float32)
        zero_input = np.zeros((1, layout.rows.size))
        all_inputs = np.ascontiguousarray(np.concatenate([*inputs, zero_input], dtype=np.float32))
        return cls(
            inputs=torch.from_numpy(all_inputs.reshape(len(all_inputs), *shape)),
            targets=torch.from_numpy(targets.reshape(shape)),
            row_weights=torch.from_numpy(layout.loss_weights.reshape(shape)),
            n_outputs=n_outputs,
            n_effective_rows=layout.n_effective_rows,
        )

    @property
    def minibatches_per_fold(self) -> int:
        """The number of minibatches in each fold."""
        return len(self.targets) // N_FOLDS

    def to_device(self, device: torch.device) -> Self:
        """Move the minibatches to `device`; on a GPU, only those that fit half its free memory."""
        data = self
        if device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(device)
            max_count = self.minibatches_per_fold * (free_bytes // 2) // self.inputs.nbytes
            data = self._truncate_folds(max(1, max_count))
        return replace(
            data,
            inputs=data.inputs.to(device),
            targets=data.targets.to(device),
            row_weights=data.row_weights.to(device),
        )

    def gather_inputs(self, input_indices: Tensor, minibatch_indices: Tensor) -> Tensor:
        """Gather the values of some inputs in some minibatches.

        Parameters
        ----------
        input_indices : Tensor of shape (..., n_subset_inputs)
        minibatch_indices : Tensor of shape (..., n_minibatches)

        Returns
        -------
        Tensor of shape (..., n_subset_inputs, n_minibatches * minibatch_size)
        """
        run_indices = input_indices[..., None] * len(self.targets) + minibatch_indices[..., None, :]
        values = self.inputs.flatten(0, 1).index_select(0, run_indices.flatten())
        return values.view(*run_indices.shape[:-1], -1)

    def _truncate_folds(self, max_minibatches: int) -> Self:
        if max_minibatches >= self.minibatches_per_fold:
            return self
        indices = torch.arange(len(self.targets)).view(N_FOLDS, -1)[:, :max_minibatches].flatten()
        return replace(
            self,
            inputs=self.inputs[:, indices],
            targets=self.targets[indices],
            row_weights=self.row_weights[indices],
        )
