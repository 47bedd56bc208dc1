"""Runs one stage of training through `Trainer`: its length, its checkpoints and its resumption."""

import copy
import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed

from .._files import write_whole
from .._processes import gathered, writing
from ..data.vocabulary import word_embeddings
from ..errors import InputError
from ..hub.cards import CardFacts
from ..training.callbacks import GradualUnfreezingCallback
from ..training.denormals import flushing_denormals
from ..training.guards import (
    CheckpointMark,
    ProgressBar,
    Safeguards,
    SharedStatistics,
    StepTimer,
    last_whole_checkpoint,
    remove_broken_checkpoints,
    step_of,
)
from ..training.layer_groups import layer_groups
from ..training.plan import fine_tuning_plan
from .output import OutputFolder
from .settings import Settings

logger = logging.getLogger(__name__)

MakeTrainer = Callable[[TrainingArguments], Trainer]
UNHURRIED_STEPS = "steps without the time limit"
_LOGS_PER_STAGE = 50
_ENDLESS = 10**9


def is_trial(arguments: TrainingArguments) -> bool:
    """Whether these are for the few steps that are only timed."""
    return arguments.max_steps == _ENDLESS


@dataclass
class Run:
    """What the stages of one command share."""

    folder: OutputFolder
    size: str
    seed: int
    minutes: float | None
    facts: CardFacts = field(default_factory=CardFacts)
    history: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    started: float = field(default_factory=lambda: time.monotonic())

    def __post_init__(self) -> None:
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise InputError(f"minutes is {self.minutes}; it must be positive.")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed is {self.seed}; it must be from 0 to {2**32 - 1}.")

    def has_started(self, stage: str) -> bool:
        return self.folder.resuming and last_whole_checkpoint(self.folder.work / stage) is not None

    def fit(
        self, stage: str, make_trainer: MakeTrainer, settings: Settings, time_share: float, fill_time: bool = False
    ) -> None:
        """Train the model that `make_trainer` holds.

        Args:
            time_share: With `minutes`, the share of the remaining time that this stage may take.
            fill_time: Whether to run for longer than the preset asks if the time allows.
        """
        folder = self.folder.stage(stage)
        remove_broken_checkpoints(folder)
        checkpoint = last_whole_checkpoint(folder)
        trainer = self._trainer(make_trainer, settings, folder)
        if settings.options.freeze_embeddings:
            word_embeddings(trainer.model).requires_grad_(False)
        steps_per_epoch = math.ceil(len(trainer.get_train_dataloader()) / trainer.args.gradient_accumulation_steps)
        steps = trainer.args.max_steps
        if steps < 0:
            steps = max(math.ceil(trainer.args.num_train_epochs * steps_per_epoch), settings.options.min_steps)
        if self.minutes is not None and steps > 0:
            quiet = {"save_strategy": "no", "eval_strategy": "no", "load_best_model_at_end": False}
            wanted = steps
            steps = self._planned_steps(
                lambda: self._trainer(make_trainer, settings, folder, max_steps=_ENDLESS, **quiet),
                folder,
                time_share,
                math.inf if fill_time and not settings.length_was_given else wanted,
            )
            if steps < wanted:
                self.facts.settings[f"{stage}: {UNHURRIED_STEPS}"] = wanted
        if steps <= 0:
            return

        callbacks = settings.options.callbacks()
        for callback in callbacks:
            if isinstance(callback, GradualUnfreezingCallback) and self.minutes is not None:
                # However little time there is, the lowest group gets its turn.
                fitting = steps / steps_per_epoch / (len(layer_groups(trainer.model)) + 1)
                callback.epochs_per_stage = min(callback.epochs_per_stage, fitting)
        if settings.options.gradual_unfreezing or settings.options.discriminative_factor != 1:
            logger.info(fine_tuning_plan(trainer.model, callbacks, trainer.args.learning_rate))
        logging_steps = settings.arguments.get("logging_steps", max(steps // _LOGS_PER_STAGE, 1))
        trainer = self._trainer(make_trainer, settings, folder, max_steps=steps, logging_steps=logging_steps)
        self._train(trainer, [*callbacks, ProgressBar(stage.capitalize())], checkpoint)
        basics = {name: getattr(trainer.args, name) for name in ("learning_rate", "per_device_train_batch_size")}
        self.history[stage] = trainer.state.log_history
        self.facts.settings[f"{stage}: steps"] = f"{steps:,} ({steps / steps_per_epoch:.2f} epochs)"
        self.facts.settings |= {
            f"{stage}: {name}": value
            for name, value in (basics | settings.summary()).items()
            if name not in ("num_train_epochs", "max_steps", "min_steps")
        }

    def _trainer(self, make_trainer: MakeTrainer, settings: Settings, folder: Path, **fixed: Any) -> Trainer:
        defaults = {
            "seed": self.seed,
            "per_device_train_batch_size": 32,
            "per_device_eval_batch_size": 32,
            "save_steps": _ENDLESS,  # `Safeguards` saves by the clock.
            "save_total_limit": 2,
            "disable_tqdm": True,
            "logging_nan_inf_filter": False,
            "dataloader_pin_memory": torch.cuda.is_available(),
            "report_to": "none",
            # Without it, each CPU process of a launcher would train on its own.
            "use_cpu": not torch.accelerator.is_available(),
        }
        try:
            arguments = TrainingArguments(str(folder), **defaults | settings.arguments | fixed)
            # A batch has to reach one model whole, or state could not be carried from one to the next.
            arguments._n_gpu = min(arguments.n_gpu, 1)
            if (
                min(arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps) < 1
                or arguments.learning_rate < 0
            ):
                raise ValueError(
                    "the batch size and the accumulation steps must be positive, and the rate not negative."
                )
            trainer = make_trainer(arguments)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"The training settings do not work: {error}") from None
        trainer.remove_callback(PrinterCallback)
        return trainer

    def _planned_steps(self, make_trial: Callable[[], Trainer], folder: Path, time_share: float, most: float) -> int:
        """The steps that fit the time. The plan is saved, and a resumed run keeps it and what is left of the time."""
        record = folder / "plan.json"
        if not gathered(record.exists())[0]:
            seconds_per_step = self._time_steps(make_trial(), time_share)
            # A twentieth is left for checkpoints, scoring and saving.
            steps = int(0.95 * time_share * self._seconds_left() / seconds_per_step)
            if steps < min(10, most):
                logger.warning(f"{self.minutes:.3g} minutes leave next to no time for training. Taking 10 steps.")
            plan = {
                "steps": min(max(steps, 10), most),
                "start": time.monotonic() - self.started,
                "pace": seconds_per_step,
            }
            with writing() as writes:
                if writes:
                    write_whole(record, json.dumps(plan))
        plan, checkpoint = json.loads(record.read_text()), last_whole_checkpoint(folder)
        spent = plan["start"] + plan["pace"] * (step_of(checkpoint) if checkpoint else 0)
        self.started = min(self.started, time.monotonic() - spent)
        return plan["steps"]

    def _seconds_left(self) -> float:
        return self.started + 60 * (self.minutes or 0) - time.monotonic()

    def _time_steps(self, trainer: Trainer, time_share: float) -> float:
        """Seconds per step, from a few that are then undone."""
        timer = StepTimer(min(max(0.03 * time_share * self._seconds_left(), 0.5), 15))
        weights = copy.deepcopy(trainer.model.state_dict())
        trainer.add_callback(timer)
        with flushing_denormals():
            trainer.train()
        trainer.model.load_state_dict(weights)
        return timer.seconds_per_step

    def _train(self, trainer: Trainer, callbacks: list[TrainerCallback], checkpoint: Path | None) -> None:
        if checkpoint is not None:
            state = type(trainer.state).load_from_json(str(checkpoint / "trainer_state.json"))
            if state.global_step >= state.max_steps:
                # Trainer would take one step more.
                trainer._load_from_checkpoint(state.best_model_checkpoint or str(checkpoint))
                trainer.state = state
                return
            logger.info(f"Resuming from step {state.global_step:,} of {state.max_steps:,}.")
        set_seed(self.seed)
        with Safeguards() as safeguards, flushing_denormals():
            for callback in [safeguards, SharedStatistics(), *callbacks, CheckpointMark()]:
                trainer.add_callback(callback)
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        if safeguards.interrupted:
            logger.warning(f"Saved at step {trainer.state.global_step:,}. Continue by adding --resume.")
            raise KeyboardInterrupt
