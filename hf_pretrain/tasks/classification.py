"""Text classification."""

import pickle
from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor
from transformers import TokenizersBackend

from ..data.encoding import Encoded
from ..data.examples import Example, text_input, texts_of
from ..data.labelled import as_label, class_names
from ..data.records import Columns, Record
from ..hub.cards import CardKind
from .base import Labeller, Result, Task, metric, require_two


class TextLabels(Task):
    """One label for a text or a pair of texts."""

    head = "ForSequenceClassification"
    card = CardKind("text-classification", "A text classifier.")
    label_role = "label"

    def read(self, record: Record, columns: Columns) -> Example | None:
        example = dict(zip(("text", "text_pair"), texts_of(text_input(record, columns)), strict=False))
        label = as_label(record.fields[columns.require(self.label_role, record)], record)
        return example | {"label": label} if label and example["text"].strip() else None

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        return type(self)(require_two(class_names(examples)))

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": self.ids[example["label"]]} if example["label"] in self.ids else None

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": self.labels[int(index)], "score": round(float(score), 6)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        references = [example["label"] for example in examples]
        self.report_unseen(references)
        return metric("ClassificationMetric", [result["label"] for result in results], references)


class Classification(TextLabels):
    name = "classification"
    label_key = "label"
    baseline_name = "TF-IDF"

    def confidence(self, result: Result) -> float:
        return result["score"]

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int | None]:
        from ..evaluation.baselines import tfidf_classifier  # scikit-learn is slow to import.

        def texts(rows: list[Example]) -> list[str]:
            return [" ".join(texts_of(row)) for row in rows]

        fitted = tfidf_classifier(texts(examples), [example["label"] for example in examples])
        return lambda rows: list(fitted.predict(texts(rows))), len(pickle.dumps(fitted))

    def cases(self, example: Example, result: Result) -> list[dict[str, Any]]:
        text = "\n".join(texts_of(example))
        return [{"expected": example["label"], "predicted": result["label"], "score": result["score"], "text": text}]
