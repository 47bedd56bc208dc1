"""The words of a text with their offsets."""

import re
from collections.abc import Iterable
from itertools import pairwise

from tokenizers import Regex, pre_tokenizers
from transformers import TokenizersBackend

from .scripts import HAN, LETTER, UNIT_BOUNDARY, VISIBLE, WORD, is_segmented

# An entity often ends before 's, so there an apostrophe starts a new word.
_PATTERNS = {True: f"(?<={LETTER})['’]{LETTER}+|{LETTER}+|{VISIBLE}", False: f"{WORD}|{VISIBLE}"}
_SPLITTERS = {key: pre_tokenizers.Split(Regex(pattern), "removed", invert=True) for key, pattern in _PATTERNS.items()}
PLAIN_SPLITTER = pre_tokenizers.Split(Regex(f"<unk>|{WORD}|{VISIBLE}"), "removed", invert=True)


def word_offsets(text: str, splits_apostrophes: bool = True) -> list[tuple[int, int]]:
    """By rules that need no tokenizer."""
    words = _SPLITTERS[splits_apostrophes].pre_tokenize_str(text)
    if text.isascii() or is_segmented([text]):
        return [offsets for _, offsets in words]
    boundaries = re.compile(f"(?={HAN})|(?<={HAN})|{UNIT_BOUNDARY}")
    cuts = (
        {start, end, *(start + match.start() for match in boundaries.finditer(word))} for word, (start, end) in words
    )
    return [offsets for inside in cuts for offsets in pairwise(sorted(inside))]


def located(text: str, words: Iterable[str]) -> list[tuple[int, int]]:
    """The offsets of words that were split from `text`."""
    offsets, end = [], 0
    for word in words:
        start = max(text.find(word, end), end)
        offsets.append((start, end := start + len(word)))
    return offsets


def split_words(text: str, splitter: pre_tokenizers.PreTokenizer, boundaries: str) -> list[str]:
    """`boundaries` is a pattern for where a script without spaces is cut, unless the text is already segmented."""
    if not text.isascii() and boundaries and not is_segmented([text]):
        text = re.sub(boundaries, " ", text)
    return [word for word, _ in splitter.pre_tokenize_str(text)]


class WordSplitter:
    """Splits raw text for a task on words: as `tokenizer` would, or else into words and punctuation marks."""

    def __init__(self, tokenizer: TokenizersBackend, reads_words: bool) -> None:
        # Where the tokenizer cuts a script without spaces.
        patterns = {"中文": f"(?={HAN})|(?<={HAN})", "ดีมาก": UNIT_BOUNDARY}
        patterns = {} if getattr(tokenizer, "has_learnt_words", False) else patterns
        self.boundaries = "|".join(rule for sample, rule in patterns.items() if len(tokenizer.tokenize(sample)) > 1)
        self._splitter = tokenizer.backend_tokenizer.pre_tokenizer if reads_words else PLAIN_SPLITTER

    def __call__(self, text: str) -> list[str]:
        return split_words(text, self._splitter, self.boundaries)
