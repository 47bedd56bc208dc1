"""The pre-trained encoder that `auto` tries: which one it is, and how it is opened and fine-tuned."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from transformers import TrainerCallback

from .._progress import quietly
from ..data.examples import Example
from ..data.language import language_of, text_sample
from ..errors import InputError
from ..hub.loading import load_config
from ..models.pretrained.training_pretrained import PRETRAINED, PretrainedFineTuning
from ..training.overrides import Overrides
from ..training.request import ModelSource, Request, public_name
from ..training.settings import LENGTH_SETTINGS, Values
from .policy import Policy
from .trial import Trial

logger = logging.getLogger(__name__)

RouteT = TypeVar("RouteT")

STAYS_FROZEN = "The encoder stays frozen: there is no time to cross-validate its fine-tuning. Give more --minutes."


def default_encoder(examples: list[Example], policy: Policy) -> str:
    """Return the encoder for the language of `examples`."""
    text = text_sample(examples)
    letters = [character for character in text if character.isalpha()]
    ascii_letters = [letter for letter in letters if letter.isascii()]
    is_latin = len(ascii_letters) > policy.ascii_share_for_english * len(letters)
    if is_latin and language_of(text) == "en":
        return policy.english_encoder
    return policy.multilingual_encoder


def has_fast_bf16(request: Request) -> bool:
    """Return whether this trains on a processor with bf16 instructions."""
    if not hasattr(torch.cpu, "get_capabilities"):  # It came with torch 2.11.
        return False
    capabilities = torch.cpu.get_capabilities()
    return request.uses_cpu and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def open_encoder_route(trial: Trial, make_route: Callable[[ModelSource], RouteT]) -> RouteT | None:
    """Return the route through the trial's encoder, or None if there is no encoder, no time, or no way to load it."""
    name = trial.encoder
    if name is None:
        return None
    if trial.run.budget.seconds_left < trial.policy.seconds_to_try_encoder:
        logger.warning(f"Continuing without the encoder {name}, because no time is left. Give more --minutes.")
        return None
    logger.info(f"Trying the encoder {name}.")
    try:
        return make_route(ModelSource(name, PRETRAINED, load_config(name)))
    except (InputError, OSError) as error:
        logger.warning(f"Continuing without an encoder, because it could not be loaded: {error}")
        return None


class Encoder:
    """This is an encoder with the settings for fine-tuning it. Making one loads it.

    Args:
        defaults: Settings that yield to the user's.
        required: Settings that win over the user's.

    Attributes:
        frozen: The model with a new head for the task, on the run's device.
    """

    def __init__(self, trial: Trial, source: ModelSource, defaults: Values, required: Values) -> None:
        self.source = source
        self.name = public_name(source.name)
        self._trial = trial
        self._settings: Values = {"save_strategy": "no", "bf16": has_fast_bf16(trial.request), **defaults}
        self._settings |= trial.encoder_settings
        self._settings |= required

        stage = self.stage(steps=0)
        with quietly():
            self.frozen = stage.build(trial.run, source, trial.labelled.examples)
        self.frozen.model.to(stage.arguments(Path()).device)

    def stage(self, steps: int, callbacks: Sequence[TrainerCallback] = ()) -> PretrainedFineTuning:
        """Return a fine-tuning of so many steps, unless the user has set its length."""
        settings = dict(self._settings)
        if not settings.keys() & LENGTH_SETTINGS:
            settings["max_steps"] = steps
        setup = self._trial.request.setup
        request = Request(self.source, setup, Overrides(settings), self._trial.labelled, callbacks=callbacks)
        return PretrainedFineTuning(request)

    def final_stage(self, steps: int) -> PretrainedFineTuning:
        """Return the fine-tuning on all the labels, which alone gets the user's callbacks."""
        return self.stage(steps, self._trial.request.callbacks)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.frozen.model.device.type, torch.bfloat16, enabled=self._settings["bf16"])
