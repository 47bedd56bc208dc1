"""What the cross-view loss is told of a training run, whether `Trainer` runs it or a loop of the user's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...errors import InputError
from ..unlabelled_batches import can_be_indexed


@dataclass(frozen=True)
class Course:
    """This is one process's part in a training run.

    Attributes:
        model: It may be inside a peft wrapper.
        loader: That of the labelled batches.
        batches: The number of those that get an unlabelled batch.
        batch_size: That of the unlabelled batches.
        max_length: The most words of an unlabelled text that are read.
        precision: The type in which the model runs under autocast, if any.
    """

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase | None
    loader: DataLoader
    batches: int
    batch_size: int
    max_length: int
    seed: int
    process_index: int
    world_size: int
    precision: torch.dtype | None = None

    def labelled_count(self) -> int:
        """Return the number of labelled rows. For a stream, that is about as many as the run reads of it."""
        rows = self.loader.dataset
        if can_be_indexed(rows):
            return len(rows)  # type: ignore[arg-type]
        return self.batches * self.batch_size * self.world_size

    def labelled_sample(self, count: int) -> list[Any]:
        """Return some of the loader's rows, the same in every process. Of a stream, they are the first."""
        rows: Any = self.loader.dataset
        if not can_be_indexed(rows):
            return list(islice(rows, count))
        order = np.random.default_rng(self.seed).permutation(len(rows))
        return [rows[int(index)] for index in order[:count]]

    def collated(self, rows: list[Any]) -> dict[str, Tensor]:
        """Return labelled rows as the batch that the model would train on."""
        batch = dict(self.loader.collate_fn(rows))
        if "labels" not in batch or "input_ids" not in batch:
            raise InputError(f"Cross-View Training needs batches with `input_ids` and `labels`, not {list(batch)}.")
        return batch


class Term(Protocol):
    """This is L_CVT for one kind of model. Its batches are numbered from 0, at the end of any delay."""

    def begin(self, saved: dict[str, Tensor] | None) -> None:
        """Get ready for the first batch, or go on from what `state` once gave."""

    def state(self) -> dict[str, Tensor]:
        """Return what a resumed run could not find again."""

    def weight(self, number: int) -> float:
        """Return the factor on a batch's loss."""

    def loss(self, number: int) -> Tensor:
        """Return a batch's loss."""


@contextmanager
def evaluating(modules: list[nn.Module]) -> Iterator[None]:
    """Put these modules in evaluation mode for a while. Unlike `train`, this gives each its own mode back."""
    modes = [module.training for module in modules]
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode


@contextmanager
def without_dropout_or_gradient(model: nn.Module) -> Iterator[None]:
    with torch.no_grad(), evaluating(list(model.modules())):
        yield
    # Autocast would otherwise reuse the weights that it has just cast without a gradient.
    torch.clear_autocast_cache()


@contextmanager
def keeping_random_state(model: PreTrainedModel) -> Iterator[None]:
    """Give the labelled batches the dropout that they would have had, so that a run is comparable with its control."""
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        yield
