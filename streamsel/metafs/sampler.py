"""The paper's Feature Subset Sampler: one learned importance (a logit) per feature."""

import torch
from torch import Tensor

_LEARNING_RATE = 0.12
_MAX_ABS_LOGIT = 8.0
# Bounds inclusion probabilities away from 0 and 1, where a feature's gradient would vanish.
_MIN_INCLUSION_PROBABILITY = 0.02


class SubsetSampler:
    """Samples features without replacement, with probabilities proportional to exp(importance).

    Attributes
    ----------
    importances : Tensor of shape (n_features,)
        Centered so that 0 is the threshold between the top subset and the other features.
    subset_size : int
        It may change between steps.
    """

    def __init__(self, n_features: int, subset_size: int, generator: torch.Generator) -> None:
        self.importances = torch.zeros(n_features, device=generator.device)
        self.subset_size = subset_size
        self._generator = generator
        self._optimizer = torch.optim.Adam(
            [self.importances],
            _LEARNING_RATE,
            betas=(0.9, 0.99),
            fused=True,
            capturable=self.importances.is_cuda,
        )

    def sample_subsets(self, *batch_shape: int, inverse_temperature: float = 1.0) -> Tensor:
        """Return (*batch_shape, subset_size) feature indices, by the Gumbel top-k trick."""
        shape = (*batch_shape, len(self.importances))
        uniform = torch.rand(shape, generator=self._generator, device=self.importances.device)
        negated_gumbel = uniform.clamp_(min=1e-20).log_().neg_().log_()
        perturbed_logits = inverse_temperature * self.importances - negated_gumbel
        return perturbed_logits.topk(self.subset_size, sorted=False).indices

    def get_top_subset(self) -> Tensor:
        """Return the most probable subset."""
        return self.importances.topk(self.subset_size).indices

    def encode_membership(self, subsets: Tensor) -> Tensor:
        """Map (..., subset_size) feature indices to (..., n_features) float indicators."""
        membership = self.importances.new_zeros(*subsets.shape[:-1], len(self.importances))
        return membership.scatter_(-1, subsets, 1.0)

    def estimate_inclusion(self, n_samples: int) -> Tensor:
        """Estimate each feature's inclusion probability from `n_samples` subsets."""
        return self.encode_membership(self.sample_subsets(n_samples)).mean(dim=0)

    def update_importances(self, loss_effects: Tensor, inclusion: Tensor) -> None:
        """Take one Adam step on the expected loss.

        The paper's Eq. 7 omits the normalizing constant, so it is minimized by sending every
        importance to minus infinity. With the constant, the gradient is the covariance of the loss
        and a feature's membership. At a fixed subset size it is about v * (d - dot(d, v) / sum(v)),
        where d is `loss_effects` and v the membership variance. The subtracted term is the mean
        effect of the features that would be replaced.

        Parameters
        ----------
        loss_effects : Tensor of shape (n_features,)
            The loss with each feature minus the loss without it, up to a positive factor.
        inclusion : Tensor of shape (n_features,)
            Estimated inclusion probabilities.
        """
        probabilities = (
            _MIN_INCLUSION_PROBABILITY + (1 - 2 * _MIN_INCLUSION_PROBABILITY) * inclusion
        )
        variances = probabilities * (1 - probabilities)
        gradient = variances * (loss_effects - loss_effects @ variances / variances.sum())
        # Normalized, so that the step size is constant as the differences between subsets shrink.
        self.importances.grad = gradient / (gradient.std() + 1e-12)
        self._optimizer.step()
        threshold = self.importances.topk(self.subset_size + 1).values[-2:].mean()
        self.importances.sub_(threshold).clamp_(-_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)
