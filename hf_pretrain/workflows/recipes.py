"""`run`: an experiment written down as YAML. docs/recipes.md gives the format."""

import inspect
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import mean
from typing import Any

import yaml

from .._files import read_lines, write_whole
from .._processes import is_main
from ..errors import InputError, suggestion
from ..models.table import METHODS
from .exchange import convert
from .fine_tuning import train
from .pretraining import pretrain
from .scoring import evaluate

logger = logging.getLogger(__name__)

_COMMANDS: dict[str, Callable[..., Path]] = {"pretrain": pretrain, "train": train, "convert": convert}
_DATA_KEYS = ("text", "train", "validation", "unlabeled", "test")
_COLUMN_KEYS = ("text_column", "label_column")


def _check_keys(mapping: Any, allowed: set[str], where: str) -> None:
    if not isinstance(mapping, dict):
        raise InputError(f"{where}: expected `key: value` lines. See docs/recipes.md.")
    if unknown := [str(key) for key in mapping if key not in allowed]:
        raise InputError(f"{where}: there is no key {unknown[0]!r}.{suggestion(unknown[0], allowed)}")


def _read_recipe(path: Path) -> dict[str, Any]:
    try:
        recipe = yaml.safe_load("".join(read_lines(path)))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None
    _check_keys(recipe, {"description", "data", "steps"}, str(path))
    if not isinstance(recipe.get("steps"), dict) or not isinstance(recipe.setdefault("data", {}), dict):
        raise InputError(f"{path}: a recipe needs `steps`, and may have `data`, each a mapping by name.")
    for name, step in recipe["steps"].items():
        where = f"{path}, step {name}"
        commands = [
            command
            for command in _COMMANDS
            if isinstance(step, dict) and "command" in step and step["command"] == command
        ]
        if not commands or not str(name).replace("-", "").replace("_", "").isalnum():
            raise InputError(f"{where}: a step needs a plain name and a `command`: {', '.join(_COMMANDS)}.")
        if name in METHODS:
            raise InputError(f"{where}: a later `model: {name}` could mean this step or the method. Rename the step.")
        parameters = inspect.signature(_COMMANDS[commands[0]]).parameters
        _check_keys(
            step, {*parameters, "command", "test", "seeds"} - {"out", "resume", "overwrite", "push_to_hub"}, where
        )
        required = [key for key, value in parameters.items() if value.default is value.empty and key != "out"]
        if missing := [key for key in required if key not in step]:
            raise InputError(f"{where}: the key {missing[0]!r} is missing.")
    return recipe


def _step_options(step: dict[str, Any], sources: dict[str, Any], folders: dict[str, Path]) -> dict[str, Any]:
    """The step's keys, with names of data and of earlier steps looked up."""
    options = dict(step)
    for key in ("model", "vectors"):
        if key in options:
            options[key] = folders.get(options[key], options[key])
    for key in _DATA_KEYS:
        if isinstance(options.get(key), str | list):
            entries = [
                sources.get(name, name) for name in (options[key] if isinstance(options[key], list) else [options[key]])
            ]
            options[key] = [entry["source"] if isinstance(entry, dict) else entry for entry in entries]
            if key == "train":
                options |= {
                    name: entry[name]
                    for entry in entries
                    if isinstance(entry, dict)
                    for name in _COLUMN_KEYS
                    if name in entry
                }
    return options


def run(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    data: Mapping[str, str | os.PathLike[str]] | None = None,
    set: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, dict[str, Any]]:
    """Run a recipe's steps in order. Returns each step's test scores and minutes, as saved in `out/results.json`.

    Args:
        out: By default `runs/<recipe's name>`.
        data: Sources to use in place of the recipe's, by name.
        set: Settings for every step, or for one as `step/key`.
        resume: Skip the steps that have finished, and continue the one that has not.
    """
    path = Path(recipe)
    plan, folder = _read_recipe(path), Path(out) if out else Path("runs", path.stem)
    _check_keys(dict(data or {}), {*plan["data"]}, "--data")
    _check_keys({key.partition("/")[0]: None for key in set or {} if "/" in key}, {*plan["steps"]}, "--set")
    sources, record = plan["data"] | dict(data or {}), folder / "results.json"
    if record.exists() and not (resume or overwrite):
        raise InputError(f"{folder} already holds results. Pass --resume or --overwrite, or choose another --out.")
    results = json.loads(record.read_text()) if resume and record.exists() else {}
    folders: dict[str, Path] = {}
    for name, step in plan["steps"].items():
        options = _step_options(step, sources, folders)
        overrides = {
            key.removeprefix(f"{name}/"): value
            for key, value in (set or {}).items()
            if "/" not in key.removeprefix(f"{name}/")
        }
        options["set"] = (options.get("set") or {}) | overrides
        seeds = options.pop("seeds", None) or [options.get("seed", 0)]
        targets = [folder / name / (f"seed-{seed}" if len(seeds) > 1 else "") for seed in seeds]
        folders[name] = targets[0]
        if name not in results:
            logger.info(f"Step {name}")
            runs = [
                _run_step(options | {"seed": seed}, target, resume, overwrite)
                for seed, target in zip(seeds, targets, strict=True)
            ]
            results[name] = {key: mean(one[key] for one in runs) for key in runs[0]} | (
                {"seeds": dict(zip(map(str, seeds), runs, strict=True))} if len(runs) > 1 else {}
            )
            if is_main():
                write_whole(record, json.dumps(results, indent=1))
    return results


def _run_step(options: dict[str, Any], out: Path, resume: bool, overwrite: bool) -> dict[str, float]:
    command, test = _COMMANDS[options.pop("command")], options.pop("test", None)
    started = time.monotonic()
    given, accepted = options | {"resume": resume, "overwrite": overwrite}, inspect.signature(command).parameters
    # `convert` has no seed, settings or checkpoints.
    given["overwrite"] |= resume and "resume" not in accepted
    command(out=out, **{name: value for name, value in given.items() if name in accepted})
    minutes = (time.monotonic() - started) / 60
    scores = evaluate(out, test, **{key: options[key] for key in _COLUMN_KEYS if key in options}) if test else {}
    return scores | {"minutes": round(minutes, 2)}
