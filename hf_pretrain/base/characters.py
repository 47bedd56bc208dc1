"""How a word is spelt in UTF-8 bytes. Ids are those of ELMo's authors plus one, so that 0 can be padding."""

from functools import lru_cache

# Ids 1 to 256 are the bytes.
SENTENCE_START = 257
SENTENCE_END = 258
_WORD_START = 259
_WORD_END = 260
_FILLER = 261
CHARACTERS = 262


def framed(ids: list[int], width: int) -> list[int]:
    """Return at most `width` - 2 ids between the word's two marks, with filler up to `width`."""
    word = [_WORD_START, *ids[: width - 2], _WORD_END]
    return word + [_FILLER] * (width - len(word))


@lru_cache(maxsize=1 << 16)
def spell(word: str, width: int) -> tuple[int, ...]:
    """Return the `width` character ids of a word."""
    return tuple(framed([byte + 1 for byte in word.encode()], width))
