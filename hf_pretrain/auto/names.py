"""The names of the classes as texts for an encoder, and whether they say anything."""

import logging
import re
from collections import Counter

import numpy as np
from scipy.special import log_softmax

from ..data.examples import Example, texts_of
from ..data.reviewed import CHOSEN
from ..data.summary import listed
from ..linear.ridge import Array
from ..training.request import LabelledData
from .policy import TextPolicy

logger = logging.getLogger(__name__)

_WORD = re.compile(r"[^\W\d_]+")
_EMPTY_WORDS = ("class", "label", "category", "topic", "type", "group", "cluster", "intent", "code", "other")
_LONGEST_CODE = 4  # In letters. A word of no more may be an abbreviation.
_SHORTEST_WORD = 2
_MOST_CLASSES_SHOWN = 10
_MOST_CHARACTERS_SHOWN = 100


def name_texts(labelled: LabelledData) -> list[Example]:
    """Return for each class its name, with underscores as spaces, and then any description."""
    texts = []
    for label in labelled.task.labels:
        name = label.replace("_", " ")
        description = labelled.classes.get(label)
        if description and not _WORD.search(name):
            name = ""
        texts.append({"text": ": ".join(filter(None, [name, description]))})
    return texts


def unlabelled_classes(labelled: LabelledData) -> list[str]:
    counts = labelled.task.count_labels(labelled.examples)
    return [name for name in labelled.classes if name not in counts]


def rests_on_names(labelled: LabelledData, policy: TextPolicy) -> bool:
    """Return whether the user has named classes, and has too few labels for a model to do without the names."""
    has_few_labels = len(labelled.examples) < policy.labels_per_class_to_tune * len(labelled.classes)
    return has_few_labels or bool(unlabelled_classes(labelled))


def names_as_examples(labelled: LabelledData) -> list[Example]:
    """Return the names of the classes that have no label as labelled texts, which no estimate counts.

    Each is repeated until its class is as common as the average one, or it would never be predicted.
    """
    missing = set(unlabelled_classes(labelled))
    if not missing:
        return []
    named = zip(labelled.task.labels, name_texts(labelled), strict=True)
    copies = max(len(labelled.examples) // max(len(labelled.task.labels) - len(missing), 1), 1)
    return [text | {"label": label, CHOSEN: True} for label, text in named if label in missing] * copies


def show_surest_texts(labelled: LabelledData, raw: list[Example], logits: Array) -> None:
    """Log the raw text that most clearly gets each class with no label, so that a misread name can be seen.

    Args:
        logits: Those of the first raw texts, as (texts, classes).
    """
    names = unlabelled_classes(labelled)
    if not names or len(logits) == 0:
        return
    log_probabilities = log_softmax(logits.astype(np.float64), 1)
    lines = ["Check that each name was understood. The model is surest of these texts:"]
    for name in names[:_MOST_CLASSES_SHOWN]:
        surest = raw[log_probabilities[:, labelled.task.labels.index(name)].argmax()]
        text = " ".join(" ".join(texts_of(surest)).split())
        lines.append(f"  {name}: {text[:_MOST_CHARACTERS_SHOWN]!r}")
    if len(names) > _MOST_CLASSES_SHOWN:
        lines.append(f"  There are {len(names) - _MOST_CLASSES_SHOWN:,} more such classes.")
    logger.info("\n".join(lines))


def _says_something(word: str, words_of_texts: Counter[str]) -> bool:
    if word.casefold() in _EMPTY_WORDS:
        return False
    if len(word) > _LONGEST_CODE or not word.isascii():
        return True
    is_plain_word = len(word) == _LONGEST_CODE and not word.isupper()
    return is_plain_word or (len(word) >= _SHORTEST_WORD and words_of_texts[word.casefold()] > 1)


def warn_of_empty_names(labelled: LabelledData, raw: list[Example]) -> None:
    """Warn of the classes that have neither a label nor a description, and whose names are only codes."""
    bare = [name for name in unlabelled_classes(labelled) if not labelled.classes[name]]
    if not bare:
        return
    words = Counter(word for example in raw for word in _WORD.findall(" ".join(texts_of(example)).casefold()))
    empty = [name for name in bare if not any(_says_something(word, words) for word in _WORD.findall(name))]
    if empty:
        logger.warning(
            f"The name(s) {listed(empty)} may say nothing of their texts, and the answers for them would then be "
            "guesses. Give --classes a file with a description beside each name, or label a few texts of each."
        )
