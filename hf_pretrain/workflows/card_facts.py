"""The one place where a training command's card gets its facts."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..base.configuration_base import EncoderConfig
from ..data.language import language_of, text_sample
from ..hub.cards import TRAINING_LOG, CardFacts, DataUse, recorded_facts
from ..hub.loading import model_file
from ..training.request import ModelSource, Outcome, Request, public_name

Scores = dict[str, dict[str, float]]  # By the data that they were measured on.

_CHARACTERS_FOR_LANGUAGE = 1000  # With fewer, the detector is too often wrong for a card to state its answer.


class Ancestry(NamedTuple):
    """This is what is known of the model that a run started from. `CardFacts` describes the fields."""

    base_model: str | None = None
    hub_model: str | None = None
    earlier_data: list[DataUse] = []
    language: str | None = None


def _facts_of(source: ModelSource) -> CardFacts:
    """Return the facts that a command recorded when it saved this model, or none if no command did."""
    may_have_log = Path(source.name).exists() or isinstance(source.config, EncoderConfig)
    if may_have_log:
        log = model_file(source.name, TRAINING_LOG)
        if log is not None:
            with suppress(KeyError, TypeError, json.JSONDecodeError):
                return recorded_facts(log.parent)
    return CardFacts()


def ancestry_of(source: ModelSource) -> Ancestry:
    if source.is_new:
        return Ancestry()
    earlier = _facts_of(source)
    is_folder = Path(source.name).exists()
    return Ancestry(
        base_model=public_name(source.name),
        hub_model=earlier.hub_model if is_folder else source.name,
        earlier_data=[*earlier.earlier_data, *earlier.data],
        language=earlier.language,
    )


def _language(request: Request) -> str | None:
    examples = request.labelled.examples
    if not examples and request.raw is not None:
        examples = request.raw.first
    text = text_sample(examples)
    if len(text) < _CHARACTERS_FOR_LANGUAGE:
        return None
    return language_of(text)


def card_facts(request: Request, outcome: Outcome, ancestry: Ancestry, scores: Scores) -> CardFacts:
    """Return the facts for the card of a plan's model. `ancestry` is that of the request's source."""
    if outcome.other_source is not None:
        ancestry = ancestry_of(outcome.other_source)
    return CardFacts(
        base_model=ancestry.base_model,
        hub_model=ancestry.hub_model,
        earlier_data=ancestry.earlier_data,
        language=_language(request) or ancestry.language,
        data=outcome.report.data,
        settings=outcome.report.settings | {"size": request.setup.size, "seed": request.setup.seed},
        scores=scores,
    )
