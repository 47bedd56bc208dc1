"""Padding a batch, several times faster than `tokenizer.pad` and with equal results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base.losses import IGNORED


def has_choices(inputs: dict[str, Any]) -> bool:
    """Return whether an example has a list of ids for each of several choices, and not a single list."""
    ids = inputs["input_ids"]
    return len(ids) > 0 and isinstance(ids[0], list)


def width_of(inputs: dict[str, Any]) -> int:
    """Return the number of positions that an example takes in a batch."""
    if has_choices(inputs):
        return max(map(len, inputs["input_ids"]))
    return len(inputs["input_ids"])


def token_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Yield the indices by rising length, in batches that hold at most `budget` positions with their padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        width = max(lengths[index], 1)
        if batch and (len(batch) + 1) * width > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


@dataclass
class PaddingCollator:
    """Pads every list on the right and adds `attention_mask`. A batch is at least one position wide."""

    pad_token_id: int

    def __call__(self, examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        is_multiple_choice = has_choices(examples[0])
        batch = {}
        for name in examples[0]:
            values = [example[name] for example in examples]
            if not isinstance(values[0], list):
                batch[name] = torch.tensor(values)
            elif is_multiple_choice:
                batch |= self._pad_choices(name, values)
            else:
                batch |= self._pad(name, values)
        return batch

    def _pad(self, name: str, rows: list[list[Any]]) -> dict[str, torch.Tensor]:
        """Return one input as a tensor under its name. With `input_ids` comes their `attention_mask`."""
        if name == "input_ids":
            ones = [[1] * len(row) for row in rows]
            return {"input_ids": _padded(rows, self.pad_token_id), "attention_mask": _padded(ones, filler=0)}
        if name == "subword_ids":
            return {name: _padded_subwords(rows)}
        filler = IGNORED if name == "labels" else 0
        return {name: _padded(rows, filler)}

    def _pad_choices(self, name: str, examples: list[list[Any]]) -> dict[str, torch.Tensor]:
        """Pad all the choices of all the examples to one width."""
        rows = [row for choices in examples for row in choices]
        padded = self._pad(name, rows)
        # (examples * choices, tokens) -> (examples, choices, tokens)
        return {key: tensor.unflatten(0, (len(examples), -1)) for key, tensor in padded.items()}


def _padded(rows: list[list[Any]], filler: int) -> torch.Tensor:
    """Return the rows as a tensor of (rows, width) or (rows, width, characters), with `filler` after each."""
    lengths = np.array([len(row) for row in rows])
    width = max(lengths.max(), 1)
    is_token = np.arange(width) < lengths[:, None]  # (rows, width)
    filled_rows = [row for row in rows if row]
    if not filled_rows:
        return torch.from_numpy(np.full(is_token.shape, filler, np.int64))
    tokens = np.concatenate(filled_rows)  # (tokens,) or (tokens, characters)
    padded = np.full((*is_token.shape, *tokens.shape[1:]), filler, np.int64)
    padded[is_token] = tokens
    return torch.from_numpy(padded)


def _padded_subwords(rows: list[list[list[int]]]) -> torch.Tensor:
    """Return (rows, width, n-grams), without reading the zeros that every known word has."""
    width = max(*map(len, rows), 1)
    n_ngrams = next((len(row[0]) for row in rows if row), 1)
    padded = np.zeros((len(rows), width, n_ngrams), np.int64)
    for index, row in enumerate(rows):
        for position, ids in enumerate(row):
            if ids[0]:
                padded[index, position] = ids
    return torch.from_numpy(padded)
