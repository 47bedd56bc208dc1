"""`run`: an experiment written down as YAML. docs/recipes.md gives the format."""

import inspect
import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import mean
from typing import Any

from .._arguments import checked
from .._files import write_whole
from .._progress import is_first_process
from ..data.sources import source_files
from ..data.writing import json_document
from ..runs.folder import Layout, RunFolder
from .planners import Planner
from .planning import model_fingerprint
from .recipe_checks import check_step, naming_step
from .recipe_files import COLUMN_KEYS, COMMANDS, DATA_KEYS, Options, check_names, read_recipe, seeds_of, with_sources
from .scoring import evaluate

logger = logging.getLogger(__name__)

_RESULTS = "results.json"
_LAYOUT = Layout(results=(_RESULTS,), log=_RESULTS, record=".work/run.json", progress="*")


@checked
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
        recipe: The YAML file.
        out: The folder for the models and the results. The default is `runs/<recipe's name>`.
        data: Data sources to use in place of the recipe's, by name.
        set: Hyperparameters for every step, or for one step as `step/key`.
        device: `cpu`, `cuda` or `mps`. The default is CUDA if there is a GPU, and otherwise the CPU.
        resume: Keep the steps that have finished, if nothing that they read has changed, and continue the next.
        overwrite: Replace what `out` already holds, once the new result is complete.

    Examples:
        ```python
        hf_pretrain.run("recipes/word2vec-imdb-100.yaml")
        ```
    """
    path = Path(recipe)
    contents = read_recipe(path)
    out = Path(out or Path("runs", path.stem))
    steps = _resolve_steps(contents, data or {}, set or {}, device)
    planners: dict[str, Planner | None] = {}
    for name, step in steps.items():
        with naming_step(path, name):
            planners[name] = check_step(step, planners, list(steps), out)

    sources = [step.get(key) for step in steps.values() for key in DATA_KEYS]
    inputs = [path, *source_files(*sources)]
    with RunFolder(out, {}, inputs, resume, overwrite, _LAYOUT) as folder:
        return _run_steps(path, steps, folder.path, resume, overwrite)


def _resolve_steps(
    recipe: Options, data: Mapping[str, str | os.PathLike[str]], settings: Mapping[str, Any], device: str | None
) -> dict[str, Options]:
    """Return each step's options, with the caller's data, settings and device in place of the recipe's."""
    check_names(data, recipe["data"], "--data")
    named_steps = [key.partition("/")[0] for key in settings if "/" in key]
    check_names(named_steps, recipe["steps"], "--set")
    sources = {**recipe["data"], **data}
    steps = {}
    for name, step in recipe["steps"].items():
        options = with_sources(step, sources)
        given = _settings_for_step(name, settings)
        if step["command"] == "convert":
            given = _settings_for_conversion(name, settings)
        options["set"] = (step.get("set") or {}) | given
        if device:
            options["device"] = device
        steps[name] = options
    return steps


def _settings_for_step(name: str, settings: Mapping[str, Any]) -> Options:
    """Return the settings that are for every step or for this one, without the step's name in their keys."""
    chosen = {}
    for key, value in settings.items():
        step_name, _, setting = key.rpartition("/")
        if step_name in ("", name):
            chosen[setting] = value
    return chosen


def _settings_for_conversion(name: str, settings: Mapping[str, Any]) -> Options:
    """Return the one setting that a `convert` step takes, if it is given for that step. The others are for training."""
    chosen = {}
    for key, value in settings.items():
        if key == f"{name}/max_vocab_size":
            chosen["max_vocab_size"] = value
        elif key.startswith(f"{name}/"):
            logger.warning(f"--set {key} has no effect, since a convert step takes only max_vocab_size.")
    return chosen


def _run_steps(recipe: Path, steps: dict[str, Options], out: Path, resume: bool, overwrite: bool) -> dict[str, Options]:
    """Run the steps in order, save the results after each, and return them."""
    results_file = out / _RESULTS
    earlier_results = {}
    if resume and results_file.exists():
        earlier_results = json.loads(results_file.read_text())
    results: dict[str, Options] = {}
    model_folders: dict[str, Path] = {}
    for name, step in steps.items():
        logger.info(f"Step {name}")
        options = step | {"resume": resume, "overwrite": overwrite}
        for key in ("model", "vectors"):
            if step.get(key) in model_folders:
                options[key] = model_folders[step[key]]
        seed_folders = _seed_folders(step, out / name)
        model_folders[name] = next(iter(seed_folders.values()))  # Later steps start from the first seed's model.
        with naming_step(recipe, name):
            results[name] = _run_seeds(options, seed_folders, earlier_results.get(name, {}))
        if is_first_process():
            current = {key: value for key, value in (earlier_results | results).items() if key in steps}
            write_whole(results_file, json_document(current))
    return results


def _seed_folders(step: Options, step_folder: Path) -> dict[int, Path]:
    """Return the folder for the model of each of the step's seeds."""
    seeds = seeds_of(step)
    if len(seeds) == 1:
        return {seeds[0]: step_folder}
    return {seed: step_folder / f"seed-{seed}" for seed in seeds}


def _run_seeds(options: Options, seed_folders: Mapping[int, Path], earlier: Options) -> Options:
    """Run a step once per seed. Return the mean scores and, if there are several seeds, the scores of each."""
    scores_by_seed = {}
    for seed, folder in seed_folders.items():
        earlier_scores = earlier.get("seeds", {}).get(str(seed), earlier)
        scores_by_seed[str(seed)] = _run_step(options | {"seed": seed}, folder, earlier_scores)
    all_scores = list(scores_by_seed.values())
    result: Options = {metric: mean(scores[metric] for scores in all_scores) for metric in all_scores[0]}
    if len(scores_by_seed) > 1:
        result["seeds"] = scores_by_seed
    return result


def _run_step(options: Options, out: Path, earlier: Mapping[str, float]) -> dict[str, float]:
    """Run a step's command with one seed, and return its test scores and minutes.

    A finished step goes through its command again, which only checks that it would read the same.
    """
    command = COMMANDS[options["command"]]
    started = time.monotonic()
    fingerprint_before = model_fingerprint(out)
    accepted = inspect.signature(command).parameters
    # `convert` has no seed or checkpoints.
    if options["resume"] and "resume" not in accepted:
        options = options | {"overwrite": True}
    command(out=out, **{name: value for name, value in options.items() if name in accepted})
    minutes = round((time.monotonic() - started) / 60, 2)

    scores = {}
    if options.get("test"):
        shared = {key: options[key] for key in (*COLUMN_KEYS, "device") if key in options and key != "group_column"}
        scores = evaluate(out, options["test"], **shared)
    if model_fingerprint(out) == fingerprint_before:
        minutes = earlier.get("minutes", minutes)
    return scores | {"minutes": minutes}
