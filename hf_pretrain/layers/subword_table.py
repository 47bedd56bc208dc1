"""The vectors of character n-grams, whose mean is the vector of a word outside the vocabulary."""

import torch
from torch import Tensor, nn

from .exporting import weighted_rows


class SubwordTable(nn.Module):
    """`weight` has a row for each bucket. It is a buffer, since it may take gigabytes, and no task trains it."""

    weight: Tensor

    def __init__(self, n_buckets: int, size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(n_buckets, size))

    @property
    def tensors_starting_at_zero(self) -> list[Tensor]:
        return [self.weight]

    def forward(self, vectors: Tensor, subword_ids: Tensor) -> Tensor:
        """Return `vectors` (batch, words, size) with a new one wherever `subword_ids` (batch, words, width) has any."""
        places = subword_ids[..., 0].flatten().nonzero()[:, 0]
        ids = subword_ids.flatten(0, 1)[places].long()  # (unknown words, width)
        is_ngram = (ids > 0).to(self.weight.dtype)
        means = weighted_rows(self.weight, (ids - 1).clamp(min=0), is_ngram / is_ngram.sum(1, keepdim=True))
        return vectors.flatten(0, 1).index_put((places,), means.to(vectors.dtype)).view_as(vectors)
