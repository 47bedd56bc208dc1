"""Which words made a classifier choose its label, by occlusion, which works for any model."""

from collections import defaultdict
from collections.abc import Callable

from torch import Tensor

from ..base.words import word_offsets
from ..data.examples import Example

_MOST_WORDS = 20


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    starts, ends = [0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)]
    return "".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def word_weights(example: Example, probabilities: Callable[[list[Example]], Tensor]) -> list[dict[str, str | float]]:
    """How far the likeliest label's log-odds fall without each word, for the words that move them most."""
    texts: dict[str, str] = {name: example[name] for name in ("text", "text_pair") if name in example}
    texts = texts or {"text": " ".join(example["tokens"])}
    places: dict[str, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for name, text in texts.items():
        for start, end in word_offsets(text, splits_apostrophes=False):
            places[text[start:end].lower()][name].append((start, end))
    variants = [{name: _without(text, spans[name]) for name, text in texts.items()} for spans in places.values()]
    rows = probabilities([texts, *variants])
    odds = rows[:, rows[0].argmax()].logit(1e-15)
    weights = [(word, round(float(odds[0] - one), 4)) for word, one in zip(places, odds[1:], strict=True)]
    largest = sorted((pair for pair in weights if pair[1]), key=lambda pair: -abs(pair[1]))[:_MOST_WORDS]
    return [{"word": word, "weight": weight} for word, weight in sorted(largest, key=lambda pair: -pair[1])]
