"""Exact perplexity, with the full softmax."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..base.losses import IGNORED


@torch.no_grad()
def stream_perplexity(model: PreTrainedModel, batches: Iterable[dict[str, Tensor]], carry: bool = True) -> float:
    """Of consecutive windows of text, by default with the state carried from each batch to the next."""
    model.eval()
    total, count, cache = 0.0, 0, None
    for batch in batches:
        output = model(**{name: value.to(model.device) for name, value in batch.items()}, cache=cache, use_cache=carry)
        scored = int((batch["targets"] != IGNORED).sum())
        total, count, cache = total + float(output.loss) * scored, count + scored, output.cache
    return math.exp(total / count)


@torch.no_grad()
def sentence_perplexity(model: PreTrainedModel, batches: Iterable[dict[str, Tensor]]) -> float:
    """Of a model that predicts each separate text's tokens and one marker."""
    model.eval()
    total, count = 0.0, 0
    for batch in batches:
        scored = int(batch["attention_mask"].sum()) + len(batch["input_ids"])
        total += float(model(**{name: value.to(model.device) for name, value in batch.items()}).loss) * scored
        count += scored
    return math.exp(total / count)
