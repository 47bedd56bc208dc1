"""Cross-View Training on the stock `Trainer`."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..data.padding import PaddingCollator
from ..errors import InputError
from .averaging import WeightAveragingCallback
from .loss_terms import LossTermsCallback
from .unlabelled_batches import UnlabelledBatches

# For these, a model gives logits from which Trainer can make the task's loss itself.
_TASKS_WITH_LOGITS = ("classification", "tagging")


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
        self.unlabeled_dataset = unlabeled_dataset
        self.batch_size = batch_size
        self.max_length = max_length
        self.delay = delay
        self._included: list[TrainerCallback] = [LossTermsCallback()]
        if average_decay:
            self._included.append(WeightAveragingCallback(average_decay))
        self._hook: RemovableHandle | None = None
        self._next_batch_number = 0  # It is negative during the delay.

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        model = kwargs["model"]
        if not hasattr(model, "cross_view_loss"):
            raise InputError(f"{type(model).__name__} has no auxiliary heads. Use a CrossViewFor... model.")
        if args.n_gpu > 1:
            raise InputError("For several GPUs, start one process for each with `torchrun` or `accelerate launch`.")
        batch_size = self.batch_size or args.train_batch_size
        tokenizer = kwargs["processing_class"]
        self._batches = UnlabelledBatches(self.unlabeled_dataset, tokenizer, batch_size, self.max_length, args)
        self._remove_hook()
        self._hook = model.register_forward_pre_hook(self._add_unlabelled_batch, with_kwargs=True)
        for callback in self._included:
            callback.on_train_begin(args, state, control, **kwargs)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        delay_steps = int(self.delay * state.max_steps)
        self._next_batch_number = (state.global_step - delay_steps) * args.gradient_accumulation_steps
        for callback in self._included:
            callback.on_step_begin(args, state, control, **kwargs)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        for callback in self._included:
            callback.on_step_end(*args, **kwargs)

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        for callback in self._included:
            callback.on_epoch_end(*args, **kwargs)

    def on_log(self, *args: Any, **kwargs: Any) -> None:
        for callback in self._included:
            callback.on_log(*args, **kwargs)

    def on_save(self, *args: Any, **kwargs: Any) -> None:
        for callback in self._included:
            callback.on_save(*args, **kwargs)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._remove_hook()
        for callback in self._included:
            callback.on_train_end(*args, **kwargs)

    def _remove_hook(self) -> None:
        if self._hook is not None:
            self._hook.remove()

    def _add_unlabelled_batch(
        self, model: PreTrainedModel, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]] | None:
        """Add `raw_batch` to the arguments of a forward pass in training, once the delay is over."""
        if not model.training:
            return None
        batch_number = self._next_batch_number
        self._next_batch_number += 1
        if "labels" not in kwargs and model.kind not in _TASKS_WITH_LOGITS:
            raise InputError(
                "This model computes its own loss. Leave out label_smoothing_factor and compute_loss_func."
            )
        if batch_number < 0:
            return None
        collate = PaddingCollator(model.config.pad_token_id or 0)
        batch = collate(self._batches[batch_number])
        raw_batch = {name: tensor.to(model.device) for name, tensor in batch.items()}
        return args, kwargs | {"raw_batch": raw_batch}
