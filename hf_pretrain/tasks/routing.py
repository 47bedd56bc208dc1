"""When a classifier should not answer: the thresholds that `auto` saves with it."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from transformers import PreTrainedConfig

FIELD = "routing"  # Of any classifier's config.


@dataclass(frozen=True)
class Routing:
    """These are a classifier's thresholds.

    Attributes:
        labels: Those that they were made for. A head that is later trained for others does not get them.
        offsets: Each class's logit for a text that says nothing.
        scales: The unit of each class's logit.
        known_share_power: The power of a text's share of known words, by which its familiarity is multiplied.
        least_familiarity: A text below this is like no class.
        threshold: The probability from which a label is given, if a precision was asked for.
    """

    labels: list[str]
    offsets: list[float]
    scales: list[float]
    known_share_power: float = 0.0
    least_familiarity: float = -1.0
    threshold: float | None = None

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self | None:
        """Return the thresholds that a classifier was saved with, if any."""
        fields = getattr(config, FIELD, None)
        if not fields or fields["labels"] != [config.id2label[index] for index in range(config.num_labels)]:
            return None
        return cls(**fields)

    def save_in(self, config: PreTrainedConfig) -> None:
        setattr(config, FIELD, asdict(self))

    def familiarity(self, logits: ArrayLike, known_share: ArrayLike = 1.0) -> NDArray[np.float64]:
        """Return how like its nearest class each text is, from its logits (..., classes).

        Probabilities only compare the classes, so one is high even for a text of none. A logit less its bias, over the
        length of its weights, is instead the cosine of the text with the direction of that class. A model of words
        sees only those that it knows, so there the `known_share` of a text's words counts too.
        """
        cosines = (np.asarray(logits) - self.offsets) / self.scales
        return cosines.max(-1) * np.asarray(known_share) ** self.known_share_power

    def is_out_of_scope(self, logits: ArrayLike, known_share: ArrayLike = 1.0) -> NDArray[np.bool_]:
        return self.familiarity(logits, known_share) < self.least_familiarity


def forget_routing(config: PreTrainedConfig) -> None:
    if hasattr(config, FIELD):
        delattr(config, FIELD)


def known_share(ids: list[int], unknown_id: int | None) -> float:
    """Return the share of a text's tokens that are in the vocabulary."""
    n_unknown = 0 if unknown_id is None else ids.count(unknown_id)
    return (len(ids) - n_unknown) / max(len(ids), 1)
