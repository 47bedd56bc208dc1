"""A linear classifier on the TF-IDF vector of a text's words and pairs of adjacent words."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .exporting import nearest_rows, weighted_rows

# A word's key is its id. A pair's is its second word's id, with its first word's id plus an offset in the high bits.
PAIR_SHIFT = 32
FIRST_WORD_OFFSET = 2
# The high bits have this in the pair of a text's start and its first word. The start counts as a word with id -1.
TEXT_START = FIRST_WORD_OFFSET - 1


def ngram_keys(input_ids: Tensor, mask: Tensor, unknown: int | None) -> Tensor:
    """(batch, words) -> (batch, 2 * words): each distinct key once, and -1 elsewhere."""
    ids = input_ids.masked_fill(~mask, -1)
    previous = F.pad(ids, (1, 0), value=-1)[:, :-1]
    is_known = mask if unknown is None else mask & (ids != unknown)
    pairs = (previous + FIRST_WORD_OFFSET) * 2**PAIR_SHIFT + ids
    keys = torch.cat([ids, pairs], 1).masked_fill(~is_known.repeat(1, 2), -1).sort(1).values
    return keys.masked_fill(keys == F.pad(keys, (1, 0), value=-1)[:, :-1], -1)


class NgramScores(nn.Module):
    """`keys` are sorted. Each has its inverse document frequency, and a `weight` for every label."""

    keys: Tensor
    idf: Tensor

    def __init__(self, count: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(count, dtype=torch.long))
        self.register_buffer("idf", torch.zeros(count))
        self.weight = nn.Parameter(torch.zeros(count, labels))

    def forward(self, keys: Tensor) -> Tensor:
        """From `ngram_keys` to (batch, labels)."""
        if keys.shape[1] == 0:
            return self.weight.new_zeros(len(keys), self.weight.shape[1])
        rows = nearest_rows(self.keys, keys)
        values = F.normalize((self.idf[rows] * (self.keys[rows] == keys)).float(), dim=1)
        return weighted_rows(self.weight, rows, values.to(self.weight.dtype))
