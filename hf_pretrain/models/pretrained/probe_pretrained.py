"""Starts a stock tagger's output layer from a linear fit. From a random one, a short run learns only to say `O`."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from transformers import PreTrainedModel

from ...base.losses import IGNORED
from ...data.examples import Example
from ...evaluation.inference import outputs_of
from .pooling_pretrained import head_layers

_MOST_TOKENS = 20_000
_OUTSIDE_WEIGHT, _UNSEEN_BIAS = 0.3, -10.0


@torch.no_grad()
def fit_token_head(model: PreTrainedModel, rows: Sequence[Example]) -> None:
    layer, shuffled = head_layers(model)[1], [rows[index] for index in torch.randperm(len(rows)).tolist()]
    before = accumulate((len(row["labels"]) for row in shuffled), initial=0)
    rows = [row for row, tokens in zip(shuffled, before, strict=False) if tokens < _MOST_TOKENS]

    def compute(**batch: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            model(**batch)
        return seen[0]

    outputs = zip(rows, outputs_of(model, rows, compute), strict=True)
    states = torch.cat([output[: len(row["labels"])] for row, output in outputs])
    labels = torch.tensor([label for row in rows for label in row["labels"]])
    states, labels = states[labels != IGNORED], labels[labels != IGNORED]
    if len(classes := labels.unique()) < 2:
        return
    centre, scale = states.mean(0), (states - states.mean(0)).norm(dim=1).mean().clamp(min=1e-6)
    weights = torch.where(labels == model.config.label2id.get("O", IGNORED), _OUTSIDE_WEIGHT, 1.0)
    fitted = LogisticRegression(C=30, tol=1e-3, max_iter=1000).fit((states - centre) / scale, labels, weights)
    weight, bias = torch.tensor(fitted.coef_).float() / scale, torch.tensor(fitted.intercept_).float()
    if len(classes) == 2:  # scikit-learn then gives one row.
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    layer.weight.zero_()[classes] = weight.to(layer.weight)
    layer.bias.fill_(_UNSEEN_BIAS)[classes] = (bias - weight @ centre).to(layer.bias)
