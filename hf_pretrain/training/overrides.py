"""The user's `--set`: each key is checked, and each value gets the type of its field."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import yaml
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from transformers import PreTrainedConfig, TrainingArguments

from ..errors import InputError, suggestion
from .settings import Values, field_types, option_types

PRETRAINING_PREFIX = "pretrain."
# The data or another option determines these.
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
# By spelling alone, the nearest key to each of these is a wrong one.
_NAMES_IN_OTHER_TOOLS = {
    "learning_rate": ("lr",),
    "max_steps": ("steps",),
    "hidden_size": ("dim", "vector_size"),
    "min_subword_length": ("minn", "min_n"),
    "max_subword_length": ("maxn", "max_n"),
    "subword_buckets": ("bucket",),
    "num_train_epochs": ("epoch", "epochs", "num_epochs", "n_epochs", "max_epochs"),
    "per_device_train_batch_size": ("bs", "batch", "batch_size", "train_batch_size"),
}
_TYPE_NAMES = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text"}


def _readings(value: object) -> Iterator[object]:
    """Yield `value`, and then what else it may stand for, as text from the command line does."""
    yield value
    if isinstance(value, int | float):
        yield [value]
    if isinstance(value, str):
        with suppress(ValueError, yaml.YAMLError):
            if value == "None":
                yield None
            else:
                yield yaml.safe_load(value)
            yield yaml.safe_load(f"[{value}]")
            yield float(value)


def _expectation(error: ValidationError) -> str:
    """Return what pydantic wanted, in words that can follow "must be"."""
    first = error.errors()[0]
    type_name = first["type"].partition("_")[0]
    in_pydantics_words = first["msg"].partition(" be ")[2]
    return _TYPE_NAMES.get(type_name, in_pydantics_words)


def _typed(name: str, value: object, annotation: Any) -> Any:
    """Return the first reading of `value` that has the type `annotation`."""
    expectations = []
    for reading in _readings(value):
        try:
            adapter = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
            typed = adapter.validate_python(reading)
        except PydanticUserError:  # A few of transformers' annotations name classes that it imports only for mypy.
            return value
        except ValidationError as error:
            expectations.append(_expectation(error))
            continue
        took_boolean_for_number = isinstance(reading, bool) and not isinstance(typed, bool)
        if not took_boolean_for_number:
            return typed
        expectations.append("a number")
    expected = next(filter(None, expectations), "of another type")
    raise InputError(f"{name} must be {expected}, not {value!r}.")


def _check_name(name: str, known: Mapping[str, object]) -> None:
    if name in _DERIVED:
        raise InputError(f"{name} is determined by the data or by another option, and cannot be set.")
    if name in known:
        return
    meant = next((ours for ours, theirs in _NAMES_IN_OTHER_TOOLS.items() if name in theirs), name)
    hint = suggestion(meant, known) or " train --dry-run lists the settings."
    raise InputError(f"There is no setting {name!r}.{hint}")


class Overrides(NamedTuple):
    """These are the user's settings. `pretraining` has those with the prefix `pretrain.`, without it."""

    main: Values = {}
    pretraining: Values = {}

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None, config_class: type[PreTrainedConfig]) -> Self:
        """Return the settings in their fields' types, or raise for one that is unknown or has a wrong value."""
        known = field_types(config_class) | field_types(TrainingArguments) | option_types()
        overrides = cls({}, {})
        for key, value in (given or {}).items():
            name = key.removeprefix(PRETRAINING_PREFIX)
            _check_name(name, known)
            group = overrides.pretraining if key.startswith(PRETRAINING_PREFIX) else overrides.main
            group[name] = _typed(name, value, known[name])
        return overrides
