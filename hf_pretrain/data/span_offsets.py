"""What the offsets of a file's spans count. No tool writes that down, so it is found from how well they fit."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..base.words import word_offsets
from .records import Columns
from .spans import Span

# These characters, of which emoji are the most common, take two units in UTF-16.
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
# The cost of a span that cannot be meant so, where one that cuts a word costs 1.
_MISFIT_COST = 10
# Annotators do cut words, so another way of counting must cost this many times less than Python's.
_CLEARLY_BETTER = 2

Document = tuple[str, list[Span]]


class Counting(NamedTuple):
    """A counting is a tool's way to count characters. A browser counts UTF-16 units, of which an emoji takes two."""

    astral_width: int = 1
    line_end_width: int | None = None  # Of CRLF or LF, where that is not its length in the text.

    def describe(self) -> str:
        """Return the note that tells the user how the offsets were read."""
        differences = []
        if self.astral_width > 1:
            differences.append("an emoji as two characters")
        if self.line_end_width == 1:
            differences.append("CRLF as one character")
        elif self.line_end_width is not None:
            differences.append("a line end as two characters")
        return f"offsets that count {' and '.join(differences)}"

    def indices(self, text: str) -> Sequence[int]:
        """Return the index in `text` that each offset stands for."""
        if self == AS_PYTHON:
            return range(len(text) + 1)
        indices: list[int] = []
        for index, character in enumerate(text):
            width = 1
            if character > "\uffff":
                width = self.astral_width
            elif character == "\n" and self.line_end_width is not None:
                width = self.line_end_width
                if index > 0 and text[index - 1] == "\r":
                    width -= 1  # The CR has been counted.
            indices += [index] * width
        return [*indices, len(text)]


AS_PYTHON = Counting()
_AS_BROWSER = Counting(astral_width=2)
# Of those that fit equally well, the first is taken.
COUNTINGS = (
    AS_PYTHON,
    _AS_BROWSER,
    Counting(astral_width=1, line_end_width=1),
    Counting(astral_width=2, line_end_width=1),
    Counting(astral_width=1, line_end_width=2),
    Counting(astral_width=2, line_end_width=2),
)


def place_span(span: Span, text: str, indices: Sequence[int]) -> Span | None:
    """Return the span with offsets into `text`, or None if it does not fit there."""
    if not 0 <= span.start < span.end < len(indices):
        return None
    start = indices[span.start]
    end = indices[span.end]
    if start == end:
        return None
    if span.quoted and span.quoted.split() != text[start:end].split():
        return None
    return Span(start, end, span.label)


def choose_counting(documents: Iterable[Document], columns: Columns) -> Counting:
    """Return the way of counting under which a file's spans fit its texts."""
    # In any other text, every way of counting gives the same offsets.
    informative = [(text, spans) for text, spans in documents if spans and ("\n" in text or _ASTRAL.search(text))]
    if _all_fit(informative, AS_PYTHON):
        _doubt_emoji(informative, columns)
        return AS_PYTHON
    total_costs = dict.fromkeys(COUNTINGS, 0)
    for text, spans in informative:
        for counting, cost in _misfit_costs(text, spans, COUNTINGS).items():
            total_costs[counting] += cost
    best = min(total_costs, key=total_costs.__getitem__)
    if _CLEARLY_BETTER * total_costs[best] > total_costs[AS_PYTHON]:
        return AS_PYTHON
    columns.note(best.describe())
    return best


def fit_characters(documents: Sequence[Document]) -> bool:
    """Return whether most of the spans, taken as offsets in characters, cover whole words."""
    n_spans = 0
    n_misfits = 0
    for text, spans in documents:
        lowest_cost = min(_misfit_costs(text, spans, COUNTINGS).values())
        n_spans += len(spans)
        n_misfits += min(lowest_cost, len(spans))
    return n_misfits < n_spans / 2


def includes_end(sentences: Sequence[tuple[list[str], list[Span]]]) -> bool | None:
    """Return whether a span of tokens includes its `end`, or None if the spans do not show that."""
    for tokens, spans in sentences:
        for span in spans:
            if span.start == span.end:
                return True  # It would otherwise be empty.
            if span.end == len(tokens):
                return False  # There is no such token.
            if span.quoted:
                without_end = "".join(tokens[span.start : span.end])
                return "".join(span.quoted.split()) != without_end
    return None


def _misfit_costs(text: str, spans: list[Span], countings: Sequence[Counting]) -> dict[Counting, int]:
    """Return, for each way of counting, how badly the spans agree with the text and its words."""
    words = word_offsets(text)
    word_starts = {start for start, _ in words}
    word_ends = {end for _, end in words}
    costs = dict.fromkeys(countings, 0)
    for counting in countings:
        indices = counting.indices(text)
        for span in spans:
            placed = place_span(span, text, indices)
            if placed is None:
                costs[counting] += _MISFIT_COST
            elif placed.start not in word_starts or placed.end not in word_ends:
                costs[counting] += 1
    return costs


def _all_fit(documents: list[Document], counting: Counting) -> bool:
    """Return whether every span covers whole words under this way of counting."""
    for text, spans in documents:
        costs = _misfit_costs(text, spans, [counting])
        if costs[counting] > 0:
            return False
    return True


def _doubt_emoji(documents: list[Document], columns: Columns) -> None:
    """Warn if spans that fit as Python counts also fit as a browser does.

    In a script without spaces, spans that an emoji has shifted still end with a word.
    """
    shifted = []
    for text, spans in documents:
        last_end = max(span.end for span in spans)
        if _ASTRAL.search(text[:last_end]):
            shifted.append((text, spans))
    if shifted and _all_fit(shifted, _AS_BROWSER):
        doubt = f"In {len(shifted):,} text(s), the spans fit whether an emoji counts as one character or as two."
        columns.doubt(f"{doubt} It was counted as one. To settle that, give each span its `text`.")
