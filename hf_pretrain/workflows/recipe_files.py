"""Reads a recipe, and checks its keys and their types."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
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
COLUMN_KEYS: tuple[str, ...] = ("text_column", "label_column", "pair_column", "header", "encoding")
COLUMN_KEYS += ("sheet", "separator", "skip_rows", "documents", "unlabeled_value", "group_column")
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
    """A step's other keys are its command's arguments."""
    parameters = inspect.signature(COMMANDS[command]).parameters if command in COMMANDS else {}
    fields: dict[str, Any] = {
        name: (one.annotation, ... if one.default is one.empty else None)
        for name, one in parameters.items()
        if name not in _NOT_IN_RECIPES
    }
    return create_model("Step", __base__=_Step, **fields)


def _validate(schema: type[BaseModel], value: object, where: str) -> None:
    try:
        schema.model_validate(value)
    except ValidationError as error:
        first = min(error.errors(), key=lambda one: one["loc"][:1] != ("command",))
        key = str(first["loc"][0]) if first["loc"] else ""
        causes = {
            "missing": f"the key {key!r} is missing.",
            "extra_forbidden": f"there is no key {key!r}.{suggestion(key, schema.model_fields)}",
            "model_type": "expected `key: value` lines. See docs/recipes.md.",
        }
        cause = causes.get(first["type"], f"{key} has the value {first['input']!r}. {first['msg']}.")
        raise InputError(f"{where}: {cause}") from None


def check_names(given: Iterable[str], known: Iterable[str], option: str) -> None:
    for name in {*given} - {*known}:
        raise InputError(f"{option}: the recipe has no {name!r}.{suggestion(name, known)}")


def _refuse_repeated_keys(node: yaml.Node | None, path: Path, seen: set[int]) -> None:
    """YAML would keep the last, and silently lose a step."""
    if isinstance(node, yaml.MappingNode) and id(node) not in seen:
        seen.add(id(node))
        names = [key.value for key, _ in node.value]
        for index, (key, value) in enumerate(node.value):
            if key.value in names[:index] and key.value != "<<":
                raise InputError(
                    f"{path}, line {key.start_mark.line + 1}: {key.value!r} occurs twice. Rename or remove one."
                )
            _refuse_repeated_keys(value, path, seen)


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        recipe = yaml.safe_load(text := "".join(read_lines(path)))
        _refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader), path, set())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None
    _validate(_Recipe, recipe, str(path))
    for name, entry in recipe.setdefault("data", {}).items():
        _validate(_Data, entry if isinstance(entry, dict) else {"source": entry or ""}, f"{path}, data {name}")
    for name, step in recipe["steps"].items():
        if (name in METHODS and not is_later_name(name)) or not re.fullmatch(r"[\w-]+", name):
            raise InputError(
                f"{path}, step {name}: a step's name must be a plain folder name, and not the name of a method. "
                "Rename the step."
            )
        _validate(_step_schema(str(step.get("command"))), step, f"{path}, step {name}")
    return recipe


def with_sources(step: Options, sources: Mapping[str, Any]) -> Options:
    options = dict(step)
    for key in DATA_KEYS:
        if isinstance(names := options.get(key), str | list):
            entries = [sources.get(str(name), name) for name in (names if isinstance(names, list) else [names])]
            options[key] = [entry["source"] if isinstance(entry, dict) else entry for entry in entries]
            for entry in entries if key == "train" else ():
                options |= {name: entry[name] for name in COLUMN_KEYS if isinstance(entry, dict) and name in entry}
    return options
