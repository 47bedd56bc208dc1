"""Multi-label classification: any number of labels for a text."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, TokenizersBackend

from ..data.encoding import Encoded
from ..data.examples import Example, texts_of
from ..data.labelled import Reader, as_label, class_label, class_names, label_list, one_spelling
from ..data.records import Columns, Record, column_key, is_blank
from ..errors import InputError
from ..hub.cards import CardKind
from .base import Labeller, Result, require_two
from .classification import SEPARATORS, Classification

PROBLEM_TYPE = "multi_label_classification"
_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no", ""}


@dataclass
class MultiLabel(Classification):
    """`min_labels` is 1 if every training text had a label. The likeliest is then given even below a half."""

    name = "multi-label"
    label_key = "labels"
    card = CardKind(
        "text-classification", "A classifier that gives any number of labels.", '"Your text goes here.", top_k=None'
    )
    reset_fields = {"selected_task": None, "classifier_min_labels": 0}
    min_labels: int = 0

    @property
    def has_class_logits(self) -> bool:
        return False

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        return config.problem_type == PROBLEM_TYPE

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        return cls(super().of(config).labels, getattr(config, "classifier_min_labels", 0))

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        labels = class_names({label for example in examples for label in example["labels"]})
        return type(self)(require_two(labels or [""]), int(all(example["labels"] for example in examples)))

    def config_fields(self) -> dict[str, Any]:
        return super().config_fields() | {"problem_type": PROBLEM_TYPE, "classifier_min_labels": self.min_labels}

    def _one_hot_columns(self, records: list[Record], columns: Columns) -> list[str]:
        first, chosen = records[0], columns.chosen("label") or ""
        if "," in chosen and chosen not in first.fields:
            return [columns.require("label", first, name.strip()) for name in chosen.split(",")]

        def is_one_hot(name: str) -> bool:
            cells = [record.fields.get(name) for record in records]
            values = {
                "?" if isinstance(cell, list | dict) or "," in str(cell) else as_label(cell, first).lower()
                for cell in cells
            }
            return values <= _YES | _NO and (bool(values & _YES) or (self.labels != [] and values != {""}))

        label = columns.find("label", first.fields)
        if chosen or (label and not is_one_hot(label)):
            return []
        known = set(map(column_key, self.labels))
        names = [name for name in first.headers if (name in known or not known) and name not in ("id", "1")]
        return [] if (found := list(filter(is_one_hot, names))) == [label] else found

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        one_hot, spell = self._one_hot_columns(records, columns), one_spelling(self.labels)
        cells = [record.fields.get(columns.find("label", record.fields) or "") for record in records]
        plain = "".join(cell for cell in cells if isinstance(cell, str) and not cell.lstrip().startswith("["))
        separator = next((mark for mark in SEPARATORS if mark in plain), ";")
        # A model's own spelling of a label wins over a header's.
        spelt = {column_key(label): label for label in self.labels}

        def labels_of(record: Record) -> list[str] | None:
            if one_hot:
                marks = {name: as_label(record.fields.get(name), record).lower() for name in one_hot}
                record.fields.taken.update(dict.fromkeys(one_hot))
                if odd := {*marks.values()} - _YES - _NO:
                    raise InputError(f"{record.where}: a column for one label holds 0 or 1, not {min(odd)!r}.")
                return (
                    [spelt.get(name, record.headers[name]) for name in marks if marks[name] in _YES]
                    if any(marks.values())
                    else None
                )
            cell = record.fields[columns.require("label", record)]
            if (labels := label_list(cell, record)) is not None or is_blank(cell):
                return labels
            return (
                list(dict.fromkeys(filter(None, (class_label(part, record) for part in str(cell).split(separator)))))
                or None
            )

        def read(record: Record, columns: Columns) -> Example | None:
            example, labels = self.read_texts(record, columns), labels_of(record)
            is_labelled = labels is not None and example["text"].strip()
            return example | {"labels": list(map(spell, labels or ()))} if is_labelled else None

        return read

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": tuple(float(label in example["labels"]) for label in self.labels)}  # A list would be padded.

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def _chosen(self, scores: Tensor, threshold: float, least: int) -> Result:
        ranked = [(index, float(scores[index])) for index in scores.argsort(descending=True, stable=True).tolist()]
        kept = [pair for rank, pair in enumerate(ranked) if pair[1] >= threshold or rank < least]
        return {"labels": [self.labels[index] for index, _ in kept], "scores": [round(score, 6) for _, score in kept]}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return self._chosen(output.sigmoid(), 0.5, self.min_labels)

    def above(self, output: Tensor, threshold: float) -> Result:
        return self._chosen(output.sigmoid(), threshold, 0)

    def certainty(self, result: Result, output: Tensor) -> float:
        return float(output.abs().min().sigmoid())  # Of its most doubtful decision.

    def confidence(self, result: Result) -> float:
        return min(result["scores"], default=0.0)

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        from ..evaluation.reports import binary_confusions

        self.report_unseen(label for example in examples for label in example["labels"])
        matrices = binary_confusions(*([row["labels"] for row in rows] for rows in (examples, results))).values()
        counts = np.array(
            [[2 * one["true_positive"], one["false_positive"] + one["false_negative"]] for one in matrices] or [[1, 0]]
        )
        return {
            "f1": float((counts[:, 0] / counts.sum(1)).mean()),
            "micro_f1": float(counts[:, 0].sum() / counts.sum()),
        }

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        from ..evaluation.reports import binary_confusions, per_class

        sides = [[row["labels"] for row in rows] for rows in (examples, results)]
        return {"per_class": per_class(*sides), "confusion": binary_confusions(*sides)}

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        return "micro_f1", set

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int | None]:
        from ..evaluation.baselines import TFIDF_STRENGTHS, fit_each_label, tfidf_vectorizer

        task, texts = self.fitted(examples, {}), [" ".join(texts_of(example)) for example in examples]
        vectorizer, truths = (
            tfidf_vectorizer(texts),
            np.array([[one in row["labels"] for one in task.labels] for row in examples]),
        )
        weights, biases, _ = fit_each_label(vectorizer.fit_transform(texts), truths, TFIDF_STRENGTHS, 0)

        def label(rows: list[Example]) -> list[Any]:
            logits = vectorizer.transform([" ".join(texts_of(row)) for row in rows]) @ weights.T + biases
            return [task._chosen(row, 0.5, task.min_labels)["labels"] for row in torch.from_numpy(logits).sigmoid()]

        return label, len(pickle.dumps((vectorizer, weights)))

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        expected, predicted = ("; ".join(sorted(row["labels"])) or "(none)" for row in (example, result))
        return super().cases(example | {"label": expected}, {"label": predicted, "score": self.confidence(result)})
