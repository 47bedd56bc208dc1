"""What taggers make of each word's hashed spelling: a CRF's sparse features over a window, or a vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .exporting import nearest_rows, weighted_rows

# The columns of a word's features. Prefixes and suffixes have one to four letters.
WORD, SHAPE, LONG_SHAPE = range(3)
PREFIXES, SUFFIXES = range(3, 7), range(7, 11)
COLUMNS = 11
# Each template joins some (offset, column). Saved keys depend on their order, so they must never change.
TEMPLATES = [
    *([(0, column)] for column in range(COLUMNS)),
    *([(offset, column)] for offset in (-2, -1, 1, 2) for column in (WORD, SHAPE)),
    *([(offset, column)] for offset in (-1, 1) for column in (PREFIXES[0], *SUFFIXES[:3])),
    *([(offset, column), (offset + 1, column)] for offset in (-1, 0) for column in (WORD, SHAPE)),
    [(-1, SHAPE), (0, SHAPE), (1, SHAPE)],
]


def with_neighbours(values: Tensor, radius: int) -> list[Tensor]:
    """`values` (batch, words, size) at each offset from -`radius` to `radius`, with zeros past the edges."""
    padded = F.pad(values, (0, 0, radius, radius))
    return [padded[:, start : start + values.shape[1]] for start in range(2 * radius + 1)]


def feature_keys(features: Tensor) -> Tensor:
    """(batch, words, columns), zero where there is no word -> (batch, words, templates)."""
    around, keys = with_neighbours(features, 2), []
    for number, template in enumerate(TEMPLATES):
        key = torch.zeros_like(features[..., 0])
        for offset, column in template:
            key = (key * 1_000_003 + around[2 + offset][..., column]) % 2**40
        keys.append(key + (number << 40))
    return torch.stack(keys, -1)


class FeatureTable(nn.Module):
    """`keys` are sorted, and each has a `weight` for every state."""

    keys: Tensor

    def __init__(self, count: int, states: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(count, dtype=torch.long))
        self.weight = nn.Parameter(torch.zeros(count, states))

    @property
    def tensors_starting_at_zero(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def forward(self, features: Tensor) -> Tensor:
        """(batch, words, columns) -> (batch, words, states)."""
        keys = feature_keys(features).flatten(0, 1)
        rows = nearest_rows(self.keys, keys)
        is_known = (self.keys[rows] == keys).to(self.weight.dtype)
        return weighted_rows(self.weight, rows, is_known).unflatten(0, features.shape[:2])


class SpellingEmbedding(nn.Embedding):
    """The sum of a vector for each of a word's shapes and affixes, which are hashed into a fixed number of rows."""

    def __init__(self, size: int) -> None:
        super().__init__(8192, size)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, words, columns) -> (batch, words, size)."""
        return super().forward(features[..., [SHAPE, LONG_SHAPE, *PREFIXES[:3], *SUFFIXES[:3]]] % 8192).sum(2)
