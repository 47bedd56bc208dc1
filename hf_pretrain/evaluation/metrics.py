"""`evaluate` modules that need no network."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from ..base.scripts import is_chinese
from ..data.tag_schemes import span_reader


class _OfflineMetric(evaluate.Metric):
    value_types: tuple[Any, ...]

    def __init__(self, **kwargs: Any) -> None:
        # On disk, two runs at once would wait for the same lock.
        super().__init__(**{"keep_in_memory": True} | kwargs)

    def _build_data_dir(self) -> str:
        """Nothing is written there, so it is not made, and the home folder may be read-only."""
        return self._data_dir_root

    def _info(self) -> evaluate.MetricInfo:
        features = [datasets.Features(predictions=kind, references=kind) for kind in self.value_types]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class ClassificationMetric(_OfflineMetric):
    """`accuracy`, and `f1` averaged equally over the classes. Labels are strings or integers.

    Examples:
        ```python
        print(hf_pretrain.ClassificationMetric().compute(predictions=["a", "b"], references=["a", "a"]))
        ```
    """

    value_types = (datasets.Value("string"), datasets.Value("int64"))

    def _compute(self, predictions: Sequence[Any], references: Sequence[Any]) -> dict[str, float]:
        f1 = f1_score(references, predictions, average="macro")
        return {"accuracy": float(accuracy_score(references, predictions)), "f1": float(f1)}


class TaggingMetric(_OfflineMetric):
    """Token `accuracy`; and, where the tags mark spans, `precision`, `recall` and `f1` over exact spans.

    Examples:
        ```python
        print(hf_pretrain.TaggingMetric().compute(predictions=[["B-X", "O"]], references=[["B-X", "I-X"]]))
        ```
    """

    value_types = (datasets.List(datasets.Value("string")),)

    def _compute(self, predictions: Sequence[list[str]], references: Sequence[list[str]]) -> dict[str, float]:
        sentences = list(zip(predictions, references, strict=True))
        right = [guess == truth for tags in sentences for guess, truth in zip(*tags, strict=True)]
        scores = {"accuracy": sum(right) / max(len(right), 1)}
        # Each span that either side has is one yes-or-no decision.
        spans = span_reader(tag for tags in (*references, *predictions) for tag in tags)
        pairs = (map(spans, tags) for tags in sentences) if spans else ()
        if decisions := [(span in true, span in found) for found, true in pairs for span in found | true]:
            values = precision_recall_fscore_support(*zip(*decisions, strict=True), average="binary", zero_division=0)
            scores |= zip(("precision", "recall", "f1"), map(float, values[:3]), strict=True)
        return scores


class SimilarityMetric(_OfflineMetric):
    """`pearson` and `spearman` correlation of scores; 0 if either side never varies.

    Examples:
        ```python
        print(hf_pretrain.SimilarityMetric().compute(predictions=[1.0, 2.0, 2.5], references=[1.0, 3.0, 2.0]))
        ```
    """

    value_types = (datasets.Value("float64"),)

    def _compute(self, predictions: Sequence[float], references: Sequence[float]) -> dict[str, float]:
        varies = np.ptp(predictions) > 0 and np.ptp(references) > 0
        tests = {"pearson": pearsonr, "spearman": spearmanr}
        return {name: float(test(predictions, references).statistic) if varies else 0.0 for name, test in tests.items()}


class ParsingMetric(_OfflineMetric):
    """`uas` and `las` as the official UD scorer has them: punctuation counts, and a relation's subtype does not.

    A sentence is `{"heads": [...], "relations": [...]}`.

    Examples:
        ```python
        tree = {"heads": [2, 0], "relations": ["nsubj", "root"]}
        print(hf_pretrain.ParsingMetric().compute(predictions=[tree], references=[tree]))
        ```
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
    """sacreBLEU's `bleu`, from 0 to 100, with its default tokenizer, or its Chinese one for Chinese references.

    Examples:
        ```python
        print(hf_pretrain.TranslationMetric().compute(predictions=["Es war ein Film"], references=["Es war ein Film"]))
        ```
    """

    value_types = (datasets.Value("string"),)

    def _compute(self, predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
        from sacrebleu import BLEU

        tokenize = "zh" if is_chinese(references[:1000]) else "13a"
        return {"bleu": BLEU(force=True, tokenize=tokenize).corpus_score(predictions, [references]).score}
