"""What a tagger sees of a word's spelling. Saved weights depend on these hashes, so they must never change."""

import unicodedata
from functools import lru_cache
from itertools import groupby
from zlib import crc32

_SHAPES = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "o", "Lm": "o", "Nd": "d", "Mn": "", "Mc": ""}


def shape(word: str, longest_run: int) -> str:
    """`McCoy-19` is `XxXx-d` with runs of one."""
    classes = "".join(_SHAPES.get(unicodedata.category(letter), letter) for letter in word)
    return "".join(kind * min(len(list(run)), longest_run) for kind, run in groupby(classes))


@lru_cache(maxsize=1 << 16)
def word_features(word: str) -> tuple[int, ...]:
    """Positive hashes, in the order of the columns in `layers/feature_table.py`."""
    word = unicodedata.normalize("NFC", word)
    lower = word.lower()
    affixes = [*(lower[:length] for length in (1, 2, 3, 4)), *(lower[-length:] for length in (1, 2, 3, 4))]
    parts = [lower, shape(word, 1), shape(word, 4), *affixes]
    return tuple(crc32(part.encode(errors="replace"), column) % (2**31 - 1) + 1 for column, part in enumerate(parts))
