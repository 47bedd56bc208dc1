"""Scores for each class, which an average can hide."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import multilabel_confusion_matrix, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from ..data.labelled import sorted_labels
from ..data.tag_schemes import Spans

LabelSets = Sequence[Collection[str]]
Indicators = NDArray[np.int64]

# scikit-learn takes one column for a binary task, so these two empty ones follow the labels'.
_PADDING_LABELS = ("\0", "\1")
_CONFUSION_CELLS = ("true_negative", "false_positive", "false_negative", "true_positive")


def _indicators(expected: LabelSets, predicted: LabelSets) -> tuple[list[str], Indicators, Indicators]:
    """Return the labels that occur, and which of them each item has on each side, as (items, labels + padding)."""
    names = sorted_labels({label for labels in (*expected, *predicted) for label in labels})
    binarizer = MultiLabelBinarizer(classes=[*names, *_PADDING_LABELS]).fit([])
    return names, binarizer.transform(expected), binarizer.transform(predicted)


def per_class(expected: LabelSets, predicted: LabelSets) -> dict[str, dict[str, float]]:
    """Return each label's precision, recall, F1 and support. An item may have any number of labels."""
    names, is_expected, is_predicted = _indicators(expected, predicted)
    precision, recall, f1, support = precision_recall_fscore_support(is_expected, is_predicted, zero_division=0)
    scores = {}
    for column, name in enumerate(names):
        scores[name] = {
            "precision": float(precision[column]),
            "recall": float(recall[column]),
            "f1": float(f1[column]),
            "support": int(support[column]),
        }
    return scores


def per_span_type(expected: Iterable[Spans], predicted: Iterable[Spans]) -> dict[str, dict[str, float]]:
    """Return `per_class` for the types of each sentence's spans. A span that either side has is one item."""
    expected_types: list[list[str]] = []
    predicted_types: list[list[str]] = []
    for expected_spans, predicted_spans in zip(expected, predicted, strict=True):
        for span in expected_spans | predicted_spans:
            span_type = span[0]
            expected_types.append([span_type] if span in expected_spans else [])
            predicted_types.append([span_type] if span in predicted_spans else [])
    if not expected_types:
        return {}
    return per_class(expected_types, predicted_types)


def binary_confusions(expected: LabelSets, predicted: LabelSets) -> dict[str, dict[str, int]]:
    """Return each label's counts of true and false positives and negatives."""
    names, is_expected, is_predicted = _indicators(expected, predicted)
    matrices = multilabel_confusion_matrix(is_expected, is_predicted)  # (labels + padding, 2, 2)
    confusions = {}
    for column, name in enumerate(names):
        confusions[name] = dict(zip(_CONFUSION_CELLS, matrices[column].ravel().tolist(), strict=True))
    return confusions


def confusion(expected: Iterable[str], predicted: Iterable[str]) -> dict[str, dict[str, int]]:
    """Return counts by the expected label, and then by the predicted one."""
    counts = Counter(zip(expected, predicted, strict=True))
    names = sorted_labels({label for pair in counts for label in pair})
    return {truth: {guess: counts[truth, guess] for guess in names} for truth in names}
