"""Long tagged documents as passages, of which training can shuffle and batch many."""

from collections.abc import Iterator

from .examples import Example

_LONGEST, _SHORTEST, _AIM = 120, 20, 80  # Words.
_SENTENCE_ENDS = {*".!?。！？"}


def passages(example: Example) -> Iterator[Example]:
    """Cut at the end of a sentence where possible, and never inside a span of the BIO `tags`."""
    words, tags, start = example["tokens"], example["tags"], 0
    while len(words) - start > _LONGEST:
        free = (end for end in range(start + _SHORTEST, len(words)) if not tags[end].startswith("I-"))
        if (first := next(free, None)) is None:
            break
        ends = [first, *(end for end in range(first, start + _AIM + 1) if not tags[end].startswith("I-"))]
        end = max(ends, key=lambda end: (words[end - 1] in _SENTENCE_ENDS, end))
        yield {"tokens": words[start:end], "tags": tags[start:end]}
        start = end
    yield {"tokens": words[start:], "tags": tags[start:]}
