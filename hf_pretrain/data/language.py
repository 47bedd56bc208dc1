"""The language of some examples, for a model's card and for the choice of an encoder."""

import math
from collections.abc import Sequence

import chardet

from .examples import Example, texts_of

_MOST_EXAMPLES = 200
_MOST_CHARACTERS_PER_TEXT = 1000


def text_sample(examples: Sequence[Example]) -> str:
    """Return the beginnings of evenly spaced examples, as one text."""
    stride = max(math.ceil(len(examples) / _MOST_EXAMPLES), 1)
    texts = [text for example in examples[::stride] for text in texts_of(example)]
    return " ".join(text[:_MOST_CHARACTERS_PER_TEXT] for text in texts)


def language_of(text: str) -> str | None:
    """Return the ISO 639 code of the likeliest language among those that chardet knows."""
    return chardet.detect(text.encode(errors="ignore"))["language"]
