"""What the teacher has to teach: raw passages, each with its prediction from the full view."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .passages import Passage

# A teacher's skill is the share of a blind guess's errors that it avoids, on labels that it was not fitted to.
_USELESS_SKILL = 0.1
_FULL_SKILL = 0.4
_LEAST_SUITABILITY = 0.5

IsLate = Callable[[], bool]


class Lessons(NamedTuple):
    """These are fixed for a whole run.

    Attributes:
        passages: The raw texts.
        logits: For each, (1, labels) or a tagger's (words, labels). In regression they are the scores.
        weight: From 0 to 1, by how far the teacher can be trusted.
        suitability: From 0 to 1, by how well the raw text as a whole matches the labelled text.
        chosen: The numbers of the passages that are taught. If there are none, all are.
    """

    passages: list[Passage]
    logits: list[Tensor]
    weight: float
    suitability: float = 1.0
    chosen: Sequence[int] = ()

    @property
    def factor(self) -> float:
        """Return the factor on the loss. Unsuitable text gets none, since under Adam even a small one did harm."""
        if self.suitability < _LEAST_SUITABILITY:
            return 0.0
        return self.weight * self.suitability


def trust(errors: float, errors_of_guess: float) -> float:
    """Return the weight of a teacher that makes `errors`, where always giving the commonest answer makes the other."""
    if not errors_of_guess:
        return 0.0
    skill = 1 - errors / errors_of_guess
    return float(np.interp(skill, (_USELESS_SKILL, _FULL_SKILL), (0, 1)))
