"""Running a model over examples: in batches of similar length, under a token budget, with results in input order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .._progress import progress
from ..data.encoding import Encoded
from ..data.examples import Example, batched
from ..data.padding import PaddingCollator, token_batches

TOKEN_BUDGET = 8192
_TOKENS_PER_THREAD = 1024
_CPU_BUDGET_FOR_FEATURES = 1024  # With more, a few labelled texts would be one batch, and mostly padding.
_ROWS_AT_ONCE = 1024


def _budget_of(model: PreTrainedModel) -> int:
    """Return the most tokens in a batch.

    On a CPU, a Transformer is fastest while a batch stays in the cache. An LSTM wants many rows for each step.
    """
    encoder = getattr(model.base_model, "backbone", model)
    is_transformer = hasattr(encoder.config, "num_attention_heads")
    if is_transformer and model.device.type == "cpu":
        return min(_TOKENS_PER_THREAD * torch.get_num_threads(), TOKEN_BUDGET)
    return TOKEN_BUDGET


def _rows(output: Tensor | dict[str, Tensor]) -> list[Any]:
    """Return a batch's output as one tensor, or one dict of tensors, for each example."""
    if isinstance(output, dict):
        columns = [_rows(tensor) for tensor in output.values()]
        return [dict(zip(output, row, strict=True)) for row in zip(*columns, strict=True)]
    if output.is_floating_point():
        output = output.float()
    return list(output.cpu())


@torch.no_grad()
def run_model(
    model: PreTrainedModel,
    encoded: Sequence[Encoded],
    compute: Callable[..., Any] | None = None,
    budget: int | None = None,
) -> list[Any]:
    """Return each example's row of `compute(**batch)`, which is by default the logits. Rows keep their padding."""
    model.eval()
    collate = PaddingCollator(model.config.pad_token_id or 0)
    lengths = [len(example) for example in encoded]
    results: dict[int, Any] = {}
    for indices in token_batches(lengths, budget or _budget_of(model)):
        padded = collate([encoded[index].inputs for index in indices])
        batch = {name: value.to(model.device) for name, value in padded.items()}
        if compute is None:
            output = model(**batch).logits
        else:
            output = compute(**batch)
        results.update(zip(indices, _rows(output), strict=True))
    return [results[index] for index in range(len(encoded))]


def _without_labels(row: Example) -> Encoded:
    return Encoded({name: value for name, value in row.items() if name != "labels"})


def outputs_of(model: PreTrainedModel, rows: Sequence[Example], compute: Callable[..., Any]) -> Iterator[Any]:
    """Yield what `run_model` gives for rows that are made for `Trainer`."""
    budget = _CPU_BUDGET_FOR_FEATURES if model.device.type == "cpu" else TOKEN_BUDGET
    inputs = progress(map(_without_labels, rows), "Computing features", "texts", total=len(rows))
    for batch in batched(inputs, _ROWS_AT_ONCE):
        yield from run_model(model, batch, compute, budget)


def features_of(model: PreTrainedModel, rows: Sequence[Example], compute: Callable[..., Any]) -> Tensor:
    """Return the rows' outputs, which must all have one shape, as one tensor."""
    return torch.stack(list(outputs_of(model, rows, compute)))


def inputs_to(layer: nn.Module, model: PreTrainedModel, batch: Mapping[str, Tensor]) -> tuple[Any, ...]:
    """Run `model` on `batch`, and return the positional arguments of its first call of `layer`."""
    calls: list[tuple[Any, ...]] = []
    with layer.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
        model(**batch)
    return calls[0]
