"""An exponential moving average (EMA) of the weights, for evaluating and saving."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError
from .sharding import is_sharded

# The larger this is, the more steps the decay takes to rise to its full value.
_DECAY_WARM_UP = 10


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
        # The model holds either the live weights or their average, and this has the other set.
        self._set_aside: dict[str, Tensor] = {}
        self._model_holds_average = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        model = kwargs["model"]
        if is_sharded(model):
            raise InputError("WeightAveragingCallback cannot run under FSDP. Leave it out, and any average_decay.")
        self._set_aside = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
        is_resuming = state.global_step > 0
        # A checkpoint's model has the average.
        self._model_holds_average = is_resuming
        if not is_resuming:
            return
        path = _live_weights_path(args, state)
        if path.exists():
            self._set_aside = load_file(path, device=str(model.device))
        else:
            warnings.warn(f"There is no {path}, so training resumes from the average.", stacklevel=2)

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        if self._model_holds_average:
            self._swap_weights(kwargs["model"])

    @torch.no_grad()
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        early_decay = (1 + state.global_step) / (_DECAY_WARM_UP + state.global_step)
        decay = min(self.decay, early_decay)
        for name, parameter in kwargs["model"].named_parameters():
            self._set_aside[name].lerp_(parameter, 1 - decay)
        if _needs_average(control):
            self._swap_in_average(kwargs["model"])

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if _needs_average(control):
            self._swap_in_average(kwargs["model"])

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if args.should_save and self._model_holds_average:
            save_file(self._set_aside, _live_weights_path(args, state))

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._swap_in_average(kwargs["model"])
        self._set_aside = {}

    def _swap_in_average(self, model: nn.Module) -> None:
        if not self._model_holds_average:
            self._swap_weights(model)

    @torch.no_grad()
    def _swap_weights(self, model: nn.Module) -> None:
        """Exchange the model's weights with those that were set aside."""
        for name, parameter in model.named_parameters():
            held = parameter.clone()
            parameter.copy_(self._set_aside[name])
            self._set_aside[name] = held
        self._model_holds_average = not self._model_holds_average


def _needs_average(control: TrainerControl) -> bool:
    """Return whether the trainer is about to evaluate, save or stop."""
    return control.should_evaluate or control.should_save or control.should_training_stop


def _live_weights_path(args: TrainingArguments, state: TrainerState) -> Path:
    return Path(args.output_dir, f"checkpoint-{state.global_step}", "live_weights.safetensors")
