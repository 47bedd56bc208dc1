"""`evaluate` modules that need no network."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

from ..base.tokenization_base import is_chinese
from ..data.tag_schemes import spans


def _f1(correct: int, predicted: int, expected: int) -> float:
    return 2 * correct / (predicted + expected) if correct else 0.0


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


class SimilarityMetric(_OfflineMetric):
    """`pearson` and `spearman` correlation of scores; 0 if either side never varies."""

    value_types = (datasets.Value("float64"),)

    def _compute(self, predictions: Sequence[float], references: Sequence[float]) -> dict[str, float]:
        from scipy.stats import pearsonr, spearmanr

        varies = np.ptp(predictions) > 0 and np.ptp(references) > 0
        tests = {"pearson": pearsonr, "spearman": spearmanr}
        return {name: float(test(predictions, references).statistic) if varies else 0.0 for name, test in tests.items()}


class ParsingMetric(_OfflineMetric):
    """`uas` and `las` as the official UD scorer has them: punctuation counts, and a relation's subtype does not.

    A sentence is `{"heads": [...], "relations": [...]}`.
    """

    value_types = (
        {"heads": datasets.List(datasets.Value("int64")), "relations": datasets.List(datasets.Value("string"))},
    )

    def _compute(self, predictions: Sequence[Any], references: Sequence[Any]) -> dict[str, float]:
        def arcs(tree: Any) -> list[tuple[int, str]]:
            return [(head, name.partition(":")[0]) for head, name in zip(tree["heads"], tree["relations"], strict=True)]

        trees = zip(predictions, references, strict=True)
        pairs = [pair for guess, truth in trees for pair in zip(arcs(guess), arcs(truth), strict=True)]
        return {
            "uas": sum(guess[0] == truth[0] for guess, truth in pairs) / max(len(pairs), 1),
            "las": sum(guess == truth for guess, truth in pairs) / max(len(pairs), 1),
        }


class TranslationMetric(_OfflineMetric):
    """sacreBLEU's `bleu`, from 0 to 100, with its default tokenizer, or its Chinese one for Chinese references."""

    value_types = (datasets.Value("string"),)

    def _compute(self, predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
        from sacrebleu import BLEU

        tokenize = "zh" if is_chinese(references[:1000]) else "13a"
        return {"bleu": BLEU(force=True, tokenize=tokenize).corpus_score(predictions, [references]).score}
