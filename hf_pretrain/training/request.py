"""What a stage is planned from, and what it returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainerCallback

from ..data.class_lists import Classes
from ..data.examples import Example
from ..data.fingerprints import RawText
from ..errors import InputError, suggestion
from ..evaluation.word_vectors import WordVectors
from ..hub.loading import pick_device
from ..runs.older_releases import Rules
from ..runs.reports import Report
from ..tasks.base import Task
from .family import ModelFamily
from .overrides import Overrides
from .settings import LARGE_WIDTH, SIZES, Preset, Size, Values

_LARGEST_SEED = 2**32 - 1  # NumPy takes no larger one.


def public_name(model: str) -> str:
    """Return a model's name for a card: a Hub id as it is, or a folder's name without its path."""
    folder = Path(model)
    if folder.exists():
        return folder.resolve().name
    return model


@dataclass(frozen=True)
class ModelSource:
    """This is where a stage's first weights come from: a saved model, or else a method's random initialisation.

    Attributes:
        name: The folder or Hub id of a saved model, or the name of the method.
        method: The method that trains it.
        config: A saved model's. A new model has none.
        vectors: Word vectors for the embedding matrix.
        built_config: The config of a model that the user has already built, and that no stage may rebuild.
    """

    name: str
    method: ModelFamily
    config: PreTrainedConfig = None
    vectors: WordVectors | None = None
    built_config: PreTrainedConfig = None

    @property
    def is_new(self) -> bool:
        return self.config is None

    @property
    def is_from_scratch(self) -> bool:
        """Return whether there are neither pre-trained weights nor word vectors."""
        return self.is_new and self.vectors is None

    @property
    def is_large(self) -> bool:
        return getattr(self.config, "hidden_size", 0) >= LARGE_WIDTH

    @property
    def config_class(self) -> type[PreTrainedConfig]:
        if self.is_new:
            return self.method.config_class
        return type(self.config)

    @property
    def path(self) -> str | None:
        """Return the folder or Hub id, if there is one."""
        return None if self.is_new else self.name

    def with_vectors(self, vectors: WordVectors | None) -> "ModelSource":
        return ModelSource(self.name, self.method, self.config, vectors, self.built_config)


@dataclass(frozen=True)
class Setup:
    """These options of a command hold for all of its stages. Making one checks them.

    Attributes:
        encoder_has_won: Whether `auto` chose an encoder for the model that this run replaces.
    """

    size: str = "small"
    seed: int = 0
    device: str | None = None
    encoder: str | None = None
    rules: Rules = field(default_factory=Rules)
    target_precision: float | None = None
    encoder_has_won: bool = False

    def __post_init__(self) -> None:
        if self.target_precision is not None and not 0 < self.target_precision < 1:
            raise InputError(f"--target-precision is {self.target_precision}; it is a share below 1, such as 0.95.")
        if self.size not in SIZES:
            raise InputError(f"There is no size {self.size!r}.{suggestion(self.size, SIZES)}")
        if not 0 <= self.seed <= _LARGEST_SEED:
            raise InputError(f"seed is {self.seed}; it must be from 0 to {_LARGEST_SEED}.")
        has_several_processes = os.environ.get("WORLD_SIZE", "1") != "1"
        if pick_device(self.device) == "mps" and has_several_processes:
            raise InputError("MPS cannot train in several processes. Start one, or leave out --device mps.")

    def preset_of(self, method: ModelFamily) -> Preset:
        return method.presets[cast(Size, self.size)]

    def check(self, overrides: Overrides) -> None:
        """Raise if the user's settings contradict these options."""
        if self.device not in (None, "cpu") and overrides.main.get("use_cpu"):
            raise InputError(f"use_cpu contradicts the device {self.device!r}. Leave one out.")


@dataclass(frozen=True)
class LabelledData:
    """These are a command's examples and their task. By default there are none, as in `pretrain`.

    Attributes:
        task: The task, with the labels of `examples`.
        name: The data's name, for messages and the card.
        examples: The examples to train on.
        pool: The examples whose texts may be read as raw text, whether or not they are trained on.
        held_out: The examples to score on.
        has_few_labels: Whether the settings for few labels apply.
        classes: The description of each class that the user has named. Such a class may have no label.
        is_reviewed: Whether some of the rows came from `review`.
    """

    task: Task = field(default_factory=Task)
    name: str = ""
    examples: list[Example] = field(default_factory=list)
    pool: list[Example] = field(default_factory=list)
    held_out: list[Example] = field(default_factory=list)
    has_few_labels: bool = False
    classes: Classes = field(default_factory=dict)
    is_reviewed: bool = False


@dataclass(frozen=True)
class Role:
    """This says how a stage that only serves another one differs from a stage that the user asked for.

    Attributes:
        name: Takes the place of the stage's usual name.
        defaults: Settings that win over the preset's, and yield to the user's.
        may_fill_time: Whether it may run for longer than its preset asks when there is time to spare.
        may_learn_words: Whether it may learn the words of a script without spaces.
        suits_task: Whether its pre-training gets the settings for the command's task.
    """

    name: str | None = None
    defaults: Values = field(default_factory=dict)
    may_fill_time: bool = True
    may_learn_words: bool = True
    suits_task: bool = True


@dataclass(frozen=True)
class Request:
    """A request is all that a plan, or one of its stages, is made from.

    Attributes:
        callbacks: The user's. One of a class that the preset has takes its place.
        self_train: Whether `raw` is for pseudo-labels, and not for pre-training.
    """

    source: ModelSource
    setup: Setup = field(default_factory=Setup)
    overrides: Overrides = field(default_factory=Overrides)
    labelled: LabelledData = field(default_factory=LabelledData)
    raw: RawText | None = None
    callbacks: Sequence[TrainerCallback] = ()
    self_train: bool = False
    role: Role = field(default_factory=Role)

    def __post_init__(self) -> None:
        self.setup.check(self.overrides)
        for callback in self.callbacks:
            if not isinstance(callback, TrainerCallback | type):
                raise InputError(f"callbacks must hold TrainerCallback objects, not {callback!r}.")

    @property
    def uses_cpu(self) -> bool:
        return bool(self.overrides.main.get("use_cpu")) or pick_device(self.setup.device) == "cpu"

    @property
    def preset(self) -> Preset:
        return self.setup.preset_of(self.source.method)


class Trained(NamedTuple):
    """This is a model with its tokenizer."""

    model: PreTrainedModel
    tokenizer: TokenizersBackend


class Outcome(NamedTuple):
    """This is what a stage returns.

    Attributes:
        trained: The model that it made.
        report: What the card and the training log should say of it.
        other_source: What the model started from, if that was not the source that the stage was given. The stages
            before then had no part in the model.
    """

    trained: Trained
    report: Report
    other_source: ModelSource | None = None

    def after(self, earlier: Report) -> "Outcome":
        """Return this outcome with `earlier` at the start of its report."""
        return self._replace(report=earlier + self.report)

    def followed_by(self, later: Report) -> "Outcome":
        """Return this outcome with `later` at the end of its report."""
        return self._replace(report=self.report + later)
