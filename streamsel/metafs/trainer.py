"""The training steps of the hypernetwork and the sampler, and the scoring of subsets.

Fold f's hypernetwork is trained on the other folds' minibatches and validated on fold f's. Every
row is therefore a validation row, and always out of fold. The `update_*` methods never synchronize
with the device, so they can be captured in a CUDA graph.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from streamsel.data.splits import N_FOLDS
from streamsel.metafs.first_layer import create_first_layer
from streamsel.metafs.hypernetwork import Hypernetwork, SubsetNetworks
from streamsel.metafs.losses import compute_margins, compute_row_losses
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.sampler import SubsetSampler

LEARNING_RATE = 7e-3
_INITIAL_SUBSETS_PER_FOLD = 4

# The weight decay stays within [0.1, 0.1 + min(20, 3000 / n_effective_rows)].
_MIN_WEIGHT_DECAY = 0.1
_MAX_WEIGHT_DECAY_RANGE = 20.0
_WEIGHT_DECAY_ROW_SCALE = 3000
_WEIGHT_DECAY_FACTOR = 1.4
_CALIBRATION_LOGIT_SCALE = 0.8

_MAX_SCORED_MINIBATCHES = 128  # Per fold. More rows would only reorder near ties.
# Rows times subsets in one forward pass, by device type, at `_INITIAL_SUBSETS_PER_FOLD`.
_SCORING_CHUNK_SIZES = {"cpu": 1 << 12, "cuda": 1 << 22}
_DEFAULT_SCORING_CHUNK_SIZE = 1 << 18
_MAX_STORED_OUTPUTS_RATIO = 64  # Output values that are stored at once, over the chunk size.


class Trainer:
    """The hypernetwork, the sampler and their optimizer state for one pool and one subset size.

    Attributes
    ----------
    subsets_per_fold : int
        The batch size of a step, in subsets. Every method's memory is proportional to it.
    learning_rate, weight_decay : scalar Tensor
        Of the hypernetwork. Update them in place, so that captured CUDA graphs see the change.
    """

    def __init__(
        self, data: FoldMinibatches, feature_widths: list[int], subset_size: int, seed: int
    ) -> None:
        device = data.inputs.device
        self.data = data
        self.subsets_per_fold = _INITIAL_SUBSETS_PER_FOLD
        self.generator = torch.Generator(device).manual_seed(seed)
        self.sampler = SubsetSampler(len(feature_widths), subset_size, self.generator)
        self.hypernetwork = Hypernetwork(feature_widths, data.n_outputs, seed).to(device)
        max_subset_inputs = self.hypernetwork.get_max_input_count(subset_size)
        self.first_layer = create_first_layer(data, max_subset_inputs)
        self._cross_covariance = torch.zeros_like(self.hypernetwork.input_weights)
        self.learning_rate = torch.tensor(LEARNING_RATE, device=device)
        decay_range = min(_MAX_WEIGHT_DECAY_RANGE, _WEIGHT_DECAY_ROW_SCALE / data.n_effective_rows)
        self._max_weight_decay = _MIN_WEIGHT_DECAY + decay_range
        self.weight_decay = torch.tensor(self._max_weight_decay / 4, device=device)
        self._optimizer = torch.optim.Adam(
            self.hypernetwork.parameters(),
            self.learning_rate,
            fused=True,
            capturable=self.learning_rate.is_cuda,
        )

    def update_hypernetwork(self, fixed_subsets: Tensor | None = None) -> None:
        """Take one Adam step on training rows, with decoupled weight decay.

        Parameters
        ----------
        fixed_subsets : Tensor of shape (n_subsets, subset_size), default=None
            Subsets to draw from uniformly. With None, they come from the sampler.
        """
        n_subsets = self.subsets_per_fold
        if fixed_subsets is None:
            subsets = self.sampler.sample_subsets(N_FOLDS, n_subsets)
        else:
            subsets = fixed_subsets[self._sample_indices(len(fixed_subsets), n_subsets)]
        minibatch_indices = self._sample_minibatches(n_subsets, fold_offset=1, n_folds=N_FOLDS - 1)
        outputs = self._compute_outputs(subsets, minibatch_indices)
        loss = self._compute_loss(outputs, minibatch_indices)
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        self._optimizer.step()
        self.hypernetwork.apply_weight_decay(self.learning_rate * self.weight_decay)

    @torch.no_grad()
    def update_cross_covariance(self) -> None:
        """Recompute the cross-covariance that `update_sampler` reads. It may be a few steps old."""
        input_weights = self.hypernetwork.input_weights
        self._cross_covariance.copy_(self.first_layer.compute_cross_covariance(input_weights))

    @torch.no_grad()
    def update_sampler(self) -> None:
        """Take one step on the importances, from each feature's effect on the validation loss."""
        n_subsets = max(1, self.subsets_per_fold // 2)
        subsets = self.sampler.sample_subsets(N_FOLDS, n_subsets)
        minibatch_indices = self._sample_minibatches(n_subsets, fold_offset=0, n_folds=1)
        targets = self.data.targets[minibatch_indices].flatten(1)
        margins, margin_effects = self._linearize_margins(subsets, minibatch_indices, targets)

        membership = self.sampler.encode_membership(subsets).flatten(0, 1)
        signs = 1 - 2 * membership  # +1 adds an absent feature, and -1 removes a present one.
        row_weights = self.data.row_weights[minibatch_indices].mT
        toggled_margins = margins.addcmul(signs[..., None], margin_effects)
        loss_changes = compute_row_losses(toggled_margins, targets) @ row_weights
        loss_changes -= compute_row_losses(margins, targets) @ row_weights
        loss_effects = (signs * loss_changes[..., 0]).mean(dim=0)
        self.sampler.update_importances(loss_effects, inclusion=membership.mean(dim=0))

    @torch.no_grad()
    def compute_losses(self, subsets: Tensor, data: FoldMinibatches) -> Tensor:
        """Return the loss on `data` of each of (n_subsets, subset_size) feature indices."""
        minibatch_indices = self._get_scored_minibatches(data)
        targets = data.targets[minibatch_indices].flatten()
        row_weights = data.row_weights[minibatch_indices].flatten()
        losses = [
            (compute_row_losses(compute_margins(outputs, targets), targets) * row_weights).sum(1)
            for outputs in self._iter_outputs(subsets, data)
        ]
        return torch.cat(losses) / row_weights.sum()

    @torch.no_grad()
    def predict_targets(self, subsets: Tensor, data: FoldMinibatches) -> Tensor:
        """Predict class indices or values, for the leading minibatches of each fold of `data`.

        The result has shape (n_subsets, N_FOLDS, n_scored_minibatches, minibatch_size).
        """
        predictions = [
            outputs.max(dim=1).indices if outputs.shape[1] > 1 else outputs[:, 0]
            for outputs in self._iter_outputs(subsets, data)
        ]
        return torch.cat(predictions).view(len(subsets), N_FOLDS, -1, data.targets.shape[1])

    @torch.no_grad()
    def calibrate_weight_decay(self, subsets: Tensor) -> Tensor:
        """Adjust the weight decay by one factor, and return the mean validation loss.

        An overfitted hypernetwork ranks uninformative subsets first, because they make its wrong
        predictions less confident. The weight decay therefore rises if scaling the outputs down
        lowers the validation loss, and falls otherwise.

        Parameters
        ----------
        subsets : Tensor of shape (N_FOLDS, n_subsets, subset_size)
            Each is evaluated on one minibatch of its fold.
        """
        minibatches_per_fold = self.data.minibatches_per_fold
        offsets = torch.arange(subsets.shape[1], device=subsets.device)[:, None]
        fold_starts = self.hypernetwork.fold_indices * minibatches_per_fold
        all_minibatch_indices = fold_starts + offsets % minibatches_per_fold
        losses = []
        for chunk, chunk_minibatch_indices in zip(
            subsets.split(self.subsets_per_fold, 1),
            all_minibatch_indices.split(self.subsets_per_fold, 1),
            strict=True,
        ):
            minibatch_indices = chunk_minibatch_indices.flatten(0, 1)
            outputs = self._compute_outputs(chunk, minibatch_indices)
            losses.append(self._compute_loss(outputs, minibatch_indices))
            losses.append(self._compute_loss(_CALIBRATION_LOGIT_SCALE * outputs, minibatch_indices))
        loss, scaled_loss = torch.stack(losses).view(-1, 2).mean(dim=0)
        factor = torch.where(scaled_loss < loss, _WEIGHT_DECAY_FACTOR, 1 / _WEIGHT_DECAY_FACTOR)
        self.weight_decay.mul_(factor).clamp_(_MIN_WEIGHT_DECAY, self._max_weight_decay)
        return torch.as_tensor(loss)

    def _linearize_margins(
        self, subsets: Tensor, minibatch_indices: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute each row's margin, and the first-order effect of every feature on it.

        A feature contributes additively to the first layer's pre-activations, so one backward pass
        to them gives the effects of all features.

        Returns
        -------
        margins : Tensor of shape (n_networks, 1, minibatch_size)
        effects : Tensor of shape (n_networks, n_features, minibatch_size)
            The margin with the feature minus the margin without it.
        """
        networks: SubsetNetworks = self.hypernetwork(subsets, self.first_layer)
        preactivations = networks.compute_preactivations(self.data, minibatch_indices)
        preactivations.requires_grad_()
        with torch.enable_grad():
            margins = compute_margins(networks.compute_outputs(preactivations), targets)
            (gradients,) = torch.autograd.grad(margins.sum(), preactivations)
        gradients = (gradients * networks.first_scale).unflatten(0, (N_FOLDS, -1))
        sensitivities = (self._cross_covariance[:, None] @ gradients).flatten(0, 1)
        inputs = self.data.inputs.transpose(0, 1).index_select(0, minibatch_indices[:, 0])
        effects = self.first_layer.compute_margin_effects(
            inputs, sensitivities, networks.input_indices
        )[:, :-1]  # Without the zero input.
        n_networks, n_inputs, minibatch_size = effects.shape
        n_features = len(self.sampler.importances)
        if n_inputs > n_features:
            feature_effects = effects.new_zeros(n_networks, n_features, minibatch_size)
            effects = feature_effects.index_add_(1, self.hypernetwork.input_features, effects)
        return margins[:, None], effects

    def _get_scored_minibatches(self, data: FoldMinibatches) -> Tensor:
        """Return the indices of each fold's leading minibatches, as (N_FOLDS, 1, n_minibatches)."""
        n_minibatches = min(data.minibatches_per_fold, _MAX_SCORED_MINIBATCHES)
        fold_starts = self.hypernetwork.fold_indices * data.minibatches_per_fold
        return fold_starts + torch.arange(n_minibatches, device=fold_starts.device)

    def _iter_outputs(self, subsets: Tensor, data: FoldMinibatches) -> Iterator[Tensor]:
        """Yield `_predict_folds` of the scored minibatches, for consecutive chunks of `subsets`."""
        minibatch_indices = self._get_scored_minibatches(data)
        # Many networks are generated at once, and applied to a few minibatches at a time, so that
        # the activations stay in cache.
        chunk_size = _SCORING_CHUNK_SIZES.get(subsets.device.type, _DEFAULT_SCORING_CHUNK_SIZE)
        chunk_size = chunk_size * self.subsets_per_fold // _INITIAL_SUBSETS_PER_FOLD
        min_rows_per_pass = N_FOLDS * data.targets.shape[1]
        outputs_per_subset = min_rows_per_pass * minibatch_indices.shape[2] * data.n_outputs
        max_stored_subsets = _MAX_STORED_OUTPUTS_RATIO * chunk_size // outputs_per_subset
        subsets_per_chunk = max(1, min(chunk_size // min_rows_per_pass, max_stored_subsets))
        for chunk in subsets.split(subsets_per_chunk):
            minibatches_per_pass = max(1, chunk_size // (min_rows_per_pass * len(chunk)))
            yield self._predict_folds(chunk, data, minibatch_indices, minibatches_per_pass)

    def _predict_folds(
        self,
        subsets: Tensor,
        data: FoldMinibatches,
        minibatch_indices: Tensor,
        minibatches_per_pass: int,
    ) -> Tensor:
        """Apply each fold's networks to its minibatches, given as (N_FOLDS, 1, n_minibatches).

        The result has shape (n_subsets, n_outputs, n_rows), with rows in fold-major order.
        """
        fold_subsets = subsets.expand(N_FOLDS, -1, -1)
        networks: SubsetNetworks = self.hypernetwork(fold_subsets, self.first_layer)
        network_minibatch_indices = minibatch_indices.expand(-1, len(subsets), -1).flatten(0, 1)
        outputs = [
            networks.compute_outputs(networks.compute_preactivations(data, indices))
            for indices in network_minibatch_indices.split(minibatches_per_pass, dim=1)
        ]
        fold_outputs: Tensor = torch.cat(outputs, dim=2).unflatten(0, (N_FOLDS, -1))
        return fold_outputs.permute(1, 2, 0, 3).flatten(2)

    def _compute_outputs(self, subsets: Tensor, minibatch_indices: Tensor) -> Tensor:
        networks: SubsetNetworks = self.hypernetwork(subsets, self.first_layer)
        preactivations = networks.compute_preactivations(self.data, minibatch_indices)
        return networks.compute_outputs(preactivations)

    def _compute_loss(self, outputs: Tensor, minibatch_indices: Tensor) -> Tensor:
        targets = self.data.targets[minibatch_indices[:, 0]]
        row_weights = self.data.row_weights[minibatch_indices[:, 0]]
        return (compute_row_losses(compute_margins(outputs, targets), targets) * row_weights).mean()

    def _sample_minibatches(self, n_subsets: int, *, fold_offset: int, n_folds: int) -> Tensor:
        """Sample one minibatch per network, as indices of shape (N_FOLDS * n_subsets, 1).

        Fold f's networks draw from `n_folds` consecutive folds that start at f + `fold_offset`,
        modulo N_FOLDS.
        """
        minibatches_per_fold = self.data.minibatches_per_fold
        offsets = self._sample_indices(n_folds * minibatches_per_fold, n_subsets)[..., None]
        starts = (self.hypernetwork.fold_indices + fold_offset) * minibatches_per_fold
        return ((starts + offsets) % (N_FOLDS * minibatches_per_fold)).flatten(0, 1)

    def _sample_indices(self, stop: int, n_subsets: int) -> Tensor:
        """Return (N_FOLDS, n_subsets) uniform integers below `stop`."""
        return torch.randint(
            stop, (N_FOLDS, n_subsets), generator=self.generator, device=self.learning_rate.device
        )
