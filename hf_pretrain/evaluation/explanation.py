"""Which words made a classifier choose its label, by occlusion, which works for any model."""

from collections import defaultdict
from collections.abc import Callable

from torch import Tensor

from ..base.words import word_offsets
from ..data.examples import Example

Offsets = list[tuple[int, int]]

_MOST_WORDS = 20
_WEIGHT_DECIMALS = 4


def word_weights(example: Example, probabilities: Callable[[list[Example]], Tensor]) -> list[dict[str, str | float]]:
    """Return how far the most probable label's log odds fall without each word, for the words that move them most."""
    texts = _texts_by_key(example)
    occurrences = _occurrences(texts)
    occluded = []
    for offsets_by_key in occurrences.values():
        occluded.append({key: _without(text, offsets_by_key[key]) for key, text in texts.items()})

    all_probabilities = probabilities([texts, *occluded])  # (1 + words, labels)
    label = all_probabilities[0].argmax()
    log_odds = all_probabilities[:, label].logit(eps=1e-15)
    falls = (log_odds[0] - log_odds[1:]).tolist()
    weights = {word: round(fall, _WEIGHT_DECIMALS) for word, fall in zip(occurrences, falls, strict=True)}

    words = [word for word, weight in weights.items() if weight != 0]
    strongest = sorted(words, key=lambda word: -abs(weights[word]))[:_MOST_WORDS]
    strongest.sort(key=lambda word: -weights[word])
    return [{"word": word, "weight": weights[word]} for word in strongest]


def _texts_by_key(example: Example) -> dict[str, str]:
    """Return the example's `text` and any `text_pair`. An example with only tokens gets a text made of them."""
    texts: dict[str, str] = {key: example[key] for key in ("text", "text_pair") if key in example}
    return texts or {"text": " ".join(example["tokens"])}


def _occurrences(texts: dict[str, str]) -> dict[str, dict[str, Offsets]]:
    """Return where each lower-cased word occurs in each of the texts."""
    occurrences: dict[str, dict[str, Offsets]] = defaultdict(lambda: defaultdict(list))
    for key, text in texts.items():
        for start, end in word_offsets(text, splits_apostrophes=False):
            word = text[start:end].lower()
            occurrences[word][key].append((start, end))
    return occurrences


def _without(text: str, offsets: Offsets) -> str:
    """Return `text` with the stretches at `offsets` cut out."""
    kept = []
    position = 0
    for start, end in offsets:
        kept.append(text[position:start])
        position = end
    kept.append(text[position:])
    return "".join(kept)
