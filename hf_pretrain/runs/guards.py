"""Callbacks that keep a long run visible and recoverable."""

import math
import shutil
import time
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .._progress import progress
from ..errors import InputError
from .processes import writing

_WHOLE_MARK = ".whole"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def last_whole_checkpoint(folder: Path) -> Path | None:
    """Broken ones are removed: Trainer would count them among the newest that it keeps, and delete a whole one."""
    with writing() as writes:
        for checkpoint in folder.glob("checkpoint-*") if writes else ():
            if not (checkpoint / _WHOLE_MARK).exists():
                shutil.rmtree(checkpoint)
    return max(folder.glob("checkpoint-*"), key=step_of, default=None)


class ProgressBar(TrainerCallback):
    """Trainer's own bar prints its logs to standard output, which belongs to results."""

    def __init__(self, description: str) -> None:
        self._description = description

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._bar = progress(None, self._description, "steps", total=state.max_steps, initial=state.global_step)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self._bar.update()

    def on_log(self, *args: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" in logs:
            self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._bar.close()


class Safeguards(TrainerCallback):
    """Saves every few minutes and when one of `signals` has arrived, and stops if training diverges.

    It must come before the callbacks that prepare for a save.
    """

    _SECONDS_BETWEEN_SAVES = 120

    def __init__(self, signals: list[int]) -> None:
        self._signals, self._last_save = signals, time.monotonic()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        is_due = time.monotonic() - self._last_save > self._SECONDS_BETWEEN_SAVES
        signals, saves = zip(*gather_object([(list(self._signals), is_due)]), strict=True)
        self._signals.extend([] if self._signals else max(signals))  # Another process's.
        control.should_save |= any(signals) or any(saves)
        control.should_training_stop |= any(signals)
        if control.should_log or control.should_save:
            self._check(sum(float(parameter.detach().sum()) for parameter in kwargs["model"].parameters()), state)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._check(kwargs["logs"].get("loss", 0.0), state)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._last_save = time.monotonic()

    @staticmethod
    def _check(value: float, state: TrainerState) -> None:
        if not math.isfinite(value):
            raise InputError(
                f"Training diverged by step {state.global_step}: the loss or the weights are NaN or infinite. "
                "Start again with --overwrite and a lower --set learning_rate."
            )


class SharedStatistics(TrainerCallback):
    """Averages BatchNorm's statistics over the processes, each of which sees only its own batches."""

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        for name, buffer in kwargs["model"].named_buffers() if args.world_size > 1 else ():
            if name.endswith(("running_mean", "running_var")):
                torch.distributed.all_reduce(buffer.div_(args.world_size))


class CheckpointMark(TrainerCallback):
    """Marks a checkpoint as whole. It must be the last callback, so that it follows whatever the others add."""

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        with writing() as writes:
            if writes:
                Path(args.output_dir, f"checkpoint-{state.global_step}", _WHOLE_MARK).touch()
