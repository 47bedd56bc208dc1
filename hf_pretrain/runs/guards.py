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

WHOLE_MARK = ".whole"


def step_of(checkpoint: Path) -> int:
    """Return the number of steps after which a folder such as `checkpoint-20` was saved."""
    return int(checkpoint.name.rpartition("-")[2])


def last_whole_checkpoint(folder: Path) -> Path | None:
    """Return the newest whole checkpoint, after removing the broken ones.

    Trainer would count those among the newest that it keeps, and delete a whole one.
    """
    with writing() as writes:
        if writes:
            for checkpoint in folder.glob("checkpoint-*"):
                if not (checkpoint / WHOLE_MARK).exists():
                    shutil.rmtree(checkpoint)
    return max(folder.glob("checkpoint-*"), key=step_of, default=None)


class ProgressBar(TrainerCallback):
    """This bar replaces Trainer's own, which prints its logs to standard output, where results belong."""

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
    """This callback saves every few minutes and when one of `signals` has arrived, and stops a run that diverges.

    It must come before the callbacks that prepare for a save.
    """

    _SECONDS_BETWEEN_SAVES = 120

    def __init__(self, signals: list[int]) -> None:
        self._signals = signals
        self._last_save = time.monotonic()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # All processes must save and stop at the same step, so each asks the others.
        is_due = time.monotonic() - self._last_save > self._SECONDS_BETWEEN_SAVES
        signals_by_process, due_by_process = zip(*gather_object([(list(self._signals), is_due)]), strict=True)
        if not self._signals:
            self._signals.extend(max(signals_by_process))
        if self._signals:
            control.should_training_stop = True
        if self._signals or any(due_by_process):
            control.should_save = True
        if control.should_log or control.should_save:
            sum_of_weights = sum(float(parameter.detach().sum()) for parameter in kwargs["model"].parameters())
            self._check(sum_of_weights, state)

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
    """This callback averages BatchNorm's statistics over the processes, each of which sees only its own batches."""

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if args.world_size == 1:
            return
        for name, buffer in kwargs["model"].named_buffers():
            if name.endswith(("running_mean", "running_var")):
                torch.distributed.all_reduce(buffer.div_(args.world_size))


class CheckpointMark(TrainerCallback):
    """This callback marks a checkpoint as whole. It must be the last, so that it follows whatever the others add."""

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        with writing() as writes:
            if writes:
                Path(args.output_dir, f"checkpoint-{state.global_step}", WHOLE_MARK).touch()
