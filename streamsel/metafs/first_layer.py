"""Two ways to derive a subset's first layer from the pool's, which has a weight vector per input.

In the formulas, W is the pool's (n_inputs, n_units) weight matrix, C the covariance of the inputs,
S the subset's inputs and r the ridge penalty. `n_inputs` includes the zero input.
"""

from typing import Protocol

import torch
from torch import Tensor

from streamsel.data.splits import N_FOLDS
from streamsel.metafs.minibatches import FoldMinibatches

# Projection takes memory quadratic in the pool's inputs, and time cubic in a subset's.
_MAX_PROJECTED_POOL_INPUTS = 4096
_MAX_PROJECTED_SUBSET_INPUTS = 192
_COVARIANCE_MINIBATCHES_PER_FOLD = 64
_RIDGE_PENALTY = 0.05


class FirstLayer(Protocol):
    """Derives a subset's first-layer weights, and the effect of adding or removing an input."""

    def compute_subset_weights(self, input_weights: Tensor, input_indices: Tensor) -> Tensor:
        """Compute each network's first-layer weights.

        Parameters
        ----------
        input_weights : Tensor of shape (N_FOLDS, n_inputs, n_units)
        input_indices : Tensor of shape (N_FOLDS, n_subsets, n_subset_inputs)

        Returns
        -------
        Tensor of shape (n_networks, n_subset_inputs, n_units)
        """

    def compute_cross_covariance(self, input_weights: Tensor) -> Tensor:
        """Return the (N_FOLDS, n_inputs, n_units) covariance of inputs and pre-activations."""

    def compute_margin_effects(
        self, inputs: Tensor, sensitivities: Tensor, input_indices: Tensor
    ) -> Tensor:
        """Compute, to first order, each row's margin with an input minus its margin without it.

        Parameters
        ----------
        inputs : Tensor of shape (n_networks, n_inputs, n_rows)
            The values of all of the pool's inputs.
        sensitivities : Tensor of shape (n_networks, n_inputs, n_rows)
            The cross-covariance times the gradient of the row's margin by the pre-activations.
        input_indices : Tensor of shape (n_networks, n_subset_inputs)

        Returns
        -------
        Tensor of shape (n_networks, n_inputs, n_rows)
        """


class MaskedFirstLayer(FirstLayer):
    """Uses W[S]: absent inputs are zero. It needs no covariance, so it scales to any pool."""

    def compute_subset_weights(self, input_weights: Tensor, input_indices: Tensor) -> Tensor:
        """Return W[S]."""
        return _gather_subset_rows(input_weights, input_indices)

    def compute_cross_covariance(self, input_weights: Tensor) -> Tensor:
        """Return W."""
        return input_weights

    def compute_margin_effects(
        self, inputs: Tensor, sensitivities: Tensor, input_indices: Tensor
    ) -> Tensor:
        """Return each input's value times its sensitivity."""
        return inputs * sensitivities


class ProjectedFirstLayer(FirstLayer):
    """Uses the ridge regression of the whole pool's pre-activations on the subset's inputs.

    An input then substitutes for absent inputs that it is correlated with, and splits its weight
    with present ones. With masking, a column and its duplicate would contribute twice as much
    together as either one does alone.
    """

    def __init__(self, data: FoldMinibatches) -> None:
        row_weights = _take_covariance_sample(data.row_weights)
        inputs = _take_covariance_sample(data.inputs) * (row_weights / row_weights.sum()).sqrt()
        self._covariance = inputs @ inputs.T

    def compute_subset_weights(self, input_weights: Tensor, input_indices: Tensor) -> Tensor:
        """Return inv(C[S, S] + rI) @ ((C + rI) @ W)[S]."""
        _, n_subsets, n_subset_inputs = input_indices.shape
        # Multiply first or gather first, whichever multiplies fewer rows of C.
        if n_subsets * n_subset_inputs >= len(self._covariance):
            cross_covariance = _gather_subset_rows(
                self.compute_cross_covariance(input_weights), input_indices
            )
        else:
            product = self._covariance[input_indices.flatten(1)] @ input_weights
            cross_covariance = product.view(-1, n_subset_inputs, input_weights.shape[2]).add(
                _gather_subset_rows(input_weights, input_indices), alpha=_RIDGE_PENALTY
            )
        return self._compute_precision(input_indices.flatten(0, 1)) @ cross_covariance

    def compute_cross_covariance(self, input_weights: Tensor) -> Tensor:
        """Return (C + rI) @ W."""
        covariance = self._covariance.expand(N_FOLDS, -1, -1)
        return torch.baddbmm(input_weights, covariance, input_weights, beta=_RIDGE_PENALTY)

    def compute_margin_effects(
        self, inputs: Tensor, sensitivities: Tensor, input_indices: Tensor
    ) -> Tensor:
        """Return residual value times residual sensitivity over residual variance.

        The residuals are those of regressing the input on the subset's other inputs.
        """
        precision = self._compute_precision(input_indices)
        subset_covariance = self._covariance[input_indices]
        coefficients = precision @ subset_covariance
        subset_inputs = _gather_rows(inputs, input_indices)
        subset_sensitivities = _gather_rows(sensitivities, input_indices)

        # Inputs outside the subset.
        explained_variances = (coefficients * subset_covariance).sum(dim=1)
        residual_variances = self._covariance.diagonal() - explained_variances
        effects = torch.baddbmm(inputs, coefficients.mT, subset_inputs, alpha=-1)
        effects *= torch.baddbmm(sensitivities, coefficients.mT, subset_sensitivities, alpha=-1)
        effects /= residual_variances.clamp_(min=0).add_(_RIDGE_PENALTY)[..., None]

        # Inputs in the subset: the precision matrix gives the leave-one-input-out residuals.
        subset_effects = (precision @ subset_inputs) * (precision @ subset_sensitivities)
        subset_effects /= precision.diagonal(dim1=1, dim2=2)[..., None]
        scatter_indices = input_indices[..., None].expand_as(subset_effects)
        return effects.scatter_(1, scatter_indices, subset_effects)

    def _compute_precision(self, input_indices: Tensor) -> Tensor:
        """Return inv(C[S, S] + rI) for each row S of (n_networks, n_subset_inputs) indices."""
        identity = torch.eye(input_indices.shape[1], device=input_indices.device)
        covariance = self._covariance[input_indices[:, :, None], input_indices[:, None]]
        # Unlike `inv`, these skip the error check, which would synchronize with the GPU.
        cholesky = torch.linalg.cholesky_ex(covariance.add_(identity, alpha=_RIDGE_PENALTY)).L
        inverse_cholesky: Tensor = torch.linalg.solve_triangular(cholesky, identity, upper=False)
        return inverse_cholesky.mT @ inverse_cholesky


def create_first_layer(data: FoldMinibatches, max_subset_inputs: int) -> FirstLayer:
    """Return a projected layer if the input counts are within its limits, else a masked one."""
    if (
        len(data.inputs) <= _MAX_PROJECTED_POOL_INPUTS
        and max_subset_inputs <= _MAX_PROJECTED_SUBSET_INPUTS
    ):
        return ProjectedFirstLayer(data)
    return MaskedFirstLayer()


def _take_covariance_sample(values: Tensor) -> Tensor:
    """Flatten each fold's leading minibatches of (..., n_minibatches, minibatch_size) values."""
    values_by_fold = torch.unflatten(values, -2, (N_FOLDS, -1))
    return values_by_fold[..., :_COVARIANCE_MINIBATCHES_PER_FOLD, :].flatten(-3)


def _gather_subset_rows(matrices: Tensor, input_indices: Tensor) -> Tensor:
    """Gather (n_networks, n_subset_inputs, n_units) rows from (N_FOLDS, n_inputs, n_units)."""
    rows = _gather_rows(matrices, input_indices.flatten(1))
    return rows.view(-1, input_indices.shape[2], matrices.shape[2])


def _gather_rows(matrices: Tensor, row_indices: Tensor) -> Tensor:
    """Return `matrices[i, row_indices[i]]` for each i. This is faster than `torch.gather`."""
    offsets = torch.arange(len(matrices), device=row_indices.device)[:, None] * matrices.shape[1]
    rows = matrices.flatten(0, 1).index_select(0, (offsets + row_indices).flatten())
    return rows.view(*row_indices.shape, -1)
