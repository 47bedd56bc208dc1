"""Exact perplexity, with the full softmax."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..base.losses import IGNORED

Batch = dict[str, Tensor]


@torch.no_grad()
def stream_perplexity(model: PreTrainedModel, batches: Iterable[Batch], carry: bool = True) -> float:
    """Return the perplexity of consecutive windows of text. With `carry`, each batch starts in the last one's state."""
    model.eval()
    total_loss = 0.0
    total_tokens = 0
    cache = None
    for batch in batches:
        output = model(**_on_device(batch, model.device), cache=cache, use_cache=carry)
        n_tokens = int((batch["targets"] != IGNORED).sum())
        total_loss += float(output.loss) * n_tokens
        total_tokens += n_tokens
        cache = output.cache
    return math.exp(total_loss / total_tokens)


@torch.no_grad()
def sentence_perplexity(model: PreTrainedModel, batches: Iterable[Batch]) -> float:
    """Return the perplexity of a model that predicts each separate text's tokens and one marker."""
    model.eval()
    total_loss = 0.0
    total_tokens = 0
    for batch in batches:
        output = model(**_on_device(batch, model.device))
        n_markers = len(batch["input_ids"])
        n_tokens = int(batch["attention_mask"].sum()) + n_markers
        total_loss += float(output.loss) * n_tokens
        total_tokens += n_tokens
    return math.exp(total_loss / total_tokens)


def _on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}
