"""Remarks on scored examples that were also trained on. Each is made to follow the name of those examples."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ..data.copies import shares_group, text_key
from ..data.examples import Example
from ..data.sources import Source
from ..hub.cards import NOT_HELD_OUT, DataUse

logger = logging.getLogger(__name__)

Read = Callable[[Source], Iterable[Example]]

_BETWEEN_NAMES = re.compile(", (?:and )?|the texts of ")  # As a card's table of data joins several.


def also_trained_on(scored: list[Example], trained: list[Example]) -> str:
    """Return a remark on the scored examples whose labels were trained on, and warn if that is most of them."""
    count = sum(shares_group(scored, trained))
    if not count:
        return ""
    has_groups = any("group" in example for example in scored)
    if count > len(scored) / 2:
        relation = "share a text or a group with the" if has_groups else "are also"
        logger.warning(f"{count:,} of the {len(scored):,} validation examples {relation} training examples.")
        return f" {NOT_HELD_OUT}"
    relation = "in a group of" if has_groups else "among"
    return f" ({count:,} of them also {relation} the training examples)"


def text_was_seen(count: int) -> str:
    """Return a remark that so many scored examples were among the raw text."""
    if not count:
        return ""
    return f" (the text of {count:,} was in pre-training, without the labels)"


@dataclass
class Overlap:
    """This counts the scored examples whose text, without its label, has been trained on."""

    _scored: list[str] = field(default_factory=list)
    _unseen: set[str] = field(default_factory=set)

    def look_for(self, scored: list[Example]) -> None:
        self._scored = [text_key(example) for example in scored]
        self._unseen = set(self._scored)

    def note(self, example: Example) -> None:
        """Record that the text of `example` is trained on."""
        if self._unseen:
            self._unseen.discard(text_key(example))

    def watching(self, read: Read) -> Read:
        """Return a reader that notes each example that `read` gives."""

        def read_and_note(source: Source) -> Iterator[Example]:
            for example in read(source):
                self.note(example)
                yield example

        return read_and_note

    @property
    def n_seen(self) -> int:
        return len([key for key in self._scored if key not in self._unseen])

    def remark(self, name: str, earlier_data: list[DataUse]) -> str:
        """Return a remark if this run, or the model that it started from, has read the text of the data `name`."""
        if self.n_seen:
            return text_was_seen(self.n_seen)
        if any(name in _BETWEEN_NAMES.split(use.source) for use in earlier_data):
            return f" (the starting model was trained on the text of {name})"
        return ""
