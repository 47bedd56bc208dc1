"""What lets a model be exported for any batch size and length.

An exported graph cannot branch on its data or loop in Python, so layers leave out the shortcuts that do.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Tensors = tuple[Tensor, ...]


def is_exporting() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def scan(step: Callable[[Tensors, Tensors], tuple[Tensors, Tensor]], state: Tensors, *inputs: Tensor) -> Tensors:
    """`step(state, inputs)` gives the next state and an output, for each position of `inputs` (batch, positions, ...).

    Returns the outputs (batch, positions, ...) followed by the last state.
    """
    if torch.jit.is_tracing():
        raise ValueError("Tracing would fix this model's length. Use torch.export, or ONNX export with dynamo=True.")
    if not is_exporting():
        outputs = []
        for one in zip(*(sequence.unbind(1) for sequence in inputs), strict=True):
            state, output = step(state, one)
            outputs.append(output)
        return (torch.stack(outputs, 1), *state)
    from torch._higher_order_ops import scan as exported_scan

    def unshared(state: Tensors, one: Tensors) -> tuple[Tensors, Tensor]:
        state, output = step(state, one)
        return _copies(state), output.clone()

    state, stacked = exported_scan(unshared, _copies(state), tuple(one.transpose(0, 1) for one in inputs))
    return (stacked.transpose(0, 1), *state)


def _copies(tensors: Tensors) -> Tensors:
    return tuple(one.clone(memory_format=torch.contiguous_format) for one in tensors)


def stable_order(values: Tensor) -> Tensor:
    """A stable `argsort` of each row of integers, which ONNX lacks."""
    return (values.long() * values.shape[1] + torch.arange(values.shape[1], device=values.device)).argsort(1)


def nearest_rows(table: Tensor, keys: Tensor) -> Tensor:
    """Where each key is in the sorted `table`, if it is there at all."""
    if not is_exporting():
        return torch.searchsorted(table, keys).clamp(max=len(table) - 1)
    rows, size = torch.zeros_like(keys), int(table.shape[0])
    while size > 1:
        half = size // 2
        rows, size = torch.where(table[rows + half] <= keys, rows + half, rows), size - half
    return rows


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """`rows` and `weights` (batch, count) -> the sums (batch, size)."""
    if is_exporting():  # `embedding_bag` would become a loop over the batch.
        return (weights[:, None] @ F.embedding(rows, table))[:, 0]
    return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


def log_add_exp(first: Tensor, second: Tensor) -> Tensor:
    if is_exporting():  # `logaddexp` would become the formula that underflows.
        return first.maximum(second) + (-(first - second).abs()).exp().log1p()
    return first.logaddexp(second)
