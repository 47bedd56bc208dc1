"""Checks whatever can be known of a recipe's step before anything trains."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from transformers import TrainingArguments

from .._files import refuse_inputs
from .._progress import quietly
from ..data.records import Columns
from ..data.sources import read_records
from ..errors import InputError, suggestion
from ..hub.loading import load_config, model_files
from ..models import OTHER_NAMES
from ..models.registry import METHODS
from ..runs.budget import Budget
from ..tasks.base import Task
from ..tasks.lookup import named_task
from ..training.overrides import Overrides
from ..training.request import Setup
from ..training.stage import checking_settings
from .exchange import check_paths
from .planners import Planner, find_planner
from .recipe_files import COLUMN_KEYS, DATA_KEYS, Options, seeds_of
from .training_data import Sampling, split_examples

# Settings that take one of a few names. Tried one at a time, the others might be refused for lack of a companion.
_CHOICE_SETTINGS = ("lr_scheduler_type", "optim", "save_strategy", "logging_strategy")


@contextmanager
def naming_step(recipe: Path, name: str) -> Iterator[None]:
    """Put the names of the recipe and the step before the message of any input error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{recipe}, step {name}: {error}") from None


def check_step(step: Options, earlier: Mapping[str, Planner | None], names: list[str], out: Path) -> Planner | None:
    """Check a step, and return its first ancestor's planner, unless that is converted. `names` are all the steps'."""

    def is_external(name: object) -> bool:
        """Return whether a model or file comes from outside the recipe, and so must exist already."""
        return name not in earlier and not Path(str(name)).resolve().is_relative_to(out.resolve())

    with quietly():
        _check_sources(step)
    paths = _model_paths(step, earlier)
    unwritten_folders = [out / name for name in names[len(earlier) :]]
    refuse_inputs(unwritten_folders, _files_at(paths))
    external_paths = [path for path in paths if is_external(path)]
    if step["command"] == "convert":
        check_paths(external_paths)
        return None

    for path in external_paths:
        _refuse_misnamed_step(path, earlier, names)
    if step.get("vectors") and is_external(step["vectors"]):
        load_config(step["vectors"])
    planner = earlier.get(step["model"])
    if is_external(step["model"]):
        planner = find_planner(step["model"])
    if planner is None:
        return None
    _check_settings(step, planner)
    if step["command"] == "train":
        with quietly():
            task = named_task(step.get("task", "classification"), planner.tasks, planner.name)
            _check_labels(step, task)
    return planner


def _model_paths(step: Options, earlier: Collection[str]) -> list[str]:
    """Return the models and the files to convert that a step names, without methods and earlier steps."""
    paths = step.get("paths", [step.get("model"), step.get("vectors")])
    if not isinstance(paths, list):
        paths = [paths]
    not_paths = (*earlier, *METHODS, *OTHER_NAMES)
    return [path for path in paths if path and path not in not_paths]


def _files_at(paths: list[str]) -> list[Path]:
    """Return the paths that are files, and the model files in those that are folders."""
    files = []
    for path in paths:
        if Path(path).is_file():
            files.append(Path(path))
        else:
            files.extend(model_files(path))
    return files


def _refuse_misnamed_step(name: str, earlier: Collection[str], names: list[str]) -> None:
    """Refuse a model's name that is a later step's, or a misspelling of an earlier step's."""
    if "/" in name or Path(name).exists():
        return
    if name in names or get_close_matches(name, earlier):
        raise InputError(f"{name!r} is not an earlier step.{suggestion(name, earlier)}")


def _check_sources(step: Options) -> None:
    """Read the first record of each of the step's data sources."""
    columns = Columns(
        header=False, encoding=step.get("encoding"), sheet=step.get("sheet"), separator=step.get("separator")
    )
    for key in DATA_KEYS:
        sources = step.get(key)
        if not isinstance(sources, list):
            continue
        # In a list, a single word would be taken for a text, so names without spaces are read one at a time.
        if any(isinstance(name, str) and name.split() != [name] for name in sources):
            sources = [sources]
        split = key if key in ("validation", "test") else "train"
        for source in sources:
            next(read_records(source, columns, "text", split), None)


def _check_settings(step: Options, planner: Planner) -> None:
    """Build what the step's command would build from its settings, each of which refuses bad values."""
    overrides = Overrides.parse(step["set"], planner.source.config_class)
    seeds = seeds_of(step)
    if len(set(seeds)) < len(seeds):
        raise InputError(f"seeds contains a duplicate: {seeds}. List each seed once.")
    for seed in seeds:
        Setup(step.get("size", "small"), seed, step.get("device")).check(overrides)
    Budget(step.get("minutes"))
    for name, value in (*overrides.main.items(), *overrides.pretraining.items()):
        if name in _CHOICE_SETTINGS:
            with checking_settings():
                TrainingArguments(use_cpu=True, report_to="none", **{name: value})


def _check_labels(step: Options, task: Task) -> None:
    """Load the step's labelled data, and divide it as `train` would."""
    columns = Columns(**{key.removesuffix("_column"): step[key] for key in COLUMN_KEYS if key in step})
    validation = step.get("validation")
    share = validation if isinstance(validation, float) else None
    examples = task.load(step["train"], columns, "train")
    split_examples(examples, Sampling(share, step.get("labels")))
    if len(task.single_tasks()) != 1:
        return
    for split in ("validation", "test"):
        if isinstance(step.get(split), list):
            task.load(step[split], replace(columns, group=None), split)
