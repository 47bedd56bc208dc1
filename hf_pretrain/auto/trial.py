"""What all the routes of one run are tried with."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from ..runs.budget import Deadline, OutOfTime
from ..runs.run import Run
from ..training.request import LabelledData, Request, Trained
from .policy import Policy

logger = logging.getLogger(__name__)

AnswersT = TypeVar("AnswersT")


@dataclass(frozen=True)
class Trial:
    """A trial holds the data, the settings and any time limit under which the routes are compared.

    Attributes:
        run: The folder and the time.
        request: The data and the command's options.
        word_model: A model for the task on the word vectors of the raw text, unless only the encoder is tried.
        has_given_vectors: Whether those vectors started from the user's.
        balances_classes: Whether a rare class counts for as much as a common one.
        policy: The constants.
        left_out: What the time limit has cost so far.
    """

    run: Run
    request: Request
    word_model: Trained | None
    has_given_vectors: bool
    balances_classes: bool
    policy: Policy
    left_out: list[str] = field(default_factory=list)

    @cached_property
    def labelled(self) -> LabelledData:
        """Return the data without the user's held-out examples, which must have no say in the choice."""
        return replace(self.request.labelled, held_out=[])

    @property
    def on_word_vectors(self) -> Trained:
        """Return the model on the word vectors, whose head is not yet fitted."""
        assert self.word_model is not None, "The plan has no word vectors."
        return self.word_model

    @property
    def is_timed(self) -> bool:
        return self.run.budget.minutes is not None

    def seconds_left(self) -> float:
        """Return the time for training: less what saving will take, and a share for a machine that slows down."""
        if not self.is_timed:
            return math.inf
        budget = self.run.budget
        return budget.seconds_left - self.policy.seconds_for_saving - self.policy.spare_time_share * budget.seconds

    def now(self) -> float:
        """Return the run's clock, in seconds."""
        return self.run.budget.clock()

    def deadline(self, time_share: float) -> Deadline:
        """Return the end of this share of the time that is left. Without a time limit, it never comes."""
        return Deadline(time_share * self.seconds_left(), self.run.budget.clock)

    def has_time_for_encoder(self, name: str) -> bool:
        if self.seconds_left() >= self.policy.seconds_to_try_encoder:
            logger.info(f"Trying the encoder {name}.")
            return True
        self.left_out.append(f"the encoder {name}")
        return False

    def baseline_in_time(self, cross_validate: Callable[[Callable[[], None]], AnswersT]) -> AnswersT | None:
        """Return the baseline's answers, or None if it runs out of time. It is given the function that checks that."""
        try:
            return cross_validate(self.deadline(self.policy.baseline_time_share).check)
        except OutOfTime:
            self.left_out.append(f"the comparison with {self.labelled.task.baseline_name}")
            return None
