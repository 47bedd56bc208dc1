"""A word's vector from its characters (Kim et al. 2016): convolutions, a maximum over positions, highway layers."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from .exporting import is_exporting
from .linear import Linear

_WORDS_AT_ONCE = 256


def distinct_rows(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct spellings among `ids` (words, characters), and which of them each word has."""
    # As strings of bytes they sort many times faster than by `torch.unique`.
    strings = ids.to("cpu", torch.int16).contiguous().numpy().view(f"V{2 * ids.shape[1]}").ravel()
    _, firsts, kinds = np.unique(strings, return_index=True, return_inverse=True)
    return ids[torch.from_numpy(firsts).to(ids.device)], torch.from_numpy(kinds).to(ids.device)


class HighwayGate(Linear):
    """A class of its own so that its bias can start at -2, which makes a new layer nearly the identity."""


class Highway(nn.Module):
    """g * ReLU(transform(x)) + (1 - g) * x, with g = sigmoid(gate(x))."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gate = HighwayGate(size, size)
        self.transform = Linear(size, size)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.gate(inputs).sigmoid() * (self.transform(inputs).relu() - inputs)


class CharacterCnn(nn.Module):
    """(words, characters) ids -> (words, output_size). `filters` holds a (width, count) for each convolution."""

    def __init__(
        self,
        characters: int,
        size: int,
        filters: Sequence[Sequence[int]],
        activation: str,
        highways: int,
        output_size: int,
    ) -> None:
        super().__init__()
        total = sum(count for _, count in filters)
        self.widest = max(width for width, _ in filters)
        self.characters = nn.Embedding(characters, size)
        # Each is a linear layer over a window's characters, laid side by side.
        self.convolutions = nn.ModuleDict(
            {str(index): Linear(width * size, count) for index, (width, count) in enumerate(filters)}
        )
        self.activation = nn.ReLU() if activation == "relu" else nn.Tanh()
        self.highways = nn.Sequential(*(Highway(total) for _ in range(highways)))
        self.projection = Linear(total, output_size) if total != output_size else nn.Identity()

    def forward(self, ids: Tensor) -> Tensor:
        if is_exporting():
            return self.projection(self.highways(self.activation(self._convolve(ids, ids.shape[1]))))
        # A word ends in a run of filler. All windows inside that run are alike, so one of them is enough.
        positions = torch.arange(1, ids.shape[1] + 1, device=ids.device)
        lengths, order = ((ids != ids[:, -1:]) * positions).amax(1).sort()
        groups = zip(ids[order].split(_WORDS_AT_ONCE), lengths.split(_WORDS_AT_ONCE), strict=True)
        vectors = torch.cat([self._convolve(words, int(sizes[-1])) for words, sizes in groups])
        return self.projection(self.highways(self.activation(vectors)))[order.argsort()]

    def _convolve(self, ids: Tensor, longest: int) -> Tensor:
        embedded = self.characters(ids[:, : longest + self.widest])  # (words, characters, size)
        size, maxima = embedded.shape[2], []
        for convolution in self.convolutions.values():
            width = cast(int, convolution.in_features) // size
            if is_exporting():
                windows = torch.cat([embedded[:, at : longest - width + at + 1] for at in range(width)], 2)
            else:
                windows = embedded[:, : longest + width].flatten(1).unfold(1, width * size, size)
            scores = convolution(windows)  # (words, windows, count)
            maxima.append(scores.max(1).values if scores.requires_grad else scores.amax(1))
        return torch.cat(maxima, 1)
