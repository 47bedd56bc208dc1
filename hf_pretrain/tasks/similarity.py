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
from .base import SCORE_DECIMALS, Result, metric
from .classification import TextLabels
from .regression import is_regressor


@dataclass
class Similarity(TextLabels):
    """The task of scoring or classifying pairs whose order does not matter.

    Attributes:
        mean: The mean of the training scores.
        scale: Their standard deviation.
    """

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
        """Return whether a pair gets a number, and not a class."""
        return len(self.labels) == 1

    @property
    def has_class_logits(self) -> bool:
        return not self.is_score

    @property
    def ranks_labels(self) -> bool:
        return not self.is_score

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        if is_regressor(config):
            return False
        return getattr(config, "symmetric", False) or config.problem_type == "regression"

    def read(self, record: Record, columns: Columns) -> Example | None:
        _, pair_column = columns.text_columns(record)
        if pair_column is None:
            raise InputError(f"{record.where}: similarity needs a second text. Name its column with --pair-column.")
        return super().read(record, columns)

    @staticmethod
    def _number(example: Example) -> float:
        """Return the example's label as a number, or refuse it."""
        number = as_number(example["label"])
        if number is None:
            raise InputError(f"The score {example['label']!r} is not a number. Fix it, or check --label-column.")
        return number

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        if not _has_scores(examples, settings):
            return super().fitted(examples, settings)
        scores = [self._number(example) for example in examples]
        return type(self)(["similarity"], fmean(scores), pstdev(scores) or 1.0)

    def config_fields(self) -> dict[str, Any]:
        fields = super().config_fields() | {"symmetric": True}
        if self.is_score:
            fields |= {"problem_type": "regression", "score_mean": self.mean, "score_scale": self.scale}
        return fields

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        pairs = []
        for example in examples:
            if "text_pair" not in example:
                raise InputError("A similarity model reads pairs. Give columns such as sentence1 and sentence2.")
            # In one order, so that neither cutting nor a model that reads only one can tell (a, b) from (b, a).
            first, second = sorted([example["text"], example["text_pair"]])
            pairs.append({"text": first, "text_pair": second})
        return encoder.texts(pairs)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        if not self.is_score:
            return super().targets(example, encoded, tokenizer)
        return {"labels": self._number(example)}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        if not self.is_score:
            return super().result(encoded, output, tokenizer)
        return {"score": round(float(output), SCORE_DECIMALS)}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        if not self.is_score:
            return super().score(results, examples)
        predicted = [result["score"] for result in results]
        expected = [self._number(example) for example in examples]
        return metric("SimilarityMetric", predicted, expected)


def _has_scores(examples: list[Example], settings: Mapping[str, Any]) -> bool:
    """Return whether the labels are scores. Unless the user says which, they are if over two numbers occur in them."""
    if settings.get("problem_type"):
        return settings["problem_type"] == "regression"
    numbers = {as_number(example["label"]) for example in examples} - {None}
    return len(numbers) > 2
