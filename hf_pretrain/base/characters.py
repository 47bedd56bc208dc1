"""How a word is spelt in UTF-8 bytes. Ids are those of ELMo's authors plus one, so that 0 can be padding."""

from functools import lru_cache

CHARACTERS = 262
SENTENCE_START, SENTENCE_END, _WORD_START, _WORD_END, _FILLER = range(257, 262)


def framed(ids: list[int], width: int) -> list[int]:
    """At most `width` - 2 ids between the word's two marks, and filler up to `width`."""
    word = [_WORD_START, *ids[: width - 2], _WORD_END]
    return word + [_FILLER] * (width - len(word))


@lru_cache(maxsize=1 << 16)
def spell(word: str, width: int) -> tuple[int, ...]:
    return tuple(framed([byte + 1 for byte in word.encode()], width))
