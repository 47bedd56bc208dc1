"""`CrossViewCallback` as a stage runs it: on a sample of the raw text, and within a time limit."""

import logging
import math
from typing import TYPE_CHECKING

from ...callbacks.cross_view import CrossViewCallback
from ...callbacks.loss_terms import LossTermsCallback
from ...callbacks.views.lessons import Lessons
from ...callbacks.views.passages import Passage
from ...callbacks.views.stock_term import raw_texts_for
from ...callbacks.views.teaching import Teaching
from ...data.examples import random_sample
from ...data.fingerprints import RawText
from ...errors import InputError
from ...hub.cards import DataUse
from ...runs.budget import Budget, Deadline
from ...runs.reports import Report

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_TEACHING_TIME_SHARE = 0.25  # Of a stage's time.


class StageCrossView(CrossViewCallback):
    """Under a time limit, a stage first takes some steps to find its pace. The teacher is fitted only once for both."""

    def __init__(self, raw: RawText, batch_size: int | None, delay: float | None) -> None:
        # The delay comes later, so that the steps that measure the pace have both losses.
        super().__init__([], batch_size, average_decay=0, delay=0.0)
        self._raw = raw
        self._planned_delay = delay
        self._deadline = Deadline(math.inf)
        self._sample_size = 0
        self._lessons: Lessons | None = None

    def join(self, trainer: "Trainer", steps: int) -> None:
        """Draw as many raw texts as so many steps need, and become one of the trainer's callbacks."""
        arguments = trainer.args
        batches = steps * arguments.gradient_accumulation_steps
        count = raw_texts_for(batches, self.batch_size or arguments.train_batch_size)
        rows = random_sample(self._raw, count * arguments.world_size, arguments.seed)
        if not rows:
            raise InputError(f"{self._raw.name}: there is no unlabelled text. Check the file, and its --text-column.")
        self.unlabeled_dataset = rows
        self._sample_size = len(rows)
        trainer.remove_callback(LossTermsCallback)  # This callback includes it.
        trainer.add_callback(self)

    def keep_within(self, budget: Budget, time_share: float) -> None:
        """Have the teacher stop reading once it has had its part of the stage's time."""
        if budget.minutes is not None:
            self._deadline = Deadline(_TEACHING_TIME_SHARE * time_share * budget.seconds_left, budget.clock)

    def take_delay(self) -> None:
        self.delay = self._planned_delay

    def teach(self, teaching: Teaching, passages: list[Passage]) -> Lessons:
        if self._lessons is None:
            self._lessons = teaching.lessons(passages, lambda: self._deadline.has_passed)
            if len(self._lessons.passages) < len(passages):
                n_read = len(self._lessons.passages)
                logger.warning(
                    f"To keep to the time limit, the teacher read {n_read:,} of {len(passages):,} raw texts."
                )
        return self._lessons

    def report(self) -> Report:
        """Return the card's row for the raw text, or the reason why it has none."""
        if self._lessons is not None and not self._lessons.weight:
            return Report(settings={"cross-view loss": "left out, since its teacher did hardly better than a guess"})
        if self._lessons is not None and not self._lessons.factor:
            return Report(settings={"cross-view loss": "left out, since the raw text is unlike the labelled text"})
        amount = f"a sample of at most {self._sample_size:,} texts, model-labelled"
        return Report(data=[DataUse("cross-view loss", self._raw.name, amount)])
