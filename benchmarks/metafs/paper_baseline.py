"""MetaFS with the paper's network and batch sizes. Eq. 7 is normalized, so that it converges."""

from itertools import pairwise

import numpy as np
import torch
from sklearn.preprocessing import scale
from torch import Tensor, nn
from torch.nn import functional

from streamsel.typing import Array

_EMBEDDING_SIZE = 256
_HIDDEN_SIZES = (64, 32)
_SUBSETS_PER_STEP = 32
_ROWS_PER_STEP = 128
_PRETRAINING_STEPS = 200
_MAX_STEPS = 3000

# The convergence test and the final sample are those of `streamsel.metafs.search`.
_STEPS_PER_ROUND = 20
_CONVERGED_OVERLAP = 0.92
_CONVERGENCE_SAMPLES = 256
_RANKED_SUBSETS = 48


class _PaperHypernetwork(nn.Module):
    """Generates every weight matrix from the mean of the subset's feature embeddings."""

    def __init__(self, n_features: int, subset_size: int, n_classes: int) -> None:
        super().__init__()
        self.embeddings = nn.EmbeddingBag(n_features, _EMBEDDING_SIZE, mode="mean")
        shapes = list(pairwise((subset_size, *_HIDDEN_SIZES, n_classes)))
        self.learners = nn.ModuleList(
            nn.Linear(_EMBEDDING_SIZE, fan_in * fan_out) for fan_in, fan_out in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(fan_out) for _, fan_out in shapes)

    def forward(self, X: Tensor, y: Tensor, subsets: Tensor) -> Tensor:
        """Return each subset's mean cross-entropy."""
        subset_embeddings, hidden = self.embeddings(subsets), X.T[subsets].mT
        for depth, (learner, bias) in enumerate(zip(self.learners, self.biases, strict=True)):
            weights = learner(subset_embeddings).view(len(subsets), -1, len(bias))
            hidden = torch.baddbmm(bias, hidden.relu() if depth else hidden, weights)
        subset_targets = y.expand(len(subsets), -1)
        return functional.cross_entropy(hidden.mT, subset_targets, reduction="none").mean(dim=1)


def run_paper_baseline(X: Array, y: Array, subset_size: int) -> list[int]:
    """Search until the sampler passes streamsel's convergence test, and return the best subset."""
    torch.manual_seed(0)
    inputs, targets = torch.tensor(scale(X.astype(np.float64))).float(), torch.tensor(y)
    n_train, n_features = len(y) * 4 // 5, X.shape[1]
    hypernetwork = _PaperHypernetwork(n_features, subset_size, int(y.max()) + 1)
    importances = torch.zeros(n_features)
    hypernetwork_optimizer = torch.optim.Adam(hypernetwork.parameters(), 1e-3, fused=True)
    sampler_optimizer = torch.optim.Adam([importances], 0.05, fused=True)

    def sample_subsets(n_subsets: int) -> Tensor:
        perturbed_logits = importances - torch.empty(n_subsets, n_features).exponential_().log()
        return perturbed_logits.topk(subset_size).indices.sort().values

    def encode_membership(subsets: Tensor) -> Tensor:
        return torch.zeros(len(subsets), n_features).scatter_(1, subsets, 1.0)

    def has_converged() -> bool:
        inclusion = encode_membership(sample_subsets(_CONVERGENCE_SAMPLES)).mean(dim=0)
        overlap = inclusion[importances.topk(subset_size).indices].mean()
        uniform_overlap = subset_size / n_features
        return bool(overlap - uniform_overlap >= _CONVERGED_OVERLAP * (1 - uniform_overlap))

    for step in range(_MAX_STEPS):
        rows = torch.randint(n_train, (_ROWS_PER_STEP,))
        subsets = sample_subsets(_SUBSETS_PER_STEP)
        hypernetwork_optimizer.zero_grad()
        hypernetwork(inputs[rows], targets[rows], subsets).mean().backward()
        hypernetwork_optimizer.step()
        if step < _PRETRAINING_STEPS:
            continue
        rows = torch.randint(n_train, len(y), (_ROWS_PER_STEP,))
        subsets = sample_subsets(_SUBSETS_PER_STEP)
        with torch.no_grad():
            losses = hypernetwork(inputs[rows], targets[rows], subsets)
        standardized_losses = (losses - losses.mean()) / (losses.std() + 1e-8)
        importances.grad = standardized_losses @ encode_membership(subsets)
        sampler_optimizer.step()
        if step % _STEPS_PER_ROUND == 0 and has_converged():
            break
    with torch.no_grad():
        subsets = sample_subsets(_RANKED_SUBSETS)
        losses = hypernetwork(inputs[n_train:], targets[n_train:], subsets)
    return subsets[losses.argmin()].tolist()
