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
from ..training.request import Start
from .planning import model_fingerprint
from .recipe_checks import check_step, naming_step
from .recipe_files import COLUMN_KEYS, COMMANDS, DATA_KEYS, Options, check_names, read_recipe, with_sources
from .scoring import evaluate

logger = logging.getLogger(__name__)

_LAYOUT = Layout(("results.json",), "results.json", ".work/run.json", "*")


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
    path, set = Path(recipe), set or {}
    plan, out = read_recipe(path), Path(out) if out else Path("runs", path.stem)
    check_names(data or {}, plan["data"], "--data")
    check_names((key.partition("/")[0] for key in set if "/" in key), plan["steps"], "--set")
    steps, starts = dict[str, Options](), dict[str, Start | None]()
    for name, step in plan["steps"].items():
        own = {key.rpartition("/")[2]: value for key, value in set.items() if key.rpartition("/")[0] in ("", name)}
        steps[name] = with_sources(step, plan["data"] | dict(data or {})) | {"set": (step.get("set") or {}) | own}
        steps[name] |= {"device": device} if device else {}
        with naming_step(path, name):
            starts[name] = check_step(steps[name], starts, list(plan["steps"]), out)

    inputs = [path, *source_files(*(step.get(key) for step in steps.values() for key in DATA_KEYS))]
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
                with naming_step(path, name):
                    options = step | {"seed": seed, "resume": resume, "overwrite": overwrite}
                    runs[str(seed)] = _run_step(options, target, earlier)
            results[name] = {key: mean(one[key] for one in runs.values()) for key in runs[str(seeds[0])]}
            results[name] |= {"seeds": runs} if len(runs) > 1 else {}
            if is_first_process():
                current = {key: value for key, value in (before | results).items() if key in steps}
                write_whole(record, json_document(current))
    return results


def _run_step(options: Options, out: Path, earlier: Mapping[str, float]) -> dict[str, float]:
    """A finished step goes through its command again, which only checks that it would read the same."""
    command, started, old = COMMANDS[options["command"]], time.monotonic(), model_fingerprint(out)
    accepted = inspect.signature(command).parameters
    # `convert` has no seed, settings or checkpoints.
    options["overwrite"] |= options["resume"] and "resume" not in accepted
    command(out=out, **{name: value for name, value in options.items() if name in accepted})
    minutes = round((time.monotonic() - started) / 60, 2)
    shared = {key: options[key] for key in (*COLUMN_KEYS, "device") if key in options and key != "group_column"}
    scores = evaluate(out, options["test"], **shared) if options.get("test") else {}
    return scores | {"minutes": earlier.get("minutes", minutes) if model_fingerprint(out) == old else minutes}
