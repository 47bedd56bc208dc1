"""What a word is in each script. The patterns mean the same to Python and to `tokenizers`, but for `LETTER`."""

import re
from collections.abc import Iterable

# With the soft hyphen and the joiners, which Persian and the Indic scripts write inside words.
LETTER = r"[\p{L}\p{M}\p{N}\p{Pc}" + "\u00ad\u200c\u200d\u2060]"
# Anything but what `str.split` takes for white space.
VISIBLE = r"[^\s\x1c-\x1f]"
WORD = rf"{LETTER}+(?:['’]{LETTER}+)*"

HAN = "[\u3400-\u9fff]"
_HIRAGANA, _KATAKANA = "\u3041-\u3096", "\u30a1-\u30fa\u30fc\uff66-\uff9f"
_CLUSTERED = "\u0e01-\u0edf\u1000-\u109f\u1780-\u17dd"  # Thai and Lao, Myanmar, Khmer
_LEADING_VOWELS = "\u0e40-\u0e44\u0ec0-\u0ec4"
_CONSONANTS = "\u0e01-\u0e2e\u0e81-\u0eae\u1000-\u102a\u1780-\u17b3"
_UNSPACED = _HIRAGANA + _KATAKANA + _CLUSTERED
UNSPACED = f"[\u3400-\u9fff{_UNSPACED}]"
# In scripts without spaces, a unit is a consonant with its vowels and marks, one hiragana, or a run of katakana.
UNIT_BOUNDARY = "|".join(
    [
        f"(?<=[^\\s{_LEADING_VOWELS}\u1039\u17d2])(?=[{_CONSONANTS}])",  # The last two stack a consonant below.
        f"(?<=\\S)(?=[{_LEADING_VOWELS}{_HIRAGANA}])",
        f"(?<=[^\\s{_KATAKANA}])(?=[{_KATAKANA}])",
        f"(?<=[{_UNSPACED}])(?=[^\\s{_UNSPACED}\u3099\u309a])",
    ]
)


def is_chinese(texts: Iterable[str]) -> bool:
    sample = "".join(texts)
    return len(re.findall(HAN, sample)) > len(sample) / 4


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether the texts are mostly in a script that puts no spaces between words."""
    sample = "".join(texts)
    return len(re.findall(UNSPACED, sample)) > len(sample) / 4


def is_segmented(texts: Iterable[str]) -> bool:
    """Whether spaces already separate such words: they then come every few characters."""
    sample = "\n".join(texts)
    scripts = {f"[\u3400-\u9fff{_HIRAGANA}{_KATAKANA}]": 4, f"[{_CLUSTERED}]": 8}
    counts = {letter: len(re.findall(letter, sample)) for letter in scripts}
    letter = max(counts, key=counts.__getitem__)
    return 0 < counts[letter] < scripts[letter] * len(re.findall(f"{letter} (?={letter})", sample))
