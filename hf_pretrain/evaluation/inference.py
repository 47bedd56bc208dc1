"""Running a model over examples: in batches of similar length, under a token budget, with results in input order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .._progress import progress
from ..data.encoding import Encoded
from ..data.examples import Example, batched
from ..data.padding import PaddingCollator, token_batches
from ..layers.stock_linear import fastest_products
from .sharing import Batch, Compute, Leader

TOKEN_BUDGET = 8192
_TOKENS_PER_THREAD = 1024
_CPU_BUDGET_FOR_FEATURES = 1024  # With more, a few labelled texts would be one batch, and mostly padding.
_ROWS_AT_ONCE = 1024


def _is_transformer(model: PreTrainedModel) -> bool:
    encoder = getattr(model.base_model, "backbone", model)
    return hasattr(encoder.config, "num_attention_heads")


def _budget_of(model: PreTrainedModel) -> int:
    """Return the most tokens in a batch.

    On a CPU, a Transformer is fastest while a batch stays in the cache. An LSTM wants many rows for each step.
    """
    if _is_transformer(model) and model.device.type == "cpu":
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


def _logits(model: PreTrainedModel, /, **batch: Tensor) -> Tensor:
    return model(**batch).logits


@torch.no_grad()
def run_batch(model: PreTrainedModel, compute: Compute, batch: Batch) -> list[Any]:
    """Return each row of `compute(**batch)`, on the CPU."""
    inputs = {name: value.to(model.device) for name, value in batch.items()}
    with fastest_products(next(model.parameters())) if _is_transformer(model) else nullcontext():
        return _rows(compute(**inputs))


def _first_copies(model: PreTrainedModel, encoded: Sequence[Encoded]) -> Sequence[int]:
    """Return for each example the index of the first with the same inputs, if the model is slow enough to ask."""
    if not _is_transformer(model):
        return range(len(encoded))
    firsts: dict[str, int] = {}
    return [firsts.setdefault(repr(example.inputs), index) for index, example in enumerate(encoded)]


def run_model(
    model: PreTrainedModel, encoded: Sequence[Encoded], compute: Compute | None = None, budget: int | None = None
) -> list[Any]:
    """Return each example's row of `compute(**batch)`, which is by default the logits. Rows keep their padding.

    Helpers can share the work if `compute` is a method of the model, or a `partial` of a function on the model.
    """
    model.eval()
    compute = compute or partial(_logits, model)
    first_copies = _first_copies(model, encoded)
    distinct = list(dict.fromkeys(first_copies))
    lengths = [len(encoded[index]) for index in distinct]
    groups = [[distinct[place] for place in places] for places in token_batches(lengths, budget or _budget_of(model))]
    collate = PaddingCollator(model.config.pad_token_id or 0)
    batches = (collate([encoded[index].inputs for index in group]) for group in groups)
    run = partial(run_batch, model, compute)
    outputs = map(run, batches) if Leader.current is None else Leader.current.map(run, list(batches), model, compute)
    results = dict(zip(chain.from_iterable(groups), chain.from_iterable(outputs), strict=True))
    return [results[index] for index in first_copies]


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
