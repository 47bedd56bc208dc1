"""Mean pooling and a cosine head, made of a stock classifier's own layers, so that it loads in plain transformers.

The stock head reads the first token, which sentence encoders never trained. So the model gets one layer more, whose
queries and keys are zero: it attends evenly, and writes the text's mean state, less the mean of all texts, over the
first token's. Its LayerNorm then gives every text the same length, and the final linear layer takes cosines.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig, PreTrainedModel

from ...data.examples import Example
from ...evaluation.inference import features_of

# Post-norm encoders whose heads are a dense layer, tanh or ReLU, and a linear layer.
MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert")
_GAIN = 256.0  # Drowns the residual connection.
_SHRINK = 0.25  # Keeps tanh nearly linear.
_RIDGE_PENALTY = 3.0  # Relative to the features' mean squared length.


def can_pool(config: PreTrainedConfig) -> bool:
    return config.model_type in MODEL_TYPES and not getattr(config, "is_decoder", False)


def has_pooling_layer(config: PreTrainedConfig) -> bool:
    return getattr(config, "mean_pooling_layer", False)


def _layers(model: PreTrainedModel) -> nn.ModuleList:
    return next(module for module in model.base_model.modules() if isinstance(module, nn.ModuleList))


def _linears(module: nn.Module) -> list[nn.Linear]:
    return [one for one in module.modules() if isinstance(one, nn.Linear)]


def head_layers(model: PreTrainedModel) -> list[nn.Linear]:
    """The dense layer, which BERT keeps in its base model, and the output layer."""
    inner = _linears(model.base_model)
    return [inner[-1], *(one for one in _linears(model) if one not in inner)][-2:]


def add_pooling_layer(model: PreTrainedModel) -> PreTrainedModel:
    """Its weights are set by `set_pooling`."""
    config = copy.deepcopy(model.config)
    config.num_hidden_layers, config.mean_pooling_layer = config.num_hidden_layers + 1, True
    # After a ReLU, dropout would be noise on the offset that keeps the features positive.
    config.update({name: 0.0 for name in ("classifier_dropout", "seq_classif_dropout") if hasattr(config, name)})
    with torch.device("meta"):
        grown = type(model)(config)
    layers = _layers(model)
    layers.append(copy.deepcopy(layers[-1]))
    grown.load_state_dict(model.state_dict(), assign=True)
    for name, buffer in model.named_buffers():
        setattr(grown.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2], buffer)
    return grown


def head_features(model: PreTrainedModel, rows: Sequence[Example]) -> Tensor:
    """What the output layer reads: (rows, hidden_size)."""

    def compute(**batch: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with head_layers(model)[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            model(**batch)
        return seen[0]

    return features_of(model, rows, compute)


def freeze_pooling(model: PreTrainedModel) -> None:
    for module in (_layers(model)[-1], head_layers(model)[0]):
        module.requires_grad_(False)


@torch.no_grad()
def set_pooling(model: PreTrainedModel, rows: Sequence[Example]) -> None:
    """Centres on the texts of `rows`."""

    def mean_state(attention_mask: Tensor, **batch: Any) -> Tensor:
        states = model.base_model(attention_mask=attention_mask, **batch, output_hidden_states=True).hidden_states[-2]
        return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)

    centre, layer, dense = features_of(model, rows, mean_state).mean(0), _layers(model)[-1], head_layers(model)[0]
    for name, parameter in layer.named_parameters():
        parameter.fill_(parameter.ndim == 1 and name.endswith("weight"))  # Only the norms' gains are not zero.
    value, output, identity = *_linears(layer)[2:4], torch.eye(len(centre))
    value.load_state_dict({"weight": identity, "bias": -centre})
    output.weight.copy_(_GAIN * identity)
    dense.weight.copy_(_SHRINK * identity)
    dense.bias.fill_(model.config.model_type == "distilbert")
    torch.clear_autocast_cache()  # It holds the old weights.


@torch.no_grad()
def start_at_class_means(model: PreTrainedModel, features: Tensor, targets: Tensor) -> None:
    """Each logit becomes a multiple of the cosine with its class's centred mean."""
    centre, output, prior = features.mean(0), head_layers(model)[1], (targets.sum(0) + 0.5) / (len(targets) + 1)
    # Too small to make the labelled texts certain at once, so tuning goes on drawing each class together.
    scale = 2.5 + 1.2 * math.log(len(prior))
    weight = scale * F.normalize(targets.T @ (features - centre), dim=1) / (_SHRINK * len(centre) ** 0.5)
    is_multi_label = model.config.problem_type == "multi_label_classification"
    output.load_state_dict({"weight": weight, "bias": prior.logit() * is_multi_label - weight @ centre})


@torch.no_grad()
def start_at_ridge_fit(model: PreTrainedModel, features: Tensor, scores: Tensor) -> None:
    """Set the output layer to a ridge regression of `scores` (texts, 1), which leaves enough error to tune on."""
    centre = features.mean(0)
    centred = (features - centre).double()
    penalty = _RIDGE_PENALTY * centred.square().sum(1).mean().clamp(min=1e-6)
    covariance = centred.T @ centred + penalty * torch.eye(len(centre))
    weight = torch.linalg.solve(covariance, centred.T @ (scores - scores.mean()).double()).T.float()
    head_layers(model)[1].load_state_dict({"weight": weight, "bias": scores.mean() - weight @ centre})
