"""What all tasks share."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend
from transformers.tokenization_utils_base import LARGE_INTEGER

from .._progress import progress
from ..base.configuration_base import VectorConfig
from ..data.copies import GroupedRows, Groups, group_numbers
from ..data.encoding import Encoded, Encoder, check_length
from ..data.examples import Example, batched, read_inputs, text_input, texts_of, with_all_columns
from ..data.label_checks import doubt_predictions
from ..data.labelled import Labelled, Reader, blank_unlabeled, load_labelled
from ..data.records import Columns, Expect, Record
from ..data.sources import Source, describe, read_records
from ..data.summary import Summary, listed
from ..errors import FormError, InputError
from ..evaluation.folds import Indices
from ..evaluation.inference import run_model
from ..hub.cards import CardKind

logger = logging.getLogger(__name__)

Result = dict[str, Any]
Labeller = Callable[[list[Example]], list[Any]]
TASKS: dict[str, type["Task"]] = {}
_EXAMPLES_AT_ONCE = 1024


def encoder_for(model: PreTrainedModel, tokenizer: TokenizersBackend) -> Encoder:
    limits = [tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    max_length = min((limit for limit in limits if limit and limit < LARGE_INTEGER), default=None)
    return Encoder(tokenizer, max_length, takes_any_length=isinstance(model.config, VectorConfig))


@dataclass
class Task:
    """A kind of task with one model's labels. By itself it only encodes texts.

    A subclass with a `name` is a task of every method that has a preset for it or for a task that it derives from.
    """

    name: ClassVar[str] = ""
    head: ClassVar[str] = ""  # How the names of its model classes end.
    card: ClassVar[CardKind]
    pipeline_name: ClassVar[str | None] = None  # To register, if transformers has no pipeline for it.
    by_word: ClassVar[bool] = False  # Whether a text is first split into words, each of which gets a result.
    expects: ClassVar[Expect | None] = None  # What its inputs are read as, if a line of text cannot be one.
    # Where examples and results both hold the label. Only then do self-training and `compare` take the task.
    label_key: ClassVar[str] = ""
    baseline_name: ClassVar[str]
    sample_line: ClassVar[str] = ""  # A row of JSON Lines that it reads, for the message about one that it cannot.
    problem_types: ClassVar[tuple[str, ...]] = ()  # The values of transformers' `problem_type` that agree with it.
    joins_label_columns: ClassVar[bool] = False
    # What a checkpoint's config goes back to when another head replaces this one.
    reset_fields: ClassVar[dict[str, Any]] = {"selected_task": None, "head_labels": None}
    labels: list[str] = field(default_factory=list)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    @property
    def has_class_logits(self) -> bool:
        """Whether Trainer could make the loss from the logits, as it does for label smoothing."""
        return True

    @cached_property
    def ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        """Whether a checkpoint with this task's head is for this task. None takes those that no other task claims."""
        return None

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        """The task that a model was trained for."""
        return cls([config.id2label[index] for index in range(config.num_labels)])

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        """This task with the labels of `examples`. `settings` are the config fields that the user gave."""
        return self

    def config_fields(self) -> dict[str, Any]:
        """What a new head's config needs."""
        return (
            {"id2label": dict(enumerate(self.labels)), "label2id": self.ids, "problem_type": None}
            if self.labels
            else {}
        )

    def single_tasks(self) -> list["Task"]:
        return [self]

    def fits_head_of(self, other: "Task") -> bool:
        return self.name == other.name and sorted(self.labels) == sorted(other.labels)

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        """The tokenizer for a new head."""
        return tokenizer

    def read(self, record: Record, columns: Columns) -> Example | None:
        """A labelled example; None if the row lacks its text or its label."""
        raise NotImplementedError

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        """`read`, suited to what only all the rows can show."""
        return self.read

    def read_input(self, record: Record, columns: Columns) -> Example:
        return text_input(record, columns, self.by_word)

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        """All the labelled examples of `source`, with a line that says what was read."""
        if columns.named["label"][1:] and not self.joins_label_columns:
            raise InputError(f"{self.name} reads one --label-column, and {len(columns.named['label'])} were given.")
        summary = Summary(source, columns)
        try:
            examples = self._read_labelled(source, columns, split, summary)
        except InputError as error:
            advice = list(columns.doubts)
            columns.doubts.clear()
            if isinstance(error, FormError) and self.sample_line:
                advice.append(self._working_line())
            raise InputError("\n".join([str(error), *advice])) from None
        facts = []
        if labels := self.count_labels(examples):
            noun = "label" if len(labels) == 1 else "labels"
            facts.append(f"{len(labels):,} {noun}: {listed(label for label, _ in labels.most_common())}")
        if columns.keeps_unlabelled and examples.unlabelled:
            facts.append(f"{len(examples.unlabelled):,} row(s) with no label are raw text")
        summary.say(*facts)
        return examples

    def _read_labelled(self, source: Source, columns: Columns, split: str, summary: Summary) -> Labelled:
        records = list(with_all_columns(read_records(source, columns, "tags" if self.by_word else "labels", split)))
        blank_unlabeled(records, columns)
        if records:
            doubt_predictions(records[0], columns)
        read = self.reader(records, columns) if records else self.read
        examples = load_labelled(records, read, self.read_input, columns, summary)
        if not examples:
            raise InputError(f"{describe(source)}: no row has both a text and a label. Check the file and its columns.")
        return examples

    def _working_line(self) -> str:
        return f"A line that works, in a .jsonl file:\n  {self.sample_line}"

    def count_labels(self, examples: list[Example]) -> Counter[str]:
        """Return how often each label occurs. A task with no `label_key` has none."""
        if not self.label_key:
            return Counter()
        return Counter(label for example in examples for label in self._labels_of(example))

    def _labels_of(self, example: Example) -> list[str]:
        """Return the example's labels or tags, or a list of its one label."""
        value = example[self.label_key]
        return value if isinstance(value, list) else [value]

    def raw_inputs(self, source: Source, columns: Columns) -> Iterator[Example]:
        """Unlabelled text to learn from."""
        return self.inputs(source, columns, "train")

    def inputs(
        self, source: Source, columns: Columns, split: str = "test", keeps_columns: bool = False
    ) -> Iterator[Example]:
        return read_inputs(source, columns, self.by_word, split, self.read_input, keeps_columns, self.expects)

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        return encoder.sentences(examples) if self.by_word else encoder.texts(examples)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        """What `forward` needs for its loss; None if the model lacks the label."""
        raise NotImplementedError

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded)

    def result(self, encoded: Encoded, output: Any, tokenizer: TokenizersBackend) -> Result:
        raise NotImplementedError

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        raise NotImplementedError

    def confidence(self, result: Result) -> float:
        """By which self-training ranks pseudo-labels."""
        raise NotImplementedError

    def certainty(self, result: Result, output: Any) -> float:
        """By which `predict` finds the rows to label next."""
        return self.confidence(result)

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        """`per_class` and `confusion`."""
        raise InputError(f"--report is for classifiers and taggers, and this model is for {self.name}.")

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        """The metric that `compare` uses, and the items that a label stands for, over which that metric is an F1."""
        raise NotImplementedError

    def source_fields(self) -> dict[str, Any]:
        """The config fields that `load` has learnt from the form of the data."""
        return {}

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        """Return a plain model that is fitted to `examples`, and its size in bytes."""
        raise NotImplementedError

    def baseline_held_out(self, examples: list[Example], groups: Groups, folds: Sequence[Indices]) -> list[Any]:
        """Return the baseline's answer for each row of the joined `folds`, from a fit on the rows outside its fold.

        An answer is a label, a list of labels, a number or a list of tags. For tagging, `examples` are passages.
        """
        raise NotImplementedError

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        """Each decision in `result`, with its `expected` and `predicted` label, its `score` and the `text`."""
        raise NotImplementedError

    def encoded_batches(
        self, encoder: Encoder, examples: Iterable[Example], description: str, is_training: bool = False
    ) -> Iterator[tuple[list[Example], list[Encoded]]]:
        """A bounded number of examples at a time, with a progress bar, and the encoder's notices at the end."""
        for batch in batched(progress(examples, description, "texts"), _EXAMPLES_AT_ONCE):
            if self.by_word or not (encoder.max_length or encoder.takes_any_length):
                for example in batch:
                    check_length(max(texts_of(example), key=len))
            yield batch, self.encode(encoder, batch)
        for notice in encoder.notices(is_training):
            logger.warning(notice)

    def rows(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]
    ) -> list[dict[str, Any]]:
        """The examples as `Trainer` takes them."""
        rows, kept = [], []
        for batch, encoded in self.encoded_batches(encoder_for(model, tokenizer), examples, "Tokenizing", True):
            for example, one in zip(batch, encoded, strict=True):
                if (targets := self.targets(example, one, tokenizer)) is not None:
                    rows.append(one.inputs | targets)
                    kept.append(example)
        return GroupedRows(rows, group_numbers(kept))

    def run(
        self, model: PreTrainedModel, encoder: Encoder, examples: Iterable[Example]
    ) -> Iterator[tuple[Example, Encoded, Any, Result]]:
        """In order, each example with its encoding, the model's output, and its input followed by its result."""
        for batch, encoded in self.encoded_batches(encoder, examples, "Predicting"):
            for example, one, output in zip(batch, encoded, self.outputs(model, encoded), strict=True):
                kept = {name: example[name] for name in ("text", "text_pair", "tokens", "choices") if name in example}
                result = ({"tokens": one.words} if self.by_word else kept) | self.result(one, output, encoder.tokenizer)
                yield example, one, output, result

    def predict(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: Iterable[Example]
    ) -> Iterator[Result]:
        return (result for *_, result in self.run(model, encoder_for(model, tokenizer), examples))

    def evaluate(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example], report: bool = False
    ) -> dict[str, Any]:
        results = list(self.predict(model, tokenizer, examples))
        return (
            self.score(results, examples)
            | {"examples": len(examples)}
            | (self.report(results, examples) if report else {})
        )

    def report_unseen(self, labels: Iterable[str]) -> None:
        counts = Counter(labels)
        if unseen := Counter({label: count for label, count in counts.items() if label not in self.ids}):
            if unseen == counts:
                raise InputError(
                    f"The data's labels {list(counts)[:8]} are not the model's {self.labels[:8]}. Check --label-column."
                )
            logger.warning(
                f"{unseen.total():,} label(s) were not seen in training and count as errors: "
                f"{dict(unseen.most_common(8))}."
            )


def require_two(labels: list[str]) -> list[str]:
    if len(labels) < 2:
        raise InputError(f"Every label is {labels[0]!r}. Training needs at least two; check --label-column.")
    return labels


def metric(name: str, predictions: list[Any], references: list[Any]) -> dict[str, float]:
    from ..evaluation import metrics  # The `evaluate` library is slow to import.

    return getattr(metrics, name)().compute(predictions=predictions, references=references)
