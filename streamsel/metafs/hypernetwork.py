"""The paper's Meta Feature Estimator: it generates a [64, 32] network for any subset."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsel.data.splits import N_FOLDS
from streamsel.metafs.first_layer import FirstLayer
from streamsel.metafs.minibatches import FoldMinibatches

_EMBEDDING_SIZE = 16
_N_FIRST_UNITS = 64
_N_SECOND_UNITS = 32


class SubsetNetworks(NamedTuple):
    """One network per fold and subset, in fold-major order along the first dimension."""

    input_indices: Tensor  # (n_networks, n_subset_inputs)
    first_scale: Tensor  # (n_networks, 64, 1); already multiplied into `first_weight`.
    first_weight: Tensor  # (n_networks, 64, n_subset_inputs)
    first_bias: Tensor  # (n_networks, 64, 1)
    second_weight: Tensor  # (n_networks, 32, 64)
    second_bias: Tensor  # (n_networks, 32, 1)
    output_weight: Tensor  # (n_networks, n_outputs, 32)
    output_bias: Tensor  # (n_networks, n_outputs, 1)

    def compute_preactivations(self, data: FoldMinibatches, minibatch_indices: Tensor) -> Tensor:
        """Map (n_networks, n_minibatches) indices to the first layer's (n_networks, 64, n_rows)."""
        inputs = data.gather_inputs(self.input_indices, minibatch_indices)
        return torch.baddbmm(self.first_bias, self.first_weight, inputs)

    def compute_outputs(self, preactivations: Tensor) -> Tensor:
        """Map the first layer's pre-activations to (n_networks, n_outputs, n_rows) outputs."""
        hidden = torch.baddbmm(self.second_bias, self.second_weight, preactivations.relu()).relu_()
        return torch.baddbmm(self.output_bias, self.output_weight, hidden)


class _ParameterSpec(NamedTuple):
    """The shape, initial distribution and weight decay target of one generated parameter."""

    shape: tuple[int, int]
    mean: float = 0.0
    std: float = 0.0
    decays_to_zero: bool = False  # Otherwise it decays to its initial value.

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


def _get_parameter_specs(n_outputs: int) -> dict[str, _ParameterSpec]:
    """Return the spec of each field of `SubsetNetworks` that the meta learner generates."""
    # Hidden layers decay to their initial values, because ReLU units have no gradient at zero.
    return {
        "first_scale": _ParameterSpec((_N_FIRST_UNITS, 1), mean=1.0),
        "first_bias": _ParameterSpec((_N_FIRST_UNITS, 1), std=0.1),
        "second_weight": _ParameterSpec(
            (_N_SECOND_UNITS, _N_FIRST_UNITS), std=_N_FIRST_UNITS**-0.5
        ),
        "second_bias": _ParameterSpec((_N_SECOND_UNITS, 1), std=0.1),
        "output_weight": _ParameterSpec(
            (n_outputs, _N_SECOND_UNITS), std=_N_SECOND_UNITS**-0.5, decays_to_zero=True
        ),
        "output_bias": _ParameterSpec((n_outputs, 1), decays_to_zero=True),
    }


class Hypernetwork(nn.Module):
    """Generates a network for any subset, with no training per subset.

    The paper generates every layer from the mean of the subset's feature embeddings. A mean does
    not identify which input holds which feature, so here the first layer is built from one weight
    vector per input. The mean embedding e generates that layer's scale and bias and all other
    layers, as `learner_bias + e @ learner_weight / sqrt(16)`.

    Each fold has independent parameters, stacked along their first dimension.

    Parameters
    ----------
    feature_widths : list of int
        The number of consecutive inputs that encode each feature.
    n_outputs : int
        The number of classes, or 1 for regression.
    seed : int
        Seed of the initial parameters.
    """

    feature_inputs: Tensor  # (n_features, max_width) input indices, padded with the zero input.
    input_features: Tensor  # (n_inputs,) the feature index of each input.
    fold_indices: Tensor  # (N_FOLDS, 1, 1)
    decay_target: Tensor  # (n_generated,) what weight decay moves `learner_bias` towards.

    def __init__(self, feature_widths: list[int], n_outputs: int, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)

        def sample_normal(*shape: int, std: float) -> Tensor:
            return std * torch.randn(shape, generator=generator)

        n_features, n_inputs = len(feature_widths), sum(feature_widths)
        self._descending_widths = sorted(feature_widths, reverse=True)
        widths, offsets = torch.tensor(feature_widths)[:, None], torch.arange(max(feature_widths))
        first_inputs = widths.cumsum(0) - widths
        feature_inputs = torch.where(offsets < widths, first_inputs + offsets, n_inputs)
        self.register_buffer("feature_inputs", feature_inputs)
        self.register_buffer("input_features", torch.repeat_interleave(widths[:, 0]))
        self.register_buffer("fold_indices", torch.arange(N_FOLDS)[:, None, None])

        self._specs = _get_parameter_specs(n_outputs)
        initial_values, decay_targets = [], []
        for spec in self._specs.values():
            values = spec.mean + sample_normal(spec.size, std=spec.std)
            initial_values.append(values)
            decay_targets.append(torch.zeros_like(values) if spec.decays_to_zero else values)
        self.register_buffer("decay_target", torch.cat(decay_targets))
        input_weights = sample_normal(n_inputs + 1, _N_FIRST_UNITS, std=0.5 * n_inputs**-0.5)
        n_generated = len(self.decay_target)
        self.embeddings = nn.Parameter(sample_normal(N_FOLDS, n_features, _EMBEDDING_SIZE, std=1.0))
        self.input_weights = nn.Parameter(input_weights.repeat(N_FOLDS, 1, 1))
        self.learner_bias = nn.Parameter(torch.cat(initial_values).repeat(N_FOLDS, 1, 1))
        self.learner_weight = nn.Parameter(torch.zeros(N_FOLDS, _EMBEDDING_SIZE, n_generated))

    def forward(self, subsets: Tensor, first_layer: FirstLayer) -> SubsetNetworks:
        """Generate the networks for (N_FOLDS, n_subsets, subset_size) feature indices."""
        input_indices = self.feature_inputs[subsets].flatten(2)
        max_inputs = self.get_max_input_count(subsets.shape[2])
        if input_indices.shape[2] > max_inputs:
            # The zero input has the largest index, so this removes only padding.
            input_indices = input_indices.topk(max_inputs, largest=False, sorted=False).values
        embedding_indices = subsets + self.fold_indices * len(self.feature_inputs)
        embeddings = functional.embedding(embedding_indices, self.embeddings.flatten(0, 1))
        subset_embeddings = embeddings.mean(dim=2) * _EMBEDDING_SIZE**-0.5
        flat_parameters = torch.baddbmm(self.learner_bias, subset_embeddings, self.learner_weight)
        sizes = [spec.size for spec in self._specs.values()]
        parts = flat_parameters.flatten(0, 1).split(sizes, dim=1)
        generated = {
            name: part.unflatten(1, spec.shape)
            for (name, spec), part in zip(self._specs.items(), parts, strict=True)
        }
        unscaled_weight = first_layer.compute_subset_weights(self.input_weights, input_indices)
        return SubsetNetworks(
            input_indices=input_indices.flatten(0, 1),
            first_weight=(unscaled_weight * generated["first_scale"].mT).mT,
            **generated,
        )

    @torch.no_grad()
    def apply_weight_decay(self, fraction: Tensor) -> None:
        """Move every parameter except the embeddings by `fraction` towards its decay target."""
        self.learner_bias.lerp_(self.decay_target, fraction)
        self.input_weights.mul_(1 - fraction)
        self.learner_weight.mul_(1 - fraction)

    @torch.no_grad()
    def copy_parameters(self, source: Self, features: Tensor, source_features: Tensor) -> None:
        """Copy the meta learner from `source`, and the parameters of the features in both pools.

        `features[i]` here is `source_features[i]` in `source`, and has the same width.
        """
        self.learner_bias.copy_(source.learner_bias)
        self.learner_weight.copy_(source.learner_weight)
        self.embeddings[:, features] = source.embeddings[:, source_features]
        max_width = min(self.feature_inputs.shape[1], source.feature_inputs.shape[1])
        inputs = self.feature_inputs[features, :max_width]
        source_inputs = source.feature_inputs[source_features, :max_width]
        self.input_weights[:, inputs] = source.input_weights[:, source_inputs]

    def get_max_input_count(self, subset_size: int) -> int:
        """Return the maximum number of inputs in a subset of `subset_size` features."""
        return sum(self._descending_widths[:subset_size])
