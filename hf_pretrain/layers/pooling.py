"""One vector per sequence, from its real tokens alone."""

import torch
from torch import Tensor

POOLINGS = ("last", "max", "mean")


def pool(states: Tensor, mask: Tensor, kind: str) -> Tensor:
    """(batch, words, size) -> (batch, size). Padding may be on either side; a row with no token gives zeros."""
    if states.shape[1] == 0:
        return states.sum(1)
    weights = mask.to(states.dtype)
    if kind == "mean":
        shares = weights / mask.sum(1, keepdim=True).clamp(min=1)
        return (shares[:, None] @ states).squeeze(1)
    if kind == "max":
        # Choosing first and gathering after keeps the backward pass off the full tensor of masked states.
        chosen = states.detach().masked_fill(~mask[..., None], -torch.inf).max(1, keepdim=True).indices
    else:
        last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(1)
        chosen = last[:, None, None].expand(-1, 1, states.shape[2])
    return states.gather(1, chosen).squeeze(1) * weights.amax(1, keepdim=True)
