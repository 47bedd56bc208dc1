"""Batches in an order that depends on the seed and the epoch alone, dealt to processes with none counted twice."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Sampler
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import TrainOutput

from ..data.padding import width_of
from ..errors import InputError
from .denormals import flushing_denormals

_BATCHES_PER_SORT = 50
Indices = NDArray[np.int64]


class Batches(Sampler[list[int]]):
    """This process's batches.

    Args:
        lengths: Of the examples, to batch similar ones together.
        tasks: Of the examples. Each step then draws one task, by the square root of its size.
    """

    def __init__(
        self, count: int, arguments: TrainingArguments, lengths: Sequence[int] = (), tasks: Sequence[int] = ()
    ) -> None:
        self._lengths, self._seed, self.epoch = np.array(lengths), arguments.seed, 0
        self._size, self._rank, self._ranks = arguments.train_batch_size, arguments.process_index, arguments.world_size
        self._groups = [np.flatnonzero(np.equal(tasks, task)) for task in sorted(set(tasks))] or [np.arange(count)]
        if min(map(len, self._groups)) < self._ranks:
            raise InputError(f"There are fewer examples than the {self._ranks} processes. Start fewer.")

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _step_count(self, examples: int) -> int:
        # Too few for every process to get one join the step before.
        return (examples - self._ranks) // (self._size * self._ranks) + 1

    def __len__(self) -> int:
        return sum(self._step_count(len(group)) for group in self._groups)

    def _steps(self, group: Indices, rng: np.random.Generator) -> list[Indices]:
        """One pass, as what all the processes read in each step."""
        size, order = self._size * self._ranks, rng.permutation(group)
        whole = self._step_count(len(order)) - (len(order) % size > 0)
        # Sorting a small set whole would give the same batches in every epoch.
        span = size * min(max(whole // 4, 1), _BATCHES_PER_SORT)
        for start in range(0, whole * size, span) if len(self._lengths) else ():
            part = order[start : min(start + span, whole * size)]
            part[:] = part[np.argsort(self._lengths[part], kind="stable")]
        steps, rest = rng.permutation(order[: whole * size].reshape(whole, size)), order[whole * size :]
        return [*steps, rest] if len(rest) else list(steps)

    def __iter__(self) -> Iterator[list[int]]:
        rng = np.random.default_rng([self._seed, self.epoch])
        queues = [self._steps(group, rng)[::-1] for group in self._groups]
        weights = np.sqrt([len(group) for group in self._groups])
        for task in rng.choice(len(queues), len(self), p=weights / weights.sum()):
            queues[task] = queues[task] or self._steps(self._groups[task], rng)
            yield queues[task].pop()[self._rank :: self._ranks].tolist()


class _Loader(DataLoader):
    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.set_epoch(epoch)  # type: ignore[union-attr]


class BatchingTrainer(Trainer):
    """`Trainer` with its own batches, and with denormal numbers flushed to zero.

    The stock `group_by_length` draws on the global generator, so a resumed epoch would get other batches, and with
    several processes its last batch repeats examples.
    """

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        with flushing_denormals():
            return super().train(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader:
        rows: Any = self.train_dataset
        strategy = self.args.train_sampling_strategy
        if strategy not in ("random", "group_by_length"):
            return super().get_train_dataloader()
        lengths = [width_of(row) for row in rows] if strategy == "group_by_length" else []
        tasks = [row["task"] for row in rows if "task" in row] if isinstance(rows, list) else []
        return _Loader(
            rows,
            batch_sampler=Batches(len(rows), self.args, lengths, tasks),
            collate_fn=self._get_collator_with_removed_columns(self.data_collator),
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory,
            generator=torch.Generator(),
        )
