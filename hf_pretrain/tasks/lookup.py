"""The way from a task's name, or from a model's config, to its `Task`."""

import re
from collections.abc import Sequence
from importlib import import_module

from transformers import PreTrainedConfig

from ..errors import InputError, suggestion
from ..hub.loading import ModelName, head_of
from . import TASK_MODULES
from .base import TASKS, Task
from .multi_label import MultiLabel
from .multi_task import MultiTask
from .regression import Regression
from .translation import Translation

# Importing a task's module puts it in `TASKS`.
for _module in TASK_MODULES:
    import_module(f".{_module}", __package__)

_PART = re.compile(r"(?:(?P<name>[\w-]+)=)?(?P<task>[^:=]*)(?::(?P<column>.+))?")


def named_task(description: str, offered: Sequence[str], model_name: str) -> Task:
    """Return the task for a name, or for several that are written `[NAME=]TASK[:LABEL_COLUMN]` with commas between."""
    single_tasks = [name for name in offered if name != MultiTask.name]
    multi_task = _parse_parts(description, single_tasks, model_name)
    if description.strip() in single_tasks:
        return TASKS[description.strip()]()
    if len(multi_task.parts) == 1:
        raise InputError(
            "Task names and columns apply only to multi-task training. Write just the task, and use --label-column."
        )
    if MultiTask.name not in offered:
        raise InputError(f"{model_name} learns one task at a time. For several at once, use the method cvt.")
    _check_can_share_a_model(multi_task.single_tasks())
    return multi_task


def _parse_parts(description: str, single_tasks: list[str], model_name: str) -> MultiTask:
    """Return a `MultiTask` with a part for each task in `description`, which must be among `single_tasks`."""
    multi_task = MultiTask()
    for text in description.split(","):
        match = _PART.fullmatch(text.strip())
        task_name = match["task"] if match else text
        if match is None or task_name not in single_tasks:
            raise InputError(f"{model_name} has no task {task_name!r}.{suggestion(task_name, single_tasks)}")
        default_name = re.sub(r"\W", "_", match["column"] or task_name)
        name = match["name"] or default_name
        # A result holds each part under its name, beside the sentence's `tokens`.
        if name in multi_task.parts or name == "tokens":
            raise InputError(f"The task name {name!r} is taken. Give each its own, as in chunks=tagging,names=tagging.")
        multi_task.parts[name] = TASKS[task_name]()
        multi_task.columns[name] = match["column"]
    return multi_task


def _check_can_share_a_model(tasks: list[Task]) -> None:
    for task in tasks:
        if isinstance(task, MultiLabel | Regression):
            raise InputError(f"{task.name} cannot be one of several tasks. Train it by itself.")
    translations = [task for task in tasks if isinstance(task, Translation)]
    if len(translations) > 1:
        raise InputError("A model has one target vocabulary, so give it one translation task.")


def trained_task(config: PreTrainedConfig) -> Task | None:
    """Return the task that a model was trained for, or None if it has no task's head."""
    head = head_of(config)
    candidates = [task_class for task_class in TASKS.values() if task_class.head == head]
    # A task that claims the checkpoint goes before one that takes whatever is left.
    for claim in (True, None):
        for task_class in candidates:
            if task_class.claims(config) is claim:
                return task_class.of(config)
    return None


def require_task(model_name: ModelName, config: PreTrainedConfig) -> Task:
    """Return the task that a model was trained for, or refuse the model."""
    task = trained_task(config)
    if task is None:
        raise InputError(
            f"{model_name} has no classifier or tagger. Give it one with `train`, or get its vectors with `embed`."
        )
    return task
