"""Mean pooling and a cosine head, made of a stock classifier's own layers, so that it loads in plain transformers.

The stock head reads the first token, which sentence encoders never trained. So the model gets one layer more, whose
queries and keys are zero: it attends evenly, and writes the text's mean state, less the mean of all texts, over the
first token's. Its LayerNorm then gives every text the same length, and the final linear layer takes cosines.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig, PreTrainedModel

from ...data.examples import Example
from ...evaluation.inference import features_of, inputs_to

# Post-norm encoders whose heads are a dense layer, tanh or ReLU, and a linear layer.
MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert")
_GAIN = 256.0  # It drowns the residual connection.
_SHRINK = 0.25  # It keeps tanh nearly linear.
# A head that is not trained any further can come closer to a true mean and a true linear layer.
_EXACT_GAIN = 2048.0
_EXACT_SHRINK = 1 / 64
_NORM_EPSILON = 1e-12
_RIDGE_PENALTY = 3.0  # It is relative to the features' mean squared length.
_LEAST_SQUARED_LENGTH = 1e-6
# A class's logit is its cosine times a scale that grows with the logarithm of the number of classes. That is too
# small to make the labelled texts certain at once, so tuning goes on drawing each class together.
_BASE_SCALE = 2.5
_SCALE_PER_LOG_CLASS = 1.2


def can_pool(config: PreTrainedConfig) -> bool:
    """Return whether this kind of model can be given a pooling layer."""
    return config.model_type in MODEL_TYPES and not getattr(config, "is_decoder", False)


def has_pooling_layer(config: PreTrainedConfig) -> bool:
    return getattr(config, "mean_pooling_layer", False)


def _layers(model: PreTrainedModel) -> nn.ModuleList:
    return next(module for module in model.base_model.modules() if isinstance(module, nn.ModuleList))


def _linears(module: nn.Module) -> list[nn.Linear]:
    return [part for part in module.modules() if isinstance(part, nn.Linear)]


def _last_linears(model: PreTrainedModel) -> list[nn.Linear]:
    """Return the base model's last linear layer, and then those outside it."""
    in_base_model = _linears(model.base_model)
    outside = [layer for layer in _linears(model) if layer not in in_base_model]
    return [in_base_model[-1], *outside]


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """Return the layer that gives a stock classifier's or tagger's logits."""
    return _last_linears(model)[-1]


def _dense_layer(model: PreTrainedModel) -> nn.Linear:
    """Return the layer before a classifier's output layer, which BERT keeps in its base model."""
    return _last_linears(model)[-2]


def add_pooling_layer(model: PreTrainedModel) -> PreTrainedModel:
    """Return the model with one layer more, whose weights `set_pooling` will set."""
    config = copy.deepcopy(model.config)
    config.num_hidden_layers += 1
    config.mean_pooling_layer = True
    # After a ReLU, dropout would be noise on the offset that keeps the features positive.
    config.update({name: 0.0 for name in ("classifier_dropout", "seq_classif_dropout") if hasattr(config, name)})
    with torch.device("meta"):
        grown = type(model)(config)
    layers = _layers(model)
    layers.append(copy.deepcopy(layers[-1]))
    grown.load_state_dict(model.state_dict(), assign=True)
    for path, buffer in model.named_buffers():
        module, _, name = path.rpartition(".")
        setattr(grown.get_submodule(module), name, buffer)
    return grown


def remove_pooling_layer(model: PreTrainedModel) -> None:
    """Undo `add_pooling_layer`."""
    del _layers(model)[-1]
    model.config.num_hidden_layers -= 1
    del model.config.mean_pooling_layer


def output_layer_input(model: PreTrainedModel, **batch: Tensor) -> Tensor:
    """Run the model on a batch, and return what its output layer reads."""
    return inputs_to(output_layer(model), model, batch)[0]


def head_features(model: PreTrainedModel, rows: Sequence[Example]) -> Tensor:
    """Return what a classifier's output layer reads: (rows, hidden_size)."""
    return features_of(model, rows, partial(output_layer_input, model))


def logits_of_means(model: PreTrainedModel, means: Tensor) -> Tensor:
    """Return the logits of texts from their mean states (texts, hidden_size) below the pooling layer."""
    _query, _key, value, *_ = _linears(_layers(model)[-1])
    hidden = _dense_layer(model)(F.layer_norm(value(means), means.shape[1:], eps=_NORM_EPSILON))
    return output_layer(model)(hidden.relu() if _has_relu(model) else hidden.tanh())


def freeze_pooling(model: PreTrainedModel) -> None:
    _layers(model)[-1].requires_grad_(False)
    _dense_layer(model).requires_grad_(False)


@torch.no_grad()
def set_pooling(model: PreTrainedModel, rows: Sequence[Example]) -> None:
    """Make the last layer take the mean state, centred on the texts of `rows`."""

    def mean_state(attention_mask: Tensor, **batch: Any) -> Tensor:
        output = model.base_model(attention_mask=attention_mask, **batch, output_hidden_states=True)
        states = output.hidden_states[-2]  # (batch, tokens, hidden), below the pooling layer
        return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)

    centre = features_of(model, rows, mean_state).mean(0)
    _write_pooling(model, centre, _GAIN, _SHRINK, offset=1 if _has_relu(model) else 0)


def _has_relu(model: PreTrainedModel) -> bool:
    return model.config.model_type == "distilbert"


def _write_pooling(model: PreTrainedModel, centre: Tensor, gain: float, shrink: float, offset: float) -> None:
    """Make the output layer read `shrink` times the normalised mean state, plus `offset`."""
    identity = torch.eye(len(centre))
    layer = _layers(model)[-1]
    for name, parameter in layer.named_parameters():
        is_gain_of_norm = parameter.ndim == 1 and name.endswith("weight")
        parameter.fill_(1 if is_gain_of_norm else 0)
    _query, _key, value, attention_output, *_feed_forward = _linears(layer)
    value.load_state_dict({"weight": identity, "bias": -centre})
    attention_output.weight.copy_(gain * identity)

    dense = _dense_layer(model)
    dense.weight.copy_(shrink * identity)
    dense.bias.fill_(offset)
    torch.clear_autocast_cache()  # It holds the old weights.


@torch.no_grad()
def set_exact_head(model: PreTrainedModel, centre: Tensor, head: nn.Linear) -> None:
    """Make the logits those of `head` on the mean state, less `centre` and scaled to length 1."""
    root_size = len(centre) ** 0.5  # No normalised feature is greater.
    shrink = _EXACT_SHRINK
    offset = 0.0
    if _has_relu(model):
        shrink = 1 / root_size
        offset = 1.0
    _write_pooling(model, centre, _EXACT_GAIN, shrink, offset)
    # Normalised features add up to 0, so each row may lose its mean. The offset then cancels out.
    weight = (head.weight - head.weight.mean(1, keepdim=True)) / (shrink * root_size)
    output_layer(model).load_state_dict({"weight": weight, "bias": head.bias})


@torch.no_grad()
def start_at_class_means(model: PreTrainedModel, features: Tensor, targets: Tensor) -> None:
    """Make each logit a multiple of the cosine with its class's centred mean. `targets` are (texts, classes)."""
    centre = features.mean(0)
    directions = F.normalize(targets.T @ (features - centre), dim=1)  # (classes, hidden)
    scale = _BASE_SCALE + _SCALE_PER_LOG_CLASS * math.log(len(directions))
    feature_length = _SHRINK * len(centre) ** 0.5 if has_pooling_layer(model.config) else 1.0
    weight = scale * directions / feature_length
    bias = -(weight @ centre)
    if model.config.problem_type == "multi_label_classification":
        prior = (targets.sum(0) + 0.5) / (len(targets) + 1)
        bias += prior.logit()
    output_layer(model).load_state_dict({"weight": weight, "bias": bias})


@torch.no_grad()
def start_at_ridge_fit(model: PreTrainedModel, features: Tensor, scores: Tensor) -> None:
    """Set the output layer to a ridge regression of `scores` (texts, 1), which leaves enough error to tune on."""
    centre = features.mean(0)
    centred = (features - centre).double()
    centred_scores = (scores - scores.mean()).double()
    penalty = _RIDGE_PENALTY * centred.square().sum(1).mean().clamp(min=_LEAST_SQUARED_LENGTH)
    covariance = centred.T @ centred + penalty * torch.eye(len(centre))
    weight = torch.linalg.solve(covariance, centred.T @ centred_scores).T.float()
    output_layer(model).load_state_dict({"weight": weight, "bias": scores.mean() - weight @ centre})
