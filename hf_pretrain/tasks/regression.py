"""Regression: a number for each text."""

import pickle
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Self

import numpy as np
from torch import Tensor
from transformers import PreTrainedConfig, TokenizersBackend

from ..base.configuration_base import EncoderConfig
from ..data.copies import Groups, group_numbers
from ..data.encoding import Encoded, Encoder
from ..data.examples import Example
from ..data.label_checks import warn_of_odd_scores
from ..data.labelled import Reader, as_number
from ..data.records import Columns, Record
from ..data.writing import rounded_score
from ..errors import InputError
from ..evaluation.folds import Check, Indices, never_stop
from ..hub.cards import CardKind
from .base import Labeller, Result, Task, metric
from .classification import Classification, joined_texts, label_cell

SCORE = "score"  # The name of a regressor's one label.
_MAY_MARK_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # Such as 1,250.
_LARGEST_SCORE = 1e18  # The square of a larger score is past float32.


def is_regressor(config: PreTrainedConfig) -> bool:
    """Return whether a model scores single texts or ordered pairs. Most regressors on the Hub are of similarity."""
    if config.problem_type != "regression" or getattr(config, "symmetric", False):
        return False
    return isinstance(config, EncoderConfig) or list(config.id2label.values()) == [SCORE]


def _has_decimal_commas(written_scores: list[str]) -> bool:
    """Return whether some score has a comma that cannot mark thousands."""
    with_comma = [written for written in written_scores if "," in written]
    return not all(_MAY_MARK_THOUSANDS.fullmatch(written) for written in with_comma)


def _doubt_decimal_points(written_scores: list[str], columns: Columns) -> None:
    """Note a doubt in `columns` if every point in the scores could mark thousands."""
    with_point = [written for written in written_scores if "." in written]
    if with_point and all(_MAY_MARK_THOUSANDS.fullmatch(written.replace(".", ",")) for written in with_point):
        doubt = (
            f"The point in scores such as {with_point[0]} is read as a decimal point. "
            "If it marks thousands, write the scores without it."
        )
        columns.doubt(doubt)


def _parse_score(written: str, has_decimal_commas: bool, where: str) -> float:
    """Return the number that `written` stands for, or refuse it if that is in doubt."""
    if _MAY_MARK_THOUSANDS.fullmatch(written) and not has_decimal_commas:
        raise InputError(
            f"{where}: the comma in {written} could mark decimals or thousands. "
            "Write the scores with a decimal point, and with no separator for thousands."
        )
    score = as_number(written)
    if score is None or abs(score) > _LARGEST_SCORE:
        raise InputError(
            f"{where}: the score {written!r:.60} is not a plain number of at most {_LARGEST_SCORE:g}. "
            "Fix it, check --label-column, or pass it as --unlabeled-value if it stands for no score."
        )
    return score


class Regression(Classification):
    """The task of giving each text a number. It has a classifier's head with one output, so every method has it."""

    name = "regression"
    label_key = ""
    label_role = "score"
    card = CardKind("text-classification", "A regressor. Its score is the predicted number.", has_labels=False)
    sample_line = '{"text": "Late, but well packed.", "score": 3.5}'
    problem_types = ("regression",)
    joins_label_columns = False

    @property
    def has_class_logits(self) -> bool:
        return False

    @property
    def ranks_labels(self) -> bool:
        return False

    @classmethod
    def claims(cls, config: PreTrainedConfig) -> bool | None:
        return is_regressor(config)

    def reader(self, records: list[Record], columns: Columns) -> Reader:
        cells = [label_cell(record, columns, self.label_role) for record in records]
        written_scores = [cell.strip() for cell in cells if isinstance(cell, str)]
        has_decimal_commas = _has_decimal_commas(written_scores)
        _doubt_decimal_points(written_scores, columns)

        def read(record: Record, columns: Columns) -> Example | None:
            example = self.read(record, columns)
            if example is None:
                return None
            if len(record.fields) == 1:
                raise InputError(f"{record.where} has only one column. Regression needs a text and a score.")
            if example["label"] == "-":
                return None
            return example | {"label": _parse_score(example["label"], has_decimal_commas, record.where)}

        return read

    def warn_of_odd_labels(self, examples: list[Example], is_table: bool, columns: Columns) -> None:
        warn_of_odd_scores([example["label"] for example in examples])

    def fitted(self, examples: list[Example], settings: Mapping[str, Any]) -> Self:
        if len({example["label"] for example in examples}) < 2:
            raise InputError(f"Every score is {examples[0]['label']:g}. Training needs two; check --label-column.")
        return type(self)([SCORE])

    def config_fields(self) -> dict[str, Any]:
        return super().config_fields() | {"problem_type": "regression"}

    def fits_head_of(self, other: Task) -> bool:
        return isinstance(other, Regression) and len(other.labels) == 1

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        if len(self.labels) > 1:
            raise InputError(
                "This model has several regression targets, which the commands cannot report. Call it directly."
            )
        return super().encode(encoder, examples)

    def targets(self, example: Example, encoded: Encoded, tokenizer: TokenizersBackend) -> dict[str, Any] | None:
        return {"labels": example["label"]}

    def result(self, encoded: Encoded, output: Tensor, tokenizer: TokenizersBackend) -> Result:
        return {"score": rounded_score(float(output))}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        predicted = [result["score"] for result in results]
        expected = [example["label"] for example in examples]
        errors = [abs(guess - truth) for guess, truth in zip(predicted, expected, strict=True)]
        return metric("SimilarityMetric", predicted, expected) | {"mae": fmean(errors)}

    def baseline(self, examples: list[Example]) -> tuple[Labeller, int]:
        from ..evaluation.tfidf import TfidfRegressor  # scikit-learn is slow to import.

        scores = np.array([example["label"] for example in examples], np.float64)
        regressor = TfidfRegressor(joined_texts(examples), scores, group_numbers(examples))

        def score(rows: list[Example]) -> list[float]:
            return regressor.predict(joined_texts(rows)).tolist()

        return score, len(pickle.dumps(regressor))

    def baseline_held_out(
        self, examples: list[Example], groups: Groups, folds: Sequence[Indices], check: Check = never_stop
    ) -> list[Any]:
        from ..evaluation.tfidf import held_out_scores  # scikit-learn is slow to import.

        scores = np.array([example["label"] for example in examples], np.float64)
        return held_out_scores(joined_texts(examples), scores, folds, check).tolist()
