"""Cross-View Training on the stock `Trainer`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partialmethod
from itertools import count, islice
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerBase,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from ..data.padding import PaddingCollator
from ..errors import InputError
from .averaging import WeightAveragingCallback
from .loss_terms import LossTermsCallback

_BATCHES_PER_SORT = 20


class UnlabelledBatches:
    """An endless series of one process's batches, any of which can be found again from its number."""

    def __init__(
        self,
        rows: Any,
        tokenizer: PreTrainedTokenizerBase | None,
        size: int,
        max_length: int,
        arguments: TrainingArguments,
    ) -> None:
        self._rows, self._tokenizer, self._size, self._max_length = rows, tokenizer, size, max_length
        self._seed, self._rank, self._ranks = arguments.seed, arguments.process_index, arguments.world_size
        self._is_indexed = hasattr(rows, "__len__") and hasattr(rows, "__getitem__")
        self._is_indexed &= not isinstance(rows, IterableDataset)
        self._keys = islice(self._passes(), self._rank, None, self._ranks)
        self._pool_number = -1
        self._pool: list[list[dict[str, Any]]] = []

    def _passes(self) -> Iterator[Any]:
        """Shuffled indices, or the rows of a stream in their order, over and over."""
        for epoch in count():
            if hasattr(self._rows, "set_epoch"):
                self._rows.set_epoch(epoch)
            rng, is_empty = np.random.default_rng([self._seed, epoch]), True
            for key in map(int, rng.permutation(len(self._rows))) if self._is_indexed else self._rows:
                is_empty = False
                yield key
            if is_empty:
                raise InputError("The unlabelled data is empty. Give a list or a dataset that holds some text.")

    def _inputs(self, row: Any, rng: np.random.Generator) -> dict[str, Any]:
        if isinstance(row, Mapping) and "input_ids" not in row:
            if "tokens" not in row and "text" not in row:
                raise InputError(f"An unlabelled row needs `text`, `tokens` or `input_ids`, and has {list(row)}.")
            row = row["tokens"] if "tokens" in row else row["text"]
        if not isinstance(row, Mapping):
            if self._tokenizer is None:
                raise InputError("To read raw text, the Trainer needs processing_class=tokenizer.")
            row = self._tokenizer([row], is_split_into_words=not isinstance(row, str))
            row = {name: values[0] for name, values in row.items()}
        # Labels are never read. A long text gives another window each time.
        start = rng.integers(max(len(row["input_ids"]) - self._max_length, 0) + 1)
        return {name: list(row[name][start : start + self._max_length]) for name in ("input_ids", "char_ids")}

    def __getitem__(self, number: int) -> list[dict[str, Any]]:
        """Numbers must not go down."""
        pool_number, place = divmod(number, _BATCHES_PER_SORT)
        if pool_number != self._pool_number:
            size, rng = self._size * _BATCHES_PER_SORT, np.random.default_rng([self._seed, pool_number, 1])
            skipped = (pool_number - self._pool_number - 1) * size
            keys = islice(self._keys, skipped, skipped + size)
            rows = [self._inputs(self._rows[key] if self._is_indexed else key, rng) for key in keys]
            rows.sort(key=lambda row: len(row["input_ids"]))
            self._pool = [rows[start : start + self._size] for start in rng.permutation(range(0, size, self._size))]
            self._pool_number = pool_number
        return self._pool[place]


class CrossViewCallback(TrainerCallback):
    """Adds an unlabelled batch to every labelled one, so that the loss is L_sup + L_CVT, and logs both terms.

    Args:
        unlabeled_dataset: Texts, lists of words, or rows with `text`, `tokens` or the tokenizer's outputs. Data that
            can be indexed is shuffled. A stream, such as `datasets`' `IterableDataset`, is read in order and may be
            larger than memory. Either is shared out among the processes, and resumes where it stopped.
        batch_size: The size of each unlabelled batch, by default that of the labelled batches.
        max_length: A longer text gives a random window of this many words.
        average_decay: For `WeightAveragingCallback`, which this includes; 0 leaves it out.
        delay: The fraction of the steps, at the start, that learn from the labels alone. A short run has no time
            to unlearn what an untrained teacher taught.

    Examples:
        ```python
        callback = hf_pretrain.CrossViewCallback(["Some raw text.", "Some more."])
        trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[callback])
        ```
    """

    def __init__(
        self,
        unlabeled_dataset: Iterable[Any] | Any,
        batch_size: int | None = None,
        max_length: int = 100,
        average_decay: float = 0.998,
        delay: float = 0.0,
    ) -> None:
        if isinstance(unlabeled_dataset, str | Iterator):
            raise InputError("The unlabelled data is read many times, so give a list or a dataset of texts.")
        if max_length < 1 or (batch_size is not None and batch_size < 1):
            raise InputError(f"batch_size and max_length must be positive, not {batch_size} and {max_length}.")
        if not 0 <= delay < 1:
            raise InputError(f"The delay of the cross-view loss is {delay}; it must be at least 0 and below 1.")
        self.unlabeled_dataset, self.batch_size, self.max_length = unlabeled_dataset, batch_size, max_length
        self.delay = delay
        self._parts = [LossTermsCallback(), *([WeightAveragingCallback(average_decay)] if average_decay else [])]
        self._hook: Any = None
        self._number = 0

    def _pass_on(self, event: str, *args: Any, **kwargs: Any) -> None:
        for part in self._parts:
            getattr(part, event)(*args, **kwargs)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        model = kwargs["model"]
        if not hasattr(model, "cross_view_loss"):
            raise InputError(f"{type(model).__name__} has no auxiliary heads. Use a CrossViewFor... model.")
        if args.n_gpu > 1:
            raise InputError("For several GPUs, start one process for each with `torchrun` or `accelerate launch`.")
        size = self.batch_size or args.train_batch_size
        self._batches = UnlabelledBatches(
            self.unlabeled_dataset, kwargs["processing_class"], size, self.max_length, args
        )
        if self._hook is not None:
            self._hook.remove()
        self._hook = model.register_forward_pre_hook(self._add_batch, with_kwargs=True)
        self._pass_on("on_train_begin", args, state, control, **kwargs)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._number = (state.global_step - int(self.delay * state.max_steps)) * args.gradient_accumulation_steps
        self._pass_on("on_step_begin", args, state, control, **kwargs)

    def _add_batch(
        self, model: PreTrainedModel, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]] | None:
        number, self._number = self._number, self._number + model.training
        if model.training and "labels" not in kwargs and model.kind not in ("classification", "tagging"):
            raise InputError(
                "This model computes its own loss. Leave out label_smoothing_factor and compute_loss_func."
            )
        if not model.training or number < 0:
            return None
        batch: dict[str, Tensor] = PaddingCollator(model.config.pad_token_id or 0)(self._batches[number])
        return args, kwargs | {"raw_batch": {name: value.to(model.device) for name, value in batch.items()}}

    on_step_end = partialmethod(_pass_on, "on_step_end")
    on_epoch_end = partialmethod(_pass_on, "on_epoch_end")
    on_log = partialmethod(_pass_on, "on_log")
    on_save = partialmethod(_pass_on, "on_save")

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._hook.remove()
        self._pass_on("on_train_end", *args, **kwargs)
