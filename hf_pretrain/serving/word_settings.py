"""What `predict.py` must be told to find words and their tokens, which `tokenizers` 1.x does not report."""

import json
import re
import sys
from functools import cache
from typing import Any

from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import TokenizersBackend

from ..base.spelling import SpellingTokenizer
from ..base.words import PLAIN_WORDS, SPAN_WORDS

_SURROGATES = range(0xD800, 0xE000)
# An atom is a bracketed class, or an escape.
_ATOM = re.compile(r"\[(?:\\.|[^\\\]])+\]|\\p\{\w+\}|\\.", re.DOTALL)
_NAMED_CLASS = re.compile(r"\\[pwWdDsS]")


@cache
def _explicit_class(character_class: str) -> str:
    """Return a class for Python's engine that lists the characters which `tokenizers` finds in this one."""
    everything = "".join(chr(code) for code in range(sys.maxunicode + 1) if code not in _SURROGATES)
    run_finder = pre_tokenizers.Split(Regex(f"{character_class}+"), "removed", invert=True)
    ranges = [f"{re.escape(run[0])}-{re.escape(run[-1])}" for run, _ in run_finder.pre_tokenize_str(everything)]
    return f"[{''.join(ranges)}]"


def python_pattern(pattern: str) -> str:
    r"""Return a pattern of `tokenizers` for Python's engine, which lacks `\p{L}` and means something else by `\w`."""

    def translated(match: re.Match[str]) -> str:
        atom = match[0]
        if atom == r"\b":
            # In these patterns it always follows a letter.
            letter = _explicit_class(r"\w")
            return f"(?!{letter})"
        without_escaped_backslashes = atom.replace("\\\\", "")
        if _NAMED_CLASS.search(without_escaped_backslashes):
            return _explicit_class(atom)
        return atom

    return _ATOM.sub(translated, pattern)


def _word_level_pattern(backend: Tokenizer) -> str:
    """Return the pattern for the words of one of our word-level tokenizers."""
    return json.loads(backend.pre_tokenizer.__getstate__())["pattern"]["Regex"]


def _added_tokens(backend: Tokenizer) -> dict[str, int]:
    """Return the id of each token that the user has added, by its normalized spelling."""
    ids = {}
    for token_id, token in backend.get_added_tokens_decoder().items():
        if not token.special:
            ids[backend.normalizer.normalize_str(token.content)] = token_id
    return ids


def spells_words(tokenizer: TokenizersBackend) -> bool:
    """Return whether the model reads the characters of words, or their n-grams."""
    return isinstance(tokenizer, SpellingTokenizer) or bool(getattr(tokenizer, "subwords", None))


def word_settings(tokenizer: TokenizersBackend, backend: Tokenizer, splits_as_spans: bool) -> dict[str, Any]:
    """Return the fields of `predictor.json` for a model that tags or spells words. `backend` does not truncate."""
    if splits_as_spans:
        word_pattern = SPAN_WORDS
    elif getattr(tokenizer, "reads_words", False):
        word_pattern = _word_level_pattern(backend)
    else:
        word_pattern = PLAIN_WORDS
    token_pattern = ""
    added_tokens = {}
    if spells_words(tokenizer):
        token_pattern = python_pattern(_word_level_pattern(backend))
        added_tokens = _added_tokens(backend)
    # The frame is the special tokens around a text, which any text shows.
    sample = backend.encode("a")
    text_start = sample.special_tokens_mask.index(0)
    text_end = len(sample) - sample.special_tokens_mask[::-1].index(0)
    return {
        "word_pattern": python_pattern(word_pattern),
        "token_pattern": token_pattern,
        "added_tokens": added_tokens,
        "subwords": getattr(tokenizer, "subwords", None),
        "pair_boundary": backend.encode("", "").ids,
        "frame": [sample.ids[:text_start], sample.ids[text_end:]],
        "frame_types": [sample.type_ids[:text_start], sample.type_ids[text_start], sample.type_ids[text_end:]],
    }
