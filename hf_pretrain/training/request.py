"""What a training command was asked for, from which its method plans the stages."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainerCallback

from ..data.examples import Example
from ..data.fingerprints import RawText
from ..errors import InputError, suggestion
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import pick_device
from ..tasks.base import Task
from .settings import SIZES, Overrides, Preset

if TYPE_CHECKING:
    from .method import Method


class Trained(NamedTuple):
    model: PreTrainedModel
    tokenizer: TokenizersBackend


@dataclass(frozen=True)
class Start:
    """A METHOD with random weights, which has no `config`, or a saved MODEL."""

    name: str
    method: "Method"
    config: PreTrainedConfig = None

    @property
    def is_new(self) -> bool:
        return self.config is None

    @property
    def is_large(self) -> bool:
        """Whether these are weights far wider than a `small` preset's, such as converted ones."""
        return getattr(self.config, "hidden_size", 0) >= 512

    @property
    def config_class(self) -> type[PreTrainedConfig]:
        return self.method.config_class if self.is_new else type(self.config)

    @property
    def path(self) -> str | None:
        return None if self.is_new else self.name

    @property
    def public_name(self) -> str | None:
        """For a card: a Hub id, or a folder's name without its path."""
        return None if self.is_new else Path(self.name).resolve().name if Path(self.name).exists() else self.name


@dataclass(frozen=True)
class Request:
    start: Start
    overrides: Overrides = field(default_factory=Overrides)
    size: str = "small"
    seed: int = 0
    device: str | None = None
    raw: RawText | None = None
    vectors: WordVectors | None = None
    held_out: list[Example] = field(default_factory=list)
    callbacks: Sequence[TrainerCallback] = ()  # The user's. One of a kind that the preset has takes its place.
    # The rest is for `train`.
    task: Task = field(default_factory=Task)
    source: str = ""  # The name of the labelled data.
    examples: list[Example] = field(default_factory=list)
    pool: list[Example] = field(default_factory=list)  # The examples whose texts may be read, trained on or not.
    has_few_labels: bool = False
    self_train: bool = False
    encoder: str | None = None
    has_first_presets: bool = False  # It resumes a run of the first release, whose models must not change shape.

    def __post_init__(self) -> None:
        if self.size not in SIZES:
            raise InputError(f"There is no size {self.size!r}.{suggestion(self.size, SIZES)}")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed is {self.seed}; it must be from 0 to {2**32 - 1}.")
        if self.device not in (None, "cpu") and self.overrides.main.get("use_cpu"):
            raise InputError(f"use_cpu contradicts the device {self.device!r}. Leave one out.")
        if odd := [one for one in self.callbacks if not isinstance(one, TrainerCallback) and not isinstance(one, type)]:
            raise InputError(f"callbacks must hold TrainerCallback objects, not {odd[0]!r}.")
        if pick_device(self.device) == "mps" and os.environ.get("WORLD_SIZE", "1") != "1":
            raise InputError("MPS cannot train in several processes. Start one, or leave out --device mps.")

    @property
    def uses_cpu(self) -> bool:
        return bool(self.overrides.main.get("use_cpu")) or pick_device(self.device) == "cpu"

    @property
    def preset(self) -> Preset:
        return next(preset for size, preset in self.start.method.presets.items() if size == self.size)
