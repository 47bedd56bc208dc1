"""Multi-task learning: several tasks on one encoder."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..data.encoding import Encoded, Encoder
from ..data.examples import Example
from ..data.records import Columns
from ..data.sources import Source
from ..errors import InputError
from ..evaluation.inference import run_model
from ..hub.cards import CardKind
from .base import TASKS, Result, Task, encoder_for
from .parsing import Parsing

logger = logging.getLogger(__name__)

Outcome = TypeVar("Outcome")

_TOKENS_AT_ONCE = 2048


@dataclass
class MultiTask(Task):
    """Several tasks that share an encoder. Each example names its `task`.

    Attributes:
        parts: The tasks, by name.
        columns: The label column of each task, or None for one that was given none.
    """

    name = "multi-task"
    head = "ForMultiTask"
    card = CardKind(
        "multi-task",
        "One encoder with a head for each of several tasks.",
        '"Your text goes here."',
        tag="token-classification",
    )
    pipeline_name = "multi-task"
    reset_fields = Task.reset_fields | {"tasks": None}
    by_word = True

    parts: dict[str, Task] = field(default_factory=dict)
    columns: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        parts = {}
        columns = {}
        for name, saved_fields in config.tasks.items():
            fields = dict(saved_fields)
            columns[name] = fields.pop("column", None)
            task_class = TASKS[fields.pop("kind")]
            parts[name] = task_class(**fields)
        return cls([], parts, columns)

    @property
    def has_class_logits(self) -> bool:
        return False

    def single_tasks(self) -> list[Task]:
        return list(self.parts.values())

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        parts = {name: part.fitted(_examples_of(name, examples), settings) for name, part in self.parts.items()}
        return type(self)([], parts, self.columns)

    def config_fields(self) -> dict[str, Any]:
        tasks = {}
        for name, part in self.parts.items():
            tasks[name] = {"kind": part.name, "column": self.columns[name]} | asdict(part)
        return {"tasks": tasks}

    def fits_head_of(self, other: Task) -> bool:
        if not isinstance(other, MultiTask) or other.parts.keys() != self.parts.keys():
            return False
        return all(part.fits_head_of(other.parts[name]) for name, part in self.parts.items())

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        for name, part in self.parts.items():
            tokenizer = part.prepare(tokenizer, config, _examples_of(name, examples))
        return tokenizer

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        """Read one source for all tasks, or one for each. Only for training must every task find its labels."""
        sources = self._source_of_each(source)

        def load_part(name: str, part: Task) -> list[Example]:
            label_column = self.columns[name] or columns.label
            return part.load(sources[name], replace(columns, label=label_column), split)

        examples = []
        for name, part_examples in self._where_possible(load_part, strict=split == "train").items():
            examples += [example | {"task": name} for example in part_examples]
        return examples

    def _source_of_each(self, source: Source) -> dict[str, Any]:
        """Return each task's source. A list has one for each if it is as long as the tasks and holds no rows."""
        if isinstance(source, list | tuple) and len(source) == len(self.parts):
            holds_rows = any(hasattr(item, "keys") for item in source)
            if not holds_rows:
                return dict(zip(self.parts, source, strict=True))
        if isinstance(source, Iterator):
            source = list(source)  # Every task reads it.
        return dict.fromkeys(self.parts, source)

    def _where_possible(self, action: Callable[[str, Task], Outcome], strict: bool = False) -> dict[str, Outcome]:
        """Return the outcome of `action` for each task whose input it accepts, and warn of the others.

        Raise the first refusal instead, if `strict` or if every task is refused.
        """
        outcomes = {}
        refusals = {}
        for name, part in self.parts.items():
            try:
                outcomes[name] = action(name, part)
            except InputError as error:
                refusals[name] = error
        for name, refusal in refusals.items():
            if strict or not outcomes:
                raise InputError(f"Task {name}: {refusal}")
            logger.warning(f"Task {name} is not scored. {refusal}")
        return outcomes

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        for part in self.parts.values():
            if isinstance(part, Parsing):
                return part.encode(encoder, examples)  # It also refuses a sentence that is too long to parse.
        return encoder.sentences(examples)

    def rows(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]
    ) -> list[dict[str, Any]]:
        """Return every task's rows, each with the index of its task among the sorted names."""
        rows = []
        for index, name in enumerate(sorted(self.parts)):
            part_rows = self.parts[name].rows(model, tokenizer, _examples_of(name, examples))
            rows += [row | {"task": index} for row in part_rows]
        return rows

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, partial(_predictions, model), budget=_TOKENS_AT_ONCE)

    def result(self, encoded: Encoded, output: Any, tokenizer: TokenizersBackend) -> Result:
        return {name: part.result(encoded, output[name], tokenizer) for name, part in self.parts.items()}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        """Return every task's columns. Tags that have no column of CoNLL-U's go under their task's name."""
        columns = {}
        for name, part in self.parts.items():
            for column, cells in part.conllu_columns(result[name]).items():
                key = name if column == "Tag" else column
                columns[key] = cells
        return columns

    def evaluate(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example], report: bool = False
    ) -> dict[str, Any]:
        """Return the metrics of all the tasks. One that several tasks have is named `task/metric`."""
        if report:
            return self.report([], examples)  # This refuses.

        def score_part(name: str, part: Task) -> dict[str, float]:
            return _score_head(model, tokenizer, name, part, _examples_of(name, examples))

        scores = _flattened(self._where_possible(score_part))
        examples_per_task = Counter(example["task"] for example in examples)
        return scores | {"examples": max(examples_per_task.values())}


def _examples_of(task_name: str, examples: list[Example]) -> list[Example]:
    return [example for example in examples if example["task"] == task_name]


def _score_head(
    model: PreTrainedModel, tokenizer: TokenizersBackend, name: str, task: Task, examples: list[Example]
) -> dict[str, float]:
    """Return the metrics of the head called `name`, without running the others. With no examples there are none."""
    if not examples:
        return {}

    def predictions(**batch: Tensor) -> Tensor:
        return model(**batch, task=name).predictions[name]

    results = []
    for _, encodings in task.encoded_batches(encoder_for(model, tokenizer), examples, "Predicting"):
        outputs = run_model(model, encodings, predictions, budget=_TOKENS_AT_ONCE)
        for encoded, output in zip(encodings, outputs, strict=True):
            results.append(task.result(encoded, output, tokenizer))
    return task.score(results, examples)


def _flattened(scores_by_task: dict[str, dict[str, float]]) -> dict[str, float]:
    """Return all the tasks' metrics in one dictionary, with the task's name before each that is not unique."""
    tasks_per_metric = Counter(metric for scores in scores_by_task.values() for metric in scores)
    flat = {}
    for name, scores in scores_by_task.items():
        for metric, value in scores.items():
            if tasks_per_metric[metric] == 1:
                flat[metric] = value
            else:
                flat[f"{name}/{metric}"] = value
    return flat


def _predictions(model: PreTrainedModel, /, **batch: Tensor) -> dict[str, Tensor]:
    return model(**batch).predictions
