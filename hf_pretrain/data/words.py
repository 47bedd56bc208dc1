"""The words of a text with their offsets, by rules that need no tokenizer."""

import re
from itertools import pairwise

from tokenizers import Regex, pre_tokenizers

from ..base.scripts import HAN, LETTER, UNIT_BOUNDARY, VISIBLE, WORD, is_segmented

# An entity often ends before 's, so there an apostrophe starts a new word.
_PATTERNS = {True: f"(?<={LETTER})['’]{LETTER}+|{LETTER}+|{VISIBLE}", False: f"{WORD}|{VISIBLE}"}
_SPLITTERS = {key: pre_tokenizers.Split(Regex(pattern), "removed", invert=True) for key, pattern in _PATTERNS.items()}


def word_offsets(text: str, splits_apostrophes: bool = True) -> list[tuple[int, int]]:
    words = _SPLITTERS[splits_apostrophes].pre_tokenize_str(text)
    if text.isascii() or is_segmented([text]):
        return [offsets for _, offsets in words]
    boundaries = re.compile(f"(?={HAN})|(?<={HAN})|{UNIT_BOUNDARY}")
    cuts = (
        {start, end, *(start + match.start() for match in boundaries.finditer(word))} for word, (start, end) in words
    )
    return [offsets for inside in cuts for offsets in pairwise(sorted(inside))]
