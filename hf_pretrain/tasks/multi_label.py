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
from .base import SCORE_DECIMALS, Result, require_two
from .classification import Classification, label_cell

PROBLEM_TYPE = "multi_label_classification"
_USUAL_THRESHOLD = 0.5


@dataclass
class MultiLabel(Classification):
    """The task of giving each text any number of labels.

    Attributes:
        min_labels: 1 if every training text had a label. The most probable is then given even below `threshold`.
        threshold: The probability from which a label is given.
    """

    name = "multi-label"
    label_key = "labels"
    problem_types = (PROBLEM_TYPE,)
    sample_line = '{"text": "Late, and broken too.", "labels": ["delivery", "repair"]}'
    card = CardKind(
        "text-classification",
        "A classifier that gives any number of labels.",
        '"Your text goes here.", top_k=None, truncation=True',
    )
    reset_fields = Classification.reset_fields | {"classifier_min_labels": 0, "classifier_threshold": _USUAL_THRESHOLD}
    _is_multi_label = True

    min_labels: int = 0
    threshold: float = _USUAL_THRESHOLD

    @property
    def has_class_logits(self) -> bool:
        return False

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        return config.problem_type == PROBLEM_TYPE

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self:
        labels = super().of(config).labels
        min_labels = getattr(config, "classifier_min_labels", 0)
        threshold = getattr(config, "classifier_threshold", _USUAL_THRESHOLD)
        return cls(labels, min_labels, threshold)

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        labels = class_names({label for example in examples for label in example["labels"]})
        every_text_has_a_label = all(example["labels"] for example in examples)
        min_labels = 1 if every_text_has_a_label else 0
        return type(self)(require_two(labels or [""]), min_labels)

    def config_fields(self) -> dict[str, Any]:
        fields = super().config_fields() | {"problem_type": PROBLEM_TYPE, "classifier_min_labels": self.min_labels}
        if self.threshold != _USUAL_THRESHOLD:
            fields["classifier_threshold"] = self.threshold
        return fields

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        labels_of = label_set_reader(records, columns, self.labels)
        spell = one_spelling(self.labels, records, columns)
        unconfirmed = [record for record in records if verdict_of(record, columns) is None]
        cells = [label_cell(record, columns, "label") for record in unconfirmed]
        doubt_empty_rows([cell for cell in cells if type(cell) is list], "label", columns)

        def read(record: Record, columns: Columns) -> Example | None:
            example = self.read_texts(record, columns)
            labels = labels_of(record)
            if labels is None or not example["text"].strip():
                return None
            return example | {"labels": [spell(label) for label in labels]}

        return read

    def warn_of_odd_labels(self, examples: list[Example], is_table: bool, columns: Columns) -> None:
        labels = [label for example in examples for label in example["labels"]]
        warn_of_odd_classes(labels, False, columns)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        if "probabilities" in example:
            return super().targets(example, encoded, tokenizer)
        # This is a tuple, since a list would be padded.
        return {"labels": tuple(float(label in example["labels"]) for label in self.labels)}

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def _chosen(self, probabilities: Tensor, threshold: float, min_labels: int) -> Result:
        """Return the labels that reach `threshold`, and at least `min_labels`, with the most probable first."""
        labels = []
        scores = []
        for rank, index in enumerate(probabilities.argsort(descending=True, stable=True).tolist()):
            probability = float(probabilities[index])
            if probability >= threshold or rank < min_labels:
                labels.append(self.labels[index])
                scores.append(round(probability, SCORE_DECIMALS))
        return {"labels": labels, "scores": scores}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return self._chosen(output.sigmoid(), self.threshold, self.min_labels)

    def results(self, texts: list[str], logits: Tensor) -> list[Result]:
        probabilities = logits.sigmoid().double()  # (texts, labels)
        counts = (probabilities >= self.threshold).sum(1).clamp(min=self.min_labels)
        most_labels = int(counts.max())
        ranked = probabilities.sort(descending=True, stable=True)
        top_scores = ranked.values[:, :most_labels].round(decimals=SCORE_DECIMALS).tolist()
        top_indices = ranked.indices[:, :most_labels].tolist()
        results = []
        for text, count, scores, indices in zip(texts, counts.tolist(), top_scores, top_indices, strict=True):
            labels = [self.labels[index] for index in indices[:count]]
            results.append({"text": text, "labels": labels, "scores": scores[:count]})
        return results

    def above(self, output: Tensor, threshold: float) -> Result:
        return self._chosen(output.sigmoid(), threshold, min_labels=0)

    def certainty(self, result: Result, output: Tensor) -> float:
        """Return the certainty of the most doubtful decision, which is the one nearest to the threshold."""
        margins = (output - torch.tensor(self.threshold).logit()).abs()
        return float(margins.min().sigmoid())

    def confidence(self, result: Result) -> float:
        return min(result["scores"], default=0.0)

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        from ..evaluation.reports import binary_confusions  # scikit-learn is slow to import.

        self.report_unseen(label for example in examples for label in example["labels"])
        matrices = binary_confusions(_label_lists(examples), _label_lists(results)).values()
        if not matrices:  # No label was expected, and none was given.
            return {"f1": 1.0, "micro_f1": 1.0}
        numerators = np.array([2 * matrix["true_positive"] for matrix in matrices])
        errors = np.array([matrix["false_positive"] + matrix["false_negative"] for matrix in matrices])
        denominators = numerators + errors
        return {
            "f1": float((numerators / denominators).mean()),
            "micro_f1": float(numerators.sum() / denominators.sum()),
        }

    def report(self, results: list[Result], examples: list[Example]) -> dict[str, Any]:
        from ..evaluation.reports import binary_confusions, per_class  # scikit-learn is slow to import.

        expected = _label_lists(examples)
        predicted = _label_lists(results)
        return {"per_class": per_class(expected, predicted), "confusion": binary_confusions(expected, predicted)}

    def items(self, examples: list[Example]) -> tuple[str, Callable[[Any], set[Any]]]:
        return "micro_f1", set

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        """Return one decision, in which each set of labels is written as a single label."""
        single_example = example | {"label": _as_one_label(example["labels"])}
        single_result = {"label": _as_one_label(result["labels"]), "score": self.confidence(result)}
        return super().cases(single_example, single_result)

    def _answers(self, names: list[str], is_chosen: NDArray[np.bool_]) -> list[Any]:
        return [[names[column] for column in np.flatnonzero(row)] for row in is_chosen]


def _label_lists(rows: list[dict[str, Any]]) -> list[list[str]]:
    return [row["labels"] for row in rows]


def _as_one_label(labels: list[str]) -> str:
    return "; ".join(sorted(labels)) or "(none)"
