"""Tasks with one result for a text, a pair of texts or a question."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, pstdev
from typing import Any, Self

import torch
from torch import Tensor

from ...data.encoding import Encoded, Encoder
from ...data.examples import Example, question_of, source_of
from ...data.labelled import as_number, class_names
from ...data.records import Columns
from ...data.sources import Source, read_records
from ...errors import InputError
from ...evaluation.inference import run_model
from .base import Result, Task, metric, require_two


class Classification(Task):
    name = "classification"

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        return type(self)(require_two(class_names(examples)))

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        return {"labels": self.ids[example["label"]]} if example["label"] in self.ids else None

    def result(self, encoded: Encoded, output: Tensor, tokenizer: Any) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": self.labels[int(index)], "score": round(float(score), 6)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        references = [example["label"] for example in examples]
        self.report_unseen(references)
        return metric("ClassificationMetric", [result["label"] for result in results], references)


@dataclass
class Similarity(Classification):
    """Pairs whose order does not matter. Numbers with more than two values are a score; anything else is classes."""

    name = "similarity"
    mean: float = 0.0
    scale: float = 1.0

    @property
    def is_score(self) -> bool:
        return len(self.labels) == 1

    @staticmethod
    def _number(example: Example) -> float:
        if (number := as_number(example["label"])) is None:
            raise InputError(f"The score {example['label']!r} is not a number. Mend it, or check --label-column.")
        return number

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        numbers = {as_number(example["label"]) for example in examples} - {None}
        if (config.get("problem_type") or ("regression" if len(numbers) > 2 else None)) != "regression":
            return super().fitted(examples, config)
        scores = list(map(self._number, examples))
        return type(self)(["similarity"], fmean(scores), pstdev(scores) or 1.0)

    def config_fields(self) -> dict[str, Any]:
        scoring = {"problem_type": "regression", "score_mean": self.mean, "score_scale": self.scale}
        return super().config_fields() | {"symmetric": True} | (scoring if self.is_score else {})

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        if any("text_pair" not in example for example in examples):
            raise InputError("A similarity model reads pairs. Give columns such as sentence1 and sentence2.")
        # In one order, so that neither cutting nor a model that reads only one can tell (a, b) from (b, a).
        pairs = (sorted([example["text"], example["text_pair"]]) for example in examples)
        return encoder.texts([{"text": first, "text_pair": second} for first, second in pairs])

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        return {"labels": self._number(example)} if self.is_score else super().targets(example, encoded, tokenizer)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: Any) -> Result:
        return {"score": round(float(output), 6)} if self.is_score else super().result(encoded, output, tokenizer)

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        if not self.is_score:
            return super().score(results, examples)
        return metric("SimilarityMetric", [result["score"] for result in results], list(map(self._number, examples)))


class MultipleChoice(Task):
    name = "multiple-choice"

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls()

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        if len(counts := {len(example["choices"]) for example in examples}) > 1:
            raise InputError(f"The questions have {sorted(counts)} choices. For training, give all the same number.")
        return self

    def inputs(self, source: Source, columns: Columns, split: str = "test") -> Iterator[Example]:
        return (question_of(record, columns) for record in read_records(source, columns, "labels", split))

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        pairs = [{"text": one["text"], "text_pair": choice} for one in examples for choice in one["choices"]]
        encoded = iter(encoder.texts(pairs))
        groups = (list(islice(encoded, len(example["choices"]))) for example in examples)
        return [Encoded({name: [one.inputs[name] for one in group] for name in group[0].inputs}) for group in groups]

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        return {"labels": example["label"]}

    def outputs(self, model: Any, encoded: list[Encoded]) -> list[Any]:
        # Each choice is scored on its own, so questions may have any number.
        counts = [len(one.inputs["input_ids"]) for one in encoded]
        singles = [
            Encoded({name: [values[index]] for name, values in one.inputs.items()})
            for one, count in zip(encoded, counts, strict=True)
            for index in range(count)
        ]
        return list(torch.cat(run_model(model, singles)).split(counts))

    def result(self, encoded: Encoded, output: Tensor, tokenizer: Any) -> Result:
        score, index = output.softmax(-1).max(-1)
        return {"label": int(index), "score": round(float(score), 6)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        labels = ([row["label"] for row in rows] for rows in (results, examples))
        return {"accuracy": metric("ClassificationMetric", *labels)["accuracy"]}


class Translation(Task):
    name = "translation"

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls()

    def prepare(self, tokenizer: Any, config: Any, examples: list[Example]) -> Any:
        tokenizer = tokenizer.with_targets((example["target"] for example in examples), config.target_vocab_size)
        config.target_vocab_size = len(tokenizer.targets)
        return tokenizer

    def inputs(self, source: Source, columns: Columns, split: str = "test") -> Iterator[Example]:
        return (source_of(record, columns) for record in read_records(source, columns, "text", split))

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        return {"labels": tokenizer(text_target=example["target"])["input_ids"]}

    def outputs(self, model: Any, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded, model.translate, budget=2048)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: Any) -> Result:
        return {"translation": tokenizer.decode(output.clamp(min=0), skip_special_tokens=True)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        translations = [result["translation"] for result in results]
        return metric("TranslationMetric", translations, [example["target"] for example in examples])
