"""An exponential moving average (EMA) of the weights, for evaluating and saving."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError


class WeightAveragingCallback(TrainerCallback):
    """Gives evaluation, checkpoints and the finished model an exponential moving average (EMA) of the weights.

    Each checkpoint also keeps the live weights, to resume from.

    Args:
        decay: The old average's weight at each step. Early on it is at most (1 + step) / (10 + step), so that a short
            run forgets its start.

    Examples:
        ```python
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[hf_pretrain.WeightAveragingCallback()])
        ```
    """

    def __init__(self, decay: float = 0.998) -> None:
        if not 0 <= decay < 1:
            raise InputError(f"The decay of the weight average (EMA) is {decay}; it must be at least 0 and below 1.")
        self.decay = decay
        # Whichever set of weights the model does not hold just now.
        self._other: dict[str, Tensor] = {}
        self._holds_average = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        model = kwargs["model"]
        self._other = {name: value.detach().clone() for name, value in model.named_parameters()}
        self._holds_average = bool(state.global_step)
        if state.global_step and (path := self._path(args, state)).exists():
            self._other = load_file(path, device=str(model.device))
        elif state.global_step:
            warnings.warn(f"There is no {self._path(args, state)}, so training resumes from the average.", stacklevel=2)

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self._hold(kwargs["model"], average=False)

    @torch.no_grad()
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        weight = 1 - min(self.decay, (1 + state.global_step) / (10 + state.global_step))
        for name, value in kwargs["model"].named_parameters():
            self._other[name].lerp_(value, weight)
        self.on_epoch_end(args, state, control, **kwargs)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if control.should_evaluate or control.should_save or control.should_training_stop:
            self._hold(kwargs["model"], average=True)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if args.should_save and self._holds_average:
            save_file(self._other, self._path(args, state))

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._hold(kwargs["model"], average=True)
        self._other = {}

    @torch.no_grad()
    def _hold(self, model: nn.Module, average: bool) -> None:
        for name, value in model.named_parameters() if average != self._holds_average else ():
            held = value.clone()
            value.copy_(self._other[name])
            self._other[name] = held
        self._holds_average = average

    @staticmethod
    def _path(args: TrainingArguments, state: TrainerState) -> Path:
        return Path(args.output_dir, f"checkpoint-{state.global_step}", "live_weights.safetensors")
