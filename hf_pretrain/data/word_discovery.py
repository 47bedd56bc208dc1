"""Finding the words of Chinese, Japanese or Thai in raw text.

A unigram model over sequences of units is fitted by Viterbi training. By itself it would take whole phrases for words,
so a word's log probability has a penalty on its length (Liang and Klein 2009).
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from tokenizers import models

from ..base.lexicon import UNIT_END
from ..base.scripts import HAN, UNSPACED

# Words are found in a sample of about this size.
SAMPLE_CHARACTERS = 1_500_000
# A word's log probability is lowered by this, times the square of its size.
_LENGTH_PENALTY = 1.5
_VITERBI_ROUNDS = 2
# This is added to each count, so that a unit which never stands alone still has a probability.
_SMOOTHING = 0.5
# A Han character is a syllable with a meaning. The other scripts' units are about half of one.
_HAN_UNIT_SIZE = 1.0
_OTHER_UNIT_SIZE = 0.55
# A candidate for a word has at most this many units, and occurs at least this often.
_MAX_UNITS = 5
_MIN_CANDIDATE_COUNT = 2
# A unit is bound to a neighbour that it has in over this share of its occurrences, and at least this often.
_BOUND_SHARE = 0.2
_MIN_BOUND_COUNT = 10
# Units are coded as the characters from here on.
_FIRST_CODE = 0x10000
_UNSPACED_RUN = re.compile(f"{UNSPACED}+")
_UNIT_END = re.compile(UNIT_END)


def units_of(run: str) -> list[str]:
    """Return the units of a run of text without spaces. A word is never cut inside one."""
    return [unit for unit in _UNIT_END.split(run) if unit]


def discover_words(texts: Iterable[str], min_count: int) -> list[str]:
    """Return the words of several units that occur at least `min_count` times."""
    run_counts: Counter[str] = Counter()
    for text in texts:
        run_counts.update(_UNSPACED_RUN.findall(unicodedata.normalize("NFC", text)))
    if not run_counts:
        return []
    # A run that is repeated whole counts once in the model, so that a stock phrase does not become a word.
    coded_runs, unit_of = _coded(run_counts)
    segmentations = _segment(coded_runs, unit_of)
    _join_bound_units(segmentations)

    word_counts: Counter[str] = Counter()
    for segmentation, n_repeats in zip(segmentations, run_counts.values(), strict=True):
        word_counts.update(segmentation * n_repeats)
    words = []
    for coded_word, count in word_counts.items():
        if len(coded_word) > 1 and count >= min_count:
            words.append("".join(unit_of[code] for code in coded_word))
    return words


def some_in_units(texts: Iterable[str], every: int = 4) -> Iterator[str]:
    """Yield the texts, with one in `every` cut into units.

    Units that are mostly inside words then also get vectors, to fall back on.
    """
    for number, text in enumerate(texts, 1):
        if number % every == 0:
            yield _UNIT_END.sub(" ", unicodedata.normalize("NFC", text))
        else:
            yield text


def _coded(runs: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """Return the runs with one character for each unit, and the unit that each such code stands for.

    The model reads these codes, so it cuts no unit in two.
    """
    code_of: dict[str, str] = {}
    coded_runs = []
    for run in runs:
        units = units_of(run)
        for unit in units:
            if unit not in code_of:
                code_of[unit] = chr(_FIRST_CODE + len(code_of))
        coded_runs.append("".join([code_of[unit] for unit in units]))
    unit_of = {code: unit for unit, code in code_of.items()}
    return coded_runs, unit_of


def _segment(coded_runs: list[str], unit_of: dict[str, str]) -> list[list[str]]:
    """Fit the unigram model, and return each run as the words into which it cuts it."""
    unit_sizes = {code: _size_of(unit) for code, unit in unit_of.items()}
    counts = _candidate_counts(coded_runs)
    segmentations: list[list[str]] = []
    for _ in range(_VITERBI_ROUNDS):
        model = models.Unigram(_scores(counts, unit_sizes), unk_id=None, byte_fallback=False)
        segmentations = []
        for run in coded_runs:
            segmentations.append([token.value for token in model.tokenize(run)])
        counts = Counter(chain.from_iterable(segmentations))
    return segmentations


def _size_of(unit: str) -> float:
    return _HAN_UNIT_SIZE if re.match(HAN, unit) else _OTHER_UNIT_SIZE


def _candidate_counts(coded_runs: list[str]) -> Counter[str]:
    """Return the counts that training starts from: of each short sequence that recurs, and of each single unit."""
    counts: Counter[str] = Counter()
    for length in range(2, _MAX_UNITS + 1):
        ngrams = Counter(run[start : start + length] for run in coded_runs for start in range(len(run) - length + 1))
        counts.update({ngram: count for ngram, count in ngrams.items() if count >= _MIN_CANDIDATE_COUNT})
    counts.update("".join(coded_runs))
    return counts


def _scores(counts: Counter[str], unit_sizes: dict[str, float]) -> list[tuple[str, float]]:
    """Return each unit and each candidate with its log probability, less the penalty on its size."""
    total = counts.total()
    candidates = [word for word, count in counts.items() if count >= _MIN_CANDIDATE_COUNT]
    scores = []
    for word in dict.fromkeys([*unit_sizes, *candidates]):
        log_probability = math.log((counts[word] + _SMOOTHING) / total)
        size = sum(map(unit_sizes.__getitem__, word))
        scores.append((word, log_probability - _LENGTH_PENALTY * size**2))
    return scores


def _join_bound_units(segmentations: list[list[str]]) -> None:
    """Join, in place, a unit to the neighbour that it is often found with, which the penalty keeps apart from it.

    A suffix is such a unit.
    """
    bound_pairs = _bound_pairs(segmentations)
    for words in segmentations:
        for left in reversed(range(len(words) - 1)):
            right = left + 1
            if (words[left], words[right]) in bound_pairs:
                words[left] += words[right]
                del words[right]


def _bound_pairs(segmentations: list[list[str]]) -> set[tuple[str, str]]:
    """Return the pairs of neighbours of which one is a single unit that is bound to the other."""
    word_counts = Counter(chain.from_iterable(segmentations))
    pair_counts = Counter(pair for words in segmentations for pair in pairwise(words))
    bound_pairs = set()
    for pair, count in pair_counts.items():
        if count < _MIN_BOUND_COUNT:
            continue
        single_units = [word for word in pair if len(word) == 1]
        if any(count > _BOUND_SHARE * word_counts[unit] for unit in single_units):
            bound_pairs.add(pair)
    return bound_pairs
