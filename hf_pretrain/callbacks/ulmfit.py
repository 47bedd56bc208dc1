"""ULMFiT's three fine-tuning techniques, under one import."""

from .learning_rates import DiscriminativeLRCallback, SlantedTriangularLRCallback
from .unfreezing import GradualUnfreezingCallback

__all__ = ["DiscriminativeLRCallback", "GradualUnfreezingCallback", "SlantedTriangularLRCallback"]
