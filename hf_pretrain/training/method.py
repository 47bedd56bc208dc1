"""What the rest of the package knows of a method."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import filter as matching
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..base.heads import SequenceClassification, TokenClassification
from ..data.records import Columns
from ..data.sources import Source
from ..errors import InputError
from ..hub.cards import ENCODER_CARD, GENERATOR_CARD, CardFacts, CardMethod, render_card
from ..hub.loading import head_of
from ..hub.registration import ModelClasses
from ..tasks.base import TASKS, Task
from ..tasks.classification import Classification
from ..tasks.lookup import trained_task
from .fine_tuning import FineTuning
from .pretraining import Pretraining
from .request import Request, Start
from .settings import Overrides, Preset, Size, field_types
from .stage import VOCABULARY_OPTIONS, Stage

FieldReaders = Mapping[type, Sequence[str]]
# Writes a model to the path, and returns the texts of any files that go beside it, by their suffixes.
Exporter = Callable[[PreTrainedModel, TokenizersBackend, Path], dict[str, str] | None]
_SHARED_HEADS: FieldReaders = {
    SequenceClassification: ("classifier_*", "distinct_words", "pool_all_layers", "pool_embeddings"),
    TokenClassification: ("tagger_*", "tag_*", "pool_all_layers"),
}


class Converter(NamedTuple):
    """For other tools' files."""

    recognizes: Callable[[Sequence[Path]], bool]
    convert: Callable[[Sequence[Path]], tuple[PreTrainedModel, TokenizersBackend]]
    exports: Mapping[str, Exporter] = {}  # by the format's name


@dataclass(frozen=True, eq=False)
class Method:
    """A way to pre-train and fine-tune, for `register_method`. docs/architecture.md shows how to write one.

    Args:
        name: What users type.
        paper: Cited on model cards.
        config_class: `<Prefix>Config` in `configuration_x.py`. `modeling_x.py` beside it holds `<Prefix>Model` and a
            `<Prefix>For...` class for each head.
        tokenizer_class: In `tokenization_x.py`.
        presets: For `tiny`, `small` and `paper`. Their tasks are the method's.
        pretraining: The stage that learns from raw text, if there is one.
        fine_tuning: The stage that learns from labels.
        field_readers: Patterns of the config fields that only some tasks or stages read, by the class of each.
        vector_method: Trains the word vectors that can start this one's embedding matrix.
        converter: For `convert` and `export`.
        characters_per_second: How much raw text `compare` gives it on a CPU, which is several times what it can learn.
        most_epochs: `compare` stops its pre-training on a small text after these.
        default_minutes: For `train`.
        finds_raw_text: `train` takes the rows that have no label as raw text, without being asked.
        takes_encoder: Whether it reads `--encoder`.
        title: Its name in a card's title, if that is spelt otherwise.
        trainer_arguments: For fine-tuning on the stock `Trainer`, as its cards print them; by default the preset's.
        lora_targets: peft's `target_modules`, where the user names none.
    """

    name: str
    paper: str
    config_class: type[PreTrainedConfig]
    tokenizer_class: type[TokenizersBackend]
    presets: Mapping[Size, Preset]
    pretraining: type[Pretraining] | None = None
    fine_tuning: type[FineTuning] = FineTuning
    field_readers: FieldReaders = field(default_factory=dict)
    vector_method: "Method | None" = None
    converter: Converter | None = None
    characters_per_second: float = 200_000
    most_epochs: int = 10
    default_minutes: float | None = None
    finds_raw_text: bool = False
    takes_encoder: bool = False
    title: str = ""
    trainer_arguments: Mapping[str, float] = field(default_factory=dict)
    lora_targets: Sequence[str] = ()

    @cached_property
    def models(self) -> ModelClasses:
        package, _, name = self.config_class.__module__.rpartition(".")
        classes = vars(import_module(f"{package}.{name.replace('configuration_', 'modeling_')}"))
        prefix = self.config_class.__name__.removesuffix("Config")
        names = [f"{prefix}Model", *matching(classes, f"{prefix}For[A-Z]*")]
        return {name.removeprefix(prefix): classes[name] for name in names}

    @property
    def tasks(self) -> tuple[str, ...]:
        kinds = self.presets["small"].tasks
        return tuple(dict.fromkeys(name for kind in kinds for name in TASKS if issubclass(TASKS[name], kind)))

    def affinity(self, config: PreTrainedConfig) -> tuple[bool, ...]:
        """How likely a checkpoint is this method's. Those that share a model type differ in what they pre-train."""
        is_family = config.model_type == self.config_class.model_type
        has_head = self.pretraining is not None and head_of(config) == self.pretraining.head
        return is_family, is_family and has_head, is_family and getattr(config, "method", None) == self.name

    def plan_pretraining(self, request: Request, time_share: float = 1.0) -> Pretraining:
        if self.pretraining is not None:
            return self.pretraining(request, time_share)
        if self.fine_tuning.reads_raw_text or self.finds_raw_text:
            raise InputError(f"{self.name} learns from labels and raw text together. Use `train` with --unlabeled.")
        raise InputError(f"{request.start.name} can be fine-tuned or self-trained here, but not pre-trained.")

    def plan(self, request: Request) -> list[Stage]:
        """The stages of `train`."""
        main, early = request.overrides
        if request.raw is None or request.self_train or self.fine_tuning.reads_raw_text:
            if early:
                raise InputError(
                    "Settings that start with `pretrain.` need a pre-training stage, which --unlabeled adds."
                )
            return [self.fine_tuning(request)]
        # The model's own settings hold for both stages.
        shared = {*field_types(request.start.config_class), *VOCABULARY_OPTIONS, "threads", "use_cpu"}
        given = Overrides({name: main[name] for name in main if name in shared} | early)
        first = self.plan_pretraining(replace(request, overrides=given, held_out=[], callbacks=()), 2 / 3)
        first.config.architectures = [first.head]
        start = Start(first.name, self, first.config)
        raw = request.raw if self.fine_tuning.trains_vectors else None
        second = self.fine_tuning(replace(request, start=start, raw=raw, vectors=None))
        if second.vector_stage is not None:
            request.raw.rereadable()
        return [first, second]

    def score(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, data: Source, columns: Columns
    ) -> dict[str, float] | None:
        """What `evaluate` gives for a model without a task, if anything."""
        return None if self.pretraining is None else self.pretraining.score(model, tokenizer, data, columns)

    def warm_start(self, model: PreTrainedModel, tokenizer: TokenizersBackend, text: Source) -> None:
        raise InputError(f"A {model.config.model_type} model has no warm start. Leave out --warm-start.")

    def own_fields(self) -> list[str]:
        return sorted(field_types(self.config_class).keys() - field_types(PreTrainedConfig).keys())

    def unread_fields(self, readers: Iterable[type[Task] | type[Pretraining]]) -> set[str]:
        """The config fields that none of these tasks or stages reads."""
        fields, readers = self.own_fields(), list(readers)
        own = [
            (patterns, any(issubclass(one, kind) for one in readers)) for kind, patterns in self.field_readers.items()
        ]
        heads = [self.models[one.head] for one in readers if one.head in self.models]
        shared = [(patterns, any(issubclass(one, kind) for one in heads)) for kind, patterns in _SHARED_HEADS.items()]
        names = [
            (name, is_read) for patterns, is_read in own + shared for one in patterns for name in matching(fields, one)
        ]
        return {name for name, _ in names} - {name for name, is_read in names if is_read}

    def render_card(self, model: PreTrainedModel, model_id: str | os.PathLike[str], facts: CardFacts) -> str:
        config, task = model.config, trained_task(model.config)
        generates = head_of(config) == "ForCausalLM" and not getattr(config, "reads_backward", False)
        kind = task.card if task else GENERATOR_CARD if generates else ENCODER_CARD
        method = CardMethod(self.name, self.title or self.name, self.paper) if self.paper else None
        preset = self.presets["small"].for_task(Classification()).base if method else {}
        usual: dict[str, float] = {
            name: preset[name] for name in ("learning_rate", "num_train_epochs") if name in preset
        }
        arguments = (
            {"per_device_train_batch_size": 32, **usual, **self.trainer_arguments} if method and not task else {}
        )
        return render_card(model, str(model_id), facts, kind, method, arguments)
