"""Normalisation of pooled features that works at any batch size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Standardize(nn.Module):
    """(x - mean) / scale with fixed statistics; the identity until `fit` is called."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, features: Tensor) -> None:
        deviation = features.std(0, correction=0)
        self.mean.copy_(features.mean(0))
        # A nearly constant feature would explode as soon as fine-tuning moved it.
        self.scale.copy_(deviation.clamp(min=max(0.05 * float(deviation.mean()), 1e-8)))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale


class Cosine(Standardize):
    """Centred, and then of length 1, so that a short text's vector is no longer than a long one's."""

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features - self.mean, dim=-1)


class AnyBatchNorm(nn.BatchNorm1d):
    """BatchNorm that trains on a batch of one too, by using and updating its running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or len(features) > 1:
            return super().forward(features)
        assert self.running_mean is not None and self.running_var is not None
        output = F.batch_norm(
            features, self.running_mean.clone(), self.running_var.clone(), self.weight, self.bias, eps=self.eps
        )
        with torch.no_grad():
            # One example is weak evidence, so it moves the statistics far less than a batch would.
            deviation = features[0].to(self.running_mean.dtype) - self.running_mean
            self.running_mean.add_(deviation, alpha=0.01)
            self.running_var.lerp_(deviation.square(), 0.01)
        return output
