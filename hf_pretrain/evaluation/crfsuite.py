"""The tagging baseline: CRFsuite on words, affixes and shapes in a window of two."""

import errno
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pycrfsuite

from ..base.word_features import shape
from ..data.copies import Groups
from ..data.examples import Example
from . import bootstrap
from .folds import FOLDS, make_folds, other_rows

PENALTIES = [(0.02, 0.02), (0.1, 0.1), (0.0, 0.05)]  # L1 and L2.
_MOST_WORDS_FOR_SEARCH, _MOST_WORDS_FOR_FOLDS = 100_000, 15_000
Tagger = Callable[[Sequence[Example]], list[list[str]]]


@lru_cache(maxsize=1 << 16)
def _describe(word: str) -> tuple[str, ...]:
    """The word and its shape come first. Escaped, since CRFsuite's strings end at a NUL."""
    lower = word.lower()
    affixes = [*(lower[:length] for length in (1, 2, 3)), *(lower[-length:] for length in (1, 2, 3))]
    parts = [lower, shape(word, 1), word.istitle(), word.isupper(), word.isdigit(), *affixes]
    return tuple(f"{number}={part!a}" for number, part in enumerate(parts))


def _features(words: Sequence[str]) -> list[list[str]]:
    described = [("edge",), ("edge",), *map(_describe, words), ("edge",), ("edge",)]
    return [
        ["bias", *described[at], *(f"{by}:{one}" for by in (-2, -1, 1, 2) for one in described[at + by][:5])]
        for at in range(2, len(words) + 2)
    ]


def fit_crfsuite(examples: Sequence[Example], penalties: tuple[float, float] = PENALTIES[0]) -> tuple[Tagger, int]:
    """The tagger, and its size in bytes."""
    options = {"c1": penalties[0], "c2": penalties[1], "max_iterations": 100, "feature.possible_transitions": True}
    trainer, tagger = pycrfsuite.Trainer(params=options, verbose=False), pycrfsuite.Tagger()
    for example in examples:
        trainer.append(_features(example["tokens"]), example["tags"])
    with TemporaryDirectory(prefix="hf-pretrain-") as folder:
        trainer.train(str(path := Path(folder, "model")))
        # CRFsuite ignores a failed write, and would crash on reading that file. Its header states its size.
        content = path.read_bytes() if path.exists() else b""
        if not content or int.from_bytes(content[4:8], "little") != len(content):
            raise OSError(errno.ENOSPC, "No space left to write", str(path))
        tagger.open(str(path))  # Reads all of it.
        return lambda rows: [tagger.tag(_features(row["tokens"])) for row in rows], path.stat().st_size


def crfsuite_tagger(examples: list[Example], groups: Groups, items: Callable[[Any], set[Any]]) -> tuple[Tagger, int]:
    """With the penalties that do best in cross-validation."""
    words = sum(len(example["tokens"]) for example in examples)
    folds = make_folds(np.zeros(len(examples), np.int64), groups, 0)

    def held_out_score(penalties: tuple[float, float]) -> float:
        counts = []
        for fold in folds if words < _MOST_WORDS_FOR_FOLDS else folds[:1]:
            tag, _ = fit_crfsuite([examples[row] for row in other_rows(fold, len(examples))], penalties)
            held_out = [examples[row] for row in fold]
            counts += bootstrap.item_counts(tag(held_out), (one["tags"] for one in held_out), items)
        return bootstrap.score(counts)

    is_searched = len(set(groups)) >= FOLDS and words < _MOST_WORDS_FOR_SEARCH
    return fit_crfsuite(examples, max(PENALTIES, key=held_out_score) if is_searched else PENALTIES[0])
