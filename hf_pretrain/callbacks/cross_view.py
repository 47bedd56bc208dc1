"""Cross-View Training on the stock `Trainer`, or in a loop of the user's own."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerBase,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from ..errors import InputError
from .averaging import WeightAveragingCallback
from .layer_groups import without_peft
from .logs import add_to_log
from .loss_terms import LossTermsCallback, loss_scale
from .views.course import Course, Term
from .views.joint_loss import JointLoss
from .views.lessons import Lessons
from .views.own_term import TASKS_WITH_LOGITS, GuardedOwnTerm, OwnTerm
from .views.passages import Passage
from .views.stock_term import StockTerm, TagTerm, TextTerm
from .views.teaching import Teaching

_PAPERS_DECAY = 0.998
TERMS_BY_HEAD = {"ForSequenceClassification": TextTerm, "ForTokenClassification": TagTerm}
_STATE_KEY = "cross_view_teacher"  # In `TrainerState.stateful_callbacks`.


def _has_auxiliary_heads(model: PreTrainedModel) -> bool:
    return hasattr(without_peft(model), "cross_view_loss")


def _stock_term_class(model: PreTrainedModel) -> type[StockTerm]:
    """Return the term for a model without auxiliary heads, or refuse the model."""
    model_class = type(without_peft(model))
    for head, term_class in TERMS_BY_HEAD.items():
        if not any(base.__name__.endswith(head) for base in model_class.__mro__):
            continue
        if model.config.problem_type == "regression" and model.config.num_labels > 1:
            raise InputError(f"Cross-View Training cannot serve a {model_class.__name__} that predicts several scores.")
        return term_class
    raise InputError(
        f"Cross-View Training cannot serve {model_class.__name__}. It needs a model from "
        "AutoModelForSequenceClassification or AutoModelForTokenClassification, or a CrossViewFor... model."
    )


def _precision(args: TrainingArguments) -> torch.dtype | None:
    if args.bf16:
        return torch.bfloat16
    return torch.float16 if args.fp16 else None


class CrossViewCallback(TrainerCallback):
    """Adds an unlabelled batch to every labelled one, so that the loss is L_sup + L_CVT, and logs both terms.

    It serves any classifier or tagger of transformers', also under peft, and this package's `CrossViewFor...` models.
    What is predicted from a whole raw text, without dropout or gradient, teaches the model on a part of that text.

    Args:
        unlabeled_dataset: Texts, lists of words, or rows with `text`, `tokens` or the tokenizer's outputs. Data that
            can be indexed is shuffled. A stream, such as `datasets`' `IterableDataset`, is read in order and may be
            larger than memory. Either is shared out among the processes, and resumes where it stopped.
        batch_size: The size of each unlabelled batch, by default that of the labelled batches.
        max_length: A longer text gives a random window of this many words.
        average_decay: For `WeightAveragingCallback`, which this includes; 0 leaves it out. By default there is no
            average, which lags behind in a short run. A `CrossViewFor...` model with a given `delay` gets 0.998.
        delay: The fraction of the steps, at the start, that learn from the labels alone. By default there is none,
            but a `CrossViewFor...` model, which is its own teacher, then waits until it fits the labels.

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
        average_decay: float | None = None,
        delay: float | None = None,
    ) -> None:
        if isinstance(unlabeled_dataset, str | Path):
            raise InputError(
                "The unlabelled data is a single string or path. Give a list of texts, such as "
                '`Path("raw.txt").read_text().splitlines()`.'
            )
        if isinstance(unlabeled_dataset, Iterator):
            raise InputError("The unlabelled data is read many times, so give a list or a dataset of texts.")
        if max_length < 1 or (batch_size is not None and batch_size < 1):
            raise InputError(f"batch_size and max_length must be positive, not {batch_size} and {max_length}.")
        if delay is not None and not 0 <= delay < 1:
            raise InputError(f"The delay of the cross-view loss is {delay}; it must be at least 0 and below 1.")
        self.unlabeled_dataset = unlabeled_dataset
        self.batch_size = batch_size
        self.max_length = max_length
        self.delay = delay
        self._averages_by_default = average_decay is None
        self._averaging = WeightAveragingCallback(average_decay) if average_decay else None
        self._included: list[TrainerCallback] = []
        self._joint_loss: JointLoss | None = None

    @contextmanager
    def attached(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, loader: DataLoader, batches: int
    ) -> Iterator[None]:
        """Have `model(**batch).loss` include the cross-view loss, for a training loop of your own.

        Args:
            model: The model on its device, without Accelerate's wrapper for several processes.
            tokenizer: The model's tokenizer.
            loader: The `DataLoader` of the labelled batches.
            batches: How many of them this process will train on, in all the epochs.
        """
        if self._averaging is not None:
            raise InputError("Only a Trainer averages the weights. Leave out average_decay.")
        batch_size = self.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        if batch_size is None:
            raise InputError("The loader's batches have no fixed size, so give CrossViewCallback a batch_size.")
        process = PartialState()
        delay_batches = int(self._delay_for(model) * batches)
        course = Course(
            model,
            tokenizer,
            loader,
            batches - delay_batches,
            batch_size,
            self.max_length,
            seed=0,
            process_index=process.process_index,
            world_size=process.num_processes,
        )
        joint_loss = self._attach(course, saved=None)
        joint_loss.next_number = -delay_batches
        try:
            yield
        finally:
            self._detach()

    def teach(self, teaching: Teaching, passages: list[Passage]) -> Lessons:
        """Return the lessons for a model without auxiliary heads. A subclass may have them ready."""
        return teaching.lessons(passages, is_late=lambda: False)

    def _delay_for(self, model: PreTrainedModel) -> float:
        if self.delay is not None:
            return self.delay
        # Any other model's teacher is fitted before the first step.
        return GuardedOwnTerm.default_delay if _has_auxiliary_heads(model) else 0.0

    def _new_term(self, course: Course) -> Term:
        if not _has_auxiliary_heads(course.model):
            term_class = _stock_term_class(course.model)
            return term_class(course, self.unlabeled_dataset, self.teach)
        if self.delay is None:
            return GuardedOwnTerm(course, self.unlabeled_dataset)
        return OwnTerm(course, self.unlabeled_dataset)

    def _attach(self, course: Course, saved: dict[str, Tensor] | None) -> JointLoss:
        self._detach()
        self._term = self._new_term(course)
        self._term.begin(saved)
        has_logits = not _has_auxiliary_heads(course.model) or without_peft(course.model).kind in TASKS_WITH_LOGITS
        self._joint_loss = JointLoss(course.model, self._term, has_logits)
        return self._joint_loss

    def _detach(self) -> None:
        if self._joint_loss is not None:
            self._joint_loss.remove()
            self._joint_loss = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if args.n_gpu > 1:
            raise InputError("For several GPUs, start one process for each with `torchrun` or `accelerate launch`.")
        model = kwargs["model"]
        loader = kwargs["train_dataloader"]
        self._delay_steps = int(self._delay_for(model) * state.max_steps)
        course = Course(
            model,
            kwargs["processing_class"] or _collators_tokenizer(loader),
            loader,
            (state.max_steps - self._delay_steps) * args.gradient_accumulation_steps,
            self.batch_size or args.train_batch_size,
            self.max_length,
            args.seed,
            args.process_index,
            args.world_size,
            _precision(args),
        )
        follows_paper = self.delay is not None and _has_auxiliary_heads(model)
        has_state = not follows_paper
        is_resuming = state.global_step > 0
        self._attach(course, _saved_state(args, state) if has_state and is_resuming else None)
        if has_state:
            # A resumed run may write to another folder than the one that has its checkpoint.
            state.stateful_callbacks[_STATE_KEY] = {"output_dir": str(args.output_dir)}

        self._included = [LossTermsCallback()]
        if self._averaging is not None:
            self._included.append(self._averaging)
        elif self._averages_by_default and follows_paper:
            self._included.append(WeightAveragingCallback(_PAPERS_DECAY))
        for callback in self._included:
            callback.on_train_begin(args, state, control, **kwargs)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._joint_loss is not None:
            self._joint_loss.next_number = (state.global_step - self._delay_steps) * args.gradient_accumulation_steps
            self._joint_loss.scale = loss_scale(args, state, kwargs["train_dataloader"], kwargs["optimizer"])
        for callback in self._included:
            callback.on_step_begin(args, state, control, **kwargs)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        for callback in self._included:
            callback.on_step_end(*args, **kwargs)

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        for callback in self._included:
            callback.on_epoch_end(*args, **kwargs)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._joint_loss is not None and "loss" in kwargs["logs"]:
            add_to_log(state, kwargs["logs"], self._joint_loss.means())
        for callback in self._included:
            callback.on_log(args, state, control, **kwargs)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        tensors = self._term.state()
        path = _state_path(args.output_dir, args, state)
        if tensors:
            path.parent.mkdir(parents=True, exist_ok=True)  # On another machine, the first process has not made it.
            save_file(tensors, path)
        for callback in self._included:
            callback.on_save(args, state, control, **kwargs)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._detach()
        for callback in self._included:
            callback.on_train_end(*args, **kwargs)


def _collators_tokenizer(loader: DataLoader) -> PreTrainedTokenizerBase | None:
    """Return the tokenizer of a stock collator, which Trainer may have wrapped."""
    collator = getattr(loader.collate_fn, "data_collator", loader.collate_fn)
    return getattr(collator, "tokenizer", None)


def _state_path(output_dir: str, args: TrainingArguments, state: TrainerState) -> Path:
    return Path(output_dir, f"checkpoint-{state.global_step}", f"cross_view_{args.process_index}.safetensors")


def _saved_state(args: TrainingArguments, state: TrainerState) -> dict[str, Tensor] | None:
    """Return what this process saved in the checkpoint that the run resumes from."""
    earlier_dir = state.stateful_callbacks.get(_STATE_KEY, {}).get("output_dir", args.output_dir)
    for output_dir in (earlier_dir, args.output_dir):
        path = _state_path(output_dir, args, state)
        if path.exists():
            return load_file(path)
    warnings.warn(f"There is no {path}, so the cross-view teacher starts afresh from this checkpoint.", stacklevel=2)
    return None
