"""`run`: an experiment written down as YAML. docs/recipes.md gives the format."""

import inspect
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from statistics import mean
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from .._files import read_lines, write_whole
from .._progress import is_first_process
from ..data.records import Columns
from ..data.sources import read_records, source_files
from ..errors import InputError, suggestion
from ..hub.loading import load_config
from ..models.registry import METHODS, find_start
from ..tasks.lookup import named_task
from ..training.budget import Budget
from ..training.request import Request, Start
from ..training.run_folder import Layout, RunFolder
from ..training.settings import Overrides
from .exchange import check_paths, convert
from .fine_tuning import train
from .planning import model_fingerprint
from .pretraining import pretrain
from .scoring import evaluate

logger = logging.getLogger(__name__)

Options = dict[str, Any]
_COMMANDS: dict[str, Callable[..., Path]] = {"pretrain": pretrain, "train": train, "convert": convert}
_DATA_KEYS = ("text", "train", "validation", "unlabeled", "test")
_COLUMN_KEYS = ("text_column", "label_column")
_NOT_IN_RECIPES = ("out", "resume", "overwrite", "push_to_hub", "callbacks", "dry_run")
_LAYOUT = Layout(("results.json",), "results.json", ".work/run.json", "*")


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Data(_Strict):
    source: str
    text_column: str | int | None = None
    label_column: str | int | None = None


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
    parameters = inspect.signature(_COMMANDS[command]).parameters if command in _COMMANDS else {}
    fields: dict[str, Any] = {
        name: (str | int | None if name in _COLUMN_KEYS else one.annotation, ... if one.default is one.empty else None)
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


def _check_names(given: Iterable[str], known: Iterable[str], option: str) -> None:
    for name in {*given} - {*known}:
        raise InputError(f"{option}: the recipe has no {name!r}.{suggestion(name, known)}")


def _read_recipe(path: Path) -> dict[str, Any]:
    try:
        recipe = yaml.safe_load("".join(read_lines(path)))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None
    _validate(_Recipe, recipe, str(path))
    for name, entry in recipe.setdefault("data", {}).items():
        _validate(_Data, entry if isinstance(entry, dict) else {"source": entry or ""}, f"{path}, data {name}")
    for name, step in recipe["steps"].items():
        if name in METHODS or not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{path}, step {name}: a step needs a plain name that is no method's. Rename the step.")
        _validate(_step_schema(str(step.get("command"))), step, f"{path}, step {name}")
    return recipe


def _with_sources(step: Options, sources: Mapping[str, Any]) -> Options:
    options = dict(step)
    for key in _DATA_KEYS:
        if isinstance(names := options.get(key), str | list):
            entries = [sources.get(str(name), name) for name in (names if isinstance(names, list) else [names])]
            options[key] = [entry["source"] if isinstance(entry, dict) else entry for entry in entries]
            for entry in entries if key == "train" else ():
                options |= {name: entry[name] for name in _COLUMN_KEYS if isinstance(entry, dict) and name in entry}
    return options


def _check_step(step: Options, starts: Mapping[str, Start | None], steps: Iterable[str], out: Path) -> Start | None:
    """Raise for whatever can be known before training. Returns the step's first ancestor, unless that is converted."""

    def is_given(name: object) -> bool:
        return name not in starts and not Path(str(name)).resolve().is_relative_to(out.resolve())

    for key in (key for key in _DATA_KEYS if isinstance(step.get(key), list)):
        # In a list, a single word would be taken for a text.
        names = [name for name in step[key] if not isinstance(name, str) or name.split() == [name]]
        for source in names if len(names) == len(step[key]) else [step[key]]:
            next(read_records(source, Columns(), "text", key if key in ("validation", "test") else "train"), None)
    if step["command"] == "convert":
        check_paths(list(filter(is_given, step["paths"] if isinstance(step["paths"], list) else [step["paths"]])))
        return None
    for name in filter(is_given, filter(None, (step["model"], step.get("vectors")))):
        if (
            name not in METHODS
            and "/" not in name
            and not Path(name).exists()
            and (name in steps or get_close_matches(name, starts))
        ):
            raise InputError(f"{name!r} is not an earlier step.{suggestion(name, starts)}")
    if step.get("vectors") and is_given(step["vectors"]):
        load_config(step["vectors"])
    if start := find_start(step["model"]) if is_given(step["model"]) else starts.get(step["model"]):
        for seed in step.get("seeds") or [step.get("seed", 0)]:
            Request(
                start,
                Overrides.parse(step["set"], start.config_class),
                step.get("size", "small"),
                seed,
                step.get("device"),
            )
        named_task(step.get("task", "classification"), start.method.tasks, start.name), Budget(step.get("minutes"))
    return start


def run(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    data: Mapping[str, str | os.PathLike[str]] | None = None,
    set: Mapping[str, Any] | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, dict[str, Any]]:
    """Run a recipe's steps in order. Returns each step's test scores and minutes, as saved in `out/results.json`.

    Args:
        out: By default `runs/<recipe's name>`.
        data: Sources to use in place of the recipe's, by name.
        set: Settings for every step, or for one as `step/key`.
        device: For every step.
        resume: Keep the steps that have finished, if nothing that they read has changed, and continue the next.
    """
    path, set = Path(recipe), set or {}
    plan, out = _read_recipe(path), Path(out) if out else Path("runs", path.stem)
    _check_names(data or {}, plan["data"], "--data")
    _check_names((key.partition("/")[0] for key in set if "/" in key), plan["steps"], "--set")
    steps, starts = dict[str, Options](), dict[str, Start | None]()
    for name, step in plan["steps"].items():
        own = {key.rpartition("/")[2]: value for key, value in set.items() if key.rpartition("/")[0] in ("", name)}
        steps[name] = _with_sources(step, plan["data"] | dict(data or {})) | {"set": (step.get("set") or {}) | own}
        steps[name] |= {"device": device} if device else {}
        try:
            starts[name] = _check_step(steps[name], starts, plan["steps"], out)
        except InputError as error:
            raise InputError(f"{path}, step {name}: {error}") from None

    inputs = [path, *source_files(*(step.get(key) for step in steps.values() for key in _DATA_KEYS))]
    with RunFolder(out, {}, inputs, resume, overwrite, _LAYOUT) as folder:
        record, results, folders = folder.path / "results.json", dict[str, Options](), dict[str, Path]()
        before = json.loads(record.read_text()) if resume and record.exists() else {}
        for name, step in steps.items():
            logger.info(f"Step {name}")
            step |= {key: folders[step[key]] for key in ("model", "vectors") if step.get(key) in folders}
            seeds, runs = step.pop("seeds", None) or [step.get("seed", 0)], {}
            for seed in seeds:
                target = folder.path / name / (f"seed-{seed}" if len(seeds) > 1 else "")
                folders.setdefault(name, target)
                earlier = before.get(name, {}).get("seeds", {}).get(str(seed), before.get(name, {}))
                runs[str(seed)] = _run_step(
                    step | {"seed": seed, "resume": resume, "overwrite": overwrite}, target, earlier
                )
            results[name] = {key: mean(one[key] for one in runs.values()) for key in runs[str(seeds[0])]}
            results[name] |= {"seeds": runs} if len(runs) > 1 else {}
            if is_first_process():
                write_whole(
                    record,
                    json.dumps({key: value for key, value in (before | results).items() if key in steps}, indent=1),
                )
    return results


def _run_step(options: Options, out: Path, earlier: Mapping[str, float]) -> dict[str, float]:
    """A finished step goes through its command again, which only checks that it would read the same."""
    command, started, old = _COMMANDS[options["command"]], time.monotonic(), model_fingerprint(out)
    accepted = inspect.signature(command).parameters
    # `convert` has no seed, settings or checkpoints.
    options["overwrite"] |= options["resume"] and "resume" not in accepted
    command(out=out, **{name: value for name, value in options.items() if name in accepted})
    minutes = round((time.monotonic() - started) / 60, 2)
    shared = {key: options[key] for key in (*_COLUMN_KEYS, "device") if key in options}
    scores = evaluate(out, options["test"], **shared) if options.get("test") else {}
    return scores | {"minutes": earlier.get("minutes", minutes) if model_fingerprint(out) == old else minutes}
