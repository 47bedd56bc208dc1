"""Spans of characters or of tokens, as BIO tags for words."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..base.words import word_offsets
from ..errors import InputError
from .records import Record
from .span_offsets import AS_PYTHON, COUNTINGS, Counting, place_span
from .spans import Span

# A span's first word, the word after its last, and its label.
_WordRange = tuple[int, int, str]


def spans_as_tags(
    text: str, spans: list[Span], record: Record, changes: Counter[str], counting: Counting = AS_PYTHON
) -> tuple[list[str], list[str]]:
    """Return the words of `text` and their BIO tags. `changes` counts what had to be done to the spans."""
    words = word_offsets(text)
    word_starts = [start for start, _ in words]
    word_ends = [end for _, end in words]
    placed = _longest_first(_placed_spans(text, spans, counting, record))
    ranges = []
    for span in placed:
        first = bisect_right(word_ends, span.start)
        stop = bisect_left(word_starts, span.end)
        ranges.append((first, stop, span.label))
    tags = _bio_tags(ranges, len(words), changes)

    widened = set()
    for span, (first, stop, label) in zip(placed, ranges, strict=True):
        is_tagged = first < stop and tags[first] == f"B-{label}"
        if is_tagged and (word_starts[first] < span.start or word_ends[stop - 1] > span.end):
            widened.add((first, stop))
    changes["ended inside a word and were widened to the whole word"] += len(widened)
    return [text[start:end] for start, end in words], tags


def token_spans_as_tags(
    tokens: list[str], spans: list[Span], is_inclusive: bool, record: Record, changes: Counter[str]
) -> list[str]:
    """Return the BIO tags of `tokens`, for spans that count tokens from 0."""
    ranges = []
    for span in _longest_first(spans):
        stop = span.end
        if is_inclusive:
            stop += 1
        if not 0 <= span.start < stop <= len(tokens):
            raise record.form_error(f"the span {span.describe()} does not fit its {len(tokens)} tokens")
        ranges.append((span.start, stop, span.label))
    return _bio_tags(ranges, len(tokens), changes)


def _placed_spans(text: str, spans: list[Span], file_counting: Counting, record: Record) -> Iterator[Span]:
    """Yield each span with offsets into `text`."""
    indices: dict[Counting, Sequence[int]] = {}
    for span in spans:
        countings = [file_counting]
        # A span that quotes its text shows by itself how it was counted.
        if span.quoted:
            countings += COUNTINGS
        for counting in countings:
            if counting not in indices:
                indices[counting] = counting.indices(text)
            placed = place_span(span, text, indices[counting])
            if placed is not None:
                break
        if placed is None:
            raise InputError(
                f"{record.where}: the span {span.describe()} does not fit the text. "
                "Was the text changed after labelling?"
            )
        yield placed


def _longest_first(spans: Iterable[Span]) -> list[Span]:
    """Return the distinct spans by falling length, and those of one length from left to right."""
    distinct = {Span(span.start, span.end, span.label) for span in spans}
    return sorted(distinct, key=lambda span: (span.start - span.end, span.start, span.label))


def _bio_tags(ranges: Iterable[_WordRange], n_words: int, changes: Counter[str]) -> list[str]:
    """Return a tag for each word. Of two ranges that overlap, the earlier wins."""
    tags = ["O"] * n_words
    for first, stop, label in ranges:
        if first >= stop:
            changes["contained no word and were left out"] += 1
        elif any(tags[index] != "O" for index in range(first, stop)):
            changes["overlapped a longer one and were left out"] += 1
        else:
            tags[first:stop] = [f"I-{label}"] * (stop - first)
            tags[first] = f"B-{label}"
    return tags
