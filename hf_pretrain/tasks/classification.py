"""Text classification."""

import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from ..data.annotations import label_yes_or_no
from ..data.copies import Groups
from ..data.encoding import Encoded
from ..data.examples import Example, text_input, texts_of
from ..data.label_checks import combined_labels, warn_of_odd_classes
from ..data.labelled import Reader, class_names, one_spelling, single_label
from ..data.records import LEVEL_SEPARATOR, Columns, Record
from ..data.sources import NamedData, Source, is_table
from ..errors import InputError
from ..evaluation.folds import Indices
from ..evaluation.inference import TOKEN_BUDGET, run_model
from ..hub.cards import CardKind
from .base import Labeller, Result, Task, metric, require_two

logger = logging.getLogger(__name__)


def joined_texts(examples: list[Example]) -> list[str]:
    """Return one text for each example, with a space between the two of a pair."""
    return [" ".join(texts_of(example)) for example in examples]


class TextLabels(Task):
    """One label for a text or a pair of texts."""

    head = "ForSequenceClassification"
    card = CardKind("text-classification", "A text classifier.")
    label_role = "label"
    sample_line = '{"text": "My parcel is late.", "label": "delivery"}'

    @property
    def ranks_labels(self) -> bool:
        return True

    def read_texts(self, record: Record, columns: Columns) -> Example:
        return dict(zip(("text", "text_pair"), texts_of(text_input(record, columns)), strict=False))

    def read(self, record: Record, columns: Columns) -> Example | None:
        example = self.read_texts(record, columns)
        names = columns.label_columns(self.label_role, record)
        if columns.chosen("text") and (name := columns.find("text", record.fields)) in names:
            raise InputError(
                f"{record.where}: the column {name!r} is both text and label. The columns are {[*record.fields]}."
            )
        label = LEVEL_SEPARATOR.join(filter(None, (single_label(record, name) for name in names)))
        return example | {"label": label} if label and example["text"].strip() else None

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        def cell(record: Record) -> str:
            return str(record.fields.get(columns.find(self.label_role, record.fields) or "") or "").strip()

        label_yes_or_no(records, columns, self.labels)
        cells = set(map(cell, records)) - {""}
        spell = one_spelling(self.labels, records, columns)
        # SNLI writes a dash where its annotators did not agree.
        is_dash_a_class = "-" in self.labels if self.labels else "+" in cells or len(cells) <= 2
        combined = combined_labels(cells) if self.label_key and not columns.named["label"][1:] else set()

        def read(record: Record, columns: Columns) -> Example | None:
            example = self.read(record, columns)
            if example is None or (example["label"] == "-" and not is_dash_a_class):
                return None
            return example | {"label": spell(cell(record) if cell(record) in combined else example["label"])}

        return read

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        labels = require_two(class_names({example["label"] for example in examples}))
        if len(examples) >= 20 and len(labels) > 0.9 * len(examples):
            logger.warning(
                f"Nearly every example has a different label, such as {labels[0][:40]!r}. Check --label-column."
            )
        return type(self)(labels)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        if "probabilities" in example:  # A teacher's.
            return {"labels": tuple(example["probabilities"][label] for label in self.labels)}
        return {"labels": self.ids[example["label"]]} if example["label"] in self.ids else None

    def outputs(self, model: PreTrainedModel, encoded: list[Encoded]) -> list[Any]:
        def logits(**batch: Tensor) -> Tensor:
            is_long = len(batch["input_ids"]) == 1 and batch["input_ids"].shape[1] > TOKEN_BUDGET
            if is_long and getattr(model, "reads_distinct_words", False):
                return model.classify_long(batch["input_ids"])
            return model(**batch).logits

        return run_model(model, encoded, logits)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def top(self, output: Tensor, count: int) -> list[Result]:
        scores, indices = self.probabilities(output).sort(descending=True, stable=True)
        pairs = zip(indices[:count].tolist(), scores[:count].tolist(), strict=True)
        return [{"label": self.labels[index], "score": round(score, 6)} for index, score in pairs]

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": self.labels[int(index)], "score": round(float(score), 6)}

    def results(self, texts: list[str], logits: Tensor) -> list[Result]:
        """Each text followed by its `result`, for a whole batch at once."""
        scores, indices = logits.softmax(-1).max(-1)
        rows = zip(
            texts,
            map(self.labels.__getitem__, indices.tolist()),
            scores.double().round(decimals=6).tolist(),
            strict=True,
        )
        return [{"text": text, "label": label, "score": score} for text, label, score in rows]

    def above(self, output: Tensor, threshold: float) -> Result:
        """What a threshold changes in the result."""
        return {} if self.top(output, 1)[0]["score"] >= threshold else {"label": None}

    def confidence(self, result: Result) -> float:
        return result["score"]

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        from ..evaluation.reports import confusion, per_class

        if not self.ranks_labels:
            return super().report(results, examples)
        expected, predicted = ([row["label"] for row in rows] for rows in (examples, results))
        return {
            "per_class": per_class([[one] for one in expected], [[one] for one in predicted]),
            "confusion": confusion(expected, predicted),
        }

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        references = [example["label"] for example in examples]
        self.report_unseen(references)
        return metric("ClassificationMetric", [result["label"] for result in results], references)


class Classification(TextLabels):
    name = "classification"
    label_key = "label"
    baseline_name = "TF-IDF"
    problem_types: ClassVar[tuple[str, ...]] = ("single_label_classification",)
    joins_label_columns = True
    _is_multi_label: ClassVar[bool] = False

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        examples = super().load(source, columns, split)
        if split == "train" and not isinstance(source, NamedData):
            self.warn_of_odd_labels(examples, is_table(source), columns)
        return examples

    def warn_of_odd_labels(self, examples: list[Example], is_table: bool, columns: Columns) -> None:
        warn_of_odd_classes([example["label"] for example in examples], is_table, columns)

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        return "accuracy", lambda label: {label}

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        from ..evaluation.tfidf import TfidfClassifier  # scikit-learn is slow to import.

        names, truths = self._truths(examples)
        classifier = TfidfClassifier(joined_texts(examples), truths, self._is_multi_label)

        def label(rows: list[Example]) -> list[Any]:
            return self._answers(names, classifier.predict(joined_texts(rows)))

        return label, len(pickle.dumps(classifier))

    def baseline_held_out(self, examples: list[Example], groups: Groups, folds: Sequence[Indices]) -> list[Any]:
        from ..evaluation.tfidf import held_out_labels  # scikit-learn is slow to import.

        names, truths = self._truths(examples)
        return self._answers(names, held_out_labels(joined_texts(examples), truths, self._is_multi_label, folds))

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

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        text = "\n".join(texts_of(example))
        return [{"expected": example["label"], "predicted": result["label"], "score": result["score"], "text": text}]
