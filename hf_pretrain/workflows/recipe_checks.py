"""Whatever can be known of a recipe's step before anything trains."""

from collections.abc import Iterator, Mapping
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
from ..models.registry import LATER_NAMES, METHODS, find_start
from ..runs.budget import Budget
from ..tasks.base import Task
from ..tasks.lookup import named_task
from ..training.request import Request, Start
from ..training.settings import Overrides
from ..training.stage import checking_settings
from .exchange import check_paths
from .fine_tuning import choose_examples
from .recipe_files import COLUMN_KEYS, DATA_KEYS, Options


@contextmanager
def naming_step(recipe: Path, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{recipe}, step {name}: {error}") from None


def check_step(step: Options, earlier: Mapping[str, Start | None], names: list[str], out: Path) -> Start | None:
    """Returns the step's first ancestor, unless that is converted. `names` are those of all the steps."""

    def is_given(name: object) -> bool:
        return name not in earlier and not Path(str(name)).resolve().is_relative_to(out.resolve())

    with quietly():
        _check_sources(step)
    paths = step.get("paths", [step.get("model"), step.get("vectors")])
    paths = [
        path
        for path in (paths if isinstance(paths, list) else [paths])
        if path and path not in (*earlier, *METHODS, *LATER_NAMES)
    ]
    files = [file for path in paths for file in ([Path(path)] if Path(path).is_file() else model_files(path))]
    refuse_inputs((out / name for name in names[len(earlier) :]), files)
    if step["command"] == "convert":
        check_paths(list(filter(is_given, paths)))
        return None
    for name in filter(is_given, paths):
        if "/" not in name and not Path(name).exists() and (name in names or get_close_matches(name, earlier)):
            raise InputError(f"{name!r} is not an earlier step.{suggestion(name, earlier)}")
    if step.get("vectors") and is_given(step["vectors"]):
        load_config(step["vectors"])
    if start := find_start(step["model"]) if is_given(step["model"]) else earlier.get(step["model"]):
        _check_settings(step, start)
        if step["command"] == "train":
            with quietly():
                _check_labels(step, named_task(step.get("task", "classification"), start.method.tasks, start.name))
    return start


def _check_sources(step: Options) -> None:
    columns = Columns(
        header=False, encoding=step.get("encoding"), sheet=step.get("sheet"), separator=step.get("separator")
    )
    for key in (key for key in DATA_KEYS if isinstance(step.get(key), list)):
        # In a list, a single word would be taken for a text.
        names = [name for name in step[key] if not isinstance(name, str) or name.split() == [name]]
        for source in names if len(names) == len(step[key]) else [step[key]]:
            next(read_records(source, columns, "text", key if key in ("validation", "test") else "train"), None)


def _check_settings(step: Options, start: Start) -> None:
    overrides, seeds = Overrides.parse(step["set"], start.config_class), step.get("seeds") or [step.get("seed", 0)]
    if len(set(seeds)) < len(seeds):
        raise InputError(f"seeds contains a duplicate: {seeds}. List each seed once.")
    for seed in seeds:
        Request(start, overrides, step.get("size", "small"), seed, step.get("device"))
    Budget(step.get("minutes"))
    # One at a time would refuse those that need another, so only the names of choices are tried here.
    for name, value in (*overrides.main.items(), *overrides.pretraining.items()):
        if name in ("lr_scheduler_type", "optim", "save_strategy", "logging_strategy"):
            with checking_settings():
                TrainingArguments(use_cpu=True, report_to="none", **{name: value})


def _check_labels(step: Options, task: Task) -> None:
    columns = Columns(**{key.removesuffix("_column"): step[key] for key in COLUMN_KEYS if key in step})
    share = step.get("validation") if isinstance(step.get("validation"), float) else None
    choose_examples(task.load(step["train"], columns, "train"), [], share, step.get("labels"), 0, False)
    for key in ("validation", "test") if len(task.single_tasks()) == 1 else ():
        if isinstance(step.get(key), list):
            task.load(step[key], replace(columns, group=None), key)
