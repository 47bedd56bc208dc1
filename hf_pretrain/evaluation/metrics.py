"""`evaluate` modules that need no network."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate

_SPAN_TAG = re.compile(r"([BIESLU])-(.+)")


def _f1(correct: int, predicted: int, expected: int) -> float:
    return 2 * correct / (predicted + expected) if correct else 0.0


def spans(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """(type, start, stop) of each span in BIO, IOB1, BIOES or BILOU tags, read as leniently as `conlleval` does."""
    found, kind, start = set(), None, 0
    for position, tag in enumerate([*tags, "O"]):
        prefix, name = match.groups() if (match := _SPAN_TAG.fullmatch(tag)) else ("O", None)
        if kind is not None and (prefix in "BSUO" or name != kind):
            found.add((kind, start, position))
            kind = None
        if name is not None and kind is None:
            kind, start = name, position
        if kind is not None and prefix in "ESLU":
            found.add((kind, start, position + 1))
            kind = None
    return found


class _OfflineMetric(evaluate.Metric):
    value_types: tuple[Any, ...]

    def __init__(self, **kwargs: Any) -> None:
        # On disk, two runs at once would wait for the same lock.
        super().__init__(**{"keep_in_memory": True} | kwargs)

    def _info(self) -> evaluate.MetricInfo:
        features = [datasets.Features(predictions=kind, references=kind) for kind in self.value_types]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class ClassificationMetric(_OfflineMetric):
    """`accuracy`, and `f1` averaged equally over the classes. Labels are strings or integers."""

    value_types = (datasets.Value("string"), datasets.Value("int64"))

    def _compute(self, predictions: Sequence[Any], references: Sequence[Any]) -> dict[str, float]:
        predicted, expected = Counter(predictions), Counter(references)
        correct = Counter(guess for guess, truth in zip(predictions, references, strict=True) if guess == truth)
        scores = [_f1(correct[label], predicted[label], expected[label]) for label in predicted | expected]
        return {"accuracy": correct.total() / expected.total(), "f1": sum(scores) / len(scores)}


class TaggingMetric(_OfflineMetric):
    """Token `accuracy`; and, where the tags mark spans, `precision`, `recall` and `f1` over exact spans."""

    value_types = (datasets.List(datasets.Value("string")),)

    def _compute(self, predictions: Sequence[list[str]], references: Sequence[list[str]]) -> dict[str, float]:
        right = tokens = correct = predicted = expected = 0
        for guesses, truths in zip(predictions, references, strict=True):
            right += sum(guess == truth for guess, truth in zip(guesses, truths, strict=True))
            tokens += len(truths)
            guessed, true = spans(guesses), spans(truths)
            correct, predicted, expected = correct + len(guessed & true), predicted + len(guessed), expected + len(true)
        scores = {"accuracy": right / max(tokens, 1)}
        if predicted or expected:
            scores |= {"precision": correct / max(predicted, 1), "recall": correct / max(expected, 1)}
            scores["f1"] = _f1(correct, predicted, expected)
        return scores
