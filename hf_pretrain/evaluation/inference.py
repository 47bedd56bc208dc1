"""Running a model over examples: in batches of similar length, under a token budget, with results in input order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._progress import progress
from ..data.encoding import Encoded
from ..data.examples import Example, batched
from ..data.padding import PaddingCollator, token_batches

TOKEN_BUDGET = 8192


def _budget_of(model: PreTrainedModel) -> int:
    """On a CPU, a Transformer is fastest while a batch stays in the cache. An LSTM wants many rows for each step."""
    attends = hasattr(getattr(model.base_model, "backbone", model).config, "num_attention_heads")
    return min(1024 * torch.get_num_threads(), TOKEN_BUDGET) if attends and model.device.type == "cpu" else TOKEN_BUDGET


def _rows(output: Tensor | dict[str, Tensor]) -> list[Any]:
    if isinstance(output, dict):
        return [dict(zip(output, rows, strict=True)) for rows in zip(*map(_rows, output.values()), strict=True)]
    return list((output.float() if output.is_floating_point() else output).cpu())


@torch.no_grad()
def run_model(
    model: PreTrainedModel,
    encoded: Sequence[Encoded],
    compute: Callable[..., Any] | None = None,
    budget: int | None = None,
) -> list[Any]:
    """Each example's row of `compute(**batch)`, by default the logits, or a dict of rows. Rows keep their padding."""
    model.eval()
    collate = PaddingCollator(model.config.pad_token_id or 0)
    results: dict[int, Any] = {}
    for indices in token_batches(list(map(len, encoded)), budget or _budget_of(model)):
        batch = {name: value.to(model.device) for name, value in collate([encoded[i].inputs for i in indices]).items()}
        output = compute(**batch) if compute else model(**batch).logits
        results.update(zip(indices, _rows(output), strict=True))
    return [results[index] for index in range(len(encoded))]


def outputs_of(model: PreTrainedModel, rows: Sequence[Example], compute: Callable[..., Any]) -> Iterator[Any]:
    """`run_model` on rows that are made for `Trainer`."""
    # On a CPU, a few labelled texts would otherwise be one batch, and mostly padding.
    budget = TOKEN_BUDGET // 8 if model.device.type == "cpu" else TOKEN_BUDGET
    inputs = (Encoded({name: value for name, value in row.items() if name != "labels"}) for row in rows)
    batches = batched(progress(inputs, "Computing features", "texts", total=len(rows)), 1024)
    return (row for batch in batches for row in run_model(model, batch, compute, budget))


def features_of(model: PreTrainedModel, rows: Sequence[Example], compute: Callable[..., Any]) -> torch.Tensor:
    return torch.stack(list(outputs_of(model, rows, compute)))
