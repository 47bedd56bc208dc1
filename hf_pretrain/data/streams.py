"""A corpus as training examples for a language model or an autoencoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from transformers import TokenizersBackend

from ..base.losses import IGNORED
from .corpus import LINE_END, Corpus


class TextStream(Dataset):
    """The corpus as `rows` contiguous streams, cut into windows of `length` tokens and ordered by (window, row).

    Read it sequentially, with `rows` equal to the batch size times the number of processes: each row of a batch then
    continues the same row of the last. Every token and every `separator` between texts is a target exactly once.
    """

    def __init__(self, corpus: Corpus, rows: int, length: int, separator: int, backward: bool = False) -> None:
        self._corpus, self._rows, self._length = corpus, rows, length
        self._separator, self._backward = separator, backward
        self._row_length = -(-len(corpus) // rows)

    def __len__(self) -> int:
        return self._rows * -(-self._row_length // self._length)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        window, row = divmod(index, self._rows)
        total = len(self._corpus)
        start = min(row * self._row_length + window * self._length, total)
        stop = min(start + self._length, (row + 1) * self._row_length, total)
        if self._backward:
            start, stop = total - stop, total - start
        # The stream is the corpus with one more separator in front, so its position i is the corpus's i - 1.
        ids = self._corpus.read(max(start - 1, 0), stop).astype(np.int64)
        ids = np.concatenate([[LINE_END], ids]) if start == 0 else ids
        ids[ids == LINE_END] = self._separator
        inputs, targets = (ids[1:], ids[:-1]) if self._backward else (ids[:-1], ids[1:])
        padding = (0, self._length - len(inputs))
        return {
            "input_ids": torch.from_numpy(np.pad(inputs, padding, constant_values=self._separator)),
            "attention_mask": torch.from_numpy(np.pad(np.ones_like(inputs), padding)),
            "targets": torch.from_numpy(np.pad(targets, padding, constant_values=IGNORED)),
        }


class TextSegments(Dataset):
    """Each text of the corpus, cut into equal pieces of at most `length` tokens."""

    def __init__(self, corpus: Corpus, length: int) -> None:
        self._corpus = corpus
        starts, sizes, offset = [], [], 0
        for span in corpus.spans():
            ends = np.flatnonzero(span == LINE_END)
            line_sizes = np.diff(ends, prepend=-1) - 1
            pieces = -(-line_sizes // length)
            line = np.repeat(np.arange(len(ends)), pieces)
            piece = np.arange(len(line)) - (np.cumsum(pieces) - pieces)[line]
            first, last = (line_sizes[line] * edge // pieces[line] for edge in (piece, piece + 1))
            starts.append(offset + ends[line] - line_sizes[line] + first)
            sizes.append((last - first).astype(np.int32))
            offset += len(span)
        self._starts, self._sizes = np.concatenate(starts), np.concatenate(sizes)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, list[Any]]:
        start = self._starts[index]
        return {"input_ids": self._corpus.read(start, start + self._sizes[index]).tolist()}


class SpeltSegments(TextSegments):
    """The same pieces with each word's `char_ids` too."""

    def __init__(self, corpus: Corpus, length: int, tokenizer: TokenizersBackend) -> None:
        super().__init__(corpus, length)
        self._spelt, self._spell = corpus.spelt or corpus, tokenizer.spell

    def __getitem__(self, index: int) -> dict[str, list[Any]]:
        ids = self._spelt.read(self._starts[index], self._starts[index] + self._sizes[index])
        return super().__getitem__(index) | {"char_ids": self._spell([self._spelt.words[word] for word in ids])}
