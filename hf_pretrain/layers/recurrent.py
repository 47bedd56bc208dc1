"""LSTMs that never read padding, without the cost of packed sequences."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from .dropout import dropout
from .exporting import Tensors, is_exporting, scan, stable_order

State = tuple[Tensor, Tensor]  # output and cell, each (1, batch, size)
_MOST_STEPS = 65_535  # cuDNN refuses more in one call.


class ReadingOrder:
    """Moves each row's real tokens to the front, reversed if asked, and back again.

    Padding then comes after everything that matters, so a plain LSTM call is exact.
    """

    def __init__(self, mask: Tensor, reverse: bool = False) -> None:
        self.lengths = mask.sum(1)
        positions = torch.arange(mask.shape[1], device=mask.device)
        order = stable_order(torch.where(mask, -positions if reverse else positions, mask.shape[1]))
        self._order = order if is_exporting() or bool((order != positions).any()) else None

    def arrange(self, values: Tensor) -> Tensor:
        return values if self._order is None else _reorder(values, self._order)

    def restore(self, values: Tensor) -> Tensor:
        return values if self._order is None else _reorder(values, self._order.argsort(1))


def _reorder(values: Tensor, order: Tensor) -> Tensor:
    rows = order + order.shape[1] * torch.arange(order.shape[0], device=order.device)[:, None]
    return values.flatten(0, 1).index_select(0, rows.flatten()).view_as(values)


@cache
@torch.inference_mode(False)
@torch.enable_grad()
def _cpu_has_lstm_kernel(dtype: torch.dtype) -> bool:
    """oneDNN has no half-precision LSTM for many processors, AVX2 ones among them, and only trying shows which."""
    lstm = nn.LSTM(2, 2, device="meta").to_empty(device="cpu")  # Draws no random numbers.
    try:
        with torch.autocast("cpu", dtype):
            lstm(torch.zeros(2, 2, 2))[0].sum().backward()
    except RuntimeError:
        return False
    return True


def _must_leave_autocast(device: str) -> bool:
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return False
    dtype = torch.get_autocast_dtype(device)
    # Under bf16 autocast, cuDNN would run in fp16, with no loss scaling to keep its gradients from vanishing.
    return dtype == torch.bfloat16 if device == "cuda" else not _cpu_has_lstm_kernel(dtype)


class Recomputed(GradientCheckpointingLayer):
    """Calls a function, whose activations gradient checkpointing then computes again instead of keeping."""

    def forward(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


class Lstm(nn.LSTM):
    """One batch-first layer, with optional DropConnect on its recurrent matrix, and cell clipping or a projection."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    weight_hr_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def __init__(
        self, input_size: int, size: int, weight_drop: float = 0.0, cell_clip: float | None = None, projection: int = 0
    ) -> None:
        super().__init__(input_size, size, batch_first=True, proj_size=projection)
        self.weight_drop = weight_drop
        self.cell_clip = cell_clip

    def read(self, inputs: Tensor, state: State | None = None, lengths: Tensor | None = None) -> tuple[Tensor, State]:
        """Read (batch, words, size). Given `lengths`, the state returned is each row's after its last real token."""
        is_plain = state is None and lengths is None and self.cell_clip is None
        if state is None:
            sizes = (self.proj_size or self.hidden_size, self.hidden_size)
            state = (inputs.new_zeros(1, inputs.shape[0], sizes[0]), inputs.new_zeros(1, inputs.shape[0], sizes[1]))
        if inputs.shape[1] == 0:
            return inputs.new_zeros(len(inputs), 0, state[0].shape[2]), state
        if _must_leave_autocast(inputs.device.type):
            dtype = self.weight_ih_l0.dtype
            with torch.autocast(inputs.device.type, enabled=False):
                return self.read(inputs.to(dtype), (state[0].to(dtype), state[1].to(dtype)), lengths)
        recurrent = dropout(self.weight_hh_l0, self.weight_drop * self.training)
        if is_exporting() and torch.onnx.is_in_onnx_export() and is_plain:
            return self._read_in_onnx(inputs)
        # MPS has no LSTM with a projection, and torch.export would fix the fused kernel's length.
        if self.cell_clip is not None or (self.proj_size and inputs.device.type == "mps") or is_exporting():
            return self._read_stepwise(inputs, state, lengths, recurrent)
        if inputs.shape[1] <= _MOST_STEPS:
            return self._read_fused(inputs, state, lengths, recurrent)
        outputs: list[Tensor] = []
        for part in inputs.split(_MOST_STEPS, 1):
            inside = None if lengths is None else (lengths - len(outputs) * _MOST_STEPS).clamp(0, part.shape[1])
            output, state = self._read_fused(part, state, inside, recurrent)
            outputs.append(output)
        return torch.cat(outputs, 1), state

    def _read_fused(
        self, inputs: Tensor, state: State, lengths: Tensor | None, recurrent: Tensor
    ) -> tuple[Tensor, State]:
        weights = [self.weight_ih_l0, recurrent, self.bias_ih_l0, self.bias_hh_l0]
        weights += [self.weight_hr_l0] if self.proj_size else []
        # The operator behind `nn.LSTM`: with biases, one layer, no dropout, and one direction.
        options = (True, 1, 0.0, self.training, False)
        is_dropped = self.training and self.weight_drop > 0
        if lengths is None or bool((lengths == inputs.shape[1]).all()):
            if not is_dropped:
                return self(inputs, state)
            outputs, output, cell = torch.lstm(inputs, state, weights, *options, True)
            return outputs, (output, cell)
        packed = pack_padded_sequence(inputs, lengths.clamp(min=1).cpu(), batch_first=True, enforce_sorted=False)
        start = self.permute_hidden(state, packed.sorted_indices)
        data, output, cell = torch.lstm(packed.data, packed.batch_sizes, start, weights, *options)
        output, cell = self.permute_hidden((output, cell), packed.unsorted_indices)
        outputs = pad_packed_sequence(packed._replace(data=data), batch_first=True, total_length=inputs.shape[1])[0]
        live = (lengths > 0)[:, None]
        return outputs, (torch.where(live, output, state[0]), torch.where(live, cell, state[1]))

    def _read_in_onnx(self, inputs: Tensor) -> tuple[Tensor, State]:
        """By ONNX's own operator. That has no projection, so the projection joins the recurrent matrix."""
        (rows, words), size = inputs.shape[:2], self.hidden_size
        recurrent = self.weight_hh_l0 @ self.weight_hr_l0 if self.proj_size else self.weight_hh_l0
        weights = [self.weight_ih_l0, recurrent, self.bias_ih_l0, self.bias_hh_l0]
        if torch.jit.is_tracing():
            zeros = inputs.new_zeros(1, rows, size)
            outputs, output, cell = torch.lstm(inputs, (zeros, zeros), weights, True, 1, 0.0, False, False, True)
        else:
            # ONNX has the output gate second.
            weights = [torch.cat([one[:size], one[3 * size :], one[size : 3 * size]])[None] for one in weights]
            outputs, output, cell = torch.onnx.ops.symbolic_multi_out(
                "LSTM",
                [inputs.transpose(0, 1), *weights[:2], torch.cat(weights[2:], 1)],
                {"hidden_size": size},
                dtypes=[inputs.dtype] * 3,
                shapes=[[words, 1, rows, size], [1, rows, size], [1, rows, size]],
            )
            outputs = outputs.squeeze(1).transpose(0, 1)
        if self.proj_size:
            outputs, output = F.linear(outputs, self.weight_hr_l0), F.linear(output, self.weight_hr_l0)
        return outputs, (output, cell)

    def _read_stepwise(
        self, inputs: Tensor, state: State, lengths: Tensor | None, recurrent: Tensor
    ) -> tuple[Tensor, State]:
        gates = F.linear(inputs, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0)
        projection = partial(F.linear, weight=self.weight_hr_l0) if self.proj_size else None
        return lstm_steps(gates, state, lengths, partial(F.linear, weight=recurrent), projection, self.cell_clip)


def lstm_steps(
    gates: Tensor,
    state: State,
    lengths: Tensor | None,
    recurrent: Callable[[Tensor], Tensor],
    projection: Callable[[Tensor], Tensor] | None,
    clip: float | None,
) -> tuple[Tensor, State]:
    """An LSTM, one word at a time. `gates` (batch, words, 4 * cells) are the inputs' part of them."""

    def step(state: Tensors, word: Tensors) -> tuple[Tensors, Tensor]:
        output, cell = state
        input_gate, forget_gate, candidate, output_gate = (word[0] + recurrent(output)).chunk(4, 1)
        new_cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        new_cell = new_cell if clip is None else new_cell.clamp(-clip, clip)
        new_output = output_gate.sigmoid() * new_cell.tanh()
        new_output = new_output if projection is None else projection(new_output)
        if lengths is not None:
            new_output, new_cell = torch.where(word[1], new_output, output), torch.where(word[1], new_cell, cell)
        return (new_output, new_cell), new_output

    live = (
        [] if lengths is None else [(torch.arange(gates.shape[1], device=gates.device) < lengths[:, None])[..., None]]
    )
    outputs, output, cell = scan(step, (state[0][0], state[1][0]), gates, *live)
    return outputs, (output[None], cell[None])


class BiLstm(GradientCheckpointingLayer):
    """(batch, words, input_size) -> (batch, words, 2 * size), each direction starting at a real token."""

    def __init__(self, input_size: int, size: int, projection: int = 0) -> None:
        super().__init__()
        self.left_to_right = Lstm(input_size, size, projection=projection)
        self.right_to_left = Lstm(input_size, size, projection=projection)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        directions = ((self.left_to_right, ReadingOrder(mask)), (self.right_to_left, ReadingOrder(mask, reverse=True)))
        return torch.cat([order.restore(lstm.read(order.arrange(inputs))[0]) for lstm, order in directions], -1)
