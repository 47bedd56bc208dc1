"""Spans of words as entities, with their offsets in characters."""

import math
from typing import Any

from ..base.words import located
from .tag_schemes import Spans, from_left_to_right


def entities(text: str, words: list[str], word_spans: Spans, scores: list[Any]) -> list[dict[str, Any]]:
    """Return each span of `words` as an entity in `text`, whose score is the mean of its words' `scores`."""
    offsets = located(text, words)
    results = []
    for label, first, stop in from_left_to_right(word_spans):
        start, _ = offsets[first]
        _, end = offsets[stop - 1]
        mean_score = math.fsum(scores[first:stop]) / (stop - first)
        score = round(mean_score, ndigits=6)
        results.append({"start": start, "end": end, "text": text[start:end], "label": label, "score": score})
    return results
