"""The base of the `Trainer`s whose step updates the weights by itself, in place of backpropagation."""

from typing import Any

import torch
from torch.utils.data import Dataset
from transformers import PreTrainedModel, TrainingArguments

from .trainers import BatchingTrainer


def _as_batch(blocks: list[Any]) -> dict[str, Any]:
    return {"blocks": blocks}


def merge_changes(weight: torch.Tensor, before: torch.Tensor, most: float = 1.0) -> None:
    """Give every process the same rows: the mean of their changes where they agree, more where they are unrelated.

    A plain mean would slow the rare words, which only one process has met, and a plain sum overshoots on common ones.
    A row gets at most the share `most` of the sum.
    """
    change = weight - before
    separate = change.square().sum(1, keepdim=True)
    for total in (change, separate):
        torch.distributed.all_reduce(total)
    share = separate / change.square().sum(1, keepdim=True).clamp(min=1e-30)
    weight.copy_(before + change * share.clamp(max=most))


class KernelTrainer(BatchingTrainer):
    """`training_step` gets a list of the dataset's items as `inputs["blocks"]`."""

    def __init__(
        self, model: PreTrainedModel, args: TrainingArguments, blocks: Dataset, threads: int | None, **kwargs: Any
    ) -> None:
        args.remove_unused_columns, args.dataloader_pin_memory, args.max_grad_norm = False, False, 0.0
        super().__init__(model, args, data_collator=_as_batch, train_dataset=blocks, **kwargs)
        self.threads = threads or torch.get_num_threads()

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """A stand-in that never sees a gradient; the scheduler keeps the learning rate in it."""
        self.optimizer: torch.optim.Optimizer = self.optimizer or torch.optim.SGD(
            self.model.parameters(), lr=self.args.learning_rate
        )
        return self.optimizer

    def _get_grad_norm(self, *args: Any, **kwargs: Any) -> None:
        return None
