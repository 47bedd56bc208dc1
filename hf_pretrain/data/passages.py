"""Long tagged documents as passages, of which training can shuffle and batch many."""

from collections.abc import Iterator

from .examples import Example

# A document of up to this many words is left whole, and so is the rest of one that has been cut.
_MOST_UNCUT_WORDS = 120
# A passage that is cut off has at least this many words.
_MIN_WORDS = 20
# It has at most this many, unless a span runs on past them.
_MAX_WORDS = 80
_SENTENCE_ENDS = set(".!?。！？")


def passages(example: Example) -> Iterator[Example]:
    """Yield a document in passages, cut at a sentence's end where possible, and never inside a span of its BIO tags."""
    words = example["tokens"]
    tags = example["tags"]
    start = 0
    while len(words) - start > _MOST_UNCUT_WORDS:
        cuts = _possible_cuts(tags, start)
        if not cuts:
            break
        cuts_after_sentence = [cut for cut in cuts if words[cut - 1] in _SENTENCE_ENDS]
        end = max(cuts_after_sentence or cuts)
        yield {"tokens": words[start:end], "tags": tags[start:end]}
        start = end
    yield {"tokens": words[start:], "tags": tags[start:]}


def _possible_cuts(tags: list[str], start: int) -> list[int]:
    """Return the places outside spans that give a passage of a good length, or else the first place after those."""
    cuts: list[int] = []
    for cut in range(start + _MIN_WORDS, len(tags)):
        if cuts and cut > start + _MAX_WORDS:
            break
        if not tags[cut].startswith("I-"):
            cuts.append(cut)
    return cuts
