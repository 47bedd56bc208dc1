"""What all the routes of one run are tried with."""

from dataclasses import dataclass, replace
from functools import cached_property

from ..runs.run import Run
from ..training.request import LabelledData, Request, Trained
from ..training.settings import Values
from .policy import Policy


@dataclass(frozen=True)
class Trial:
    """A trial holds the data, the settings and the time in which the routes are compared.

    Attributes:
        run: The folder and the time.
        request: The data and the command's options.
        encoder_settings: The user's settings for fine-tuning an encoder.
        on_word_vectors: A model for the task on the word vectors of the raw text, whose head is not yet fitted.
        has_given_vectors: Whether those vectors started from the user's.
        encoder: The encoder to try, if any.
        policy: The constants.
    """

    run: Run
    request: Request
    encoder_settings: Values
    on_word_vectors: Trained
    has_given_vectors: bool
    encoder: str | None
    policy: Policy

    @cached_property
    def labelled(self) -> LabelledData:
        """Return the data without the user's held-out examples, which must have no say in the choice."""
        return replace(self.request.labelled, held_out=[])

    def seconds_left(self) -> float:
        """Return the time for training: less what saving will take, and a share for a machine that slows down."""
        budget = self.run.budget
        return budget.seconds_left - self.policy.seconds_for_saving - self.policy.spare_time_share * budget.seconds

    def now(self) -> float:
        """Return the run's clock, in seconds."""
        return self.run.budget.clock()
