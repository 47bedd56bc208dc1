"""What a card says of a run's data beyond its names: the language, what the starting model learnt from, any overlap."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import chardet

from ..base.configuration_base import EncoderConfig
from ..data.copies import shares_group, text_key
from ..data.examples import Example, texts_of
from ..data.sources import Source
from ..hub.cards import NOT_HELD_OUT, TRAINING_LOG, CardFacts, recorded_facts
from ..hub.loading import model_file
from ..training.request import Start

logger = logging.getLogger(__name__)

_LEAST_CHARACTERS = 1000  # With fewer, the detector is often wrong.


def language_of(examples: Iterable[Example]) -> str | None:
    """An ISO 639 code."""
    text = " ".join(text[:1000] for example in examples for text in texts_of(example))
    return chardet.detect(text.encode(errors="ignore"))["language"] if len(text) >= _LEAST_CHARACTERS else None


def inherit(facts: CardFacts, start: Start) -> None:
    facts.base_model, is_local = start.public_name, start.is_new or Path(start.name).exists()
    facts.hub_model = None if is_local else start.name
    if not start.is_new and (is_local or isinstance(start.config, EncoderConfig)):
        # A model that no command saved has no log.
        if (log := model_file(start.name, TRAINING_LOG)) is None:
            return
        with suppress(KeyError, TypeError, json.JSONDecodeError):
            earlier = recorded_facts(log.parent)
            facts.earlier_data, facts.language = [*earlier.earlier_data, *earlier.data], earlier.language
            facts.hub_model = facts.hub_model or earlier.hub_model


def also_trained_on(scored: list[Example], trained: list[Example]) -> str:
    """To follow the name of the `scored` examples."""
    count = sum(shares_group(scored, trained))
    has_groups = any("group" in example for example in scored)
    if count > len(scored) / 2:
        what = "share a text or a group with the" if has_groups else "are also"
        logger.warning(f"{count:,} of the {len(scored):,} validation examples {what} training examples.")
        return f" {NOT_HELD_OUT}"
    where = "in a group of" if has_groups else "among"
    return f" ({count:,} of them also {where} the training examples)" if count else ""


@dataclass
class Overlap:
    """Which of the examples that are scored have had their text, without its label, trained on."""

    _scored: list[str] = field(default_factory=list)
    _unseen: set[str] = field(default_factory=set)

    def look_for(self, examples: list[Example]) -> None:
        self._scored = list(map(text_key, examples))
        self._unseen = set(self._scored)

    def note(self, examples: Iterable[Example]) -> Iterator[Example]:
        for example in examples:
            if self._unseen:
                self._unseen.discard(text_key(example))
            yield example

    def watching(self, read: Callable[[Source], Iterable[Example]]) -> Callable[[Source], Iterable[Example]]:
        return lambda source: self.note(read(source))

    @property
    def seen(self) -> int:
        return sum(key not in self._unseen for key in self._scored)

    def remark(self, facts: CardFacts, source: str) -> str:
        """To follow the name of the examples, which come from `source`."""
        if self.seen:
            return text_was_seen(self.seen)
        earlier = {name for _, names, _ in facts.earlier_data for name in re.split(", (?:and )?|the texts of ", names)}
        return f" (the starting model was trained on the text of {source})" if source in earlier else ""


def text_was_seen(count: int) -> str:
    return f" (the text of {count:,} was in pre-training, without the labels)" if count else ""
