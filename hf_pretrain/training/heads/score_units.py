"""A regressor learns standardised scores, so that one learning rate suits any unit. It is saved in the user's."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean, pstdev
from typing import TypeGuard

import torch
from torch import nn
from transformers import PreTrainedModel

from ...data.examples import Example
from ...errors import InputError
from ...evaluation.inference import features_of
from ...layers.ngrams import NgramScores

logger = logging.getLogger(__name__)

_MOST_MEASURED = 2000
_FAR_FROM_ZERO = 3  # In standard deviations.


def _gives_score(module: nn.Module) -> TypeGuard[nn.Linear | NgramScores]:
    return isinstance(module, NgramScores) or (isinstance(module, nn.Linear) and module.out_features == 1)


def _score_layers(model: PreTrainedModel) -> list[nn.Linear | NgramScores]:
    """Return the layers of the head that give a score, or a part of one."""
    in_encoder = set(model.base_model.modules())
    layers = [module for module in model.modules() if module not in in_encoder and _gives_score(module)]
    if not layers:
        raise InputError(f"This {model.config.model_type} model's head has no linear layer for one score.")
    return layers


def _biases(model: PreTrainedModel) -> list[nn.Parameter]:
    """Return the biases that each move a score by as much. A bag of vectors only adds to another layer's output."""
    bag = model.bag.output if getattr(model.config, "pool_embeddings", False) else None
    layers = [layer for layer in _score_layers(model) if isinstance(layer, nn.Linear) and layer is not bag]
    return [layer.bias for layer in layers if layer.bias is not None]


def _final_norm_bias(model: PreTrainedModel) -> nn.Parameter | None:
    """Return the bias of the norm below a decoder's head. GPT-2's head has none of its own."""
    norms = (getattr(model.base_model, name, None) for name in ("ln_f", "final_layer_norm"))
    return next((norm.bias for norm in norms if isinstance(norm, nn.LayerNorm)), None)


@torch.no_grad()
def _rescale(model: PreTrainedModel, factor: float, shift: float) -> None:
    """Make the model give `factor` times its score, plus `shift` if it has a bias for that."""
    layers = _score_layers(model)
    for layer in layers:
        for parameter in layer.parameters():
            parameter.mul_(factor)
    biases = _biases(model)
    for bias in biases:
        bias.add_(shift)
    norm_bias = _final_norm_bias(model)
    if not biases and norm_bias is not None:
        # This is the shortest move of the head's input that moves its score by `shift`.
        weight = layers[-1].weight[0].double()
        norm_bias.add_((shift * weight / weight.square().sum()).to(norm_bias))


@contextmanager
def in_standard_units(
    model: PreTrainedModel, rows: list[Example], evaluation_rows: list[Example] | None, keeps_head: bool
) -> Iterator[None]:
    """Standardise the rows' labels, and when the block ends, fold their mean and spread into the model's head."""
    config = model.config
    if hasattr(config, "score_mean"):  # GPT's head has units of its own.
        if keeps_head:
            _rescale(model, config.score_scale, config.score_mean)
        config.update({"score_mean": 0.0, "score_scale": 1.0})
    scores = [row["labels"] for row in rows]
    mean = fmean(scores)
    if not _biases(model) and _final_norm_bias(model) is None:
        if abs(mean) > _FAR_FROM_ZERO * pstdev(scores):
            logger.warning("This model's head has no bias, so it learns scores far from 0 badly. Subtract their mean.")
        mean = 0.0
    variance = fmean((score - mean) ** 2 for score in scores)
    spread = variance**0.5 or 1.0
    for row in (*rows, *(evaluation_rows or ())):
        row["labels"] = (row["labels"] - mean) / spread
    if keeps_head:
        _rescale(model, 1 / spread, -mean / spread)
    yield
    _rescale(model, spread, mean - spread * _mean_error(model, rows))


def _mean_error(model: PreTrainedModel, rows: list[Example]) -> float:
    """Return how far the scores are too high on average. A head that was trained with dropout is off without it."""
    stride = math.ceil(len(rows) / _MOST_MEASURED)
    sample = rows[::stride]
    scores = features_of(model, sample, lambda **batch: model(**batch).logits)
    return float(scores.mean()) - fmean(row["labels"] for row in sample)
