"""Scores for each class, which an average can hide."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from sklearn.metrics import multilabel_confusion_matrix, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from ..data.labelled import sorted_labels

LabelSets = Sequence[Collection[str]]


def _indicators(expected: LabelSets, predicted: LabelSets) -> tuple[list[str], object, object]:
    names = sorted_labels({label for labels in (*expected, *predicted) for label in labels})
    # scikit-learn takes one column for a binary task, so two empty ones stay beside the labels'.
    binarizer = MultiLabelBinarizer(classes=[*names, "\0", "\1"]).fit([])
    return names, binarizer.transform(expected), binarizer.transform(predicted)


def per_class(expected: LabelSets, predicted: LabelSets) -> dict[str, dict[str, float]]:
    """Of each item's labels, of which it may have any number."""
    names, *sides = _indicators(expected, predicted)
    rows = zip(names, *precision_recall_fscore_support(*sides, zero_division=0), strict=False)
    return {
        name: {"precision": float(p), "recall": float(r), "f1": float(f), "support": int(n)}
        for name, p, r, f, n in rows
    }


def binary_confusions(expected: LabelSets, predicted: LabelSets) -> dict[str, dict[str, int]]:
    names, *sides = _indicators(expected, predicted)
    keys = ("true_negative", "false_positive", "false_negative", "true_positive")
    matrices = zip(names, multilabel_confusion_matrix(*sides), strict=False)
    return {name: dict(zip(keys, matrix.ravel().tolist(), strict=True)) for name, matrix in matrices}


def confusion(expected: Iterable[str], predicted: Iterable[str]) -> dict[str, dict[str, int]]:
    """Counts by the expected label, then by the predicted one."""
    counts = Counter(zip(expected, predicted, strict=True))
    names = sorted_labels({label for pair in counts for label in pair})
    return {truth: {guess: counts[truth, guess] for guess in names} for truth in names}
