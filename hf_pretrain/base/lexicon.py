"""Patterns that find the longest known word: in scripts without spaces, and at the start of an unknown word."""

import math
import re
from collections.abc import Iterable
from itertools import groupby

from .scripts import HAN, LETTER, UNIT_BOUNDARY, UNSPACED

_RARE_HAN = "[\uf900-\ufaff\U00020000-\U0002fa1f]"
UNIT_END = f"(?={HAN})|(?<={HAN})|{UNIT_BOUNDARY}"
_MOST_UNGROUPED_BRANCHES = 16


def _longest_word_pattern(words: list[str]) -> str:
    """Return a pattern for the longest of the sorted `words`. It branches letter by letter, to try few choices."""
    branches = {}
    for first_letter, same_start in groupby(filter(None, words), lambda word: word[0]):
        endings = [word[1:] for word in same_start]
        branches[first_letter] = re.escape(first_letter) + _longest_word_pattern(endings)
    if not branches:
        return ""
    choices = list(branches.values())
    if len(branches) > _MOST_UNGROUPED_BRANCHES:
        choices = _grouped_by_range(branches)
    pattern = f"(?:{'|'.join(choices)})"
    a_word_ends_here = "" in words
    return f"{pattern}?" if a_word_ends_here else pattern


def _grouped_by_range(branches: dict[str, str]) -> list[str]:
    """Return the patterns in groups, each of which is tried only if the next letter is in its range."""
    first_letters = list(branches)
    group_size = math.isqrt(len(branches))
    groups = []
    for start in range(0, len(branches), group_size):
        letters = first_letters[start : start + group_size]
        choices = "|".join(branches[letter] for letter in letters)
        groups.append(f"(?=[{letters[0]}-{letters[-1]}])(?:{choices})")
    return groups


def lexicon_pattern(words: Iterable[str], token_pattern: str) -> str:
    """Return a pattern for the longest of `words` that ends with a unit. Other scripts follow `token_pattern`."""
    choices = []
    known_word = _longest_word_pattern(sorted(words))
    if known_word:
        choices.append(f"{known_word}(?:{UNIT_END}|(?!{LETTER}))")
    one_unit = f"{LETTER}(?:(?!{UNIT_END}|{_RARE_HAN}){LETTER})*"
    choices.append(one_unit)
    other_scripts = token_pattern.replace(LETTER, f"(?:(?!{UNSPACED}|{_RARE_HAN}){LETTER})")
    return f"(?={UNSPACED})(?:{'|'.join(choices)})|{other_scripts}"


def stem_pattern(stems: Iterable[str], token_pattern: str) -> str:
    """Return a pattern for the longest of `stems` at the start of a word. All else follows `token_pattern`."""
    return f"(?<!{LETTER})(?={LETTER}){_longest_word_pattern(sorted(stems))}|{token_pattern}"
