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

for _module in TASK_MODULES:
    import_module(f".{_module}", __package__)

_PART = re.compile(r"(?:(?P<name>[\w-]+)=)?(?P<kind>[^:=]*)(?::(?P<column>.+))?")


def named_task(description: str, offered: Sequence[str], model_name: str) -> Task:
    """From a task's name, or several written `[NAME=]TASK[:LABEL_COLUMN]` with commas between."""
    task, kinds = MultiTask(), [kind for kind in offered if kind != MultiTask.name]
    for text in description.split(","):
        match = _PART.fullmatch(text.strip())
        if match is None or match["kind"] not in kinds:
            kind = match["kind"] if match else text
            raise InputError(f"{model_name} has no task {kind!r}.{suggestion(kind, kinds)}")
        name = match["name"] or re.sub(r"\W", "_", match["column"] or match["kind"])
        if name in (*task.parts, "tokens"):
            raise InputError(f"The task name {name!r} is taken. Give each its own, as in chunks=tagging,names=tagging.")
        task.parts[name], task.columns[name] = TASKS[match["kind"]](), match["column"]
    if description.strip() in kinds:
        return TASKS[description.strip()]()
    if len(task.parts) == 1:
        raise InputError(
            "Task names and columns apply only to multi-task training. Write just the task, and use --label-column."
        )
    if MultiTask.name not in offered:
        raise InputError(f"{model_name} learns one task at a time. For several at once, use the method cvt.")
    for part in task.parts.values():
        if isinstance(part, MultiLabel | Regression):
            raise InputError(f"{part.name} cannot be one of several tasks. Train it by itself.")
    if sum(isinstance(part, Translation) for part in task.parts.values()) > 1:
        raise InputError("A model has one target vocabulary, so give it one translation task.")
    return task


def trained_task(config: PreTrainedConfig) -> Task | None:
    kinds = [kind for kind in TASKS.values() if kind.head == head_of(config)]
    return next((kind.of(config) for claim in (True, None) for kind in kinds if kind.claims(config) is claim), None)


def require_task(model_name: ModelName, config: PreTrainedConfig) -> Task:
    if (task := trained_task(config)) is None:
        raise InputError(
            f"{model_name} has no classifier or tagger. Give it one with `train`, or get its vectors with `embed`."
        )
    return task
