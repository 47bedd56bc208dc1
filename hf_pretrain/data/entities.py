"""Spans of words as entities, with their offsets in characters."""

import math
from typing import Any

from ..base.words import located
from .tag_schemes import Spans


def entities(text: str, words: list[str], found: Spans, scores: list[Any]) -> list[dict[str, Any]]:
    offsets, results = located(text, words), []
    for label, first, stop in sorted(found, key=lambda span: span[1]):
        start, end = offsets[first][0], offsets[stop - 1][1]
        score = round(math.fsum(scores[first:stop]) / (stop - first), 6)
        results.append({"start": start, "end": end, "text": text[start:end], "label": label, "score": score})
    return results
