"""Logging and scaling the terms of a joint loss."""

from collections import defaultdict
from typing import Any

from torch import Tensor, nn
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
        self.on_train_end()
        self._hook = kwargs["model"].register_forward_hook(self._record)
        self._models = [module for module in kwargs["model"].modules() if isinstance(module, EncoderPreTrainedModel)]

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        batches, loader = args.gradient_accumulation_steps, kwargs["train_dataloader"]
        if has_length(loader):  # An epoch's last step may have fewer batches.
            batches = min(batches, len(loader) - state.global_step % -(-len(loader) // batches) * batches)
        scaler = getattr(kwargs["optimizer"], "scaler", None)
        for model in self._models:
            model.loss_scale = (scaler.get_scale() if scaler else 1.0) / batches

    def _record(self, model: nn.Module, inputs: Any, output: Any) -> None:
        for name, value in output.items() if model.training and isinstance(output, dict) else ():
            if name.endswith("_loss"):
                self._terms[name].append(value.detach())

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            means = {name: sum(map(float, values)) / len(values) for name, values in self._terms.items()}
            add_to_log(state, kwargs["logs"], means)
            self._terms.clear()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        if self._hook is not None:
            self._hook.remove()
        for model in self._models:
            model.loss_scale = None
        self._terms.clear()
