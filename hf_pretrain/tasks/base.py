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
from ..data.examples import Example, batched, read_inputs, text_input, texts_of
from ..data.labelled import Labelled, Reader
from ..data.labelled_sources import Readers, read_labelled
from ..data.records import Columns, Expect, Record
from ..data.sources import Source
from ..data.summary import Summary, listed
from ..errors import FormError, InputError
from ..evaluation.folds import Check, Indices, never_stop
from ..evaluation.inference import run_model
from ..hub.cards import CardKind

logger = logging.getLogger(__name__)

Result = dict[str, Any]
Run = tuple[Example, Encoded, Any, Result]  # An example with its encoding, the model's output and the result.
Labeller = Callable[[list[Example]], list[Any]]

TASKS: dict[str, type["Task"]] = {}
SCORE_DECIMALS = 6
_EXAMPLES_AT_ONCE = 1024
_LABELS_SHOWN = 8
_INPUT_KEYS = ("text", "text_pair", "tokens", "choices")  # A result repeats these from its example.


def encoder_for(model: PreTrainedModel, tokenizer: TokenizersBackend) -> Encoder:
    """Return an encoder that cuts texts to the length that both the model and the tokenizer allow."""
    limits = [tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    real_limits = [limit for limit in limits if limit and limit < LARGE_INTEGER]
    return Encoder(tokenizer, min(real_limits, default=None), takes_any_length=isinstance(model.config, VectorConfig))


@dataclass
class Task:
    """A kind of task with one model's labels. By itself it only encodes texts.

    A subclass with a `name` is a task of every method that has a preset for it or for a task that it derives from.

    Attributes:
        head: How the names of its model classes end.
        pipeline_name: The name to register, if transformers has no pipeline for it.
        by_word: Whether a text is first split into words, each of which gets a result.
        expects: What its inputs are read as, if a line of text cannot be one.
        label_key: Where examples and results both hold the label. Self-training and `compare` need one.
        sample_line: A row of JSON Lines that it reads, for the message about one that it cannot.
        problem_types: The values of transformers' `problem_type` that agree with it.
        joins_label_columns: Whether several label columns can make one label.
        reset_fields: What a checkpoint's config goes back to when another head replaces this one.
    """

    name: ClassVar[str] = ""
    head: ClassVar[str] = ""
    card: ClassVar[CardKind]
    pipeline_name: ClassVar[str | None] = None
    by_word: ClassVar[bool] = False
    expects: ClassVar[Expect | None] = None
    label_key: ClassVar[str] = ""
    baseline_name: ClassVar[str]
    sample_line: ClassVar[str] = ""
    problem_types: ClassVar[tuple[str, ...]] = ()
    joins_label_columns: ClassVar[bool] = False
    reset_fields: ClassVar[dict[str, Any]] = {"selected_task": None, "head_labels": None}

    labels: list[str] = field(default_factory=list)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    @property
    def has_class_logits(self) -> bool:
        """Return whether Trainer could make the loss from the logits, as it does for label smoothing."""
        return True

    @cached_property
    def ids(self) -> dict[str, int]:
        """Return the index of each label."""
        return {label: index for index, label in enumerate(self.labels)}

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        """Return whether a checkpoint with this task's head is for this task. None takes those that no other claims."""
        return None

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        """Return the task that a model was trained for."""
        return cls([config.id2label[index] for index in range(config.num_labels)])

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        """Return this task with the labels of `examples`. `settings` are the config fields that the user gave."""
        return self

    def config_fields(self) -> dict[str, Any]:
        """Return the fields that a new head's config needs."""
        if not self.labels:
            return {}
        return {"id2label": dict(enumerate(self.labels)), "label2id": self.ids, "problem_type": None}

    def source_fields(self) -> dict[str, Any]:
        """Return the config fields that `load` has learnt from the form of the data."""
        return {}

    def single_tasks(self) -> list["Task"]:
        """Return the tasks that this one is made of, which for most is itself alone."""
        return [self]

    def fits_head_of(self, other: "Task") -> bool:
        """Return whether a head that was trained for `other` can go on learning this task."""
        return self.name == other.name and sorted(self.labels) == sorted(other.labels)

    def prepare(
        self, tokenizer: TokenizersBackend, config: PreTrainedConfig, examples: list[Example]
    ) -> TokenizersBackend:
        """Return the tokenizer for a new head, and change `config` to suit it."""
        return tokenizer

    def read(self, record: Record, columns: Columns) -> Example | None:
        """Return a labelled example, or None if the row lacks its text or its label."""
        raise NotImplementedError

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        """Return a version of `read` that is suited to what only all the rows can show."""
        return self.read

    def read_input(self, record: Record, columns: Columns) -> Example:
        """Return an example with no label."""
        return text_input(record, columns, self.by_word)

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        """Return all the labelled examples of `source`, and log a line that says what was read."""
        n_label_columns = len(columns.named["label"])
        if n_label_columns > 1 and not self.joins_label_columns:
            raise InputError(f"{self.name} reads one --label-column, and {n_label_columns} were given.")
        summary = Summary(source, columns)
        try:
            examples = self._read_labelled(source, columns, split, summary)
        except InputError as error:
            advice = list(columns.doubts)
            columns.doubts.clear()
            if isinstance(error, FormError) and self.sample_line:
                advice.append(self._working_line())
            raise InputError("\n".join([str(error), *advice])) from None
        summary.say(*self._facts_to_say(examples, columns))
        return examples

    def _read_labelled(self, source: Source, columns: Columns, split: str, summary: Summary) -> Labelled:
        """Return the labelled examples of `source`, which must have some."""
        readers = Readers(self.reader, self.read_input, "tags" if self.by_word else "labels")
        return read_labelled(source, columns, split, readers, summary)

    def _working_line(self) -> str:
        """Return the advice for a file whose form cannot be read."""
        return f"A line that works, in a .jsonl file:\n  {self.sample_line}"

    def _facts_to_say(self, examples: Labelled, columns: Columns) -> list[str]:
        """Return what the summary of a source says of its labels, and of its rows that have none."""
        facts = []
        label_counts = self.count_labels(examples)
        if label_counts:
            noun = "label" if len(label_counts) == 1 else "labels"
            commonest_first = [label for label, _ in label_counts.most_common()]
            facts.append(f"{len(label_counts):,} {noun}: {listed(commonest_first)}")
        if columns.keeps_unlabelled and examples.unlabelled:
            facts.append(f"{len(examples.unlabelled):,} row(s) with no label are raw text")
        return facts

    def count_labels(self, examples: list[Example]) -> Counter[str]:
        """Return how often each label occurs. A task with no `label_key` has none."""
        if not self.label_key:
            return Counter()
        return Counter(label for example in examples for label in self._labels_of(example))

    def _labels_of(self, example: Example) -> list[str]:
        """Return the example's labels or tags, or a list of its one label."""
        value = example[self.label_key]
        if isinstance(value, list):
            return value
        return [value]

    def raw_inputs(self, source: Source, columns: Columns) -> Iterator[Example]:
        """Stream unlabelled text to learn from."""
        return self.inputs(source, columns, "train")

    def inputs(
        self, source: Source, columns: Columns, split: str = "test", keeps_columns: bool = False
    ) -> Iterator[Example]:
        """Stream the examples of `source`, without their labels."""
        return read_inputs(source, columns, self.by_word, split, self.read_input, keeps_columns, self.expects)

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        """Return the model's inputs for each example."""
        if self.by_word:
            return encoder.sentences(examples)
        return encoder.texts(examples)

    def encoded_batches(
        self, encoder: Encoder, examples: Iterable[Example], description: str, is_training: bool = False
    ) -> Iterator[tuple[list[Example], list[Encoded]]]:
        """Yield a bounded number of examples at a time, with their encodings. Then log the encoder's notices."""
        must_refuse_huge_texts = self.by_word or not (encoder.max_length or encoder.takes_any_length)
        for batch in batched(progress(examples, description, "texts"), _EXAMPLES_AT_ONCE):
            if must_refuse_huge_texts:
                for example in batch:
                    check_length(max(texts_of(example), key=len))
            yield batch, self.encode(encoder, batch)
        for notice in encoder.notices(is_training):
            logger.warning(notice)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        """Return what `forward` needs for its loss, or None if the model lacks the label."""
        raise NotImplementedError

    def rows(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example]
    ) -> list[dict[str, Any]]:
        """Return the examples as `Trainer` takes them, less those whose label the model lacks."""
        encoder = encoder_for(model, tokenizer)
        rows = []
        kept_examples = []
        for batch, encodings in self.encoded_batches(encoder, examples, "Tokenizing", is_training=True):
            for example, encoded in zip(batch, encodings, strict=True):
                targets = self.targets(example, encoded, tokenizer)
                if targets is not None:
                    rows.append(encoded.inputs | targets)
                    kept_examples.append(example)
        return GroupedRows(rows, group_numbers(kept_examples))

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        """Run the model, and return its output for each example."""
        return run_model(model, encoded)

    def result(self, encoded: Encoded, output: Any, tokenizer: TokenizersBackend) -> Result:
        """Return what `predict` says of one example's output."""
        raise NotImplementedError

    def run(self, model: PreTrainedModel, encoder: Encoder, examples: Iterable[Example]) -> Iterator[Run]:
        """Yield each example in order, with its encoding, the model's output, and its input followed by its result."""
        for batch, encodings in self.encoded_batches(encoder, examples, "Predicting"):
            outputs = self.outputs(model, encodings)
            for example, encoded, output in zip(batch, encodings, outputs, strict=True):
                if self.by_word:
                    given = {"tokens": encoded.words}
                else:
                    given = {key: example[key] for key in _INPUT_KEYS if key in example}
                yield example, encoded, output, given | self.result(encoded, output, encoder.tokenizer)

    def predict(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: Iterable[Example]
    ) -> Iterator[Result]:
        """Stream each example's input followed by its result."""
        encoder = encoder_for(model, tokenizer)
        return (result for _, _, _, result in self.run(model, encoder, examples))

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        """Return the cells that `result` fills in a CoNLL-U sentence, by column."""
        return {}

    def confidence(self, result: Result) -> float:
        """Return the number by which self-training ranks pseudo-labels."""
        raise NotImplementedError

    def certainty(self, result: Result, output: Any) -> float:
        """Return the number by which `predict` finds the rows to label next."""
        return self.confidence(result)

    def evaluate(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, examples: list[Example], report: bool = False
    ) -> dict[str, Any]:
        """Return the model's metrics on `examples`, their number, and if asked the `report`."""
        if not report:
            return self.score(list(self.predict(model, tokenizer, examples)), examples) | {"examples": len(examples)}
        encoder = encoder_for(model, tokenizer)
        runs = list(self.run(model, encoder, examples))
        results = [result for _, _, _, result in runs]
        scores: dict[str, Any] = self.score(results, examples) | {"examples": len(examples)}
        return scores | self.report(results, examples) | self.thresholds(model, encoder, runs)

    def thresholds(self, model: PreTrainedModel, encoder: Encoder, runs: list[Run]) -> dict[str, Any]:
        """Return the report's `thresholds`, if `predict` takes one for this task."""
        return {}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        """Return the task's metrics for the results of labelled `examples`."""
        raise NotImplementedError

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        """Return the scores `per_class`, and the `confusion` matrix."""
        raise InputError(f"--report is for classifiers and taggers, and this model is for {self.name}.")

    def report_unseen(self, labels: Iterable[str]) -> None:
        """Warn of those `labels` that the model lacks. If it lacks them all, refuse them."""
        counts = Counter(labels)
        unseen = Counter({label: count for label, count in counts.items() if label not in self.ids})
        if not unseen:
            return
        if unseen == counts:
            raise InputError(
                f"The data's labels {list(counts)[:_LABELS_SHOWN]} are not the model's {self.labels[:_LABELS_SHOWN]}. "
                "Check --label-column."
            )
        logger.warning(
            f"{unseen.total():,} label(s) were not seen in training and count as errors: "
            f"{dict(unseen.most_common(_LABELS_SHOWN))}."
        )

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        """Return the name of the metric that `compare` uses, and what gives a label's items. The metric is their F1."""
        raise NotImplementedError

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        """Return each decision in `result`, with its `expected` and `predicted` label, its `score` and the `text`."""
        raise NotImplementedError

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        """Return a plain model that is fitted to `examples`, and its size in bytes."""
        raise NotImplementedError

    def baseline_held_out(
        self, examples: list[Example], groups: Groups, folds: Sequence[Indices], check: Check = never_stop
    ) -> list[Any]:
        """Return the baseline's answer for each row of the joined `folds`, from a fit on the rows outside its fold.

        An answer is a label, a list of labels, a number or a list of tags. For tagging, `examples` are passages.
        """
        raise NotImplementedError


def require_two(labels: list[str]) -> list[str]:
    """Return `labels`, or refuse them if there is only one."""
    if len(labels) < 2:
        raise InputError(f"Every label is {labels[0]!r}. Training needs at least two; check --label-column.")
    return labels


def metric(name: str, predictions: list[Any], references: list[Any]) -> dict[str, float]:
    """Return the scores from the class called `name` in `evaluation.metrics`."""
    from ..evaluation import metrics  # The `evaluate` library is slow to import.

    metric_class = getattr(metrics, name)
    return metric_class().compute(predictions=predictions, references=references)
