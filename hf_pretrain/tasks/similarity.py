"""The similarity of two texts."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any, Self

from torch import Tensor
from transformers import PreTrainedConfig, TokenizersBackend

from ..data.encoding import Encoded, Encoder
from ..data.examples import Example
from ..data.labelled import as_number
from ..data.records import Columns, Record
from ..errors import InputError
from .base import Result, metric
from .classification import TextLabels
from .regression import is_regressor


@dataclass
class Similarity(TextLabels):
    """Pairs whose order does not matter. Numbers with more than two values are a score; anything else is classes."""

    name = "similarity"
    card = TextLabels.card._replace(
        call='{"text": "Your text goes here.", "text_pair": "Another goes here."}, truncation=True'
    )
    label_role = "score"
    problem_types = ("regression", "single_label_classification")
    sample_line = '{"text": "It is late.", "text_pair": "It is not on time.", "score": 4.5}'
    reset_fields = TextLabels.reset_fields | {"symmetric": False, "score_mean": 0.0, "score_scale": 1.0}
    mean: float = 0.0
    scale: float = 1.0

    @property
    def is_score(self) -> bool:
        return len(self.labels) == 1

    @property
    def has_class_logits(self) -> bool:
        return not self.is_score

    @property
    def ranks_labels(self) -> bool:
        return not self.is_score

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        return not is_regressor(config) and (getattr(config, "symmetric", False) or config.problem_type == "regression")

    def read(self, record: Record, columns: Columns) -> Example | None:
        if columns.text_columns(record)[1] is None:
            raise InputError(f"{record.where}: similarity needs a second text. Name its column with --pair-column.")
        return super().read(record, columns)

    @staticmethod
    def _number(example: Example) -> float:
        if (number := as_number(example["label"])) is None:
            raise InputError(f"The score {example['label']!r} is not a number. Fix it, or check --label-column.")
        return number

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        numbers = {as_number(example["label"]) for example in examples} - {None}
        if (settings.get("problem_type") or ("regression" if len(numbers) > 2 else None)) != "regression":
            return super().fitted(examples, settings)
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

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": self._number(example)} if self.is_score else super().targets(example, encoded, tokenizer)

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return {"score": round(float(output), 6)} if self.is_score else super().result(encoded, output, tokenizer)

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        if not self.is_score:
            return super().score(results, examples)
        return metric("SimilarityMetric", [result["score"] for result in results], list(map(self._number, examples)))
