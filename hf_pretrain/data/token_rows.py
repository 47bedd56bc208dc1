"""Tables with a token on each row, as sentences."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from ..errors import InputError
from .records import Columns, Expect, Fields, Record, is_blank
from .tag_schemes import is_span_tag

_SAMPLE = 2000


def _is_blank_row(record: Record) -> bool:
    return all(map(is_blank, record.fields.values()))


def _is_one_token(cell: object) -> bool:
    return not isinstance(cell, list | tuple | dict) and not re.search(r"\S\s+\S|^\[.+\]$", str(cell))


def _sentence_column(rows: list[Fields], names: list[str]) -> str | None:
    """One that is named like that, or else one of numbers that rise in runs."""

    def rises_in_runs(name: str) -> bool:
        cells = [str(row.get(name)) for row in rows]
        steps = [int(b) - int(a) for a, b in pairwise(cells)] if all(map(str.isdecimal, cells)) else [-1]
        return min(steps, default=-1) == 0

    named = (name for name in names if re.match(r"sent(ence)?(\b|_|id|no|num)", name))
    return next(chain(named, filter(rises_in_runs, names)), None)


def as_sentences(records: Iterator[Record], columns: Columns, expect: Expect) -> Iterator[Record]:
    """Other tables pass as they are, less the lines that are wholly empty."""
    start = list(islice(records, _SAMPLE))
    records, rows = chain(start, records), [record.fields for record in start if not _is_blank_row(record)]
    names = list(rows[0]) if rows and start[0].headers else []
    token, tag = columns.find("tokens", names), columns.find("tags", names)
    if len(names) > 1 and all(map(str.isdecimal, names)):
        token = token or next(
            (name for name in names[:-1] if not all(str(row.get(name)).isdecimal() for row in rows)), None
        )
        tag = tag or names[-1]
    is_token_rows = token is not None and sum(_is_one_token(row.get(token)) for row in rows) >= 0.95 * len(rows)
    is_token_rows = is_token_rows and all(_is_one_token(row.get(tag or "")) for row in rows)
    if expect == "text":
        is_token_rows = is_token_rows and all(is_span_tag(str(row.get(tag or ""))) for row in rows)
    sentence = _sentence_column(rows, [name for name in names if name not in (token, tag)]) if is_token_rows else None
    has_breaks = any(_is_blank_row(a) and not _is_blank_row(b) for a, b in pairwise(start))
    if is_token_rows and not (sentence or has_breaks) and expect == "tags" and tag is not None:
        raise InputError(
            f"{start[0].where}: each row has one token, and nothing shows where a sentence ends. "
            "Add a column called sentence_id, or a blank line after each sentence."
        )
    if not (is_token_rows and (sentence or has_breaks)):
        yield from (record for record in records if record.fields)
        return
    means = f"the column {sentence!r}" if sentence else "blank lines"
    columns.notes[f"a token on each row, in sentences by {means}"] = None
    for group in _groups(records, sentence):
        # Under its own name, a column called `sentence` would be taken for the text.
        keys = {name: "sentence id" if name == sentence else name for name in names}
        fields = Fields({keys[name]: [row.fields.get(name) for row in group] for name in names})
        fields[str(token)] = [" " if is_blank(word) else str(word).strip(" ") for word in fields.get(str(token), [])]
        fields.update({"sentence id": group[0].fields.get(sentence)} if sentence else {})
        fields.taken.update({"sentence id": None} if sentence and expect == "tags" else {})
        if str(token).isdecimal():
            fields.update(tokens=fields[str(token)], tags=fields[str(tag)])
        yield Record(group[0].where, fields, {keys[name]: header for name, header in start[0].headers.items()})


def _groups(records: Iterator[Record], column: str | None) -> Iterator[list[Record]]:
    """The sentence column may be filled on every row, or only on a sentence's first."""
    group: list[Record] = []
    previous = None
    for record in records:
        value = record.fields.get(column or "")
        if group and (_is_blank_row(record) if column is None else not is_blank(value) and value != previous):
            yield group
            group = []
        if not _is_blank_row(record):
            group.append(record)
            previous = value
    if group:
        yield group
