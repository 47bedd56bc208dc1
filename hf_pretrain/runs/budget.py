"""The time that a run may take."""

import copy
import json
import logging
import math
import time
from collections.abc import Callable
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

Clock = Callable[[], float]  # It gives seconds since any fixed moment.

ENDLESS = 10**9  # No run takes this many steps.
_FEWEST_STEPS = 10
_TRAINING_SHARE = 0.95  # The rest of a stage's time is for checkpoints, scoring and saving.

# The pace of training is measured for this share of a stage's time, within these limits.
_TIMING_SHARE = 0.03
_FEWEST_TIMED_SECONDS = 0.5
_MOST_TIMED_SECONDS = 15
_FEWEST_TIMED_STEPS = 3
_MOST_TIMED_STEPS = 100


class Budget:
    """A budget counts the time since it was made.

    Args:
        minutes: The limit, or None for no limit.
        clock: Tests pass their own.
    """

    def __init__(self, minutes: float | None, clock: Clock = time.monotonic) -> None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"minutes is {minutes}; it must be positive.")
        self.minutes = minutes
        self.clock = clock
        self._started = clock()

    @property
    def seconds(self) -> float:
        """Return the limit in seconds, which is infinite if there is none."""
        if self.minutes is None:
            return math.inf
        return 60 * self.minutes

    @property
    def seconds_spent(self) -> float:
        return self.clock() - self._started

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.seconds_spent

    def restore(self, seconds_spent: float) -> None:
        """Count the time that a resumed run had already spent."""
        self._started = min(self._started, self.clock() - seconds_spent)

    def plan_steps(self, trainer: "Trainer", share: float, most_steps: float, steps_done: int) -> int:
        """Return the number of steps that fit `share` of the time that is left. A resumed run keeps its plan."""
        record = Path(trainer.args.output_dir, "plan.json")
        has_plan = gather_object([record.exists()])[0]
        if not has_plan:
            new_plan = self._new_plan(trainer, share, most_steps)
            with writing() as writes:
                if writes:
                    write_whole(record, json.dumps(new_plan))
        plan = json.loads(record.read_text())
        self.restore(plan["start"] + plan["pace"] * steps_done)
        return int(plan["steps"])

    def _new_plan(self, trainer: "Trainer", share: float, most_steps: float) -> dict[str, float]:
        timed_seconds = _TIMING_SHARE * share * self.seconds_left
        timed_seconds = min(max(timed_seconds, _FEWEST_TIMED_SECONDS), _MOST_TIMED_SECONDS)
        pace = _seconds_per_step(trainer, _StepTimer(timed_seconds, self.clock))
        affordable = int(_TRAINING_SHARE * share * self.seconds_left / pace)
        if affordable < min(_FEWEST_STEPS, most_steps):
            logger.warning(
                f"{self.minutes:.3g} minutes leave almost no time for training, so it takes only {_FEWEST_STEPS} steps."
            )
        steps = min(max(affordable, _FEWEST_STEPS), most_steps)
        return {"steps": steps, "start": self.seconds_spent, "pace": pace}


class _StepTimer(TrainerCallback):
    """This callback stops training after about `seconds`. The first step, which warms up, does not count."""

    def __init__(self, seconds: float, clock: Clock) -> None:
        self._seconds = seconds
        self._clock = clock
        self._step_ends: list[float] = []

    @property
    def steps(self) -> int:
        return len(self._step_ends) - 1

    @property
    def seconds(self) -> float:
        return self._step_ends[-1] - self._step_ends[0]

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._step_ends.append(self._clock())
        has_enough_time = self.steps >= _FEWEST_TIMED_STEPS and self.seconds > self._seconds
        is_over = has_enough_time or self.steps >= _MOST_TIMED_STEPS
        control.should_training_stop = gather_object([is_over])[0]


def _seconds_per_step(trainer: "Trainer", timer: _StepTimer) -> float:
    """Return the pace of a few steps, which are then undone."""
    weights = copy.deepcopy(trainer.model.state_dict())
    arguments = trainer.args
    trainer.args = copy.copy(arguments)
    vars(trainer.args).update(max_steps=ENDLESS, save_strategy="no", eval_strategy="no", load_best_model_at_end=False)
    trainer.add_callback(timer)
    trainer.train()

    trainer.remove_callback(timer)
    trainer.model.load_state_dict(weights)
    trainer.args = arguments
    trainer.optimizer = None
    return timer.seconds / timer.steps


class OutOfTime(Exception):
    """Work has passed its `Deadline`."""


class Deadline(TrainerCallback):
    """This callback, whose `check` also serves as a forward hook, raises `OutOfTime` after `seconds`."""

    def __init__(self, seconds: float, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._end = clock() + seconds

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self._end)

    @property
    def has_passed(self) -> bool:
        return self._clock() > self._end

    def check(self, *args: Any, **kwargs: Any) -> None:
        if self.has_passed:
            raise OutOfTime

    on_step_end = check
