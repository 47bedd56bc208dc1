"""The losses that the heads share."""

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.loss.loss_utils import ForSequenceClassificationLoss

from .configuration_base import EncoderConfig

IGNORED = -100


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over the labels that count; zero, not NaN, when there are none."""
    if labels.is_floating_point() and labels.shape == logits.shape:
        return F.cross_entropy(logits.float(), labels)
    total = F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten().long(), reduction="sum")
    return total / (labels != IGNORED).sum().clamp(min=1)


def sequence_loss(config: EncoderConfig, logits: Tensor, labels: Tensor) -> Tensor:
    """By `config.problem_type`, which transformers infers from the first labels if it is not set.

    `single_label_classification` also takes each class's probability, (batch, num_labels).
    """
    is_one_each = config.num_labels > 1 and labels.numel() == len(logits)
    if is_one_each and config.problem_type == "regression":
        raise ValueError(f"This regression has {config.num_labels} targets, so `labels` must be (batch, num_labels).")
    if is_one_each or config.problem_type == "single_label_classification":
        return mean_cross_entropy(logits, labels)
    return ForSequenceClassificationLoss(labels.float().view_as(logits), logits.float(), config)


def step_share(loss: Tensor, scored: Tensor, num_items_in_batch: Tensor | int | None) -> Tensor:
    """A batch's mean `loss` over its `scored` tokens, as its part of the mean over all of a step's batches."""
    if num_items_in_batch is None:
        return loss
    return loss * scored.sum() / torch.as_tensor(num_items_in_batch, device=loss.device).reshape(()).clamp(min=1)
