"""The part of a method that its stages use: its classes and its presets."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import filter as matching
from functools import cached_property
from importlib import import_module

from transformers import PreTrainedConfig, TokenizersBackend

from ..base.heads import SequenceClassification, TokenClassification
from ..hub.registration import ModelClasses
from ..tasks.base import TASKS
from .settings import Preset, Size, field_types

FieldReaders = Mapping[type, Sequence[str]]  # Patterns of config fields, by the class that reads them.
_SHARED_HEADS: FieldReaders = {
    SequenceClassification: ("classifier_*", "distinct_words", "pool_all_layers", "pool_embeddings"),
    TokenClassification: ("tagger_*", "tag_*", "pool_all_layers"),
}


class ModelFamily:
    """This is the base of `Method`, which describes the attributes and adds the planning of stages."""

    name: str
    config_class: type[PreTrainedConfig]
    tokenizer_class: type[TokenizersBackend]
    presets: Mapping[Size, Preset]
    pretraining: type | None
    field_readers: FieldReaders
    vector_method: "ModelFamily | None"
    most_epochs: int

    @cached_property
    def models(self) -> ModelClasses:
        """Return the model classes by the ends of their names, such as `Model` or `ForCausalLM`."""
        package, _, module = self.config_class.__module__.rpartition(".")
        modeling = import_module(f"{package}.{module.replace('configuration_', 'modeling_')}")
        prefix = self.config_class.__name__.removesuffix("Config")
        names = [f"{prefix}Model", *matching(vars(modeling), f"{prefix}For[A-Z]*")]
        return {name.removeprefix(prefix): getattr(modeling, name) for name in names}

    @property
    def tasks(self) -> tuple[str, ...]:
        """Return the names of the tasks that have a preset, and of those that derive from them."""
        names = []
        for with_preset in self.presets["small"].tasks:
            derived = [name for name, task_class in TASKS.items() if issubclass(task_class, with_preset)]
            names += sorted(derived)  # The order of `TASKS` is that of the imports.
        return tuple(dict.fromkeys(names))

    def own_fields(self) -> list[str]:
        """Return the names of the config fields that transformers' base class lacks."""
        return sorted(field_types(self.config_class).keys() - field_types(PreTrainedConfig).keys())

    def unread_fields(self, readers: Iterable[type]) -> set[str]:
        """Return the config fields that none of these task or pre-training classes reads, nor their heads."""
        present = list(readers)
        head_names = [getattr(reader, "head", "") for reader in present]
        present += [self.models[name] for name in head_names if name in self.models]
        fields = self.own_fields()
        declared: set[str] = set()
        read: set[str] = set()
        for declarer, patterns in (*self.field_readers.items(), *_SHARED_HEADS.items()):
            names = {name for pattern in patterns for name in matching(fields, pattern)}
            declared |= names
            if any(issubclass(reader, declarer) for reader in present):
                read |= names
        return declared - read
