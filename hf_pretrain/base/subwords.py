"""A word's character n-grams, hashed as fastText does it. Saved weights depend on these hashes.

Bojanowski et al. 2017, https://arxiv.org/abs/1607.04606.
"""

from functools import lru_cache
from typing import NamedTuple

# A model's input has room for the n-grams of a word of this many characters. A longer one stays an unknown word.
LONGEST_SPELT_WORD = 64

_FNV_OFFSET = 2166136261
_FNV_PRIME = 16777619
_LOW_32_BITS = 0xFFFFFFFF
# In UTF-8, the bytes from the first of these up to the second continue a character.
_FIRST_NON_ASCII = 0x80
_FIRST_LEADING_BYTE = 0xC0
_SIGN_EXTENSION = 0xFFFFFF00  # fastText reads each byte as a signed number.


def marked(word: bytes) -> bytes:
    """Return a word in UTF-8 between the marks of its start and its end."""
    return b"<" + word + b">"


def ngram_buckets(spelling: bytes, shortest: int, longest: int, n_buckets: int) -> list[int]:
    """Return the bucket of each n-gram of a `marked` word. numba can compile this."""
    buckets = []
    for start in range(len(spelling)):
        if _FIRST_NON_ASCII <= spelling[start] < _FIRST_LEADING_BYTE:
            continue
        hashed = _FNV_OFFSET
        n_characters = 0
        for end in range(start + 1, len(spelling) + 1):
            byte = int(spelling[end - 1])
            signed = byte + _SIGN_EXTENSION * (byte >= _FIRST_NON_ASCII)
            hashed = ((hashed ^ signed) * _FNV_PRIME) & _LOW_32_BITS
            is_last = end == len(spelling)
            if not is_last and _FIRST_NON_ASCII <= spelling[end] < _FIRST_LEADING_BYTE:
                continue
            n_characters += 1
            is_mark_alone = n_characters == 1 and (start == 0 or is_last)
            if n_characters >= shortest and not is_mark_alone:
                buckets.append(hashed % n_buckets)
            if n_characters == longest:
                break
    return buckets


class Subwords(NamedTuple):
    """These are the lengths of a model's n-grams in characters, and the number of buckets that they are hashed into."""

    shortest: int
    longest: int
    n_buckets: int

    def buckets(self, word: str) -> list[int]:
        """Return the bucket of each of a word's n-grams."""
        return ngram_buckets(marked(word.encode(errors="replace")), *self)

    @property
    def width(self) -> int:
        """Return the length of a token's row of `subword_ids`."""
        n_characters = LONGEST_SPELT_WORD + len(marked(b""))
        return sum(n_characters - length + 1 for length in range(self.shortest, self.longest + 1))


@lru_cache(maxsize=1 << 13)
def subword_row(word: str, subwords: Subwords) -> tuple[int, ...]:
    """Return an unknown word's row of `subword_ids`: each of its buckets plus one, and then zeros."""
    ids = []
    if 0 < len(word) <= LONGEST_SPELT_WORD:
        ids = [bucket + 1 for bucket in subwords.buckets(word)]
    return (*ids, *[0] * (subwords.width - len(ids)))
