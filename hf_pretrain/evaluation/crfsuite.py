"""The baseline for tags: CRFsuite on words, affixes and shapes in a window of two."""

import errno
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pycrfsuite

from ..base.word_features import shape
from ..data.copies import Groups
from ..data.examples import Example
from . import bootstrap
from .folds import FOLDS, Check, Indices, make_folds, never_stop, other_rows

Tags = list[str]
Tagger = Callable[[Sequence[Example]], list[Tags]]


class Penalties(NamedTuple):
    """The coefficients of CRFsuite's two penalties on its weights."""

    l1: float
    l2: float


_USUAL_PENALTIES = Penalties(l1=0.02, l2=0.02)
_SEARCHED_PENALTIES = (_USUAL_PENALTIES, Penalties(l1=0.1, l2=0.1), Penalties(l1=0.0, l2=0.05))
_MOST_WORDS_FOR_SEARCH = 100_000
_MOST_WORDS_FOR_ALL_FOLDS = 15_000  # With more, the search scores one fold.

_AFFIX_LENGTHS = (1, 2, 3)
_WINDOW = 2
_NEIGHBOUR_OFFSETS = (-2, -1, 1, 2)
_NEIGHBOUR_FEATURES = 5  # A neighbour gives all its features but the affixes.
_SIZE_IN_HEADER = slice(4, 8)  # The bytes of a model file that state its size.


@lru_cache(maxsize=1 << 16)
def _word_features(word: str) -> tuple[str, ...]:
    """Return the features of one word, with its affixes last. They are escaped, as CRFsuite's strings end at a NUL."""
    lower = word.lower()
    prefixes = [lower[:length] for length in _AFFIX_LENGTHS]
    suffixes = [lower[-length:] for length in _AFFIX_LENGTHS]
    values = [lower, shape(word, 1), word.istitle(), word.isupper(), word.isdigit(), *prefixes, *suffixes]
    return tuple(f"{number}={value!a}" for number, value in enumerate(values))


def _sentence_features(words: Sequence[str]) -> list[list[str]]:
    """Return the features of each word, followed by those of its neighbours."""
    padding = [("edge",)] * _WINDOW
    padded = [*padding, *map(_word_features, words), *padding]
    sentence = []
    for position in range(_WINDOW, _WINDOW + len(words)):
        features = ["bias", *padded[position]]
        for offset in _NEIGHBOUR_OFFSETS:
            for feature in padded[position + offset][:_NEIGHBOUR_FEATURES]:
                features.append(f"{offset}:{feature}")
        sentence.append(features)
    return sentence


class _Trainer(pycrfsuite.Trainer):
    """This trainer calls `check` in place of printing, which CRFsuite would do in every iteration."""

    check: Check

    def message(self, message: str) -> None:
        self.check()


def fit_crfsuite(
    passages: Sequence[Example], penalties: Penalties = _USUAL_PENALTIES, check: Check = never_stop
) -> tuple[Tagger, int]:
    """Return a tagger that is fitted to `passages` with these penalties, and its size in bytes."""
    options = {"c1": penalties.l1, "c2": penalties.l2, "max_iterations": 100, "feature.possible_transitions": True}
    trainer = _Trainer(params=options)
    trainer.check = check
    for passage in passages:
        check()
        trainer.append(_sentence_features(passage["tokens"]), passage["tags"])

    tagger = pycrfsuite.Tagger()
    with TemporaryDirectory(prefix="hf-pretrain-") as folder:
        path = Path(folder, "model")
        trainer.train(str(path))
        # CRFsuite ignores a failed write, and would crash on reading that file.
        if not _is_complete(path):
            raise OSError(errno.ENOSPC, "No space left to write", str(path))
        tagger.open(str(path))  # This reads all of it, so the folder can go.
        size = path.stat().st_size

    def tag(examples: Sequence[Example]) -> list[Tags]:
        return [tagger.tag(_sentence_features(example["tokens"])) for example in examples]

    return tag, size


def _is_complete(model_file: Path) -> bool:
    """Return whether the file exists, and is as long as its header says."""
    if not model_file.exists():
        return False
    content = model_file.read_bytes()
    stated_size = int.from_bytes(content[_SIZE_IN_HEADER], "little")
    return len(content) > 0 and len(content) == stated_size


def crfsuite_tagger(passages: list[Example], groups: Groups, items: bootstrap.Items) -> tuple[Tagger, int]:
    """Return a tagger with the penalties that do best in cross-validation, and its size in bytes."""
    one_stratum = np.zeros(len(passages), np.int64)
    folds = make_folds(one_stratum, groups, seed=0)
    penalties, _ = _search_penalties(passages, _folds_to_search(passages, groups, folds), items)
    return fit_crfsuite(passages, penalties)


def held_out_tags(
    passages: list[Example], groups: Groups, folds: Sequence[Indices], items: bootstrap.Items, check: Check = never_stop
) -> list[Tags]:
    """Return the tags that each row of the joined `folds` gets from a tagger of the other rows.

    The penalties are chosen as in `crfsuite_tagger`, but on these very folds, which can only flatter the baseline.
    """
    searched_folds = _folds_to_search(passages, groups, folds)
    penalties, searched_tags = _search_penalties(passages, searched_folds, items, check)
    return searched_tags + _tag_folds(passages, folds[len(searched_folds) :], penalties, check)


def _folds_to_search(passages: list[Example], groups: Groups, folds: Sequence[Indices]) -> Sequence[Indices]:
    """Return the first `folds`, on which to choose the penalties. There are none if the labels are very few or many."""
    n_words = sum(len(passage["tokens"]) for passage in passages)
    if len(set(groups)) < FOLDS or n_words >= _MOST_WORDS_FOR_SEARCH:
        return []
    if n_words >= _MOST_WORDS_FOR_ALL_FOLDS:
        return folds[:1]
    return folds


def _search_penalties(
    passages: list[Example], folds: Sequence[Indices], items: bootstrap.Items, check: Check = never_stop
) -> tuple[Penalties, list[Tags]]:
    """Return the penalties with the best F1 of `items` on the joined `folds`, and the tags that they give there."""
    if not folds:
        return _USUAL_PENALTIES, []
    expected = [passages[row]["tags"] for row in np.concatenate(folds)]
    predicted = {penalties: _tag_folds(passages, folds, penalties, check) for penalties in _SEARCHED_PENALTIES}

    def f1(penalties: Penalties) -> float:
        return bootstrap.score(bootstrap.item_counts(predicted[penalties], expected, items))

    best = max(_SEARCHED_PENALTIES, key=f1)
    return best, predicted[best]


def _tag_folds(passages: list[Example], folds: Sequence[Indices], penalties: Penalties, check: Check) -> list[Tags]:
    """Return the tags of each fold's rows, from a tagger that is fitted to the other rows."""
    tags = []
    for fold in folds:
        tag, _ = fit_crfsuite([passages[row] for row in other_rows(fold, len(passages))], penalties, check)
        tags += tag([passages[row] for row in fold])
    return tags
