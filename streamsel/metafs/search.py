"""The three stages of MetaFS and their stopping rules: pre-training, collaboration and ranking."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from streamsel.data.splits import N_FOLDS
from streamsel.metafs.cuda_graphs import CudaGraphStep
from streamsel.metafs.hypernetwork import Hypernetwork
from streamsel.metafs.minibatches import FoldMinibatches
from streamsel.metafs.trainer import LEARNING_RATE, Trainer
from streamsel.typing import ProgressCallback, StopReason

# Stopping rules run once per round. They are the only points where training waits for a GPU.
_STEPS_PER_ROUND = 20
_VALIDATION_SUBSETS_PER_FOLD = 16

# Pre-training.
_MAX_PRETRAINING_ROUNDS = 50
_PRETRAINING_TIME_FRACTION = 0.3
_PRETRAINING_SUBSET_SIZE = 32
_MAX_PRETRAINING_INPUTS = 64
# An interaction lowers the loss only after many steps, so a loss above this fraction of a constant
# predictor's is not a plateau until this many rounds have run.
_NULL_LOSS_FRACTION = 0.98
_MIN_ROUNDS_AT_NULL_LOSS = 25
# The loss has reached a plateau if two rounds lower it by less than the tolerance. The coarse one
# applies if collaborative learning follows, because that continues to train the hypernetwork.
_FINE_LOSS_TOLERANCE = 0.003
_COARSE_LOSS_TOLERANCE = 0.03

# Collaborative learning.
_MAX_COLLABORATION_ROUNDS = 75
_CONVERGED_OVERLAP = 0.92
_CONVERGENCE_SAMPLES = 256

# Enumeration.
_MAX_ENUMERATED_SUBSETS = 256
_FINE_TUNED_SUBSETS = 8

# Ranking.
_MIN_RANKED_SUBSETS = 48
_INVERSE_TEMPERATURES = (1.0, 0.7, 0.5, 0.25, 0.0)
_INCLUSION_SAMPLES = 1024

# Warm start.
_MIN_RETAINED_FRACTION = 0.5  # With fewer retained features, a cold start is as good.
_MAX_WARM_START_LOGIT = 5.0
_NEW_FEATURE_STEPS = 10

# The fraction of the reported progress that each training stage takes.
_PRETRAINING_PROGRESS = 0.3
_COLLABORATION_PROGRESS = 0.65


@dataclass(frozen=True)
class WarmStartState:
    """The parameters that a finished search passes to the next one. Tensors are on the CPU."""

    feature_indices: dict[Hashable, int]  # By feature key.
    hypernetwork: Hypernetwork
    importances: Tensor
    weight_decay: float


class RankedSubsets(NamedTuple):
    """Distinct subsets in order of increasing validation loss."""

    subsets: Tensor  # (n_subsets, subset_size) feature indices, ascending within a subset.
    losses: Tensor  # (n_subsets,) class-weighted cross-entropy in nats, or mean squared error.
    inclusion: Tensor  # (n_features,) inclusion probabilities.


class _GraphKey(NamedTuple):
    """The settings that change the operations or shapes in a step."""

    subset_size: int
    has_fixed_subsets: bool
    updates_sampler: bool


def _ignore_progress(stage: str, fraction: float) -> None:
    pass


class SubsetSearch:
    """One search of one pool for one subset size.

    If there are at most 256 possible subsets, they are enumerated and the sampler is not trained.

    Parameters
    ----------
    data : FoldMinibatches
        The search runs on its device.
    feature_widths : list of int
        The number of consecutive inputs that encode each feature.
    subset_size : int
    seed : int
    use_cuda_graphs : bool, default=True
        Replay training steps as CUDA graphs if `data` is on a GPU.
    """

    def __init__(
        self,
        data: FoldMinibatches,
        feature_widths: list[int],
        subset_size: int,
        seed: int,
        *,
        use_cuda_graphs: bool = True,
    ) -> None:
        self.trainer = Trainer(data, feature_widths, subset_size, seed)
        self.is_warm_started = False
        self._sampler = self.trainer.sampler
        self._n_features = len(feature_widths)
        self._subset_size = subset_size
        self._is_enumerated = math.comb(self._n_features, subset_size) <= _MAX_ENUMERATED_SUBSETS
        self._use_cuda_graphs = use_cuda_graphs and data.inputs.is_cuda
        self._is_new_feature = torch.ones_like(self._sampler.importances, dtype=torch.bool)
        self._graph_steps: dict[_GraphKey, CudaGraphStep] = {}

    def load_warm_start(self, state: WarmStartState, feature_keys: Sequence[Hashable]) -> None:
        """Start from an earlier search on the same folds, if it had at least half of the features.

        Features with equal `feature_keys` are the same feature, and must have the same width.
        """
        index_pairs = [
            (index, state.feature_indices[key])
            for index, key in enumerate(feature_keys)
            if key in state.feature_indices
        ]
        if len(index_pairs) < _MIN_RETAINED_FRACTION * len(feature_keys):
            return
        importances, hypernetwork = self._sampler.importances, self.trainer.hypernetwork
        indices, previous_indices = torch.tensor(index_pairs).T
        hypernetwork.cpu().copy_parameters(state.hypernetwork, indices, previous_indices)
        hypernetwork.to(importances.device)
        if not self._is_enumerated:
            # New features start at the threshold, 0. Clamping lets retained ones still cross it.
            retained_importances = state.importances[previous_indices].clamp(
                -_MAX_WARM_START_LOGIT, _MAX_WARM_START_LOGIT
            )
            importances[indices] = retained_importances.to(importances.device)
        self._is_new_feature[indices] = False
        self.trainer.weight_decay.fill_(state.weight_decay)
        self.is_warm_started = True

    def export_warm_start(self, feature_keys: Sequence[Hashable]) -> WarmStartState:
        """Move the parameters to the CPU and return them. The search is unusable afterwards."""
        self.trainer.hypernetwork.zero_grad()
        return WarmStartState(
            feature_indices={key: index for index, key in enumerate(feature_keys)},
            hypernetwork=self.trainer.hypernetwork.cpu(),
            importances=self._sampler.importances.cpu(),
            weight_decay=float(self.trainer.weight_decay),
        )

    def run_training(
        self, time_budget: float = math.inf, progress: ProgressCallback = _ignore_progress
    ) -> StopReason:
        """Run both training stages. `time_budget` is in seconds, and is checked once per round."""
        start_time = time.monotonic()
        deadline = start_time + time_budget
        fixed_subsets = None
        stop_reason: StopReason
        if self._is_enumerated:
            met_deadline = self.run_pretraining(deadline, progress)
            self._sampler.subset_size = self._subset_size
            all_subsets = self._enumerate_subsets()
            order = self.compute_losses(all_subsets).argsort(stable=True)
            fixed_subsets = all_subsets[order[:_FINE_TUNED_SUBSETS]]
            if met_deadline and len(all_subsets) > 1:
                met_deadline = self._train_until_plateau(fixed_subsets, deadline)
            stop_reason = "enumerated" if met_deadline else "time_budget"
        else:
            self.run_pretraining(start_time + _PRETRAINING_TIME_FRACTION * time_budget, progress)
            stop_reason = self._run_collaborative_learning(deadline, progress)
        # Anneal the learning rate, so that the ranking depends less on the last steps' noise.
        self.trainer.learning_rate.fill_(LEARNING_RATE / 4)
        self._run_steps(_STEPS_PER_ROUND // 2, fixed_subsets)
        return stop_reason

    def run_pretraining(
        self, deadline: float = math.inf, progress: ProgressCallback = _ignore_progress
    ) -> bool:
        """Train only the hypernetwork. Return False if `deadline` (`time.monotonic`) stopped it.

        This may leave the sampler's `subset_size` above the requested size.
        """
        if self.is_warm_started and not self._is_enumerated:
            self._warm_up_new_features()
            return True
        # Small subsets rarely contain both features of an interaction, so start with larger ones.
        subset_size = min(_PRETRAINING_SUBSET_SIZE, self._n_features * 2 // 3)
        while self.trainer.hypernetwork.get_max_input_count(subset_size) > _MAX_PRETRAINING_INPUTS:
            subset_size -= 1
        self._sampler.subset_size = max(subset_size, self._subset_size)
        return self._train_until_plateau(None, deadline, progress)

    def rank_subsets(self, top: int) -> RankedSubsets:
        """Score candidate subsets on the validation rows, and return the best `top`."""
        if self._is_enumerated:
            subsets = self._enumerate_subsets()
            losses = self.compute_losses(subsets)
            inclusion = self._compute_posterior_inclusion(subsets, losses)
        else:
            subsets = self._sample_distinct_subsets(max(_MIN_RANKED_SUBSETS, 2 * top))
            losses = self.compute_losses(subsets)
            inclusion = self._sampler.estimate_inclusion(_INCLUSION_SAMPLES)
        order = losses.argsort(stable=True)[:top]
        return RankedSubsets(subsets[order], losses[order], inclusion)

    def compute_losses(self, subsets: Tensor, data: FoldMinibatches | None = None) -> Tensor:
        """Return the loss of each row of `subsets` on `data`, or on the validation rows."""
        data = data or self.trainer.data
        return self._retry_on_out_of_memory(partial(self.trainer.compute_losses, subsets, data))

    def predict_targets(self, subsets: Tensor, data: FoldMinibatches) -> Tensor:
        """Return `Trainer.predict_targets`. For the search's own `data`, they are out of fold."""
        return self._retry_on_out_of_memory(partial(self.trainer.predict_targets, subsets, data))

    def _run_collaborative_learning(
        self, deadline: float, progress: ProgressCallback
    ) -> StopReason:
        """Alternate hypernetwork and sampler steps, while shrinking subsets to their final size."""
        sampler = self._sampler
        completed_fraction = 0.0
        stop_reason: StopReason = "step_limit"
        for n_rounds in range(1, _MAX_COLLABORATION_ROUNDS + 1):
            self._run_steps(_STEPS_PER_ROUND, updates_sampler=True)
            self._calibrate_weight_decay(self._sample_validation_subsets())
            sampler.subset_size = max(self._subset_size, sampler.subset_size * 3 // 4)
            convergence = self._estimate_convergence()
            round_fraction = n_rounds / _MAX_COLLABORATION_ROUNDS
            completed_fraction = min(1.0, max(completed_fraction, convergence, round_fraction))
            progress(
                "collaborating",
                _PRETRAINING_PROGRESS + _COLLABORATION_PROGRESS * completed_fraction,
            )
            if convergence >= 1 or time.monotonic() > deadline:
                stop_reason = "converged" if convergence >= 1 else "time_budget"
                break
        sampler.subset_size = self._subset_size
        return stop_reason

    def _estimate_convergence(self) -> float:
        """Return the sampler's concentration, scaled so that 1 or more means converged.

        The overlap is the expected fraction of the top subset that a sampled subset contains. It
        is adjusted for uniform sampling, as (overlap - uniform) / (1 - uniform).
        """
        sampler = self._sampler
        inclusion = sampler.estimate_inclusion(_CONVERGENCE_SAMPLES)
        if sampler.subset_size > self._subset_size:
            return 0.0
        overlap = float(inclusion[sampler.get_top_subset()].mean())
        uniform_overlap = self._subset_size / self._n_features
        return (overlap - uniform_overlap) / (1 - uniform_overlap) / _CONVERGED_OVERLAP

    def _compute_posterior_inclusion(self, subsets: Tensor, losses: Tensor) -> Tensor:
        """Return inclusion probabilities, weighting each subset by its validation likelihood."""
        data = self.trainer.data
        # The negative log-likelihood per row. A Gaussian's is log(MSE) / 2 plus a constant.
        mean_nll = losses if data.n_outputs > 1 else losses.log() / 2
        posterior = (-data.n_effective_rows * mean_nll.nan_to_num(neginf=-99)).softmax(0)
        return (posterior @ self._sampler.encode_membership(subsets)).clamp(max=1)

    def _enumerate_subsets(self) -> Tensor:
        subsets = list(combinations(range(self._n_features), self._sampler.subset_size))
        return torch.tensor(subsets, device=self._sampler.importances.device)

    def _sample_distinct_subsets(self, max_count: int) -> Tensor:
        """Return the top subset, followed by distinct sampled ones."""
        sampler = self._sampler
        subsets = {tuple(sorted(sampler.get_top_subset().tolist())): None}  # An ordered set.
        # A converged sampler returns mostly duplicates, so raise the temperature as needed.
        for inverse_temperature in _INVERSE_TEMPERATURES:
            if len(subsets) >= max_count:
                break
            samples = sampler.sample_subsets(2 * max_count, inverse_temperature=inverse_temperature)
            subsets |= dict.fromkeys(map(tuple, samples.sort(dim=1).values.tolist()))
        return torch.tensor(list(subsets)[:max_count], device=sampler.importances.device)

    def _sample_validation_subsets(self) -> Tensor:
        return self._sampler.sample_subsets(N_FOLDS, _VALIDATION_SUBSETS_PER_FOLD)

    def _warm_up_new_features(self) -> None:
        """Train the hypernetwork on new features, which a converged sampler would rarely draw."""
        if self._is_new_feature.any():
            importances = self._sampler.importances
            importances.masked_fill_(self._is_new_feature, _MAX_WARM_START_LOGIT)
            self._run_steps(_NEW_FEATURE_STEPS)
            importances.masked_fill_(self._is_new_feature, 0.0)

    def _train_until_plateau(
        self,
        fixed_subsets: Tensor | None,
        deadline: float,
        progress: ProgressCallback = _ignore_progress,
    ) -> bool:
        """Train the hypernetwork with early stopping. Return False if `deadline` stopped it."""
        # Sampled even if unused: skipping the draw would change the ranking for a given seed.
        validation_subsets = self._sample_validation_subsets()
        if fixed_subsets is not None:
            validation_subsets = fixed_subsets.repeat(N_FOLDS, 2, 1)
        losses: list[float] = []
        for n_rounds in range(1, _MAX_PRETRAINING_ROUNDS + 1):
            self._run_steps(_STEPS_PER_ROUND, fixed_subsets)
            losses.append(float(self._calibrate_weight_decay(validation_subsets)))
            # The final round count is unknown, so the fraction approaches 1 asymptotically.
            progress("pre-training", _PRETRAINING_PROGRESS * (n_rounds / (n_rounds + 5)))
            if self._has_reached_plateau(losses):
                break
            if time.monotonic() > deadline:
                return False
        return True

    def _has_reached_plateau(self, losses: list[float]) -> bool:
        n_outputs = self.trainer.data.n_outputs
        null_loss = math.log(n_outputs) if n_outputs > 1 else 1.0
        is_at_null_loss = min(losses) > _NULL_LOSS_FRACTION * null_loss
        if len(losses) <= 2 or (is_at_null_loss and len(losses) < _MIN_ROUNDS_AT_NULL_LOSS):
            return False
        tolerance = _FINE_LOSS_TOLERANCE if self._is_enumerated else _COARSE_LOSS_TOLERANCE
        return min(losses[:-2]) - min(losses[-2:]) < tolerance

    def _calibrate_weight_decay(self, subsets: Tensor) -> Tensor:
        return self._retry_on_out_of_memory(partial(self.trainer.calibrate_weight_decay, subsets))

    def _run_steps(
        self, n_steps: int, fixed_subsets: Tensor | None = None, *, updates_sampler: bool = False
    ) -> None:
        # If `run_eager_step` captured `self`, the reference cycle would delay freeing the graphs.
        trainer = self.trainer

        def run_eager_step() -> None:
            trainer.update_hypernetwork(fixed_subsets)
            if updates_sampler:
                trainer.update_sampler()

        def run_graph_step() -> None:
            key = _GraphKey(self._sampler.subset_size, fixed_subsets is not None, updates_sampler)
            if key not in self._graph_steps:
                self._graph_steps[key] = CudaGraphStep(run_eager_step, trainer.generator)
            self._graph_steps[key]()

        # The cross-covariance takes time quadratic in the input count, and a step only linear.
        cross_covariance_interval = 2 + len(trainer.data.inputs) // 128
        run_step = run_graph_step if self._use_cuda_graphs else run_eager_step
        for step in range(n_steps):
            if updates_sampler and step % cross_covariance_interval == 0:
                self._retry_on_out_of_memory(trainer.update_cross_covariance)
            self._retry_on_out_of_memory(run_step)

    def _retry_on_out_of_memory[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function`, halving the batch size until it fits in the device's memory."""
        while True:
            try:
                return function()
            except torch.OutOfMemoryError:
                if self.trainer.subsets_per_fold == 1:
                    raise
                self.trainer.subsets_per_fold //= 2
                self._graph_steps.clear()  # They were captured with the previous batch size.
