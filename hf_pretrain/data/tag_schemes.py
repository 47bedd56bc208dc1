"""Tags that mark spans. Models learn BIO, which pipelines can group, and results go back to the user's scheme."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

# Each span has a type, its first word, and the word after its last.
Spans = set[tuple[str, int, int]]
SPAN_TAG = re.compile(r"([BIMESLU])-(.+)")
# The prefix of a span's only word, and of the first, an inner and the last word of a longer span.
_SCHEME_PREFIXES = {
    "BIO": ("B", "B", "I", "I"),
    "IOB1": ("I", "I", "I", "I"),
    "BIOES": ("S", "B", "I", "E"),
    "BMES": ("S", "B", "M", "E"),
    "BILOU": ("U", "B", "I", "L"),
}
# A word with one of these prefixes never continues a span.
_BREAKING_PREFIXES = {"B", "S", "U", "O"}
# A word with one of these is the last of its span.
_CLOSING_PREFIXES = {"E", "S", "L", "U"}
# The scheme is detected from this many of the first sentences.
_SCHEME_SAMPLE_SENTENCES = 2000


def spans(tags: Sequence[str]) -> Spans:
    """Return the (type, start, stop) of each span in any of the schemes, read as leniently as `conlleval` does."""
    found = set()
    open_type = None  # The type of the span that the last word left open.
    start = 0
    for position, tag in enumerate([*tags, "O"]):
        match = SPAN_TAG.fullmatch(tag)
        if match:
            prefix, span_type = match.groups()
        else:
            prefix = "O"
            span_type = None
        if open_type is not None and (prefix in _BREAKING_PREFIXES or span_type != open_type):
            found.add((open_type, start, position))
            open_type = None
        if span_type is not None and open_type is None:
            open_type = span_type
            start = position
        if open_type is not None and prefix in _CLOSING_PREFIXES:
            found.add((open_type, start, position + 1))
            open_type = None
    return found


def from_left_to_right(word_spans: Spans) -> list[tuple[str, int, int]]:
    """Return the spans in the order of their first words."""
    return sorted(word_spans, key=lambda span: span[1])


def is_span_tag(tag: str) -> bool:
    """Return whether a tag is `O`, a bare `B` or `I`, or a prefix with a type, such as `B-LOC` or `B_LOC`."""
    return re.fullmatch(r"O|[BI]|[BIMESLU][-_].+", tag) is not None


def span_reader(tags: Iterable[str]) -> Callable[[Sequence[str]], Spans] | None:
    """Return the function that finds the spans in a sentence of this tag set.

    Return None if its tags mark no spans, as parts of speech do not.
    """
    tag_set = set(tags) - {""}
    inside_tags = tag_set - {"O"}
    if not inside_tags:
        return None
    if any(map(SPAN_TAG.fullmatch, inside_tags)):
        return spans
    if all(re.fullmatch(r"[BIMESLU]_.+", tag) for tag in inside_tags):
        return _spans_with_underscores
    are_bare_prefixes = inside_tags <= set("BIMESLU") and not inside_tags.isdisjoint("BI")
    if are_bare_prefixes:
        return partial(_spans_after_renaming, {tag: f"{tag}-span" for tag in inside_tags})
    # A tag set of single letters may have O for a pronoun.
    are_bare_types = "O" in tag_set and all(len(tag) > 1 for tag in inside_tags)
    if are_bare_types:
        return partial(_spans_after_renaming, {tag: f"I-{tag}" for tag in inside_tags})
    return None


def _spans_with_underscores(tags: Sequence[str]) -> Spans:
    """Return the spans that tags such as `B_LOC` mark."""
    return spans([tag.replace("_", "-", 1) for tag in tags])


def _spans_after_renaming(new_names: dict[str, str], tags: Sequence[str]) -> Spans:
    return spans([new_names.get(tag, tag) for tag in tags])


def in_scheme(tags: Sequence[str], scheme: str | None) -> list[str]:
    """Return tags that mark the same spans, and are well formed in `scheme`.

    Tags that mark no span, and all of them if there is no scheme, stay as they are.
    """
    result = list(tags)
    if not scheme:
        return result
    previous_end = None  # The type and the stop of the span before.
    for span_type, start, stop in from_left_to_right(spans(tags)):
        only, first, inner, last = _SCHEME_PREFIXES[scheme]
        if stop - start == 1:
            prefixes = [only]
        else:
            prefixes = [inner] * (stop - start)
            prefixes[0] = first
            prefixes[-1] = last
        # IOB1 has a B only where two spans of one type meet.
        if scheme == "IOB1" and previous_end == (span_type, start):
            prefixes[0] = "B"
        result[start:stop] = [f"{prefix}-{span_type}" for prefix in prefixes]
        previous_end = (span_type, stop)
    return result


def detect_scheme(sentences: Iterable[Sequence[str]]) -> str | None:
    """Return the scheme that explains the most sentences, or None for plain tags, such as parts of speech."""
    tagged = [list(tags) for tags in sentences]
    inside_tags = {tag for tags in tagged for tag in tags} - {"O"}
    if not inside_tags or not all(map(SPAN_TAG.fullmatch, inside_tags)):
        return None
    sample = tagged[:_SCHEME_SAMPLE_SENTENCES]

    def n_well_formed(scheme: str) -> int:
        return sum(1 for tags in sample if in_scheme(tags, scheme) == tags)

    return max(_SCHEME_PREFIXES, key=n_well_formed)
