"""`evaluate` modules that need no network."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import datasets
import evaluate
import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from ..base.scripts import is_chinese
from ..data.tag_schemes import Spans, span_reader

Tree = dict[str, list[Any]]  # A sentence's `heads` and `relations`.

_REFERENCES_TO_DETECT_CHINESE = 1000


class _OfflineMetric(evaluate.Metric):
    """A metric that keeps its inputs in memory. `value_types` are the forms that one prediction may have."""

    value_types: tuple[Any, ...]

    def __init__(self, **kwargs: Any) -> None:
        # On disk, two runs at once would wait for the same lock.
        kwargs.setdefault("keep_in_memory", True)
        super().__init__(**kwargs)

    def _build_data_dir(self) -> str:
        """Return the cache's path without making it. Nothing is written there, and the home folder may be read-only."""
        return self._data_dir_root

    def _info(self) -> evaluate.MetricInfo:
        features = [datasets.Features(predictions=form, references=form) for form in self.value_types]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class ClassificationMetric(_OfflineMetric):
    """This metric gives `accuracy`, and `f1` averaged equally over the classes. Labels are strings or integers.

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
    """This metric gives token `accuracy` and, if the tags mark spans, `precision`, `recall` and `f1` of exact spans.

    Examples:
        ```python
        print(hf_pretrain.TaggingMetric().compute(predictions=[["B-X", "O"]], references=[["B-X", "I-X"]]))
        ```
    """

    value_types = (datasets.List(datasets.Value("string")),)

    def _compute(self, predictions: Sequence[list[str]], references: Sequence[list[str]]) -> dict[str, float]:
        scores = {"accuracy": _token_accuracy(predictions, references)}
        find_spans = span_reader(tag for tags in (*references, *predictions) for tag in tags)
        if find_spans is not None:
            scores |= _span_scores(predictions, references, find_spans)
        return scores


def _token_accuracy(predictions: Sequence[list[str]], references: Sequence[list[str]]) -> float:
    n_correct = 0
    n_tokens = 0
    for predicted_tags, expected_tags in zip(predictions, references, strict=True):
        n_tokens += len(expected_tags)
        for predicted, expected in zip(predicted_tags, expected_tags, strict=True):
            if predicted == expected:
                n_correct += 1
    return n_correct / max(n_tokens, 1)


def _span_scores(
    predictions: Sequence[list[str]], references: Sequence[list[str]], find_spans: Callable[[Sequence[str]], Spans]
) -> dict[str, float]:
    """Return the precision, recall and F1 of exact spans, or nothing if neither side has a span."""
    # Each span that either side has is one yes-or-no decision.
    is_expected = []
    is_predicted = []
    for predicted_tags, expected_tags in zip(predictions, references, strict=True):
        predicted = find_spans(predicted_tags)
        expected = find_spans(expected_tags)
        for span in predicted | expected:
            is_expected.append(span in expected)
            is_predicted.append(span in predicted)
    if not is_expected:
        return {}
    precision, recall, f1, _ = precision_recall_fscore_support(
        is_expected, is_predicted, average="binary", zero_division=0
    )
    return {"precision": float(precision), "recall": float(recall), "f1": float(f1)}


class SimilarityMetric(_OfflineMetric):
    """This metric gives the `pearson` and `spearman` correlation of scores, or 0 if either side never varies.

    Examples:
        ```python
        print(hf_pretrain.SimilarityMetric().compute(predictions=[1.0, 2.0, 2.5], references=[1.0, 3.0, 2.0]))
        ```
    """

    value_types = (datasets.Value("float64"),)

    def _compute(self, predictions: Sequence[float], references: Sequence[float]) -> dict[str, float]:
        both_vary = np.ptp(predictions) > 0 and np.ptp(references) > 0
        if not both_vary:
            return {"pearson": 0.0, "spearman": 0.0}
        return {
            "pearson": float(pearsonr(predictions, references).statistic),
            "spearman": float(spearmanr(predictions, references).statistic),
        }


class ParsingMetric(_OfflineMetric):
    """This metric gives `uas` and `las` as the official UD scorer has them.

    Punctuation counts, and a relation's subtype does not. A sentence is `{"heads": [...], "relations": [...]}`.

    Examples:
        ```python
        tree = {"heads": [2, 0], "relations": ["nsubj", "root"]}
        print(hf_pretrain.ParsingMetric().compute(predictions=[tree], references=[tree]))
        ```
    """

    value_types = (
        {"heads": datasets.List(datasets.Value("int64")), "relations": datasets.List(datasets.Value("string"))},
    )

    def _compute(self, predictions: Sequence[Tree], references: Sequence[Tree]) -> dict[str, float]:
        n_words = 0
        n_correct_heads = 0
        n_correct_arcs = 0
        for predicted_tree, expected_tree in zip(predictions, references, strict=True):
            for predicted, expected in zip(_arcs(predicted_tree), _arcs(expected_tree), strict=True):
                n_words += 1
                if predicted.head == expected.head:
                    n_correct_heads += 1
                if predicted == expected:
                    n_correct_arcs += 1
        return {"uas": n_correct_heads / max(n_words, 1), "las": n_correct_arcs / max(n_words, 1)}


class _Arc(NamedTuple):
    head: int
    relation: str


def _arcs(tree: Tree) -> list[_Arc]:
    """Return each word's head, and its relation without any subtype."""
    relations = [relation.partition(":")[0] for relation in tree["relations"]]
    return [_Arc(head, relation) for head, relation in zip(tree["heads"], relations, strict=True)]


class TranslationMetric(_OfflineMetric):
    """This metric gives sacreBLEU's `bleu`, from 0 to 100.

    It uses sacreBLEU's default tokenizer, or its Chinese one for Chinese references.

    Examples:
        ```python
        print(hf_pretrain.TranslationMetric().compute(predictions=["Es war ein Film"], references=["Es war ein Film"]))
        ```
    """

    value_types = (datasets.Value("string"),)

    def _compute(self, predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
        from sacrebleu import BLEU

        has_chinese_references = is_chinese(references[:_REFERENCES_TO_DETECT_CHINESE])
        tokenizer = "zh" if has_chinese_references else "13a"
        bleu = BLEU(force=True, tokenize=tokenizer)
        return {"bleu": bleu.corpus_score(predictions, [references]).score}
