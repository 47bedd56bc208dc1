"""ELMo's learned weighting of layers: gamma * sum_j softmax(w)_j * R_j."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ScalarMix(nn.Module):
    def __init__(self, layers: int, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self.scalars = nn.Parameter(torch.zeros(layers))
        self.gamma = nn.Parameter(torch.ones(()))

    def shares(self) -> Tensor:
        return self.scalars.softmax(0)

    def forward(self, layers: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Each layer is (batch, words, size)."""
        if self.normalize:
            layers = [_normalized(layer, mask) for layer in layers]
        return self.gamma * torch.stack(
            [share * layer for share, layer in zip(self.shares(), layers, strict=True)]
        ).sum(0)


def _normalized(layer: Tensor, mask: Tensor) -> Tensor:
    """By one mean and variance per sentence. The authors take them over the batch, which ties its rows together."""
    weights = mask[..., None] / (mask.sum(1).clamp(min=1) * layer.shape[2])[:, None, None]
    centred = layer - (layer * weights).sum((1, 2), keepdim=True)
    return centred * ((centred.square() * weights).sum((1, 2), keepdim=True) + 1e-12).rsqrt()
