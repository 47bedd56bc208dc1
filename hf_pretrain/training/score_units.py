"""A regressor learns standardised scores, so that one learning rate suits any unit. It is saved in the user's."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import torch
from torch import nn
from transformers import PreTrainedModel

from ..data.examples import Example
from ..errors import InputError
from ..evaluation.inference import features_of
from ..layers.ngrams import NgramScores

_MOST_MEASURED = 2000


def _score_layers(model: PreTrainedModel) -> list[nn.Linear | NgramScores]:
    """Return the layers of the head that give a score, or a part of one."""
    inside = set(model.base_model.modules())
    heads = [module for module in model.modules() if module not in inside]
    layers = [
        one for one in heads if isinstance(one, NgramScores) or (isinstance(one, nn.Linear) and one.out_features == 1)
    ]
    if not layers:
        raise InputError(f"This {model.config.model_type} model's head has no linear layer for one score.")
    return layers


def _shifted_layers(model: PreTrainedModel) -> list[nn.Linear]:
    """Return those layers whose bias moves a score by as much. The others' outputs are added to theirs."""
    bag = (
        getattr(getattr(model, "bag", None), "output", None)
        if getattr(model.config, "pool_embeddings", False)
        else None
    )
    return [
        one for one in _score_layers(model) if isinstance(one, nn.Linear) and one.bias is not None and one is not bag
    ]


@torch.no_grad()
def _rescale(model: PreTrainedModel, factor: float, shift: float) -> None:
    """Make the model give `factor` times its score, plus `shift`."""
    for layer in _score_layers(model):
        for parameter in layer.parameters():
            parameter.mul_(factor)
    for layer in _shifted_layers(model):
        layer.bias.add_(shift)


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
    # A head with no bias, such as GPT-2's, has to learn the mean itself.
    mean = fmean(scores) if _shifted_layers(model) else 0.0
    spread = fmean((score - mean) ** 2 for score in scores) ** 0.5 or 1.0
    for row in (*rows, *(evaluation_rows or ())):
        row["labels"] = (row["labels"] - mean) / spread
    if keeps_head:
        _rescale(model, 1 / spread, -mean / spread)
    yield
    _rescale(model, spread, mean - spread * _mean_error(model, rows))


def _mean_error(model: PreTrainedModel, rows: list[Example]) -> float:
    """Return how far the scores are too high on average. A head that was trained with dropout is off without it."""
    sample = rows[:: math.ceil(len(rows) / _MOST_MEASURED)]
    scores = features_of(model, sample, lambda **batch: model(**batch).logits)
    return float(scores.mean()) - fmean(row["labels"] for row in sample)
