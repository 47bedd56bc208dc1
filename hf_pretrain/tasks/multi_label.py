"""Multi-label classification: any number of labels for a text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedConfig, TokenizersBackend

from ..data.annotations import verdict_of
from ..data.encoding import Encoded
from ..data.examples import Example
from ..data.label_checks import doubt_empty_rows, warn_of_odd_classes
from ..data.label_sets import label_set_reader
from ..data.labelled import Reader, class_names, one_spelling
from ..data.records import Columns, Record
from ..hub.cards import CardKind
from .base import Result, require_two
from .classification import Classification

PROBLEM_TYPE = "multi_label_classification"


@dataclass
class MultiLabel(Classification):
    """`min_labels` is 1 if every training text had a label. The likeliest is then given even below `threshold`."""

    name = "multi-label"
    label_key = "labels"
    problem_types = (PROBLEM_TYPE,)
    sample_line = '{"text": "Late, and broken too.", "labels": ["delivery", "repair"]}'
    card = CardKind(
        "text-classification",
        "A classifier that gives any number of labels.",
        '"Your text goes here.", top_k=None, truncation=True',
    )
    reset_fields = Classification.reset_fields | {"classifier_min_labels": 0, "classifier_threshold": 0.5}
    _is_multi_label = True
    min_labels: int = 0
    threshold: float = 0.5

    @property
    def has_class_logits(self) -> bool:
        return False

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        return config.problem_type == PROBLEM_TYPE

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        return cls(
            super().of(config).labels,
            getattr(config, "classifier_min_labels", 0),
            getattr(config, "classifier_threshold", 0.5),
        )

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        labels = class_names({label for example in examples for label in example["labels"]})
        return type(self)(require_two(labels or [""]), int(all(example["labels"] for example in examples)))

    def config_fields(self) -> dict[str, Any]:
        return (
            super().config_fields()
            | {"problem_type": PROBLEM_TYPE, "classifier_min_labels": self.min_labels}
            | ({} if self.threshold == 0.5 else {"classifier_threshold": self.threshold})
        )

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        labels_of = label_set_reader(records, columns, self.labels)
        spell = one_spelling(self.labels, records, columns)
        unconfirmed = (record for record in records if verdict_of(record, columns) is None)
        cells = (record.fields.get(columns.find("label", record.fields) or "") for record in unconfirmed)
        doubt_empty_rows([cell for cell in cells if type(cell) is list], "label", columns)

        def read(record: Record, columns: Columns) -> Example | None:
            example, labels = self.read_texts(record, columns), labels_of(record)
            is_labelled = labels is not None and example["text"].strip()
            return example | {"labels": list(map(spell, labels or ()))} if is_labelled else None

        return read

    def warn_of_odd_labels(self, examples: list[Example], is_table: bool, columns: Columns) -> None:
        warn_of_odd_classes([label for example in examples for label in example["labels"]], False, columns)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        if "probabilities" in example:
            return super().targets(example, encoded, tokenizer)
        return {"labels": tuple(float(label in example["labels"]) for label in self.labels)}  # A list would be padded.

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def _chosen(self, scores: Tensor, threshold: float, least: int) -> Result:
        ranked = [(index, float(scores[index])) for index in scores.argsort(descending=True, stable=True).tolist()]
        kept = [pair for rank, pair in enumerate(ranked) if pair[1] >= threshold or rank < least]
        return {"labels": [self.labels[index] for index, _ in kept], "scores": [round(score, 6) for _, score in kept]}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return self._chosen(output.sigmoid(), self.threshold, self.min_labels)

    def results(self, texts: list[str], logits: Tensor) -> list[Result]:
        scores = logits.sigmoid()
        counts = (scores.double() >= self.threshold).sum(1).clamp(min=self.min_labels)
        ranked = (part[:, : int(counts.max())] for part in scores.double().sort(descending=True, stable=True))
        rows = zip(texts, counts.tolist(), next(ranked).round(decimals=6).tolist(), next(ranked).tolist(), strict=True)
        return [
            {"text": text, "labels": [self.labels[index] for index in indices[:count]], "scores": values[:count]}
            for text, count, values, indices in rows
        ]

    def above(self, output: Tensor, threshold: float) -> Result:
        return self._chosen(output.sigmoid(), threshold, 0)

    def certainty(self, result: Result, output: Tensor) -> float:
        return float(
            (output - torch.tensor(self.threshold).logit()).abs().min().sigmoid()
        )  # Of its most doubtful decision.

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

    def _answers(self, names: list[str], is_chosen: NDArray[np.bool_]) -> list[Any]:
        return [[names[column] for column in np.flatnonzero(row)] for row in is_chosen]

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        expected, predicted = ("; ".join(sorted(row["labels"])) or "(none)" for row in (example, result))
        return super().cases(example | {"label": expected}, {"label": predicted, "score": self.confidence(result)})
