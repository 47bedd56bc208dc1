"""What a tagger sees of a word's spelling. Saved weights depend on these hashes, so they must never change."""

import unicodedata
from functools import lru_cache
from itertools import groupby
from zlib import crc32

# What stands for each Unicode category in a word's shape. A character of any other category stands for itself.
_SHAPES = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "o", "Lm": "o", "Nd": "d", "Mn": "", "Mc": ""}
_AFFIX_LENGTHS = (1, 2, 3, 4)
_LARGEST_HASH = 2**31 - 1  # It fits an int32.


def shape(word: str, longest_run: int) -> str:
    """Return the classes of a word's characters: `McCoy-19` is `XxXx-d` with runs of one."""
    symbols = "".join(_SHAPES.get(unicodedata.category(letter), letter) for letter in word)
    return "".join(symbol * min(len(list(run)), longest_run) for symbol, run in groupby(symbols))


@lru_cache(maxsize=1 << 16)
def word_features(word: str) -> tuple[int, ...]:
    """Return positive hashes of a word, its shapes and its affixes, in the order of `layers/feature_table.py`."""
    word = unicodedata.normalize("NFC", word)
    lower = word.lower()
    prefixes = [lower[:length] for length in _AFFIX_LENGTHS]
    suffixes = [lower[-length:] for length in _AFFIX_LENGTHS]
    features = [lower, shape(word, longest_run=1), shape(word, longest_run=4), *prefixes, *suffixes]
    hashes = []
    for column, feature in enumerate(features):
        checksum = crc32(feature.encode(errors="replace"), column)
        hashes.append(checksum % _LARGEST_HASH + 1)
    return tuple(hashes)
