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


def _splitter(pattern: str) -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


_SPLITTERS = {True: _splitter(SPAN_WORDS), False: _splitter(f"{WORD}|{VISIBLE}")}
_PLAIN_SPLITTER = _splitter(PLAIN_WORDS)


def word_offsets(text: str, splits_apostrophes: bool = True) -> list[tuple[int, int]]:
    """By rules that need no tokenizer."""
    return in_units(text, [offsets for _, offsets in _SPLITTERS[splits_apostrophes].pre_tokenize_str(text)])


def in_units(text: str, words: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the offsets `words`, with those in a script without spaces cut into small units."""
    if text.isascii() or is_segmented([text]):
        return words
    boundaries = re.compile(f"(?={HAN})|(?<={HAN})|{UNIT_BOUNDARY}")
    units: list[tuple[int, int]] = []
    for start, end in words:
        cuts = {start + match.start() for match in boundaries.finditer(text[start:end])}
        units += pairwise(sorted({start, end, *cuts}))
    return units


def located(text: str, words: Iterable[str]) -> list[tuple[int, int]]:
    """The offsets of words that were split from `text`."""
    offsets, end = [], 0
    for word in words:
        start = max(text.find(word, end), end)
        offsets.append((start, end := start + len(word)))
    return offsets


def with_spaces_at(boundaries: str, text: str) -> str:
    """Return `text` with a space wherever the pattern cuts a script without spaces, unless it is already segmented."""
    if text.isascii() or not boundaries or is_segmented([text]):
        return text
    return re.sub(boundaries, " ", text)


class WordSplitter:
    """Splits raw text for a task on words: as `tokenizer` would, or else into words and punctuation marks."""

    def __init__(self, tokenizer: TokenizersBackend, reads_words: bool) -> None:
        # Where the tokenizer cuts a script without spaces.
        patterns = {"中文": f"(?={HAN})|(?<={HAN})", "ดีมาก": UNIT_BOUNDARY}
        patterns = {} if getattr(tokenizer, "has_learnt_words", False) else patterns
        self.boundaries = "|".join(rule for sample, rule in patterns.items() if len(tokenizer.tokenize(sample)) > 1)
        self._splitter = tokenizer.backend_tokenizer.pre_tokenizer if reads_words else _PLAIN_SPLITTER

    def __call__(self, text: str) -> list[str]:
        return [word for word, _ in self._splitter.pre_tokenize_str(with_spaces_at(self.boundaries, text))]
