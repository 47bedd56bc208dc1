"""The losses that the heads share."""

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.loss.loss_utils import ForSequenceClassificationLoss

from .configuration_base import EncoderConfig

IGNORED = -100  # The label that torch and transformers leave out of a loss.


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean loss over the labels that count, which is zero and not NaN when there are none."""
    are_probabilities = labels.is_floating_point() and labels.shape == logits.shape
    if are_probabilities:
        return F.cross_entropy(logits.float(), labels)
    total = F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten().long(), reduction="sum")
    return total / (labels != IGNORED).sum().clamp(min=1)


def sequence_loss(config: EncoderConfig, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the loss that `config.problem_type` names. transformers infers that from the first labels if need be.

    `single_label_classification` also takes each class's probability, (batch, num_labels).
    """
    has_one_label_per_row = config.num_labels > 1 and labels.numel() == len(logits)
    if has_one_label_per_row and config.problem_type == "regression":
        raise ValueError(f"This regression has {config.num_labels} targets, so `labels` must be (batch, num_labels).")
    if has_one_label_per_row or config.problem_type == "single_label_classification":
        return mean_cross_entropy(logits, labels)
    return ForSequenceClassificationLoss(labels.float().view_as(logits), logits.float(), config)


def step_share(loss: Tensor, scored: Tensor, num_items_in_batch: Tensor | int | None) -> Tensor:
    """Return a batch's mean `loss` over its `scored` tokens as its part of the mean over all of a step's batches."""
    if num_items_in_batch is None:
        return loss
    n_scored_in_step = torch.as_tensor(num_items_in_batch, device=loss.device).reshape(())
    return loss * scored.sum() / n_scored_in_step.clamp(min=1)
