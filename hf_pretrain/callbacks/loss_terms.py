"""Logging and scaling the terms of a joint loss."""

import math
from collections import defaultdict
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from torch.utils.hooks import RemovableHandle
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import has_length

from ..base.modeling_base import EncoderPreTrainedModel
from .logs import add_to_log


class LossTermsCallback(TrainerCallback):
    """Logs the mean of every output named `..._loss` beside `loss`, such as GPT's `task_loss` and `lm_loss`.

    With several processes, each logs the terms of its own batches. Where Trainer makes the task's loss itself, as for
    label smoothing, this also scales the model's extra terms for gradient accumulation and fp16.

    Examples:
        ```python
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[hf_pretrain.LossTermsCallback()])
        ```
    """

    def __init__(self) -> None:
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._hook: RemovableHandle | None = None
        self._models: list[EncoderPreTrainedModel] = []

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._release()
        model = kwargs["model"]
        self._hook = model.register_forward_hook(self._record_terms)
        self._models = [module for module in model.modules() if isinstance(module, EncoderPreTrainedModel)]

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        scale = loss_scale(args, state, kwargs["train_dataloader"], kwargs["optimizer"])
        for model in self._models:
            model.loss_scale = scale

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            means = {name: sum(map(float, values)) / len(values) for name, values in self._terms.items()}
            add_to_log(state, kwargs["logs"], means)
            self._terms.clear()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._release()

    def _record_terms(self, model: nn.Module, inputs: object, output: object) -> None:
        """Keep the loss terms of a forward pass in training, until the next log."""
        if not model.training or not isinstance(output, dict):
            return
        for name, value in output.items():
            if name.endswith("_loss"):
                self._terms[name].append(value.detach())

    def _release(self) -> None:
        """Leave the model as it was before training, and forget its terms."""
        if self._hook is not None:
            self._hook.remove()
        for model in self._models:
            model.loss_scale = None
        self._terms.clear()


def loss_scale(args: TrainingArguments, state: TrainerState, loader: DataLoader, optimizer: Optimizer) -> float:
    """Return the factor that gradient accumulation and fp16 put on the loss of each batch of the coming step."""
    n_batches = _batches_in_step(state.global_step, args.gradient_accumulation_steps, loader)
    scaler = getattr(optimizer, "scaler", None)
    fp16_scale = scaler.get_scale() if scaler else 1.0
    return fp16_scale / n_batches


def _batches_in_step(step: int, accumulation_steps: int, loader: DataLoader) -> int:
    """Return how many batches an optimizer step accumulates. An epoch's last step may have fewer than the others."""
    if not has_length(loader):
        return accumulation_steps
    steps_per_epoch = math.ceil(len(loader) / accumulation_steps)
    batches_done = (step % steps_per_epoch) * accumulation_steps
    return min(accumulation_steps, len(loader) - batches_done)
