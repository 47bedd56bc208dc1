"""Finding the words of Chinese, Japanese or Thai in raw text.

A unigram model over sequences of units is fitted by Viterbi training. By itself it would take whole phrases for words,
so a word's log probability has a penalty on its length (Liang and Klein 2009).
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tokenizers import models

from ..base.lexicon import UNIT_END
from ..base.scripts import HAN, UNSPACED

SAMPLE_CHARACTERS = 1_500_000
_PENALTY, _ROUNDS = 1.5, 2
# A Han character is a syllable with a meaning. The other scripts' units are about half of one.
_SMALL_UNIT, _MOST_UNITS = 0.55, 5
_RUN, _UNIT_END = re.compile(f"{UNSPACED}+"), re.compile(UNIT_END)
_BOUND, _LEAST_BOUND = 0.2, 10
_FIRST_CODE = 0x10000


def units_of(run: str) -> list[str]:
    return list(filter(None, _UNIT_END.split(run)))


def _with_bound_units(splits: list[list[str]]) -> list[list[str]]:
    """Joins a unit to the neighbour that it is mostly found with, such as a suffix, which the penalty keeps apart."""
    counts = Counter(piece for split in splits for piece in split)
    pairs = Counter(pair for split in splits for pair in pairwise(split))
    bound = {
        pair
        for pair, count in pairs.items()
        if count >= _LEAST_BOUND and any(len(part) == 1 and count > _BOUND * counts[part] for part in pair)
    }
    for split in splits:
        for at in reversed(range(len(split) - 1)):
            if (split[at], split[at + 1]) in bound:
                split[at : at + 2] = [split[at] + split[at + 1]]
    return splits


def discover_words(texts: Iterable[str], min_count: int) -> list[str]:
    """Those of several units that occur at least `min_count` times."""
    codes: dict[str, str] = {}  # The model reads one character for each unit, so it cuts none in two.
    runs = Counter(run for text in texts for run in _RUN.findall(unicodedata.normalize("NFC", text)))
    coded = ["".join([codes.setdefault(unit, chr(_FIRST_CODE + len(codes))) for unit in units_of(run)]) for run in runs]
    units = {code: unit for unit, code in codes.items()}
    sizes = {code: 1.0 if re.match(HAN, unit) else _SMALL_UNIT for code, unit in units.items()}
    # A run that is repeated whole counts once here, so that a stock phrase does not become a word.
    found: Counter[str] = Counter()
    for length in range(2, _MOST_UNITS + 1):
        pieces = Counter(run[at : at + length] for run in coded for at in range(len(run) - length + 1))
        found.update({piece: count for piece, count in pieces.items() if count >= 2})
    found.update("".join(coded))
    splits: list[list[str]] = []
    for _ in range(_ROUNDS if units else 0):
        total = found.total()
        scores = [
            (piece, math.log((found[piece] + 0.5) / total) - _PENALTY * sum(map(sizes.__getitem__, piece)) ** 2)
            for piece in dict.fromkeys([*units, *(piece for piece in found if found[piece] >= 2)])
        ]
        cut = models.Unigram(scores, None, False).tokenize
        splits = [[token.value for token in cut(run)] for run in coded]
        found = Counter(piece for split in splits for piece in split)
    splits = _with_bound_units(splits)
    counts: Counter[str] = Counter()
    for split, repeats in zip(splits, runs.values(), strict=True):
        counts.update(split * repeats)
    return ["".join(map(units.__getitem__, piece)) for piece in counts if len(piece) > 1 and counts[piece] >= min_count]


def some_in_units(texts: Iterable[str], every: int = 4) -> Iterator[str]:
    """Some texts are cut into units, so that those which are mostly inside words also get vectors, to fall back on."""
    for number, text in enumerate(texts, 1):
        yield text if number % every else _UNIT_END.sub(" ", unicodedata.normalize("NFC", text))
