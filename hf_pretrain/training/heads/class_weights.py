"""`class_weights=balanced`: a classifier that answers as if every class were as common as any other.

Its logits lose the logarithm of each class's share of the labels. Where a model can fit its few labels, weights in the
loss change next to nothing, and this does (Menon et al. 2021).
"""

from typing import Literal

import torch
from torch import nn
from transformers import PreTrainedModel

from ...data.examples import Example
from ...errors import InputError
from ...tasks.base import Task
from ...tasks.classification import Classification

ClassWeights = Literal["balanced"] | None


def has_one_class_each(task: Task) -> bool:
    return type(task) is Classification


def output_bias(model: PreTrainedModel) -> nn.Parameter:
    """Return the bias that adds to a classifier's logits."""
    in_encoder = set(model.base_model.modules())
    layers = [module for module in model.modules() if isinstance(module, nn.Linear) and module not in in_encoder]
    biases = [layer.bias for layer in layers if layer.out_features == model.config.num_labels]
    if not biases or biases[-1] is None:
        raise InputError(f"The head of a {model.config.model_type} model has no bias. Leave out class_weights.")
    return biases[-1]


@torch.no_grad()
def balance_classes(model: PreTrainedModel, examples: list[Example]) -> None:
    """Take the classes' shares of `examples` out of a classifier that was trained on them."""
    task = Classification.of(model.config)
    counts = task.count_labels(examples)
    log_counts = torch.tensor([max(counts[label], 1) for label in task.labels]).log()
    bias = output_bias(model)
    bias.sub_((log_counts - log_counts.mean()).to(bias))
