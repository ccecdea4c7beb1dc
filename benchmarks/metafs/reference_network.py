"""The reference score of a subset: a [64, 32] network trained from scratch on its columns."""

from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamsel.typing import Array

_HIDDEN_SIZES = (64, 32)
_LEARNING_RATE = 2e-3
_BATCH_SIZE = 128
_EARLY_STOPPING_PATIENCE = 8  # Epochs.
_MAX_EPOCHS = 200
_MAX_ABS_Z_SCORE = 10


class NetworkMetrics(NamedTuple):
    """Arrays of shape (n_networks,), measured on the test rows."""

    losses: Array
    scores: Array  # Macro F1, or R2.


class _Layer(NamedTuple):
    weight: Tensor  # (n_networks, n_inputs, n_outputs)
    bias: Tensor  # (n_networks, 1, n_outputs)


def evaluate_subsets(
    X: Array, y: Array, X_test: Array, y_test: Array, subsets: list[list[int]]
) -> NetworkMetrics:
    """Train one network per subset, all in one batch, and measure them on the test rows.

    Parameters
    ----------
    X, X_test : arrays of shape (n_rows, n_columns) and (n_test_rows, n_columns)
    y, y_test : arrays of shape (n_rows,) and (n_test_rows,)
        Integer class indices, or floats for regression.
    subsets : list of lists of column indices
        All of one size. Repeat a subset to average over initial weights.
    """
    used_columns, subset_indices = np.unique(subsets, return_inverse=True)
    inputs, test_inputs = (
        values.T[subset_indices].mT.contiguous()
        for values in _standardize_values(X[:, used_columns], X_test[:, used_columns])
    )
    if y.dtype.kind == "f":
        (targets, test_targets), n_outputs = _standardize_values(y, y_test), 1
    else:
        targets, test_targets, n_outputs = torch.tensor(y), torch.tensor(y_test), int(y.max()) + 1

    outputs = _compute_outputs(_train_networks(inputs, targets, n_outputs), test_inputs)
    losses = _compute_losses(outputs, test_targets)
    if n_outputs == 1:
        scores = 1 - losses / test_targets.var(correction=0)
    else:
        scores = _compute_macro_f1(outputs, test_targets)
    return NetworkMetrics(losses.numpy(), scores.numpy())


def _train_networks(inputs: Tensor, targets: Tensor, n_outputs: int) -> list[_Layer]:
    """Return each network's parameters from its best epoch on a 20% validation split."""
    n_networks, n_rows, subset_size = inputs.shape
    generator = torch.Generator().manual_seed(0)
    shuffled_rows = torch.randperm(n_rows, generator=generator)
    validation_rows, training_rows = shuffled_rows[: n_rows // 5], shuffled_rows[n_rows // 5 :]
    layers = [
        _initialize_layer(n_networks, fan_in, fan_out, generator)
        for fan_in, fan_out in pairwise((subset_size, *_HIDDEN_SIZES, n_outputs))
    ]
    optimizer = torch.optim.Adam(chain(*layers), _LEARNING_RATE, fused=True)
    best_layers = [
        _Layer(weight.detach().clone(), bias.detach().clone()) for weight, bias in layers
    ]
    best_losses = torch.full((n_networks,), torch.inf)
    epochs_since_best = torch.zeros(n_networks)

    def compute_losses(rows: Tensor) -> Tensor:
        return _compute_losses(_compute_outputs(layers, inputs[:, rows]), targets[rows])

    for _ in range(_MAX_EPOCHS):
        order = torch.randperm(len(training_rows), generator=generator)
        for rows in training_rows[order].split(_BATCH_SIZE):
            optimizer.zero_grad()
            compute_losses(rows).sum().backward()
            optimizer.step()
        with torch.no_grad():
            losses = compute_losses(validation_rows)
            has_improved = (losses < best_losses) & (epochs_since_best < _EARLY_STOPPING_PATIENCE)
            for best, current in zip(chain(*best_layers), chain(*layers), strict=True):
                best[has_improved] = current[has_improved]
            best_losses = torch.where(has_improved, losses, best_losses)
            epochs_since_best = (epochs_since_best + 1) * ~has_improved
        if epochs_since_best.min() >= _EARLY_STOPPING_PATIENCE:
            break
    return best_layers


def _initialize_layer(
    n_networks: int, fan_in: int, fan_out: int, generator: torch.Generator
) -> _Layer:
    """Sample uniformly within +-1 / sqrt(fan_in), as `torch.nn.Linear` does."""

    def sample_parameter(*shape: int) -> Tensor:
        uniform = torch.rand(n_networks, *shape, generator=generator)
        return ((2 * uniform - 1) / fan_in**0.5).requires_grad_()

    return _Layer(weight=sample_parameter(fan_in, fan_out), bias=sample_parameter(1, fan_out))


def _standardize_values(train: Array, test: Array) -> tuple[Tensor, Tensor]:
    """Return clipped z-scores by the statistics of `train`. Missing values become 0."""
    mean, std = np.nanmean(train, axis=0, dtype=float), np.nanstd(train, axis=0, dtype=float)

    def compute_z_scores(values: Array) -> Tensor:
        z_scores = np.nan_to_num((values - mean) / np.where(std > 0, std, 1))
        return torch.tensor(z_scores.clip(-_MAX_ABS_Z_SCORE, _MAX_ABS_Z_SCORE)).float()

    return compute_z_scores(train), compute_z_scores(test)


def _compute_outputs(layers: list[_Layer], inputs: Tensor) -> Tensor:
    """Map (n_networks, n_rows, subset_size) inputs to (n_networks, n_rows, n_outputs)."""
    *hidden_layers, output_layer = layers
    activations = inputs
    for layer in hidden_layers:
        activations = torch.baddbmm(layer.bias, activations, layer.weight).relu()
    return torch.baddbmm(output_layer.bias, activations, output_layer.weight)


def _compute_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape[2] == 1:
        return (outputs[:, :, 0] - targets).square().mean(1)
    network_targets = targets.expand(len(outputs), -1)
    return functional.cross_entropy(outputs.mT, network_targets, reduction="none").mean(1)


def _compute_macro_f1(outputs: Tensor, targets: Tensor) -> Tensor:
    n_classes = outputs.shape[2]
    predicted = functional.one_hot(outputs.argmax(2), n_classes)
    actual = functional.one_hot(targets, n_classes)
    f1_scores = 2 * (predicted * actual).sum(1) / (predicted.sum(1) + actual.sum(0)).clamp(min=1)
    return f1_scores.mean(1)
