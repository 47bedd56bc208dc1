"""Where a run's settings come from: layers of a size preset, then the user's `--set`.

A preset is a dict of layers, each a flat dict of config fields, `TrainingArguments` fields and `Options`. `model`
applies to new models only. Pre-training then adds `pretrain`, the objective's name, and `adapt` if it continues a
model; fine-tuning adds the task's name, `<task> with few labels` if there are fewer than 2,000, and
`<task> from scratch` if there is no pre-trained start. `adapt from a large model` and `<task> from a large model` are
for a start that is at least 512 wide. `pretrain for <task>` is for a new model whose task is already known.
"""

import dataclasses
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml
from transformers import TrainerCallback, TrainingArguments

from ..errors import InputError, suggestion
from ..models.table import SIZES, Method
from ..training.averaging import WeightAveragingCallback
from ..training.callbacks import DiscriminativeLRCallback, GradualUnfreezingCallback, SlantedTriangularLRCallback

PRETRAINING_PREFIX = "pretrain."
# For a model that is not one of ours, such as BERT.
_OTHER_MODELS = {
    "learning_rate": 5e-5,
    "warmup_steps": 0.1,
    "weight_decay": 0.01,
    "num_train_epochs": 3,
    "min_steps": 60,
}
_DERIVED = ("output_dir", "push_to_hub", "vocab_size", "format_version", "method", "id2label", "label2id", "tasks")


@dataclass
class Options:
    """Settings that belong to neither the config nor `TrainingArguments`. docs/commands.md describes them."""

    min_count: int = 2
    max_vocab_size: int | None = None
    lowercase: bool | None = None
    split_chinese: bool | None = None
    phrases: list[float] = field(default_factory=list)
    threads: int | None = None
    sequence_length: int = 70
    vector_epochs: int = 0
    freeze_embeddings: bool = False
    max_length: int | None = None
    min_steps: int = 0
    linear_probe: bool = False
    discriminative_factor: float = 1.0
    slanted_triangular: bool = False
    cut_fraction: float = 0.1
    ratio: float = 32.0
    gradual_unfreezing: bool = False
    epochs_per_stage: float = 1.0
    unfreezing_stages: int | None = None
    take_first: bool = False
    average_decay: float = 0.0
    unlabeled_batch_size: int | None = None
    cross_view_delay: float = 0.0
    self_training_share: float = 0.1
    self_training_rounds: int | None = None
    self_training_threshold: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.self_training_share <= 1:
            raise InputError(f"self_training_share is {self.self_training_share}; it must be above 0 and at most 1.")
        if not 0 <= self.cross_view_delay < 1:
            raise InputError(f"cross_view_delay is {self.cross_view_delay}; it must be at least 0 and below 1.")
        sizes = ("min_count", "max_vocab_size", "threads", "sequence_length", "max_length", "unlabeled_batch_size")
        for name in (*sizes, "self_training_rounds"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} is {value}; it must be at least 1.")

    def callbacks(self) -> list[TrainerCallback]:
        callbacks: list[TrainerCallback] = []
        if self.discriminative_factor != 1:
            callbacks.append(DiscriminativeLRCallback(self.discriminative_factor))
        if self.slanted_triangular:
            callbacks.append(SlantedTriangularLRCallback(self.cut_fraction, self.ratio))
        if self.gradual_unfreezing:
            callbacks.append(GradualUnfreezingCallback(self.epochs_per_stage, stages=self.unfreezing_stages))
        if self.average_decay:
            callbacks.append(WeightAveragingCallback(self.average_decay))
        return callbacks


@dataclass
class Settings:
    config: dict[str, Any]
    arguments: dict[str, Any]
    options: Options
    length_was_given: bool = False

    def apply_to(self, config: Any) -> Any:
        config.update(self.config)
        try:
            getattr(config, "check", lambda: None)()
        except ValueError as error:
            raise InputError(str(error)) from None
        return config

    def summary(self) -> dict[str, Any]:
        """What a card should list beside the config."""
        default = vars(Options())
        changed = {name: value for name, value in vars(self.options).items() if value != default[name]}
        return changed | {name: value for name, value in self.arguments.items() if not name.startswith("hub_")}


def _field_types(cls: type) -> dict[str, Any]:
    return {
        entry.name: entry.type for entry in dataclasses.fields(cls) if entry.init and not entry.name.startswith("_")
    }


def _typed(name: str, value: Any, kind: Any) -> Any:
    """`value` as the field's type. Text, as from the command line, is parsed unless text is what the field takes."""
    kinds = typing.get_args(kind) if typing.get_origin(kind) in (types.UnionType, typing.Union) else (kind,)
    kinds = tuple(typing.get_origin(one) or one for one in kinds)
    given = value
    if isinstance(value, str) and str not in kinds:
        try:
            value = (
                None
                if value == "None"
                else yaml.safe_load(f"[{value}]" if list in kinds and "[" not in value else value)
            )
            value = float(value) if isinstance(value, str) else value  # YAML takes 1e-4 for text.
        except (ValueError, yaml.YAMLError):
            value = given
    if type(value) is float and value.is_integer() and int in kinds and float not in kinds:
        return int(value)
    if type(value) is int and float in kinds and int not in kinds:
        return float(value)
    if kinds == (list,) and typing.get_args(kind) == (float,):
        return [_typed(name, item, float) for item in (value if isinstance(value, list | tuple) else [value])]
    if set(kinds) <= {int, float, bool, str, type(None)} and type(value) not in kinds:
        expected = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kinds[0]]
        raise InputError(f"{name} must be {expected}, not {given!r}.")
    return value


def resolve_settings(
    method: Method | None, config_class: type, size: str, layers: list[str], overrides: Mapping[str, Any]
) -> Settings:
    if size not in SIZES:
        raise InputError(f"There is no size {size!r}.{suggestion(size, SIZES)}")
    spaces = [_field_types(cls) for cls in (config_class, TrainingArguments, Options)]
    known = {name: kind for space in spaces for name, kind in space.items()}
    preset = method.module("sizes").SIZES[size] if method else dict.fromkeys(layers, _OTHER_MODELS)
    values: dict[str, Any] = {name: value for layer in layers for name, value in preset.get(layer, {}).items()}
    if length_was_given := bool(overrides.keys() & {"num_train_epochs", "max_steps"}):
        # A length that the user asks for is exact.
        values = {name: value for name, value in values.items() if name not in ("min_steps", "max_steps")}
    if overrides.keys() & {"lr_scheduler_type", "warmup_steps"}:
        values.pop("slanted_triangular", None)
    for name, value in overrides.items():
        if name in _DERIVED:
            raise InputError(f"{name} follows from the data or from another option, and cannot be set.")
        if name not in known:
            raise InputError(f"There is no setting {name!r}.{suggestion(name, known)}")
        values[name] = _typed(name, value, known[name])
    config, arguments, options = ({name: values[name] for name in values if name in space} for space in spaces)
    return Settings(config, arguments, Options(**options), length_was_given)


def split_stages(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys with the `pretrain.` prefix, without it; and the others."""
    early = {
        name.removeprefix(PRETRAINING_PREFIX): value
        for name, value in overrides.items()
        if name.startswith(PRETRAINING_PREFIX)
    }
    return early, {name: value for name, value in overrides.items() if not name.startswith(PRETRAINING_PREFIX)}
