"""The language of some examples, for a model's card and for the choice of an encoder."""

import math
from collections import Counter
from collections.abc import Sequence

import chardet

from .examples import Example, texts_of

_MOST_EXAMPLES = 200
_MOST_CHARACTERS_PER_TEXT = 1000
_SECOND_LANGUAGE_SHARE = 0.15  # In seven English sets, no other language was detected in over 7% of 200 texts.
_FEWEST_TEXTS_OF_A_LANGUAGE = 6


def _evenly_spaced(examples: Sequence[Example]) -> Sequence[Example]:
    return examples[:: max(math.ceil(len(examples) / _MOST_EXAMPLES), 1)]


def text_sample(examples: Sequence[Example]) -> str:
    """Return the beginnings of evenly spaced examples, as one text."""
    texts = [text for example in _evenly_spaced(examples) for text in texts_of(example)]
    return " ".join(text[:_MOST_CHARACTERS_PER_TEXT] for text in texts)


def language_of(text: str) -> str | None:
    """Return the ISO 639 code of the likeliest language among those that chardet knows."""
    return chardet.detect(text.encode(errors="ignore"))["language"]


def has_second_language(examples: Sequence[Example], first: str) -> bool:
    """Return whether a good part of the examples is in one other language than `first`.

    The detector often errs on a short text, but its errors scatter over many languages.
    """
    texts = [texts_of(example)[0][:_MOST_CHARACTERS_PER_TEXT] for example in _evenly_spaced(examples)]
    counts = Counter(map(language_of, texts))
    others = [count for language, count in counts.items() if language not in (first, None)]
    return max(others, default=0) >= max(_SECOND_LANGUAGE_SHARE * len(texts), _FEWEST_TEXTS_OF_A_LANGUAGE)
