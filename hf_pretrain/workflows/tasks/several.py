"""Several tasks on one encoder, and the way from a task's name or a model's config to its `Task`."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ...data.encoding import Encoded, Encoder
from ...data.examples import Example
from ...data.records import Columns
from ...data.sources import Source
from ...errors import InputError, suggestion
from ...evaluation.inference import run_model
from ...hub.loading import ModelName, task_of
from .base import Result, Task
from .texts import Classification, MultipleChoice, Similarity, Translation
from .words import Parsing, Tagging

logger = logging.getLogger(__name__)

_KINDS: dict[str, type[Task]] = {
    kind.name: kind for kind in (Classification, Similarity, MultipleChoice, Tagging, Parsing, Translation)
}
_PART = re.compile(r"(?:(?P<name>[\w-]+)=)?(?P<kind>[^:=]*)(?::(?P<column>.+))?")


@dataclass
class MultiTask(Task):
    """Each example names its `task`. `columns` holds the label column of the tasks that were given one."""

    name = "multi-task"
    by_word = True
    parts: dict[str, Task] = field(default_factory=dict)
    columns: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Any) -> Self:
        heads = {name: dict(head) for name, head in config.tasks.items()}
        columns = {name: head.pop("column", None) for name, head in heads.items()}
        return cls([], {name: _KINDS[head.pop("kind")](**head) for name, head in heads.items()}, columns)

    @staticmethod
    def _own(name: str, examples: list[Example]) -> list[Example]:
        return [example for example in examples if example["task"] == name]

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        parts = {name: part.fitted(self._own(name, examples), config) for name, part in self.parts.items()}
        return type(self)([], parts, self.columns)

    def config_fields(self) -> dict[str, Any]:
        parts = self.parts.items()
        return {"tasks": {name: {"kind": one.name, "column": self.columns[name]} | asdict(one) for name, one in parts}}

    def fits_head_of(self, other: Task) -> bool:
        theirs = other.parts if isinstance(other, MultiTask) else {}
        return theirs.keys() == self.parts.keys() and all(
            self.parts[name].fits_head_of(theirs[name]) for name in theirs
        )

    def prepare(self, tokenizer: Any, config: Any, examples: list[Example]) -> Any:
        for name, part in self.parts.items():
            tokenizer = part.prepare(tokenizer, config, self._own(name, examples))
        return tokenizer

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        """From one source for all, or one for each. Only for training must every task find its labels."""
        is_list = isinstance(source, list | tuple) and len(source) == len(self.parts)
        is_list = is_list and all(isinstance(one, str | os.PathLike) or not hasattr(one, "keys") for one in source)  # type: ignore[union-attr]
        shared = list(source) if isinstance(source, Iterator) else source
        sources: Any = source if is_list else [shared] * len(self.parts)
        examples = self._where_possible(
            lambda name, part: part.load(
                sources[list(self.parts).index(name)], Columns(columns.text, self.columns[name] or columns.label), split
            ),
            strict=split == "train",
        )
        return [example | {"task": name} for name, found in examples.items() for example in found]

    def _where_possible(self, action: Callable[[str, Task], Any], strict: bool = False) -> dict[str, Any]:
        done, errors = {}, {}
        for name, part in self.parts.items():
            try:
                done[name] = action(name, part)
            except InputError as error:
                errors[name] = error
        for name, cause in errors.items():
            if strict or not done:
                raise InputError(f"Task {name}: {cause}")
            logger.warning(f"Task {name} is not scored. {cause}")
        return done

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        parser = next((part for part in self.parts.values() if isinstance(part, Parsing)), None)
        return parser.encode(encoder, examples) if parser else encoder.sentences(examples)

    def rows(self, model: Any, tokenizer: Any, examples: list[Example]) -> list[dict[str, Any]]:
        return [
            row | {"task": index}
            for index, name in enumerate(sorted(self.parts))
            for row in self.parts[name].rows(model, tokenizer, self._own(name, examples))
        ]

    def outputs(self, model: Any, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, lambda **batch: model(**batch).predictions, budget=2048)

    def result(self, encoded: Encoded, output: Any, tokenizer: Any) -> Result:
        return {name: part.result(encoded, output[name], tokenizer) for name, part in self.parts.items()}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {
            name if column == "Tag" else column: values
            for name, part in self.parts.items()
            for column, values in part.conllu_columns(result[name]).items()
        }

    def evaluate(self, model: Any, tokenizer: Any, examples: list[Example]) -> dict[str, float]:
        """A measure that several tasks have is named `task/measure`."""

        def score(name: str, part: Task) -> dict[str, float]:
            own = self._own(name, examples)

            def compute(**batch: Any) -> Any:
                return model(**batch, task=name).predictions[name]

            results = [
                part.result(one, output, tokenizer)
                for _, encoded in part.encoded_batches(model, tokenizer, own, "Predicting")
                for one, output in zip(encoded, run_model(model, encoded, compute, budget=2048), strict=True)
            ]
            return part.score(results, own) if own else {}

        scores = self._where_possible(score)
        uses = Counter(key for one in scores.values() for key in one)
        flat = {key if uses[key] == 1 else f"{name}/{key}": one[key] for name, one in scores.items() for key in one}
        return flat | {"examples": max(Counter(example["task"] for example in examples).values())}


def named_task(description: str, offered: Sequence[str], model_name: str) -> Task:
    """From a task's name, or several written `[NAME=]TASK[:LABEL_COLUMN]` with commas between."""
    task, kinds = MultiTask(), [kind for kind in offered if kind in _KINDS]
    for text in description.split(","):
        match = _PART.fullmatch(text.strip())
        if match is None or match["kind"] not in kinds:
            kind = match["kind"] if match else text
            raise InputError(f"{model_name} has no task {kind!r}.{suggestion(kind, kinds)}")
        name = match["name"] or re.sub(r"\W", "_", match["column"] or match["kind"])
        if name in (*task.parts, "tokens"):
            raise InputError(f"The task name {name!r} is taken. Give each its own, as in chunks=tagging,names=tagging.")
        task.parts[name], task.columns[name] = _KINDS[match["kind"]](), match["column"]
    if description.strip() in kinds:
        return _KINDS[description.strip()]()
    if len(task.parts) == 1:
        raise InputError("Names and columns are for several tasks. Write just the task, and use --label-column.")
    if MultiTask.name not in offered:
        raise InputError(f"{model_name} learns one task at a time. For several at once, use the method cvt.")
    if sum(isinstance(part, Translation) for part in task.parts.values()) > 1:
        raise InputError("A model has one target vocabulary, so give it one translation task.")
    return task


def trained_task(config: Any) -> Task | None:
    name = task_of(config)
    return None if name is None else (_KINDS.get(name) or MultiTask).of(config)


def require_task(model_name: ModelName, config: Any) -> Task:
    if (task := trained_task(config)) is None:
        raise InputError(
            f"{model_name} has no classifier or tagger. Give it one with `train`, or get its vectors with `embed`."
        )
    return task
