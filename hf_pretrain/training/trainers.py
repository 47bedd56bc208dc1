"""Batches in an order that depends on the seed and the epoch alone, dealt to processes with none counted twice."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Sampler
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import TrainOutput

from ..data.padding import token_batches, width_of
from ..errors import InputError
from ..runs.denormals import flushing_denormals

logger = logging.getLogger(__name__)

_BATCHES_PER_SORT = 50
# A text is overlong at four times the length that 95% stay within, but never below or above these.
_OVERLONG = 512, 4096
Indices = NDArray[np.int64]


class Batches(Sampler[list[int]]):
    """This process's batches.

    Args:
        lengths: Of the examples. Overlong ones get smaller batches of their own, which bounds the memory.
        sorts: Batch examples of similar length together.
        tasks: Of the examples. Each step then draws one task, by the square root of its size.
    """

    def __init__(
        self,
        count: int,
        arguments: TrainingArguments,
        lengths: Sequence[int] = (),
        tasks: Sequence[int] = (),
        sorts: bool = True,
    ) -> None:
        self._lengths, self._seed, self.epoch = np.array(lengths), arguments.seed, 0
        self._size, self._rank, self._ranks = arguments.train_batch_size, arguments.process_index, arguments.world_size
        self._groups = [np.flatnonzero(np.equal(tasks, task)) for task in sorted(set(tasks))] or [np.arange(count)]
        if min(map(len, self._groups)) < self._ranks:
            raise InputError(f"There are fewer examples than the {self._ranks} processes. Start fewer.")
        self._sorts, self._weights = sorts and len(lengths) > 0, np.sqrt([len(group) for group in self._groups])
        self._groups, self._overlong = map(list, zip(*map(self._set_apart, self._groups), strict=True))

    def _set_apart(self, group: Indices) -> tuple[Indices, list[Indices]]:
        """The examples that go in full batches, and steps for the others, under a budget of tokens."""
        if not len(self._lengths):
            return group, []
        limit = int(np.clip(4 * np.quantile(self._lengths[group], 0.95), *_OVERLONG))
        usual, overlong = group[self._lengths[group] <= limit], group[self._lengths[group] > limit]
        steps, budget = [], limit * self._size * self._ranks
        for batch in token_batches(self._lengths[overlong].tolist(), budget):
            missing = max(self._ranks - len(batch), 0)  # Every process needs an example.
            steps.append(np.concatenate([overlong[batch], usual[:missing]]))
            usual = usual[missing:]
        return (usual, steps) if self._ranks == 1 or len(usual) >= self._ranks else (group, [])

    def notice(self) -> str:
        """If any examples are set apart."""
        steps = [step for group in self._overlong for step in group]
        longest = f"The longest texts, of up to {self._lengths.max(initial=0):,} tokens,"
        return f"{longest} are trained on in {len(steps):,} smaller batch(es) of their own." if steps else ""

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _step_count(self, examples: int) -> int:
        # Too few for every process to get one join the step before.
        return (examples - self._ranks) // (self._size * self._ranks) + 1

    def __len__(self) -> int:
        return sum(self._step_count(len(group)) for group in self._groups) + sum(map(len, self._overlong))

    def _steps(self, task: int, rng: np.random.Generator) -> list[Indices]:
        """One pass, as what all the processes read in each step."""
        size, order = self._size * self._ranks, rng.permutation(self._groups[task])
        whole = self._step_count(len(order)) - (len(order) % size > 0)
        # Sorting a small set whole would give the same batches in every epoch.
        span = size * min(max(whole // 4, 1), _BATCHES_PER_SORT)
        for start in range(0, whole * size, span) if self._sorts else ():
            part = order[start : min(start + span, whole * size)]
            part[:] = part[np.argsort(self._lengths[part], kind="stable")]
        steps, rest = rng.permutation(order[: whole * size].reshape(whole, size)), order[whole * size :]
        batches = [*steps, rest] if len(rest) else list(steps)
        for step in self._overlong[task]:
            batches.insert(rng.integers(len(batches) + 1), step)
        return batches

    def __iter__(self) -> Iterator[list[int]]:
        rng = np.random.default_rng([self._seed, self.epoch])
        queues = [self._steps(task, rng)[::-1] for task in range(len(self._groups))]
        for task in rng.choice(len(queues), len(self), p=self._weights / self._weights.sum()):
            queues[task] = queues[task] or self._steps(task, rng)
            yield queues[task].pop()[self._rank :: self._ranks].tolist()


class _Loader(DataLoader):
    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.set_epoch(epoch)  # type: ignore[union-attr]


class BatchingTrainer(Trainer):
    """`Trainer` with its own batches, and with denormal numbers flushed to zero.

    The stock `group_by_length` draws on the global generator, so a resumed epoch would get other batches, and with
    several processes its last batch repeats examples.
    """

    _notice = ""

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        with flushing_denormals():
            return super().train(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader:
        rows: Any = self.train_dataset
        strategy = self.args.train_sampling_strategy
        if strategy not in ("random", "group_by_length"):
            return super().get_train_dataloader()
        sorts = strategy == "group_by_length"
        is_tokenized = isinstance(rows, list) and all(
            isinstance(row, dict) and isinstance(row.get("input_ids"), list) for row in rows
        )
        lengths = [width_of(row) for row in rows] if sorts or is_tokenized else []
        tasks = [row["task"] for row in rows if "task" in row] if isinstance(rows, list) else []
        batches = Batches(len(rows), self.args, lengths, tasks, sorts)
        if batches.notice() != self._notice:
            self._notice = batches.notice()
            logger.info(self._notice)
        return _Loader(
            rows,
            batch_sampler=batches,
            collate_fn=self._get_collator_with_removed_columns(self.data_collator),
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory,
            generator=torch.Generator(),
        )
