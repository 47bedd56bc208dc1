"""Tables with a token on each row, as sentences."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice, pairwise
from typing import NamedTuple

from ..errors import InputError
from .records import Columns, Expect, Fields, Record, is_blank
from .tag_schemes import is_span_tag

# A table's layout is found from this many of its first rows.
_SAMPLE_ROWS = 2000
# In a column of tokens, at least this share of the cells hold a single word.
_MIN_SINGLE_WORD_SHARE = 0.95
# Under its own name, a column called `sentence` would be taken for the text.
_SENTENCE_KEY = "sentence id"


class _Layout(NamedTuple):
    """A layout says what the columns hold in a table with a token on each row."""

    names: list[str]
    headers: Mapping[str, str]
    token_column: str
    tag_column: str | None
    sentence_column: str | None  # Without one, a blank row ends each sentence.


def as_sentences(records: Iterator[Record], columns: Columns, expect: Expect) -> Iterator[Record]:
    """Yield a record per sentence if each row holds a token.

    Other tables pass as they are, less the lines that are wholly empty.
    """
    sample = list(islice(records, _SAMPLE_ROWS))
    records = chain(sample, records)
    layout = _find_layout(sample, columns, expect)
    if layout is None:
        yield from (record for record in records if record.fields)
        return
    if layout.sentence_column:
        columns.note(f"a token on each row, in sentences by the column {layout.sentence_column!r}")
    else:
        columns.note("a token on each row, in sentences by blank lines")
    for rows in _rows_by_sentence(records, layout.sentence_column):
        yield _sentence_record(rows, layout, expect)


def _find_layout(sample: list[Record], columns: Columns, expect: Expect) -> _Layout | None:
    """Return the table's layout, or None unless it has a token on each row and shows where its sentences end."""
    rows = [record.fields for record in sample if not _is_blank_row(record)]
    if not rows or not sample[0].headers:
        return None
    names = list(rows[0])
    token_column, tag_column = _token_and_tag_columns(rows, names, columns)
    if token_column is None or not _has_token_per_row(rows, token_column, tag_column, expect):
        return None

    other_names = [name for name in names if name not in (token_column, tag_column)]
    sentence_column = _sentence_column(rows, other_names)
    has_breaks = any(_is_blank_row(above) and not _is_blank_row(below) for above, below in pairwise(sample))
    if sentence_column or has_breaks:
        return _Layout(names, sample[0].headers, token_column, tag_column, sentence_column)
    if expect == "tags" and tag_column is not None:
        raise InputError(
            f"{sample[0].where}: each row has one token, and nothing shows where a sentence ends. "
            "Add a column called sentence_id, or a blank line after each sentence."
        )
    return None


def _token_and_tag_columns(rows: list[Fields], names: list[str], columns: Columns) -> tuple[str | None, str | None]:
    """Return the columns that would hold the tokens and the tags.

    With no header, those are the first that does not hold numbers, and the last.
    """
    token_column = columns.find("tokens", names)
    tag_column = columns.find("tags", names)
    has_no_header = len(names) > 1 and all(name.isdecimal() for name in names)
    if has_no_header and not token_column:
        token_column = next((name for name in names[:-1] if not _holds_numbers(rows, name)), None)
    if has_no_header and not tag_column:
        tag_column = names[-1]
    return token_column, tag_column


def _has_token_per_row(rows: list[Fields], token_column: str, tag_column: str | None, expect: Expect) -> bool:
    n_single_words = sum(1 for row in rows if _is_single_word(row.get(token_column)))
    if n_single_words < _MIN_SINGLE_WORD_SHARE * len(rows):
        return False
    tags = [row.get(tag_column or "") for row in rows]
    if not all(map(_is_single_word, tags)):
        return False
    if expect == "text":
        return all(is_span_tag(str(tag)) for tag in tags)
    return True


def _sentence_column(rows: list[Fields], names: list[str]) -> str | None:
    """Return the column of sentence ids: one that is named like that, or else one of numbers that rise in runs."""
    for name in names:
        if re.match(r"sent(ence)?(\b|_|id|no|num)", name):
            return name
    for name in names:
        if _rises_in_runs(rows, name):
            return name
    return None


def _rises_in_runs(rows: list[Fields], name: str) -> bool:
    """Return whether a column holds numbers that never fall, and that sometimes repeat."""
    if not _holds_numbers(rows, name):
        return False
    numbers = [int(str(row.get(name))) for row in rows]
    steps = [below - above for above, below in pairwise(numbers)]
    return min(steps, default=None) == 0


def _holds_numbers(rows: list[Fields], name: str) -> bool:
    return all(str(row.get(name)).isdecimal() for row in rows)


def _is_blank_row(record: Record) -> bool:
    return all(map(is_blank, record.fields.values()))


def _is_single_word(cell: object) -> bool:
    """Return whether a cell holds neither several words nor a list, be it one that is written as text."""
    if isinstance(cell, list | tuple | dict):
        return False
    return not re.search(r"\S\s+\S|^\[.+\]$", str(cell))


def _rows_by_sentence(records: Iterator[Record], sentence_column: str | None) -> Iterator[list[Record]]:
    """Yield the rows of each sentence. The sentence column may be filled on every row, or only on the first."""
    rows: list[Record] = []
    previous_id = None
    for record in records:
        is_blank_row = _is_blank_row(record)
        if sentence_column is None:
            sentence_id = None
            ends_sentence = is_blank_row
        else:
            sentence_id = record.fields.get(sentence_column)
            ends_sentence = not is_blank(sentence_id) and sentence_id != previous_id
        if rows and ends_sentence:
            yield rows
            rows = []
        if not is_blank_row:
            rows.append(record)
            previous_id = sentence_id
    if rows:
        yield rows


def _sentence_record(rows: list[Record], layout: _Layout, expect: Expect) -> Record:
    """Return one record for a sentence's rows, in which each column is a list."""
    keys = {name: name for name in layout.names}
    if layout.sentence_column is not None:
        keys[layout.sentence_column] = _SENTENCE_KEY
    fields = Fields()
    for name, key in keys.items():
        fields[key] = [row.fields.get(name) for row in rows]
    cells = fields.get(layout.token_column, [])
    fields[layout.token_column] = [_token_text(cell) for cell in cells]
    if layout.sentence_column:
        fields[_SENTENCE_KEY] = rows[0].fields.get(layout.sentence_column)
        if expect == "tags":
            fields.taken[_SENTENCE_KEY] = None
    # Columns without a header get the names by which tasks look for them.
    if layout.token_column.isdecimal():
        fields["tokens"] = fields[layout.token_column]
        if layout.tag_column is not None:
            fields["tags"] = fields[layout.tag_column]
    headers = {keys[name]: header for name, header in layout.headers.items()}
    return Record(rows[0].where, fields, headers)


def _token_text(cell: object) -> str:
    """Return a cell's token, which is one space if the cell is blank."""
    if is_blank(cell):
        return " "
    return str(cell).strip(" ")
