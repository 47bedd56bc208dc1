"""Rows that mark their entities as spans, of characters or of tokens."""

from collections import Counter
from typing import Any

from .annotations import verdict_of
from .examples import Example, as_items, as_text, parsed_list, text_input, texts_of, tokens_column
from .label_checks import doubt_empty_rows
from .labelled import Reader
from .records import USUAL_NAMES, Columns, Record
from .span_offsets import choose_counting, fit_characters, includes_end
from .span_tags import spans_as_tags, token_spans_as_tags
from .spans import Span, parse_span

# GLiNER's data has its tokens in this field, and its spans include their last token.
_GLINER_TOKENS = "tokenized_text"


class SpanRows:
    """Holds the spans of all the records, which together show what their offsets count.

    Attributes:
        changes: What had to be done to the spans so far.
        counts_tokens: Whether the offsets are of a row's tokens, and not of its text's characters.
    """

    def __init__(self, records: list[Record], columns: Columns) -> None:
        self.changes: Counter[str] = Counter()
        self._columns = columns
        self._records = [record for record in records if verdict_of(record, columns) in (None, "accept")]
        self._spans: dict[int, list[Span]] = {}  # By the id of each record that has a field for them.
        self._marked: list[tuple[Record, list[Span]]] = []  # The records that have at least one.
        for record in self._records:
            items = _written_spans(record, columns)
            if items is None:
                continue
            spans = [parse_span(item, record) for item in items]
            self._spans[id(record)] = spans
            if spans:
                self._marked.append((record, spans))
        self.counts_tokens = self._counts_tokens()

    @property
    def are_present(self) -> bool:
        """Return whether some row has a span, or else every row has an empty list of them."""
        return bool(self._marked) or len(self._spans) == len(self._records)

    def reader(self) -> Reader:
        """Return the function that makes a tagged sentence of a record."""
        unconfirmed = [record for record in self._records if verdict_of(record, self._columns) is None]
        doubt_empty_rows([self._spans.get(id(record)) for record in unconfirmed], "entity", self._columns)
        if self.counts_tokens:
            return self._token_reader()
        return self._character_reader()

    def _counts_tokens(self) -> bool:
        """Return whether the offsets are of tokens.

        Beside a list of tokens, only a text that the spans fit shows that they are of characters.
        """
        records = [record for record, _ in self._marked]
        if not records or not all(_tokens_of(record, self._columns) for record in records):
            return False
        if not all(isinstance(record.fields.get("text"), str) for record in records):
            return True
        for record, spans in self._marked:
            last_end = max(span.end for span in spans)
            if last_end > len(_tokens_of(record, self._columns)):
                return False
        if _GLINER_TOKENS in records[0].fields:
            return True
        documents = [(record.fields.get("text", ""), spans) for record, spans in self._marked]
        return not fit_characters(documents)

    def _spans_of(self, record: Record) -> list[Span] | None:
        """Return a record's spans, or None if it is not annotated."""
        spans = self._spans.get(id(record))
        # Prodigy leaves the field out of an accepted text that has none.
        if spans is None and record.fields.get("answer") == "accept":
            return []
        return spans

    def _character_reader(self) -> Reader:
        documents = ((_text_of(record, self._columns), spans) for record, spans in self._marked)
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
        is_inclusive = self._includes_last_token()
        self._columns.note("spans that count tokens")

        def read(record: Record, columns: Columns) -> Example | None:
            tokens = _tokens_of(record, columns)
            spans = self._spans_of(record)
            if spans is None or not tokens:
                return None
            record.fields.taken[str(tokens_column(record, columns))] = None
            tags = token_spans_as_tags(tokens, spans, is_inclusive, record, self.changes)
            return {"tokens": tokens, "tags": tags}

        return read

    def _includes_last_token(self) -> bool:
        """Return whether a span of tokens includes its `end`, and refuse the rows if nothing shows that."""
        sentences = [(_tokens_of(record, self._columns), spans) for record, spans in self._marked]
        is_inclusive = includes_end(sentences)
        if is_inclusive is not None:
            return is_inclusive
        first, _ = self._marked[0]
        if _GLINER_TOKENS in first.fields:
            return True
        raise first.form_error("the spans count tokens, and nothing shows whether one includes its last number")


def _written_spans(record: Record, columns: Columns) -> list[Any] | None:
    """Return the row's spans as they were written, or None if it has no such field."""
    for name in _possible_span_columns(record, columns):
        items = record.fields.get(name)
        if isinstance(items, str):
            items = parsed_list(items)
        if isinstance(items, list | tuple) and all(isinstance(item, list | tuple | dict) for item in items):
            record.fields.taken[name] = None
            return list(items)
    return None


def _possible_span_columns(record: Record, columns: Columns) -> tuple[str, ...]:
    """Return the usual names, unless the user chose a column: then that alone, if the record has it."""
    if not columns.chosen("spans"):
        return USUAL_NAMES["spans"]
    name = columns.find("spans", record.fields)
    return (name,) if name else ()


def _tokens_of(record: Record, columns: Columns) -> list[str]:
    """Return the row's tokens, or an empty list if it has only a text."""
    name = tokens_column(record, columns)
    if name is None:
        return []
    cell = record.fields.get(name)
    if columns.chosen("text") and isinstance(cell, str):
        return []
    return [as_text(token, record) for token in as_items(cell)]


def _text_of(record: Record, columns: Columns) -> str:
    return " ".join(texts_of(text_input(record, columns)))
