"""A stage's settings: the layers of a method's preset, then the user's `--set`, resolved once.

Each is a field of the model's config, of `TrainingArguments`, or of the stage's own options.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

import yaml
from pydantic import ConfigDict, PositiveInt, PydanticUserError, TypeAdapter, ValidationError
from transformers import PreTrainedConfig, TrainingArguments

from ..errors import InputError, suggestion
from ..tasks.base import Task

Size = Literal["tiny", "small", "paper"]
SIZES: tuple[Size, ...] = get_args(Size)
Values = dict[str, Any]
PRETRAINING_PREFIX = "pretrain."
_DERIVED = (
    "output_dir",
    "push_to_hub",
    "vocab_size",
    "format_version",
    "method",
    "id2label",
    "label2id",
    "tasks",
    "input_columns",
    "ngram_count",
    "tag_feature_count",
    "head_labels",
)
# What other tools call these settings. By spelling alone, the nearest key to each is a wrong one.
_ELSEWHERE = {"lr": "learning_rate", "steps": "max_steps", "dim": "hidden_size", "vector_size": "hidden_size"}
_ELSEWHERE |= dict.fromkeys(("epoch", "epochs", "num_epochs", "n_epochs", "max_epochs"), "num_train_epochs")
_ELSEWHERE |= dict.fromkeys(("bs", "batch", "batch_size", "train_batch_size"), "per_device_train_batch_size")
_TYPE_NAMES = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text"}


# With few labels, a gentle fine-tuning of the linear fit on the word vectors and on the mean of the encoder's states.
POOLED_LINEAR_START: Values = {"pool_embeddings": True, "classifier_pooling": "mean", "classifier_hidden_size": 0}
POOLED_LINEAR_START |= {"classifier_norm": "standardize", "classifier_dropout": 0.0, "linear_probe": True}
POOLED_LINEAR_START |= {"learning_rate": 2e-4, "num_train_epochs": 1, "min_steps": 0}

TAGGER: Values = {"tagger_crf": True, "tag_constraints": True, "tagger_spelling_size": 48, "tagger_miss_cost": 3.0}
TAGGER |= {"linear_crf_share": 0.5}


class TaskPreset(NamedTuple):
    """Each layer after `base` applies only in its case, in this order."""

    base: Values
    few_labels: Values = {}  # Fewer than 2,000 examples.
    from_scratch: Values = {}  # No pre-trained weights and no word vectors.
    from_large_model: Values = {}  # A saved model at least 512 wide.
    pretraining: Values = {}  # For a new model's pre-training, when its task is already known.
    # For a classifier that starts from a linear fit, which its stage decides. The first release had no such layers.
    linear_start: Values = {}
    before_linear_start: Values = {}  # On top of `pretraining`, for a tagger too.
    tagger: Values = {}  # On top of `TAGGER`. Both come straight after `base`, and the first release had neither.


class Preset(NamedTuple):
    """A method's settings at one size."""

    tasks: Mapping[type[Task], TaskPreset]
    model: Values = {}  # For a new model, in every stage.
    pretraining: Values = {}
    continued: Values = {}  # On top of `pretraining`, for a saved model.
    continued_large: Values = {}  # On top of that, for one at least 512 wide.

    def for_task(self, task: Task) -> TaskPreset:
        return next((self.tasks[kind] for kind in type(task).__mro__ if kind in self.tasks), TaskPreset({}))


@dataclass(frozen=True)
class Options:
    """What every stage takes beside the config and `TrainingArguments`. docs/commands.md describes all options."""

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
    return {field.name: field.type for field in dataclasses.fields(cls) if field.init and field.name[0] != "_"}


def option_types(cls: type[Options] = Options) -> dict[str, Any]:
    """Of the options of every stage of every method."""
    return field_types(cls) | {name: kind for sub in cls.__subclasses__() for name, kind in option_types(sub).items()}


def _readings(value: object) -> Iterator[object]:
    """`value`; and for text, as from the command line, what else it may stand for."""
    yield value
    if isinstance(value, str):
        with suppress(ValueError, yaml.YAMLError):
            yield None if value == "None" else yaml.safe_load(value)
            yield yaml.safe_load(f"[{value}]")
            yield float(value)
    elif isinstance(value, int | float):
        yield [value]


def _typed(name: str, value: object, kind: Any) -> Any:
    complaints = []
    for reading in _readings(value):
        try:
            typed = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(reading)
            if isinstance(typed, bool) or not isinstance(reading, bool):
                return typed
            complaints.append("a number")
        except PydanticUserError:  # A few of transformers' annotations name classes that it imports only for mypy.
            return value
        except ValidationError as error:
            first = error.errors()[0]
            complaints.append(_TYPE_NAMES.get(first["type"].partition("_")[0], first["msg"].partition(" be ")[2]))
    raise InputError(f"{name} must be {next(filter(None, complaints), 'of another type')}, not {value!r}.")


class Overrides(NamedTuple):
    """The user's settings, checked and in their fields' types."""

    main: Values = {}
    pretraining: Values = {}  # Those with the prefix, without it.

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None, config_class: type[PreTrainedConfig]) -> Self:
        known = field_types(config_class) | field_types(TrainingArguments) | option_types()
        overrides = cls({}, {})
        for key, value in (given or {}).items():
            name = key.removeprefix(PRETRAINING_PREFIX)
            if name in _DERIVED:
                raise InputError(f"{name} is determined by the data or by another option, and cannot be set.")
            if name not in known:
                hint = suggestion(_ELSEWHERE.get(name, name), known) or " train --dry-run lists the settings."
                raise InputError(f"There is no setting {name!r}.{hint}")
            (overrides.main if name == key else overrides.pretraining)[name] = _typed(name, value, known[name])
        return overrides


@dataclass(frozen=True)
class Settings:
    config: Mapping[str, Any]
    arguments: Mapping[str, Any]
    options: Mapping[str, Any]
    given: frozenset[str]  # The names that the user set.

    @classmethod
    def resolve(
        cls, layers: Iterable[Values], given: Values, config_class: type[PreTrainedConfig], options_class: type[Options]
    ) -> Self:
        values = {name: value for layer in layers for name, value in layer.items()}
        if given.keys() & {"num_train_epochs", "max_steps"}:
            # A length that the user asks for is exact.
            values = {name: value for name, value in values.items() if name not in ("min_steps", "max_steps")}
        if given.keys() & {"lr_scheduler_type", "warmup_steps"}:
            values.pop("slanted_triangular", None)
        spaces = map(field_types, (config_class, TrainingArguments, options_class))
        config, arguments, options = (
            {name: value for name, value in (values | given).items() if name in space} for space in spaces
        )
        return cls(config, arguments, options, frozenset(given))

    def apply_to(self, config: PreTrainedConfig) -> PreTrainedConfig:
        config.update(self.config)
        try:
            getattr(config, "check", lambda: None)()
        except ValueError as error:
            raise InputError(str(error)) from None
        return config
