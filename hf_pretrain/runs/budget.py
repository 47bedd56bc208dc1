"""The time that a run may take."""

import copy
import json
import logging
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .._files import write_whole
from ..errors import InputError
from .processes import writing

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

ENDLESS = 10**9


class Budget:
    def __init__(self, minutes: float | None) -> None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"minutes is {minutes}; it must be positive.")
        self.minutes, self._started = minutes, time.monotonic()

    @property
    def seconds_spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return 60 * (self.minutes or math.inf) - self.seconds_spent

    def restore(self, seconds_spent: float) -> None:
        """A resumed run has only the time that was left."""
        self._started = min(self._started, time.monotonic() - seconds_spent)

    def plan_steps(self, trainer: "Trainer", share: float, most: float, done: int) -> int:
        """The steps that fit `share` of the time that is left. A run that resumes after `done` keeps its plan."""
        record = Path(trainer.args.output_dir, "plan.json")
        if not gather_object([record.exists()])[0]:
            pace = _seconds_per_step(trainer, min(max(0.03 * share * self.seconds_left, 0.5), 15))
            # A twentieth is left for checkpoints, scoring and saving.
            steps = int(0.95 * share * self.seconds_left / pace)
            if steps < min(10, most):
                logger.warning(
                    f"{self.minutes:.3g} minutes leave almost no time for training, so it takes only 10 steps."
                )
            plan = {"steps": min(max(steps, 10), most), "start": self.seconds_spent, "pace": pace}
            with writing() as writes:
                if writes:
                    write_whole(record, json.dumps(plan))
        plan = json.loads(record.read_text())
        self.restore(plan["start"] + plan["pace"] * done)
        return int(plan["steps"])


class _StepTimer(TrainerCallback):
    """Stops training after about `seconds`, or 100 steps. The first step, which warms up, does not count."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.times: list[float] = []

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.times.append(time.monotonic())
        is_over = len(self.times) > 100 or (len(self.times) > 3 and self.times[-1] - self.times[0] > self._seconds)
        control.should_training_stop = gather_object([is_over])[0]


def _seconds_per_step(trainer: "Trainer", seconds: float) -> float:
    """From a few steps that are then undone."""
    timer, weights, arguments = _StepTimer(seconds), copy.deepcopy(trainer.model.state_dict()), trainer.args
    trainer.args = copy.copy(arguments)
    vars(trainer.args).update(max_steps=ENDLESS, save_strategy="no", eval_strategy="no", load_best_model_at_end=False)
    trainer.add_callback(timer)
    trainer.train()
    trainer.remove_callback(timer)
    trainer.model.load_state_dict(weights)
    trainer.args, trainer.optimizer = arguments, None
    return (timer.times[-1] - timer.times[0]) / (len(timer.times) - 1)


class OutOfTime(Exception):
    """Work has passed its `Deadline`."""


class Deadline(TrainerCallback):
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def check(self, *args: Any, **kwargs: Any) -> None:
        if time.monotonic() > self._end:
            raise OutOfTime

    on_step_end = check
