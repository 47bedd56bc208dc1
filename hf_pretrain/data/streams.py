"""A corpus as training examples for a language model or an autoencoder."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset
from transformers import TokenizersBackend

from ..base.losses import IGNORED
from .corpus import LINE_END, Corpus


class TextStream(Dataset):
    """Gives the corpus as `rows` contiguous streams, cut into windows of `length` tokens, ordered by (window, row).

    Read it sequentially, with `rows` equal to the batch size times the number of processes: each row of a batch then
    continues the same row of the last. Every token and every `separator` between texts is a target exactly once.
    """

    def __init__(self, corpus: Corpus, rows: int, length: int, separator: int, backward: bool = False) -> None:
        self._corpus = corpus
        self._n_rows = rows
        self._window_length = length
        self._separator = separator
        self._backward = backward
        self._row_length = math.ceil(len(corpus) / rows)

    def __len__(self) -> int:
        windows_per_row = math.ceil(self._row_length / self._window_length)
        return self._n_rows * windows_per_row

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        start, stop = self._bounds(index)
        ids = self._read_stream(start, stop + 1)
        if self._backward:
            inputs = ids[1:]
            targets = ids[:-1]
        else:
            inputs = ids[:-1]
            targets = ids[1:]
        padding = (0, self._window_length - len(inputs))
        return {
            "input_ids": torch.from_numpy(np.pad(inputs, padding, constant_values=self._separator)),
            "attention_mask": torch.from_numpy(np.pad(np.ones_like(inputs), padding)),
            "targets": torch.from_numpy(np.pad(targets, padding, constant_values=IGNORED)),
        }

    def _bounds(self, index: int) -> tuple[int, int]:
        """Return where a window starts and stops. It is cut short at the end of its row, and of the corpus."""
        window, row = divmod(index, self._n_rows)
        total = len(self._corpus)
        row_start = row * self._row_length
        row_stop = row_start + self._row_length
        start = min(row_start + window * self._window_length, total)
        stop = min(start + self._window_length, row_stop, total)
        if self._backward:
            return total - stop, total - start
        return start, stop

    def _read_stream(self, start: int, stop: int) -> NDArray[np.int64]:
        """Return a stretch of the stream, with the separator for each line end."""
        # The stream is the corpus with one more separator in front, so its position i is the corpus's i - 1.
        ids = self._corpus.read(max(start - 1, 0), stop - 1).astype(np.int64)
        if start == 0:
            ids = np.concatenate([[LINE_END], ids])
        ids[ids == LINE_END] = self._separator
        return ids


class TextSegments(Dataset):
    """Gives each text of the corpus, cut into equal segments of at most `length` tokens."""

    def __init__(self, corpus: Corpus, length: int) -> None:
        self._corpus = corpus
        starts = []
        sizes = []
        span_start = 0
        for span in corpus.spans():
            starts_in_span, sizes_in_span = _cut_into_segments(span, length)
            starts.append(span_start + starts_in_span)
            sizes.append(sizes_in_span)
            span_start += len(span)
        self._starts = np.concatenate(starts)
        self._sizes = np.concatenate(sizes)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, list[Any]]:
        return {"input_ids": self._read_segment(self._corpus, index).tolist()}

    def _read_segment(self, corpus: Corpus, index: int) -> NDArray[np.int32]:
        start = self._starts[index]
        return corpus.read(start, start + self._sizes[index])


class SpeltSegments(TextSegments):
    """Gives the same segments, with each word's `char_ids` too."""

    def __init__(self, corpus: Corpus, length: int, tokenizer: TokenizersBackend) -> None:
        super().__init__(corpus, length)
        self._spelt = corpus.spelt or corpus
        self._spell = tokenizer.spell

    def __getitem__(self, index: int) -> dict[str, list[Any]]:
        inputs = super().__getitem__(index)
        words = [self._spelt.words[word_id] for word_id in self._read_segment(self._spelt, index)]
        inputs["char_ids"] = self._spell(words)
        return inputs


def _cut_into_segments(span: NDArray[np.int32], length: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the start in `span`, and the size, of each segment of its lines."""
    # Each of these is (lines,).
    line_ends = np.flatnonzero(span == LINE_END)
    line_sizes = np.diff(line_ends, prepend=-1) - 1
    line_starts = line_ends - line_sizes
    n_segments = np.ceil(line_sizes / length).astype(np.int64)
    first_segments = np.cumsum(n_segments) - n_segments

    # Each of these is (segments,).
    line = np.repeat(np.arange(len(line_ends)), n_segments)
    number_in_line = np.arange(len(line)) - first_segments[line]
    start_in_line = line_sizes[line] * number_in_line // n_segments[line]
    stop_in_line = line_sizes[line] * (number_in_line + 1) // n_segments[line]
    sizes = (stop_in_line - start_in_line).astype(np.int32)
    return line_starts[line] + start_in_line, sizes
