"""The words of a text with their offsets."""

import re
from collections.abc import Iterable
from itertools import pairwise

from tokenizers import Regex, pre_tokenizers
from transformers import TokenizersBackend

from .scripts import HAN, LETTER, UNIT_BOUNDARY, VISIBLE, WORD, is_segmented

# An entity often ends before 's, so there an apostrophe starts a new word.
SPAN_WORDS = f"(?<={LETTER})['’]{LETTER}+|{LETTER}+|{VISIBLE}"
PLAIN_WORDS = f"<unk>|{WORD}|{VISIBLE}"
_HAN_BOUNDARY = f"(?={HAN})|(?<={HAN})"
# A tokenizer that makes several tokens of the sample, in Chinese or in Thai, cuts such text at these boundaries.
_BOUNDARIES_BY_SAMPLE = {"中文": _HAN_BOUNDARY, "ดีมาก": UNIT_BOUNDARY}


def matches_of(pattern: str) -> pre_tokenizers.PreTokenizer:
    """Return a pre-tokenizer that keeps the matches of `pattern`, and drops what is between them."""
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


_SPAN_SPLITTER = matches_of(SPAN_WORDS)
_WHOLE_WORD_SPLITTER = matches_of(f"{WORD}|{VISIBLE}")
_PLAIN_SPLITTER = matches_of(PLAIN_WORDS)


def word_offsets(text: str, splits_apostrophes: bool = True) -> list[tuple[int, int]]:
    """Return the start and end of each word, by rules that need no tokenizer."""
    splitter = _SPAN_SPLITTER if splits_apostrophes else _WHOLE_WORD_SPLITTER
    return in_units(text, [offsets for _, offsets in splitter.pre_tokenize_str(text)])


def in_units(text: str, words: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the offsets `words`, with those in a script without spaces cut into small units."""
    if text.isascii() or is_segmented([text]):
        return words
    boundaries = re.compile(f"{_HAN_BOUNDARY}|{UNIT_BOUNDARY}")
    units: list[tuple[int, int]] = []
    for start, end in words:
        cuts = {start + match.start() for match in boundaries.finditer(text[start:end])}
        units += pairwise(sorted({start, end, *cuts}))
    return units


def located(text: str, words: Iterable[str]) -> list[tuple[int, int]]:
    """Return the offsets of words that were split from `text`."""
    offsets = []
    end = 0
    for word in words:
        start = max(text.find(word, end), end)
        end = start + len(word)
        offsets.append((start, end))
    return offsets


def with_spaces_at(boundaries: str, text: str) -> str:
    """Return `text` with a space wherever the pattern cuts a script without spaces, unless it is already segmented."""
    if text.isascii() or not boundaries or is_segmented([text]):
        return text
    return re.sub(boundaries, " ", text)


def _unit_boundaries(tokenizer: TokenizersBackend) -> str:
    """Return a pattern for where the tokenizer cuts scripts without spaces into units. It is empty if it never does."""
    if getattr(tokenizer, "has_learnt_words", False):
        return ""
    patterns = []
    for sample, pattern in _BOUNDARIES_BY_SAMPLE.items():
        if len(tokenizer.tokenize(sample)) > 1:
            patterns.append(pattern)
    return "|".join(patterns)


class WordSplitter:
    """Splits raw text for a task on words: as `tokenizer` would, or else into words and punctuation marks."""

    def __init__(self, tokenizer: TokenizersBackend, reads_words: bool) -> None:
        self.boundaries = _unit_boundaries(tokenizer)
        self._splitter = tokenizer.backend_tokenizer.pre_tokenizer if reads_words else _PLAIN_SPLITTER

    def __call__(self, text: str) -> list[str]:
        spaced = with_spaces_at(self.boundaries, text)
        return [word for word, _ in self._splitter.pre_tokenize_str(spaced)]
