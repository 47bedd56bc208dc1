"""What a word is in each script. The patterns mean the same to Python and to `tokenizers`, but for `LETTER`."""

import re
from collections.abc import Iterable

# With the soft hyphen and the joiners, which Persian and the Indic scripts write inside words.
LETTER = r"[\p{L}\p{M}\p{N}\p{Pc}" + "\u00ad\u200c\u200d\u2060]"
# Anything but what `str.split` takes for white space.
VISIBLE = r"[^\s\x1c-\x1f]"
WORD = rf"{LETTER}+(?:['’]{LETTER}+)*"

HAN = "[\u3400-\u9fff]"
_HIRAGANA = "\u3041-\u3096"
_KATAKANA = "\u30a1-\u30fa\u30fc\uff66-\uff9f"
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
_MAIN_SCRIPT_SHARE = 0.25  # Of all characters, with spaces, digits and punctuation among them.
# For each script's letters: text counts as segmented if it has fewer than this many of them to a space.
_LETTERS_PER_SPACE = {f"[\u3400-\u9fff{_HIRAGANA}{_KATAKANA}]": 4, f"[{_CLUSTERED}]": 8}


def _is_written_in(letter: str, texts: Iterable[str]) -> bool:
    sample = "".join(texts)
    return len(re.findall(letter, sample)) > _MAIN_SCRIPT_SHARE * len(sample)


def is_chinese(texts: Iterable[str]) -> bool:
    """Return whether the texts are largely in Han characters."""
    return _is_written_in(HAN, texts)


def is_unspaced(texts: Iterable[str]) -> bool:
    """Return whether the texts are largely in a script that puts no spaces between words."""
    return _is_written_in(UNSPACED, texts)


def is_segmented(texts: Iterable[str]) -> bool:
    """Return whether spaces already separate the words of such a script: they then come every few characters."""
    sample = "\n".join(texts)
    counts = {letter: len(re.findall(letter, sample)) for letter in _LETTERS_PER_SPACE}
    letter = max(counts, key=counts.__getitem__)
    if counts[letter] == 0:
        return False
    n_spaces = len(re.findall(f"{letter} (?={letter})", sample))
    return counts[letter] < _LETTERS_PER_SPACE[letter] * n_spaces
