"""Batches of similar length, in an order that depends on the seed and the epoch alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import Sampler
from transformers import Trainer

_BATCHES_PER_SORT = 50


class SimilarLengthSampler(Sampler[int]):
    def __init__(self, lengths: list[int], batch_size: int, seed: int) -> None:
        self._lengths, self._batch_size, self._seed, self.epoch = np.array(lengths), batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self._seed, self.epoch])
        order = rng.permutation(len(self))
        whole, rest = np.split(order, [len(order) - len(order) % self._batch_size])
        # Sorting a small set whole would give the same batches in every epoch.
        span = self._batch_size * min(max(len(whole) // self._batch_size // 4, 1), _BATCHES_PER_SORT)
        for start in range(0, len(whole), span):
            part = whole[start : start + span]
            part[:] = part[np.argsort(self._lengths[part], kind="stable")]
        return iter([*rng.permutation(whole.reshape(-1, self._batch_size)).ravel().tolist(), *rest.tolist()])


class LengthGroupingTrainer(Trainer):
    """Trainer's own `group_by_length` draws on the global generator, so a resumed epoch would get other batches."""

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if self.args.train_sampling_strategy != "group_by_length":
            return super()._get_train_sampler(train_dataset)
        lengths = [len(example["input_ids"]) for example in train_dataset or self.train_dataset]
        return SimilarLengthSampler(lengths, self.args.train_batch_size, self.args.seed)
