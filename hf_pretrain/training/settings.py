"""How a stage gets its settings. Each is a field of the model's config, of `TrainingArguments`, or of its options.

Of these sources, a later one wins over an earlier one:

1. The layers of the method's preset for `--size`, which is `small` by default. `Preset.pretraining_layers` and
   `Preset.fine_tuning_layers` pick them.
2. What a stage fixes for the word vectors that it trains, which is only their size and epochs.
3. What a resumed run of an older release must keep, which is no learning rate or length.
4. The user's `--set`.

`Method.plan` in method.py says which stages a command has.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import PositiveInt
from transformers import PreTrainedConfig, TrainingArguments

from ..errors import InputError
from ..tasks.base import Task
from ..tasks.tagging import Tagging

Size = Literal["tiny", "small", "paper"]
SIZES: tuple[Size, ...] = get_args(Size)
Values = dict[str, Any]
Layers = dict[str, Values]  # By the name of the preset's field, in the order in which they apply.

FEW_LABELS = 2000  # With fewer labelled examples than this, the `few_labels` layer applies.
LARGE_WIDTH = 512  # A saved model that is at least this wide is large. Converted weights usually are.
LENGTH_SETTINGS = frozenset({"num_train_epochs", "max_steps"})

# With few labels, a gentle fine-tuning of the linear fit on the word vectors and on the mean of the encoder's states.
POOLED_LINEAR_START: Values = {
    "pool_embeddings": True,
    "classifier_pooling": "mean",
    "classifier_hidden_size": 0,
    "classifier_norm": "standardize",
    "classifier_dropout": 0.0,
    "linear_probe": True,
    "learning_rate": 2e-4,
    "num_train_epochs": 1,
    "min_steps": 0,
}

# Every method's tagger has these, unless its `tagger` layer says otherwise.
TAGGER: Values = {
    "tagger_crf": True,
    "tag_constraints": True,
    "tagger_spelling_size": 48,
    "tagger_miss_cost": 3.0,
    "linear_crf_share": 0.5,
}


class TaskPreset(NamedTuple):
    """These are a method's settings for one task. `Preset.fine_tuning_layers` says which apply, and in what order.

    Attributes:
        base: Always applies.
        few_labels: For fewer than `FEW_LABELS` examples.
        from_scratch: For a model with neither pre-trained weights nor word vectors.
        from_large_model: For a saved model that is at least `LARGE_WIDTH` wide.
        pretraining: For a new model's pre-training, when its task is already known.
        linear_start: For a classifier that starts from a linear fit, which its stage's `suits_linear_start` decides.
        large_linear_start: In place of `linear_start`, for a saved model that is at least `LARGE_WIDTH` wide.
        before_linear_start: On top of `pretraining`, for a tagger too.
        tagger: On top of `TAGGER`.
    """

    base: Values
    few_labels: Values = {}
    from_scratch: Values = {}
    from_large_model: Values = {}
    pretraining: Values = {}
    linear_start: Values = {}
    before_linear_start: Values = {}
    tagger: Values = {}
    large_linear_start: Values = {}


class Preset(NamedTuple):
    """These are a method's settings at one size.

    Attributes:
        tasks: The settings of each task, which also hold for the tasks that derive from it.
        model: For a new model, in every stage.
        pretraining: For every pre-training.
        continued: On top of `pretraining`, for a saved model.
        continued_large: On top of that, for one that is at least `LARGE_WIDTH` wide.
    """

    tasks: Mapping[type[Task], TaskPreset]
    model: Values = {}
    pretraining: Values = {}
    continued: Values = {}
    continued_large: Values = {}

    def for_task(self, task: Task) -> TaskPreset:
        """Return the settings of `task`, or else of the nearest task that it derives from."""
        for task_class in type(task).__mro__:
            if task_class in self.tasks:
                return self.tasks[task_class]
        return TaskPreset({})

    def pretraining_layers(self, task: Task, *, is_new: bool, is_large: bool) -> Layers:
        """Return the layers for pre-training a new model that is meant for `task`, or for continuing a saved one."""
        if is_new:
            for_task = self.for_task(task)
            return {
                "model": self.model,
                "pretraining": self.pretraining | for_task.pretraining,
                "before_linear_start": for_task.before_linear_start,
            }
        layers = {"pretraining": self.pretraining, "continued": self.continued}
        if is_large:
            layers["continued_large"] = self.continued_large
        return layers

    def fine_tuning_layers(
        self, task: Task, *, is_new: bool, is_large: bool, has_vectors: bool, has_few_labels: bool, starts_linear: bool
    ) -> Layers:
        """Return the layers for fine-tuning.

        Args:
            task: The task to train for.
            is_new: Whether the model has random weights. After the pre-training that `--unlabeled` adds, it has not.
            is_large: Whether it is a saved model that is at least `LARGE_WIDTH` wide.
            has_vectors: Whether `--vectors` start its embedding matrix.
            has_few_labels: Whether it trains on fewer than `FEW_LABELS` examples.
            starts_linear: Whether the stage finds that a `linear_start` layer suits it, if the preset has one.
        """
        for_task = self.for_task(task)
        layers = {}
        if is_new:
            layers["model"] = self.model
        layers["base"] = for_task.base
        if any(isinstance(part, Tagging) for part in task.single_tasks()):
            layers["tagger"] = TAGGER | for_task.tagger
        if has_few_labels:
            layers["few_labels"] = for_task.few_labels
        if is_new and not has_vectors:
            layers["from_scratch"] = for_task.from_scratch
        if is_large:
            layers["from_large_model"] = for_task.from_large_model
        if starts_linear and is_large and for_task.large_linear_start:
            layers["large_linear_start"] = for_task.large_linear_start
        elif starts_linear:
            layers["linear_start"] = for_task.linear_start
        return layers


@dataclass(frozen=True)
class Options:
    """Every stage takes these beside the config and `TrainingArguments`. docs/commands.md describes all options."""

    min_count: PositiveInt = 2
    max_vocab_size: PositiveInt | None = None
    lowercase: bool | None = None
    split_chinese: bool | None = None
    min_steps: int = 0
    freeze_embeddings: bool = False
    discriminative_factor: float = 1.0
    slanted_triangular: bool = False
    cut_fraction: float = 0.1
    ratio: float = 32.0
    gradual_unfreezing: bool = False
    epochs_per_stage: float = 1.0
    unfreezing_stages: int | None = None
    average_decay: float = 0.0


def field_types(cls: type) -> dict[str, Any]:
    """Return the type of each public field of a dataclass."""
    public = [field for field in dataclasses.fields(cls) if field.init and not field.name.startswith("_")]
    return {field.name: field.type for field in public}


def option_types(cls: type[Options] = Options) -> dict[str, Any]:
    """Return the type of each option of every stage of every method."""
    types = field_types(cls)
    for subclass in cls.__subclasses__():
        types |= option_types(subclass)
    return types


def _fields_of(cls: type, values: Values) -> Values:
    fields = field_types(cls)
    return {name: value for name, value in values.items() if name in fields}


@dataclass(frozen=True)
class Settings:
    """These are one stage's final settings, by where each goes. `given` has the names that the user set."""

    config: Mapping[str, Any]
    arguments: Mapping[str, Any]
    options: Mapping[str, Any]
    given: frozenset[str]

    @classmethod
    def resolve(
        cls, layers: Iterable[Values], given: Values, config_class: type[PreTrainedConfig], options_class: type[Options]
    ) -> Self:
        """Return the settings of `layers`, in order, with the user's `given` ones on top."""
        values: Values = {}
        for layer in layers:
            values |= layer
        if given.keys() & LENGTH_SETTINGS:
            # A length that the user asks for is exact.
            values.pop("min_steps", None)
            values.pop("max_steps", None)
        if given.keys() & {"lr_scheduler_type", "warmup_steps"}:
            values.pop("slanted_triangular", None)
        values |= given
        return cls(
            config=_fields_of(config_class, values),
            arguments=_fields_of(TrainingArguments, values),
            options=_fields_of(options_class, values),
            given=frozenset(given),
        )

    @property
    def has_given_length(self) -> bool:
        """Return whether the user has set the number of steps or epochs."""
        return bool(self.given & LENGTH_SETTINGS)

    def apply_to(self, config: PreTrainedConfig) -> PreTrainedConfig:
        """Put the config fields into `config`, check it, and return it."""
        config.update(self.config)
        if hasattr(config, "check"):
            try:
                config.check()
            except ValueError as error:
                raise InputError(str(error)) from None
        return config
