"""Padding a batch, several times faster than `tokenizer.pad` and with equal results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..models.heads import IGNORED


@dataclass
class PaddingCollator:
    """Pads every list on the right and adds `attention_mask`. A batch is at least one position wide."""

    pad_token_id: int

    def __call__(self, examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        lengths = np.array([len(example["input_ids"]) for example in examples])
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        batch = {"attention_mask": torch.from_numpy(mask.astype(np.int64))}
        for name, first in examples[0].items():
            values = [example[name] for example in examples]
            if not isinstance(first, list):
                batch[name] = torch.tensor(values)
                continue
            flat = np.concatenate([value for value in values if value] or [[]])  # (tokens,) or (tokens, characters)
            filler = {"input_ids": self.pad_token_id, "labels": IGNORED}.get(name, 0)
            padded = np.full((*mask.shape, *flat.shape[1:]), filler, np.int64)
            padded[mask] = flat
            batch[name] = torch.from_numpy(padded)
        return batch
