"""Logging the parts of a joint loss."""

from collections import defaultdict
from typing import Any

from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .callbacks import add_to_log


class LossTermsCallback(TrainerCallback):
    """Logs the mean of every output named `..._loss` beside `loss`, such as GPT's `task_loss` and `lm_loss`.

    With several processes, each logs the terms of its own batches.
    """

    def __init__(self) -> None:
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._hook: Any = None

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.on_train_end()
        self._hook = kwargs["model"].register_forward_hook(self._record)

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
        self._terms.clear()
