"""Text classification."""

import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from ..data.annotations import label_yes_or_no
from ..data.copies import Groups
from ..data.encoding import Encoded, Encoder
from ..data.examples import Example, text_input, texts_of
from ..data.label_checks import combined_labels, warn_of_odd_classes
from ..data.labelled import Reader, class_names, one_spelling, single_label
from ..data.records import LEVEL_SEPARATOR, Columns, Record
from ..data.sources import NamedData, Source, is_table
from ..errors import InputError
from ..evaluation.coverage import Answer, by_threshold
from ..evaluation.folds import Check, Indices, never_stop
from ..evaluation.inference import TOKEN_BUDGET, run_model
from ..hub.cards import CardKind
from .base import SCORE_DECIMALS, Labeller, Result, Run, Task, metric, require_two
from .routing import Routing, known_share

logger = logging.getLogger(__name__)

# With this many examples or more, and more than this many labels for each, the label column is probably the wrong one.
_EXAMPLES_TO_DOUBT_LABELS = 20
_MOST_LABELS_PER_EXAMPLE = 0.9
_CHARACTERS_SHOWN = 40


def label_cell(record: Record, columns: Columns, role: str) -> object:
    """Return what the row holds in the column that has this `role`, or None if it has no such column."""
    name = columns.find(role, record.fields)
    return record.fields.get(name or "")


def joined_texts(examples: list[Example]) -> list[str]:
    """Return one text for each example, with a space between the two of a pair."""
    return [" ".join(texts_of(example)) for example in examples]


class TextLabels(Task):
    """A task that gives one label to a text or a pair of texts."""

    head = "ForSequenceClassification"
    card = CardKind("text-classification", "A text classifier.")
    label_role = "label"  # Which of the usual column names its label goes by.
    sample_line = '{"text": "My parcel is late.", "label": "delivery"}'

    @property
    def ranks_labels(self) -> bool:
        """Return whether the output is a score for each label, and not one number."""
        return True

    def read_texts(self, record: Record, columns: Columns) -> Example:
        """Return the row's `text`, and its `text_pair` if it has one."""
        texts = texts_of(text_input(record, columns))
        return dict(zip(("text", "text_pair"), texts, strict=False))

    def read(self, record: Record, columns: Columns) -> Example | None:
        example = self.read_texts(record, columns)
        label_columns = columns.label_columns(self.label_role, record)
        if columns.chosen("text"):
            text_column = columns.find("text", record.fields)
            if text_column in label_columns:
                raise InputError(
                    f"{record.where}: the column {text_column!r} is both text and label. "
                    f"The columns are {list(record.fields)}."
                )
        levels = [single_label(record, name) for name in label_columns]
        label = LEVEL_SEPARATOR.join(filter(None, levels))
        if not label or not example["text"].strip():
            return None
        return example | {"label": label}

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        def written_label(record: Record) -> str:
            return str(label_cell(record, columns, self.label_role) or "").strip()

        label_yes_or_no(records, columns, self.labels)
        written_labels = set(map(written_label, records)) - {""}
        spell = one_spelling(self.labels, records, columns)
        is_dash_a_class = self._is_dash_a_class(written_labels)
        kept_as_written: set[str] = set()
        if self.label_key and len(columns.named["label"]) < 2:
            kept_as_written = combined_labels(written_labels)

        def read(record: Record, columns: Columns) -> Example | None:
            example = self.read(record, columns)
            if example is None:
                return None
            label = example["label"]
            if label == "-" and not is_dash_a_class:
                return None
            written = written_label(record)
            if written in kept_as_written:
                label = written
            return example | {"label": spell(label)}

        return read

    def _is_dash_a_class(self, written_labels: set[str]) -> bool:
        """Return whether `-` is a label. SNLI instead writes it where its annotators did not agree."""
        if self.labels:
            return "-" in self.labels
        return "+" in written_labels or len(written_labels) <= 2

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        labels = require_two(class_names({example["label"] for example in examples}))
        if len(examples) >= _EXAMPLES_TO_DOUBT_LABELS and len(labels) > _MOST_LABELS_PER_EXAMPLE * len(examples):
            logger.warning(
                f"Nearly every example has a different label, such as {labels[0][:_CHARACTERS_SHOWN]!r}. "
                "Check --label-column."
            )
        return type(self)(labels)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        if "probabilities" in example:  # These are a teacher's.
            return {"labels": tuple(example["probabilities"][label] for label in self.labels)}
        if example["label"] not in self.ids:
            return None
        return {"labels": self.ids[example["label"]]}

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, partial(_logits, model))

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the probability of each label."""
        return logits.softmax(-1)

    def top(self, output: Tensor, count: int) -> list[Result]:
        """Return the `count` most probable labels, each with its score."""
        scores, indices = self.probabilities(output).sort(descending=True, stable=True)
        ranked = zip(indices[:count].tolist(), scores[:count].tolist(), strict=True)
        return [{"label": self.labels[index], "score": round(score, SCORE_DECIMALS)} for index, score in ranked]

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": self.labels[int(index)], "score": round(float(score), SCORE_DECIMALS)}

    def results(self, texts: list[str], logits: Tensor) -> list[Result]:
        """Return each text followed by its `result`, for a whole batch at once."""
        scores, indices = logits.softmax(-1).max(-1)
        rounded_scores = scores.double().round(decimals=SCORE_DECIMALS)
        rows = zip(texts, indices.tolist(), rounded_scores.tolist(), strict=True)
        return [{"text": text, "label": self.labels[index], "score": score} for text, index, score in rows]

    def above(self, output: Tensor, threshold: float) -> Result:
        """Return the fields of the result that a threshold changes."""
        best = self.top(output, 1)[0]
        if best["score"] >= threshold:
            return {}
        return {"label": None}

    def confidence(self, result: Result) -> float:
        return result["score"]

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        expected = [example["label"] for example in examples]
        self.report_unseen(expected)
        return metric("ClassificationMetric", [result["label"] for result in results], expected)

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        from ..evaluation.reports import confusion, per_class  # scikit-learn is slow to import.

        if not self.ranks_labels:
            return super().report(results, examples)
        expected = [example["label"] for example in examples]
        predicted = [result["label"] for result in results]
        return {
            "per_class": per_class([[label] for label in expected], [[label] for label in predicted]),
            "confusion": confusion(expected, predicted),
        }


class Classification(TextLabels):
    """The task of giving each text one of several classes."""

    name = "classification"
    label_key = "label"
    baseline_name = "TF-IDF"
    problem_types: ClassVar[tuple[str, ...]] = ("single_label_classification",)
    joins_label_columns = True
    _is_multi_label: ClassVar[bool] = False

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        examples = super().load(source, columns, split)
        if examples and split == "train" and not isinstance(source, NamedData):
            self.warn_of_odd_labels(examples, is_table(source), columns)
        return examples

    def warn_of_odd_labels(self, examples: list[Example], is_table: bool, columns: Columns) -> None:
        """Warn of training labels that look like mistakes in the file."""
        warn_of_odd_classes([example["label"] for example in examples], is_table, columns)

    def thresholds(self, model: PreTrainedModel, encoder: Encoder, runs: list[Run]) -> dict[str, Any]:
        routing = Routing.of(model.config)
        answers: list[list[Answer]] = []
        for example, encoded, output, _ in runs:
            share = known_share(encoded.inputs["input_ids"], encoder.tokenizer.unk_token_id)
            is_out_of_scope = routing is not None and routing.is_out_of_scope(output.numpy(), share)
            expected = self._labels_of(example)
            offered = self.top(output, len(self.labels) if self._is_multi_label else 1)
            if is_out_of_scope or not encoder.has_known_word(encoded):
                offered = []
            answers.append([Answer(one["score"], one["label"] in expected) for one in offered])
        saved = getattr(routing or self, "threshold", None)
        n_expected = sum(len(self._labels_of(example)) for example, _, _, _ in runs)
        return {"thresholds": by_threshold(answers, n_expected, [] if saved is None else [saved])}

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        return "accuracy", lambda label: {label}

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        text = "\n".join(texts_of(example))
        return [{"expected": example["label"], "predicted": result["label"], "score": result["score"], "text": text}]

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        from ..evaluation.tfidf import TfidfClassifier  # scikit-learn is slow to import.

        names, truths = self._truths(examples)
        classifier = TfidfClassifier(joined_texts(examples), truths, self._is_multi_label)

        def label(rows: list[Example]) -> list[Any]:
            return self._answers(names, classifier.predict(joined_texts(rows)))

        return label, len(pickle.dumps(classifier))

    def baseline_held_out(
        self, examples: list[Example], groups: Groups, folds: Sequence[Indices], check: Check = never_stop
    ) -> list[Any]:
        from ..evaluation.tfidf import held_out_labels  # scikit-learn is slow to import.

        names, truths = self._truths(examples)
        is_chosen = held_out_labels(joined_texts(examples), truths, self._is_multi_label, folds, check)
        return self._answers(names, is_chosen)

    def _truths(self, examples: list[Example]) -> tuple[list[str], NDArray[np.bool_]]:
        """Return the labels that `examples` have, and which of them each example has, as (examples, labels)."""
        names = sorted(self.count_labels(examples))
        columns = {name: column for column, name in enumerate(names)}
        truths = np.zeros((len(examples), len(names)), bool)
        for row, example in enumerate(examples):
            for name in self._labels_of(example):
                truths[row, columns[name]] = True
        return names, truths

    def _answers(self, names: list[str], is_chosen: NDArray[np.bool_]) -> list[Any]:
        """Return what each row of `is_chosen` (texts, labels) says, in the form in which an example holds it."""
        return [names[column] for column in is_chosen.argmax(1)]


def is_classifier(task: Task | None) -> TypeGuard[Classification]:
    """Return whether a task gives each text one label or several. Regression derives from it, and gives none."""
    return isinstance(task, Classification) and task.ranks_labels


def _logits(model: PreTrainedModel, /, **batch: Tensor) -> Tensor:
    input_ids = batch["input_ids"]
    is_one_long_text = len(input_ids) == 1 and input_ids.shape[1] > TOKEN_BUDGET
    if is_one_long_text and getattr(model, "reads_distinct_words", False):
        return model.classify_long(input_ids)
    return model(**batch).logits
