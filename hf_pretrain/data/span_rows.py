"""Rows that mark their entities as spans, of characters or of tokens."""

from collections import Counter
from typing import Any

from .annotations import verdict_of
from .examples import Example, as_items, as_text, parsed_list, text_input, texts_of, tokens_column
from .label_checks import doubt_empty_rows
from .labelled import Reader
from .records import USUAL_NAMES, Columns, Record
from .spans import Span, choose_counting, fit_characters, includes_end, parse_span, spans_as_tags, token_spans_as_tags

_GLINER_TOKENS = "tokenized_text"  # Its spans include their last token.


def _items_of(record: Record, columns: Columns) -> list[Any] | None:
    """Return the row's spans as they were written, or None if it has no such field."""
    names = [columns.find("spans", record.fields)] if columns.chosen("spans") else USUAL_NAMES["spans"]
    for name in filter(None, names):
        value = record.fields.get(name)
        items = parsed_list(value) if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, list | tuple | dict) for item in items):
            record.fields.taken[name] = None
            return list(items)
    return None


def _tokens_of(record: Record, columns: Columns) -> list[str]:
    name = tokens_column(record, columns)
    is_text = name is None or (columns.chosen("text") and isinstance(record.fields.get(name), str))
    return [] if is_text else [as_text(token, record) for token in as_items(record.fields.get(str(name)))]


def _text_of(record: Record, columns: Columns) -> str:
    return " ".join(texts_of(text_input(record, columns)))


class SpanRows:
    """The spans of all the records, which together show what their offsets count.

    Attributes:
        changes: What had to be done to the spans so far.
        counts_tokens: Whether the offsets are of a row's tokens, and not of its text's characters.
    """

    def __init__(self, records: list[Record], columns: Columns) -> None:
        self.changes: Counter[str] = Counter()
        self._columns = columns
        self._records = [record for record in records if verdict_of(record, columns) in (None, "accept")]
        self._spans: dict[int, list[Span]] = {}
        for record in self._records:
            if (items := _items_of(record, columns)) is not None:
                self._spans[id(record)] = [parse_span(item, record) for item in items]
        self._marked = [record for record in self._records if self._spans.get(id(record))]
        self.counts_tokens = self._counts_tokens()

    @property
    def are_present(self) -> bool:
        return bool(self._marked) or len(self._spans) == len(self._records)

    def _counts_tokens(self) -> bool:
        """Beside a list of tokens, only a text that the spans fit shows that they are of characters."""
        if not self._marked or not all(_tokens_of(record, self._columns) for record in self._marked):
            return False
        if not all(isinstance(record.fields.get("text"), str) for record in self._marked):
            return True
        for record in self._marked:
            if max(span.end for span in self._spans[id(record)]) > len(_tokens_of(record, self._columns)):
                return False
        if _GLINER_TOKENS in self._marked[0].fields:
            return True
        return not fit_characters([(record.fields.get("text", ""), self._spans[id(record)]) for record in self._marked])

    def reader(self) -> Reader:
        unconfirmed = [record for record in self._records if verdict_of(record, self._columns) is None]
        doubt_empty_rows([self._spans.get(id(record)) for record in unconfirmed], "entity", self._columns)
        return self._token_reader() if self.counts_tokens else self._character_reader()

    def _spans_of(self, record: Record) -> list[Span] | None:
        # Prodigy leaves the field out of an accepted text that has none.
        return self._spans.get(id(record), [] if record.fields.get("answer") == "accept" else None)

    def _character_reader(self) -> Reader:
        documents = ((_text_of(record, self._columns), self._spans[id(record)]) for record in self._marked)
        counting = choose_counting(documents, self._columns)

        def read(record: Record, columns: Columns) -> Example | None:
            text = _text_of(record, columns)
            spans = self._spans_of(record)
            if spans is None or not text.strip():
                return None
            tokens, tags = spans_as_tags(text, spans, record, self.changes, counting)
            return {"tokens": tokens, "tags": tags}

        return read

    def _token_reader(self) -> Reader:
        first = self._marked[0]
        is_inclusive = includes_end([(_tokens_of(one, self._columns), self._spans[id(one)]) for one in self._marked])
        if is_inclusive is None and _GLINER_TOKENS not in first.fields:
            raise first.form_error("the spans count tokens, and nothing shows whether one includes its last number")
        self._columns.notes["spans that count tokens"] = None

        def read(record: Record, columns: Columns) -> Example | None:
            tokens = _tokens_of(record, columns)
            spans = self._spans_of(record)
            if spans is None or not tokens:
                return None
            record.fields.taken[str(tokens_column(record, columns))] = None
            tags = token_spans_as_tags(tokens, spans, is_inclusive is not False, record, self.changes)
            return {"tokens": tokens, "tags": tags}

        return read
