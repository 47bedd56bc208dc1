"""Reads a recipe, and checks its keys and their types."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from .._files import read_lines
from ..data.records import ColumnNames
from ..errors import InputError, suggestion
from ..models.registry import METHODS, is_later_name
from .exchange import convert
from .fine_tuning import train
from .pretraining import pretrain

Options = dict[str, Any]
COMMANDS: dict[str, Callable[..., Path]] = {"pretrain": pretrain, "train": train, "convert": convert}
DATA_KEYS = ("text", "train", "validation", "unlabeled", "test")
COLUMN_KEYS = (
    "text_column", "label_column", "pair_column", "header", "encoding", "sheet", "separator", "skip_rows", "documents",
    "unlabeled_value", "group_column",
)  # fmt: skip
_NOT_IN_RECIPES = ("out", "resume", "overwrite", "push_to_hub", "callbacks", "dry_run")


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Data(_Strict):
    source: str
    text_column: ColumnNames | None = None
    label_column: ColumnNames | None = None
    pair_column: str | int | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    skip_rows: int = 0
    documents: bool = False
    unlabeled_value: str | int | None = None
    group_column: str | int | None = None


class _Recipe(_Strict):
    description: Any = None
    data: dict[str, Any] = {}
    steps: dict[str, dict[str, Any]] = Field(min_length=1)


class _Step(_Strict):
    command: Literal["pretrain", "train", "convert"]
    test: str | list[str] | None = None
    seeds: list[int] | None = None


def _step_schema(command: str) -> type[_Step]:
    """Return the schema of a step, whose other keys are its command's arguments."""
    if command not in COMMANDS:
        return create_model("Step", __base__=_Step)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(COMMANDS[command]).parameters.items():
        if name in _NOT_IN_RECIPES:
            continue
        if parameter.default is parameter.empty:
            fields[name] = (parameter.annotation, ...)  # This is how pydantic marks a field as required.
        else:
            fields[name] = (parameter.annotation, None)
    return create_model("Step", __base__=_Step, **fields)


def _validate(schema: type[BaseModel], value: object, where: str) -> None:
    try:
        schema.model_validate(value)
    except ValidationError as error:
        raise InputError(f"{where}: {_describe_first_fault(error, schema)}") from None


def _describe_first_fault(error: ValidationError, schema: type[BaseModel]) -> str:
    """Return a sentence on the first fault. One in `command` comes first, since the other keys depend on it."""
    faults = error.errors()
    in_command = [fault for fault in faults if fault["loc"][:1] == ("command",)]
    fault = (in_command or faults)[0]
    key = str(fault["loc"][0]) if fault["loc"] else ""
    if fault["type"] == "missing":
        return f"the key {key!r} is missing."
    if fault["type"] == "extra_forbidden":
        return f"there is no key {key!r}.{suggestion(key, schema.model_fields)}"
    if fault["type"] == "model_type":
        return "expected `key: value` lines. See docs/recipes.md."
    return f"{key} has the value {fault['input']!r}. {fault['msg']}."


def check_names(given: Iterable[str], known: Collection[str], option: str) -> None:
    """Refuse a name that was given to `option` and that the recipe does not have."""
    for name in given:
        if name not in known:
            raise InputError(f"{option}: the recipe has no {name!r}.{suggestion(name, known)}")


def _refuse_repeated_keys(node: yaml.Node | None, path: Path, seen: set[int]) -> None:
    """Refuse a key that occurs twice in a mapping. YAML would keep the last, and silently lose a step."""
    if not isinstance(node, yaml.MappingNode) or id(node) in seen:
        return
    seen.add(id(node))
    earlier_keys = []
    for key, value in node.value:
        if key.value in earlier_keys and key.value != "<<":
            line = key.start_mark.line + 1
            raise InputError(f"{path}, line {line}: {key.value!r} occurs twice. Rename or remove one.")
        earlier_keys.append(key.value)
        _refuse_repeated_keys(value, path, seen)


def read_recipe(path: Path) -> dict[str, Any]:
    """Return the recipe in a YAML file, after checking its keys and their types."""
    text = "".join(read_lines(path))
    try:
        recipe = yaml.safe_load(text)
        _refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader), path, set())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None
    _validate(_Recipe, recipe, str(path))
    recipe.setdefault("data", {})
    for name, entry in recipe["data"].items():
        if not isinstance(entry, dict):
            entry = {"source": entry or ""}
        _validate(_Data, entry, f"{path}, data {name}")
    for name, step in recipe["steps"].items():
        names_a_method = name in METHODS and not is_later_name(name)
        if names_a_method or not re.fullmatch(r"[\w-]+", name):
            raise InputError(
                f"{path}, step {name}: a step's name must be a plain folder name, and not the name of a method. "
                "Rename the step."
            )
        _validate(_step_schema(str(step.get("command"))), step, f"{path}, step {name}")
    return recipe


def seeds_of(step: Options) -> list[int]:
    """Return the seeds that a step is run with."""
    return step.get("seeds") or [step.get("seed", 0)]


def with_sources(step: Options, sources: Mapping[str, Any]) -> Options:
    """Return the step with each name of data replaced by its source, and with the training data's column options."""
    options = dict(step)
    for key in DATA_KEYS:
        names = step.get(key)
        if isinstance(names, str):
            names = [names]
        if not isinstance(names, list):
            continue
        options[key] = []
        for name in names:
            entry = sources.get(str(name), name)
            if not isinstance(entry, dict):
                entry = {"source": entry}
            options[key].append(entry["source"])
            if key == "train":
                options.update({option: entry[option] for option in COLUMN_KEYS if option in entry})
    return options
