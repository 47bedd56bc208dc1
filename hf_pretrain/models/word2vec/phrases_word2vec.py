"""Phrase learning: score(a b) = (count(ab) - min_count) / (count(a) * count(b)) * tokens, as the authors score it."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...base.scripts import UNSPACED
from ...data.corpus import Corpus


def learn_phrases(
    corpus: Corpus, thresholds: Sequence[float], min_count: int, joins_unspaced: bool = True
) -> tuple[Corpus, list[list[tuple[str, str]]]]:
    """Run one pass per threshold. Returns the corpus with its phrases joined, and each pass's pairs of words."""
    passes = []
    for threshold in thresholds:
        keys = _phrase_keys(corpus, threshold, min_count, joins_unspaced)
        pairs = [(corpus.words[key >> 32], corpus.words[key & 0xFFFFFFFF]) for key in keys.tolist()]
        if pairs:
            corpus = _join(corpus, keys, pairs)
        passes.append(pairs)
    return corpus, passes


def _pair_keys(span: NDArray[np.int32]) -> NDArray[np.int64]:
    """One number per adjacent pair; negative where either is a line end."""
    return span[:-1].astype(np.int64) << 32 | span[1:]


def _phrase_keys(corpus: Corpus, threshold: float, min_count: int, joins_unspaced: bool) -> NDArray[np.int64]:
    """The sorted keys of the pairs that score above `threshold`. Punctuation joins no phrase."""
    is_word = np.array([unicodedata.category(word[0])[0] in "LMN" for word in corpus.words], bool)
    is_word &= joins_unspaced or np.array([not re.match(UNSPACED, word) for word in corpus.words], bool)
    eligible = np.append(is_word & (corpus.counts >= min_count), False)
    keys: NDArray[np.int64] = np.zeros(0, np.int64)
    counts: np.ndarray = np.zeros(0)
    for span in corpus.spans():
        new_keys, new_counts = np.unique(_pair_keys(span)[eligible[span[:-1]] & eligible[span[1:]]], return_counts=True)
        keys, inverse = np.unique(np.concatenate([keys, new_keys]), return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([counts, new_counts]))
    scores = (counts - min_count) / corpus.counts[keys >> 32] / corpus.counts[keys & 0xFFFFFFFF] * corpus.tokens
    return keys[scores > threshold]


def _join(corpus: Corpus, keys: NDArray[np.int64], pairs: list[tuple[str, str]]) -> Corpus:
    ids = {word: index for index, word in enumerate(corpus.words)}
    joined_ids = np.array([ids.setdefault(f"{first}_{second}", len(ids)) for first, second in pairs], np.int32)

    def join(span: NDArray[np.int32]) -> NDArray[np.int32]:
        candidates = _pair_keys(span)
        found = np.searchsorted(keys, candidates).clip(max=len(keys) - 1)
        hits = np.flatnonzero(keys[found] == candidates)
        # Of a run of overlapping pairs, going left to right takes every second one.
        run_starts = np.maximum.accumulate(np.where(np.diff(hits, prepend=-2) > 1, hits, 0))
        hits = hits[(hits - run_starts) % 2 == 0]
        span[hits] = joined_ids[found[hits]]
        return np.delete(span, hits + 1)

    return Corpus(map(join, corpus.spans()), list(ids))
