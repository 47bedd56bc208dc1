"""Multi-task learning: several tasks on one encoder."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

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


@dataclass
class MultiTask(Task):
    """Each example names its `task`. `columns` holds the label column of the tasks that were given one."""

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
        heads = {name: dict(head) for name, head in config.tasks.items()}
        columns = {name: head.pop("column", None) for name, head in heads.items()}
        return cls([], {name: TASKS[head.pop("kind")](**head) for name, head in heads.items()}, columns)

    @property
    def has_class_logits(self) -> bool:
        return False

    def single_tasks(self) -> list[Task]:
        return list(self.parts.values())

    @staticmethod
    def _own(name: str, examples: list[Example]) -> list[Example]:
        return [example for example in examples if example["task"] == name]

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        parts = {name: part.fitted(self._own(name, examples), settings) for name, part in self.parts.items()}
        return type(self)([], parts, self.columns)

    def config_fields(self) -> dict[str, Any]:
        parts = self.parts.items()
        return {"tasks": {name: {"kind": one.name, "column": self.columns[name]} | asdict(one) for name, one in parts}}

    def fits_head_of(self, other: Task) -> bool:
        theirs = other.parts if isinstance(other, MultiTask) else {}
        return theirs.keys() == self.parts.keys() and all(
            self.parts[name].fits_head_of(theirs[name]) for name in theirs
        )

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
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
                sources[list(self.parts).index(name)],
                replace(columns, label=self.columns[name] or columns.label),
                split,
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

    def rows(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]
    ) -> list[dict[str, Any]]:
        return [
            row | {"task": index}
            for index, name in enumerate(sorted(self.parts))
            for row in self.parts[name].rows(model, tokenizer, self._own(name, examples))
        ]

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, lambda **batch: model(**batch).predictions, budget=2048)

    def result(self, encoded: Encoded, output: Any, tokenizer: TokenizersBackend) -> Result:
        return {name: part.result(encoded, output[name], tokenizer) for name, part in self.parts.items()}

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {
            name if column == "Tag" else column: values
            for name, part in self.parts.items()
            for column, values in part.conllu_columns(result[name]).items()
        }

    def evaluate(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example], report: bool = False
    ) -> dict[str, Any]:
        """A metric that several tasks have is named `task/metric`."""
        if report:
            return self.report([], examples)

        def score(name: str, part: Task) -> dict[str, float]:
            own = self._own(name, examples)

            def compute(**batch: Any) -> Any:
                return model(**batch, task=name).predictions[name]

            results = [
                part.result(one, output, tokenizer)
                for _, encoded in part.encoded_batches(encoder_for(model, tokenizer), own, "Predicting")
                for one, output in zip(encoded, run_model(model, encoded, compute, budget=2048), strict=True)
            ]
            return part.score(results, own) if own else {}

        scores = self._where_possible(score)
        uses = Counter(key for one in scores.values() for key in one)
        flat = {key if uses[key] == 1 else f"{name}/{key}": one[key] for name, one in scores.items() for key in one}
        return flat | {"examples": max(Counter(example["task"] for example in examples).values())}
