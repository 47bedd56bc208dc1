"""Spans of characters or of tokens, as tags for words."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..base.words import word_offsets
from ..errors import InputError
from .records import Columns, Record

_LABEL_KEYS = ("label", "labels", "entity", "entity_group", "entity_type", "type", "tag")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_MISFIT_COST = 10  # Of a span that cannot be meant so, where one that cuts a word costs 1.


class Span(NamedTuple):
    start: int
    end: int
    label: str
    quoted: str | None = None  # The text that the tool says it covers.


class Counting(NamedTuple):
    """How a tool counts characters. A browser counts UTF-16 units, of which an emoji takes two."""

    astral_width: int = 1
    line_end_width: int | None = None  # Of CRLF or LF, where that is not its length in the text.

    def describe(self) -> str:
        parts = ["an emoji as two characters"] if self.astral_width == 2 else []
        if self.line_end_width is not None:
            parts.append("CRLF as one character" if self.line_end_width == 1 else "a line end as two characters")
        return f"offsets that count {' and '.join(parts)}"

    def indices(self, text: str) -> Sequence[int]:
        """Return the index in `text` that each offset stands for."""
        if self == AS_PYTHON:
            return range(len(text) + 1)
        indices: list[int] = []
        for index, character in enumerate(text):
            width = self.astral_width if character > "\uffff" else 1
            if character == "\n" and self.line_end_width is not None:
                follows_cr = index > 0 and text[index - 1] == "\r"
                width = self.line_end_width - 1 if follows_cr else self.line_end_width
            indices += [index] * width
        return [*indices, len(text)]


AS_PYTHON = Counting()
_COUNTINGS = [Counting(astral, line_end) for line_end in (None, 1, 2) for astral in (1, 2)]


def parse_span(item: Any, record: Record) -> Span:
    """Return the span that a list of three, or an object with named fields, stands for."""
    try:
        if isinstance(item, Mapping):
            start, end = (item[name] if name in item else item[f"{name}_offset"] for name in ("start", "end"))
            label = item[next((key for key in _LABEL_KEYS if key in item), "label")]
            quoted = item.get("text")
        else:
            start, end, label = item
            quoted = None
        span = Span(int(start), int(end), "", None if quoted is None else str(quoted))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise record.form_error(f"{item!r:.80} is not a span with a start, an end and a label") from None
    if isinstance(label, list):
        label = label[0] if label else None
    is_nan = label != label
    if label is None or is_nan or not str(label).strip():
        raise InputError(f"{record.where}: the span {item!r} has no label. Give it one, or remove the span.")
    return span._replace(label=" ".join(str(label).split()))


def _placed(span: Span, text: str, indices: Sequence[int]) -> Span | None:
    """Return the span with offsets into `text`, or None if it does not fit there."""
    if not 0 <= span.start < span.end < len(indices):
        return None
    start = indices[span.start]
    end = indices[span.end]
    if start == end or (span.quoted and span.quoted.split() != text[start:end].split()):
        return None
    return Span(start, end, span.label)


def _misfit(text: str, spans: list[Span], countings: Sequence[Counting]) -> list[int]:
    """Return, for each way of counting, how badly the spans agree with the text and its words."""
    words = word_offsets(text)
    starts = {start for start, _ in words}
    ends = {end for _, end in words}
    costs = []
    for counting in countings:
        indices = counting.indices(text)
        placed = [_placed(span, text, indices) for span in spans]
        cutting = sum(span.start not in starts or span.end not in ends for span in placed if span is not None)
        costs.append(cutting + _MISFIT_COST * placed.count(None))
    return costs


def choose_counting(documents: Iterable[tuple[str, list[Span]]], columns: Columns) -> Counting:
    """Return the way of counting under which a file's spans fit its texts. No tool writes down which it used."""
    telling = [(text, spans) for text, spans in documents if spans and ("\n" in text or _ASTRAL.search(text))]
    if not any(_misfit(text, spans, [AS_PYTHON])[0] for text, spans in telling):
        _doubt_emoji(telling, columns)
        return AS_PYTHON
    costs = [sum(own) for own in zip(*(_misfit(text, spans, _COUNTINGS) for text, spans in telling), strict=True)]
    # Annotators do cut words, so another way must do clearly better.
    if 2 * min(costs) > costs[0]:
        return AS_PYTHON
    best = _COUNTINGS[costs.index(min(costs))]
    columns.notes[best.describe()] = None
    return best


def _doubt_emoji(documents: list[tuple[str, list[Span]]], columns: Columns) -> None:
    """In a script without spaces, spans that an emoji has shifted still end with a word."""
    shifted = [(text, spans) for text, spans in documents if _ASTRAL.search(text[: max(span.end for span in spans)])]
    if shifted and not any(_misfit(text, spans, [Counting(astral_width=2)])[0] for text, spans in shifted):
        doubt = f"In {len(shifted):,} text(s), the spans fit whether an emoji counts as one character or as two."
        columns.doubts[f"{doubt} It was counted as one. To settle that, give each span its `text`."] = None


def fit_characters(documents: Sequence[tuple[str, list[Span]]]) -> bool:
    """Whether most of the spans, taken as offsets in characters, cover whole words."""
    misfits = sum(min(min(_misfit(text, spans, _COUNTINGS)), len(spans)) for text, spans in documents)
    return 2 * misfits < sum(len(spans) for _, spans in documents)


def _tags(ranges: Iterable[tuple[int, int, str]], length: int, changes: Counter[str]) -> list[str]:
    """Return the BIO tags of `length` words. Each range is a first word, a stop and a label, and the earlier wins."""
    tags = ["O"] * length
    for first, stop, label in ranges:
        if first >= stop:
            changes["contained no word and were left out"] += 1
        elif any(tags[index] != "O" for index in range(first, stop)):
            changes["overlapped a longer one and were left out"] += 1
        else:
            tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
    return tags


def _longest_first(spans: Iterable[Span]) -> list[Span]:
    return sorted({span._replace(quoted=None) for span in spans}, key=lambda span: (span.start - span.end, span[:3]))


def spans_as_tags(
    text: str, spans: list[Span], record: Record, changes: Counter[str], counting: Counting = AS_PYTHON
) -> tuple[list[str], list[str]]:
    """Return the words of `text` and their BIO tags. `changes` counts what had to be done to the spans."""
    indices = {counting: counting.indices(text)}

    def placed(span: Span) -> Span:
        # A span that quotes its text shows by itself how it was counted.
        for way in [counting, *_COUNTINGS] if span.quoted else [counting]:
            if way not in indices:
                indices[way] = way.indices(text)
            if found := _placed(span, text, indices[way]):
                return found
        raise InputError(
            f"{record.where}: the span {list(span[:3])} does not fit the text. Was the text changed after labelling?"
        )

    words = word_offsets(text)
    starts = [start for start, _ in words]
    ends = [end for _, end in words]
    ordered = _longest_first(map(placed, spans))
    ranges = [(bisect_right(ends, span.start), bisect_left(starts, span.end), span.label) for span in ordered]
    tags = _tags(ranges, len(words), changes)
    widened = {
        (first, stop)
        for span, (first, stop, label) in zip(ordered, ranges, strict=True)
        if first < stop and tags[first] == f"B-{label}" and (starts[first] < span.start or ends[stop - 1] > span.end)
    }
    changes["ended inside a word and were widened to the whole word"] += len(widened)
    return [text[start:end] for start, end in words], tags


def includes_end(sentences: Sequence[tuple[list[str], list[Span]]]) -> bool | None:
    """Return whether a span of tokens includes its `end`, or None if the spans do not show that."""
    for tokens, spans in sentences:
        for span in spans:
            if span.start == span.end or span.end == len(tokens):
                return span.start == span.end
            if span.quoted:
                return "".join(span.quoted.split()) != "".join(tokens[span.start : span.end])
    return None


def token_spans_as_tags(
    tokens: list[str], spans: list[Span], is_inclusive: bool, record: Record, changes: Counter[str]
) -> list[str]:
    """Return the BIO tags of `tokens`, for spans that count tokens from 0."""
    ranges = []
    for span in _longest_first(spans):
        stop = span.end + 1 if is_inclusive else span.end
        if not 0 <= span.start < stop <= len(tokens):
            raise record.form_error(f"the span {list(span[:3])} does not fit its {len(tokens)} tokens")
        ranges.append((span.start, stop, span.label))
    return _tags(ranges, len(tokens), changes)
