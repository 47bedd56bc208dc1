"""Batches in an order that depends on the seed and the epoch alone, dealt to processes with none counted twice."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Sampler
from transformers import TrainingArguments

from ..errors import InputError
from .padding import token_batches

Indices = NDArray[np.int64]

# Examples are sorted by length within spans of at most this many batches, and of at most a quarter of an epoch.
# Sorting a small set whole would give the same batches in every epoch.
_MOST_BATCHES_PER_SORT = 50
_FEWEST_SORTS = 4
# A text is overlong at four times the length that 95% stay within, but never below or above these limits.
_USUAL_QUANTILE = 0.95
_OVERLONG_FACTOR = 4
_SHORTEST_OVERLONG = 512
_LONGEST_USUAL = 4096


class _TaskExamples(NamedTuple):
    """These are the examples of one task: those that go in full batches, and ready steps for the overlong ones."""

    usual: Indices
    overlong_steps: list[Indices]


class Batches(Sampler[list[int]]):
    """This sampler gives one process's batches. A step is what all the processes read at once.

    Args:
        count: The number of examples.
        arguments: They give the seed, the batch size and the processes.
        lengths: Of the examples. Overlong ones get smaller batches of their own, which bounds the memory.
        tasks: Of the examples. Each step then draws one task, by the square root of its size.
        sorts: Whether examples of similar length are batched together.
    """

    def __init__(
        self,
        count: int,
        arguments: TrainingArguments,
        lengths: Sequence[int] = (),
        tasks: Sequence[int] = (),
        sorts: bool = True,
    ) -> None:
        self.epoch = 0
        self._lengths = np.array(lengths)
        self._sorts = sorts and len(lengths) > 0
        self._seed = arguments.seed
        self._rank = arguments.process_index
        self._n_processes = arguments.world_size
        self._step_size = arguments.train_batch_size * arguments.world_size

        rows_by_task = [np.flatnonzero(np.equal(tasks, task)) for task in sorted(set(tasks))] or [np.arange(count)]
        sizes = [len(rows) for rows in rows_by_task]
        if min(sizes) < self._n_processes:
            raise InputError(f"There are fewer examples than the {self._n_processes} processes. Start fewer.")
        self._task_weights = np.sqrt(sizes)
        self._tasks = [self._split_off_overlong(rows) for rows in rows_by_task]

    def _split_off_overlong(self, rows: Indices) -> _TaskExamples:
        if not len(self._lengths):
            return _TaskExamples(rows, [])
        lengths = self._lengths[rows]
        usual_length = np.quantile(lengths, _USUAL_QUANTILE)
        limit = int(np.clip(_OVERLONG_FACTOR * usual_length, _SHORTEST_OVERLONG, _LONGEST_USUAL))
        usual = rows[lengths <= limit]
        overlong = rows[lengths > limit]

        steps = []
        for batch in token_batches(self._lengths[overlong].tolist(), limit * self._step_size):
            missing = max(self._n_processes - len(batch), 0)  # Every process needs an example.
            steps.append(np.concatenate([overlong[batch], usual[:missing]]))
            usual = usual[missing:]
        if self._n_processes > 1 and len(usual) < self._n_processes:
            return _TaskExamples(rows, [])
        return _TaskExamples(usual, steps)

    def notice(self) -> str:
        """Return a sentence about the overlong examples, or nothing if there are none."""
        n_steps = sum(len(task.overlong_steps) for task in self._tasks)
        if not n_steps:
            return ""
        return (
            f"The longest texts, of up to {self._lengths.max():,} tokens, "
            f"are trained on in {n_steps:,} smaller batch(es) of their own."
        )

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _step_count(self, n_examples: int) -> int:
        # A rest that is too small for every process to get an example joins the step before.
        return (n_examples - self._n_processes) // self._step_size + 1

    def __len__(self) -> int:
        return sum(self._step_count(len(task.usual)) + len(task.overlong_steps) for task in self._tasks)

    def _sort_spans(self, rows: Indices) -> None:
        """Sort by length, in place, each span of a few steps' rows."""
        n_steps = len(rows) // self._step_size
        span = self._step_size * min(max(n_steps // _FEWEST_SORTS, 1), _MOST_BATCHES_PER_SORT)
        for start in range(0, len(rows), span):
            part = rows[start : start + span]
            part[:] = part[np.argsort(self._lengths[part], kind="stable")]

    def _one_pass(self, task: _TaskExamples, rng: np.random.Generator) -> list[Indices]:
        """Return the steps that read each of the task's examples once."""
        order = rng.permutation(task.usual)
        n_full_steps = self._step_count(len(order))
        if len(order) % self._step_size:
            n_full_steps -= 1
        in_full_steps, rest = np.split(order, [n_full_steps * self._step_size])
        if self._sorts:
            self._sort_spans(in_full_steps)

        steps = list(rng.permutation(in_full_steps.reshape(n_full_steps, self._step_size)))
        if len(rest):
            steps.append(rest)
        for step in task.overlong_steps:
            steps.insert(rng.integers(len(steps) + 1), step)
        return steps

    def __iter__(self) -> Iterator[list[int]]:
        rng = np.random.default_rng([self._seed, self.epoch])
        stacks = [self._one_pass(task, rng)[::-1] for task in self._tasks]  # The next step is on top.
        probabilities = self._task_weights / self._task_weights.sum()
        for index in rng.choice(len(stacks), len(self), p=probabilities):
            if not stacks[index]:
                stacks[index] = self._one_pass(self._tasks[index], rng)
            step = stacks[index].pop()
            yield step[self._rank :: self._n_processes].tolist()
