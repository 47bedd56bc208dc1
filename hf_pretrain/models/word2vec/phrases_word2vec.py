"""Phrase learning: score(a b) = (count(ab) - min_count) / (count(a) * count(b)) * tokens, as the authors score it."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...base.scripts import UNSPACED
from ...data.corpus import Corpus

# A pair's key is one number, with the first word's id in its high bits and the second's in its low bits.
_ID_BITS = 32
_SECOND_ID_MASK = (1 << _ID_BITS) - 1
_WORD_CATEGORIES = "LMN"  # Unicode's letters, marks and numbers.


def learn_phrases(
    corpus: Corpus, thresholds: Sequence[float], min_count: int, joins_unspaced: bool = True
) -> tuple[Corpus, list[list[tuple[str, str]]]]:
    """Run one pass per threshold. Return the corpus with its phrases joined, and each pass's pairs of words."""
    passes = []
    for threshold in thresholds:
        keys = _phrase_keys(corpus, threshold, min_count, joins_unspaced)
        pairs = [(corpus.words[key >> _ID_BITS], corpus.words[key & _SECOND_ID_MASK]) for key in keys.tolist()]
        if pairs:
            corpus = _join_phrases(corpus, keys, pairs)
        passes.append(pairs)
    return corpus, passes


def _pair_keys(span: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the key of each adjacent pair, which is negative where either is a line end."""
    return (span[:-1].astype(np.int64) << _ID_BITS) | span[1:]


def _eligible_ids(corpus: Corpus, min_count: int, joins_unspaced: bool) -> NDArray[np.bool_]:
    """Return for each id whether it may join a phrase. Punctuation may not, nor the line end, whose entry is last."""
    is_word = np.array([unicodedata.category(word[0])[0] in _WORD_CATEGORIES for word in corpus.words], bool)
    if not joins_unspaced:
        is_word &= np.array([not re.match(UNSPACED, word) for word in corpus.words], bool)
    return np.append(is_word & (corpus.counts >= min_count), False)


def _phrase_keys(corpus: Corpus, threshold: float, min_count: int, joins_unspaced: bool) -> NDArray[np.int64]:
    """Return the sorted keys of the pairs that score above `threshold`."""
    eligible = _eligible_ids(corpus, min_count, joins_unspaced)
    keys: NDArray[np.int64] = np.zeros(0, np.int64)
    pair_counts: np.ndarray = np.zeros(0)
    for span in corpus.spans():
        both_eligible = eligible[span[:-1]] & eligible[span[1:]]
        new_keys, new_counts = np.unique(_pair_keys(span)[both_eligible], return_counts=True)
        keys, inverse = np.unique(np.concatenate([keys, new_keys]), return_inverse=True)
        pair_counts = np.bincount(inverse, np.concatenate([pair_counts, new_counts]))
    first_counts = corpus.counts[keys >> _ID_BITS]
    second_counts = corpus.counts[keys & _SECOND_ID_MASK]
    scores = (pair_counts - min_count) / first_counts / second_counts * corpus.tokens
    return keys[scores > threshold]


def _join_phrases(corpus: Corpus, keys: NDArray[np.int64], pairs: list[tuple[str, str]]) -> Corpus:
    """Return the corpus with each of these pairs made one word, from left to right and without overlap."""
    ids = {word: index for index, word in enumerate(corpus.words)}
    phrase_ids = np.zeros(len(pairs), np.int32)
    for index, (first, second) in enumerate(pairs):
        phrase_ids[index] = ids.setdefault(f"{first}_{second}", len(ids))

    def join(span: NDArray[np.int32]) -> NDArray[np.int32]:
        candidates = _pair_keys(span)
        nearest_keys = np.searchsorted(keys, candidates).clip(max=len(keys) - 1)
        hits = np.flatnonzero(keys[nearest_keys] == candidates)
        # Of a run of overlapping pairs, going left to right takes every second one.
        starts_run = np.diff(hits, prepend=-2) > 1
        run_starts = np.maximum.accumulate(np.where(starts_run, hits, 0))
        hits = hits[(hits - run_starts) % 2 == 0]
        span[hits] = phrase_ids[nearest_keys[hits]]
        return np.delete(span, hits + 1)

    return Corpus(map(join, corpus.spans()), list(ids))
