"""The loss of each row.

Floating-point targets mean regression, and integer targets mean classification.
"""

import torch
from torch import Tensor

_MAX_LOG_ODDS = 30.0  # Beyond it, softplus is linear or zero to float32 precision.


def compute_margins(outputs: Tensor, targets: Tensor) -> Tensor:
    """Reduce a row's outputs to the scalar that determines its loss.

    The margin is the residual in regression. In classification it is the log odds *against* the
    true class, so a larger margin is a worse prediction.

    Parameters
    ----------
    outputs : Tensor of shape (..., n_outputs, n_rows)
    targets : Tensor broadcastable to shape (..., n_rows)

    Returns
    -------
    Tensor of shape (..., n_rows)
    """
    if targets.is_floating_point():
        return outputs[..., 0, :] - targets
    if outputs.shape[-2] == 2:
        return (outputs[..., 0, :] - outputs[..., 1, :]) * (2 * targets - 1)
    true_classes = targets.unsqueeze(-2).expand(*outputs.shape[:-2], 1, -1)
    other_logits = outputs.scatter(-2, true_classes, -torch.inf)
    return other_logits.logsumexp(-2) - outputs.gather(-2, true_classes)[..., 0, :]


def compute_row_losses(margins: Tensor, targets: Tensor) -> Tensor:
    """Return the squared error margin**2, or the cross-entropy softplus(margin)."""
    if targets.is_floating_point():
        return margins.square()
    # torch's softplus is several times slower on the CPU.
    clamped_margins = margins.clamp(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return clamped_margins.exp().add(1).log() + (margins - _MAX_LOG_ODDS).relu()
