"""An LSTM with a projected output and clipping (Sak et al. 2014), which `nn.LSTM` cannot do, on live rows only."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from .exporting import Tensors, scan
from .linear import Linear, for_many_calls

# Inputs are multiplied ahead in blocks: large enough to be efficient, small enough to stay in the cache.
_TOKENS_AHEAD = 512


class ProjectedLstm(GradientCheckpointingLayer):
    """
    i, j, f, o = W [x; h] + b
    c = clip(sigmoid(f + 1) * c + sigmoid(i) * tanh(j))
    h = clip(W_p (sigmoid(o) * tanh(c)))
    """

    def __init__(self, size: int, cells: int, cell_clip: float | None, projection_clip: float | None) -> None:
        super().__init__()
        self.cell_clip, self.projection_clip = cell_clip, projection_clip
        self.input = Linear(size, 4 * cells)
        self.recurrent = Linear(size, 4 * cells, bias=False)
        self.projection = Linear(cells, size, bias=False)

    def forward(
        self, inputs: Tensor, live: Sequence[int], output: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read packed `inputs` (tokens, size): step by step, the first `live[step]` rows, which are sorted by length.

        Returns the packed outputs, and each row's last output (rows, size) and cell (rows, cells).
        """
        outputs, finished = [], []
        recurrent, projection = for_many_calls(self.recurrent), for_many_calls(self.projection)
        for gates in self._input_gates(inputs, live):
            if (rows := len(gates)) < len(output):
                finished.append((output[rows:], cell[rows:]))
                output, cell = output[:rows], cell[:rows]
            output, cell = self._step(gates + recurrent(output), cell, projection)
            outputs.append(output)
        last_outputs, last_cells = zip((output, cell), *reversed(finished), strict=True)
        return torch.cat(outputs), torch.cat(last_outputs), torch.cat(last_cells)

    def read_padded(self, inputs: Tensor, output: Tensor, cell: Tensor) -> Tensor:
        """`inputs` (batch, words, size) with padding last -> the outputs."""

        def step(state: Tensors, word: Tensors) -> tuple[Tensors, Tensor]:
            state = self._step(word[0] + self.recurrent(state[0]), state[1], self.projection)
            return state, state[0]

        return scan(step, (output, cell), self.input(inputs))[0]

    def _step(self, gates: Tensor, cell: Tensor, projection: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        input_gate, candidate, forget_gate, output_gate = gates.chunk(4, 1)
        cell = torch.addcmul((forget_gate + 1).sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
        cell = _clip(cell, self.cell_clip)
        return _clip(projection(output_gate.sigmoid() * cell.tanh()), self.projection_clip), cell

    def _input_gates(self, inputs: Tensor, live: Sequence[int]) -> Iterator[Tensor]:
        blocks: list[list[int]] = [[]]
        for rows in live:
            if sum(blocks[-1]) >= _TOKENS_AHEAD:
                blocks.append([])
            blocks[-1].append(rows)
        multiply = for_many_calls(self.input)
        for block, steps in zip(inputs.split([sum(steps) for steps in blocks]), blocks, strict=True):
            yield from multiply(block).split(steps)


def _clip(values: Tensor, bound: float | None) -> Tensor:
    return values.clamp(-bound, bound) if bound else values
