"""The pattern that cuts scripts without spaces into learnt words, and into small units where none fits."""

import math
import re
from collections.abc import Iterable
from itertools import groupby

from .scripts import HAN, LETTER, UNIT_BOUNDARY, UNSPACED

_RARE_HAN = "[\uf900-\ufaff\U00020000-\U0002fa1f]"
UNIT_END = f"(?={HAN})|(?<={HAN})|{UNIT_BOUNDARY}"


def _longest_of(words: list[str]) -> str:
    """For sorted `words`. It branches letter by letter, and by ranges of letters, so that few choices are tried."""
    branches = [
        (first, re.escape(first) + _longest_of([word[1:] for word in same]))
        for first, same in groupby(filter(None, words), lambda word: word[0])
    ]
    choices = [pattern for _, pattern in branches]
    if len(branches) > 16:
        size = math.isqrt(len(branches))
        groups = (branches[start : start + size] for start in range(0, len(branches), size))
        choices = [f"(?=[{one[0][0]}-{one[-1][0]}])(?:{'|'.join(pattern for _, pattern in one)})" for one in groups]
    return f"(?:{'|'.join(choices)}){'?' * ('' in words)}" if choices else ""


def lexicon_pattern(words: Iterable[str], token_pattern: str) -> str:
    """At each point the longest of `words` that ends with a unit. Other scripts follow `token_pattern`."""
    known = _longest_of(sorted(words))
    choices = [
        *[f"{known}(?:{UNIT_END}|(?!{LETTER}))"] * bool(known),
        f"{LETTER}(?:(?!{UNIT_END}|{_RARE_HAN}){LETTER})*",
    ]
    others = token_pattern.replace(LETTER, f"(?:(?!{UNSPACED}|{_RARE_HAN}){LETTER})")
    return f"(?={UNSPACED})(?:{'|'.join(choices)})|{others}"
