"""The `Trainer` of every stage, and the base of those whose step is a kernel."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset
from transformers import PreTrainedModel, Trainer, TrainingArguments
from transformers.trainer_utils import TrainOutput

from ..data.batches import Batches
from ..data.padding import width_of
from ..runs.denormals import flushing_denormals

logger = logging.getLogger(__name__)

T = TypeVar("T")

_TINY = 1e-30  # It stands for zero in a divisor.


class _Loader(DataLoader):
    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.set_epoch(epoch)  # type: ignore[union-attr]


def _is_tokenized_list(rows: object) -> bool:
    if not isinstance(rows, list):
        return False
    return all(isinstance(row, dict) and isinstance(row.get("input_ids"), list) for row in rows)


class BatchingTrainer(Trainer):
    """This is `Trainer` with its own batches, and with denormal numbers flushed to zero.

    The stock `group_by_length` draws on the global generator, so a resumed epoch would get other batches, and with
    several processes its last batch repeats examples.
    """

    _notice = ""

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        with flushing_denormals():
            return super().train(*args, **kwargs)

    def _batches(self) -> Batches:
        rows: Any = self.train_dataset
        sorts = self.args.train_sampling_strategy == "group_by_length"
        lengths = []
        if sorts or _is_tokenized_list(rows):
            lengths = [width_of(row) for row in rows]
        tasks = []
        if isinstance(rows, list):
            tasks = [row["task"] for row in rows if "task" in row]
        return Batches(len(rows), self.args, lengths, tasks, sorts)

    def get_train_dataloader(self) -> DataLoader:
        if self.args.train_sampling_strategy not in ("random", "group_by_length"):
            return super().get_train_dataloader()
        batches = self._batches()
        if batches.notice() != self._notice:  # This is called several times for one run.
            self._notice = batches.notice()
            logger.info(self._notice)
        return _Loader(
            self.train_dataset,
            batch_sampler=batches,
            collate_fn=self._get_collator_with_removed_columns(self.data_collator),
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory,
            generator=torch.Generator(),
        )


def map_in_threads(function: Callable[..., T], *arguments: Iterable[Any], threads: int) -> list[T]:
    """Return what `map` gives. For one thread none is started, which would cost more than a small step does."""
    if threads == 1:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, *arguments))


def _as_batch(blocks: list[Any]) -> dict[str, Any]:
    return {"blocks": blocks}


def merge_changes(weight: torch.Tensor, before: torch.Tensor, most: float = 1.0) -> None:
    """Give every process the same rows: the mean of their changes where they agree, more where they are unrelated.

    A plain mean would slow the rare words, which only one process has met, and a plain sum overshoots on common ones.
    A row gets at most the share `most` of the sum.
    """
    change = weight - before  # (words, size)
    sum_of_squares = change.square().sum(1, keepdim=True)
    torch.distributed.all_reduce(change)
    torch.distributed.all_reduce(sum_of_squares)
    square_of_sum = change.square().sum(1, keepdim=True)
    share = sum_of_squares / square_of_sum.clamp(min=_TINY)
    weight.copy_(before + change * share.clamp(max=most))


class KernelTrainer(BatchingTrainer):
    """This trainer's step updates the weights by itself, in place of backpropagation.

    `training_step` gets a list of the dataset's items as `inputs["blocks"]`.
    """

    optimizer: Any

    def __init__(
        self, model: PreTrainedModel, args: TrainingArguments, blocks: Dataset, threads: int | None, **kwargs: Any
    ) -> None:
        args.remove_unused_columns = False
        args.dataloader_pin_memory = False
        args.max_grad_norm = 0.0
        super().__init__(model, args, data_collator=_as_batch, train_dataset=blocks, **kwargs)
        self.threads = threads or torch.get_num_threads()

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Return a stand-in that never sees a gradient. The scheduler keeps the learning rate in it."""
        if self.optimizer is None:
            self.optimizer = torch.optim.SGD(self.model.parameters(), lr=self.args.learning_rate)
        return self.optimizer

    def _get_grad_norm(self, *args: Any, **kwargs: Any) -> None:
        return None
