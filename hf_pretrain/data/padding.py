"""Padding a batch, several times faster than `tokenizer.pad` and with equal results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base.losses import IGNORED


def _has_choices(inputs: dict[str, Any]) -> bool:
    return bool(inputs["input_ids"]) and isinstance(inputs["input_ids"][0], list)


def width_of(inputs: dict[str, Any]) -> int:
    """The positions that an example takes in a batch."""
    return max(map(len, inputs["input_ids"])) if _has_choices(inputs) else len(inputs["input_ids"])


def token_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """The indices by rising length, in batches that hold at most `budget` positions with their padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * max(lengths[index], 1) > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _padded(rows: list[list[Any]], filler: int) -> torch.Tensor:
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    flat = np.concatenate([row for row in rows if row] or [[]])  # (tokens,) or (tokens, characters)
    padded = np.full((*mask.shape, *flat.shape[1:]), filler, np.int64)
    padded[mask] = flat
    return torch.from_numpy(padded)


@dataclass
class PaddingCollator:
    """Pads every list on the right and adds `attention_mask`. A batch is at least one position wide."""

    pad_token_id: int

    def __call__(self, examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        has_choices, batch = _has_choices(examples[0]), {}
        for name, first in examples[0].items():
            values = [example[name] for example in examples]
            if not isinstance(first, list):
                batch[name] = torch.tensor(values)
                continue
            rows = [row for choices in values for row in choices] if has_choices else values
            padded = {name: _padded(rows, {"input_ids": self.pad_token_id, "labels": IGNORED}.get(name, 0))}
            if name == "input_ids":
                padded["attention_mask"] = _padded([[1] * len(row) for row in rows], 0)
            batch |= {key: one.unflatten(0, (len(values), -1)) if has_choices else one for key, one in padded.items()}
        return batch
