"""Which row of a table is its header, if any. docs/data.md states these rules."""

import re
from collections import Counter
from enum import IntEnum
from statistics import median
from typing import Any

from ..errors import InputError
from .records import USUAL_NAMES, Columns, Expect, column_key, is_blank, word_count
from .tag_schemes import is_span_tag

Row = list[Any]
HEADER_WITHIN = 20
MOST_EXTRA_HEADERS = 3
_LEAST_ROWS_FOR_TYPES = 5
_TEXT_NAMES = {*USUAL_NAMES["context"], *USUAL_NAMES["tokens"]} - {"form"}
_LABEL_NAMES = {*USUAL_NAMES["label"], "tags", "tag", "ner_tags"} - {"accept", "cats"}


def _keys(row: Row) -> set[str]:
    return {column_key(cell) for cell in row if not is_blank(cell)}


def _given_names(columns: Columns) -> set[str]:
    return {
        name
        for names in (*columns.named.values(), *(columns.learnt or {}).values())
        for name in names
        if not name.isdecimal()
    }


def has_known_name(row: Row, columns: Columns) -> bool:
    return bool(_keys(row) & (_TEXT_NAMES | _LABEL_NAMES | _given_names(columns)))


def has_text_name(row: Row, columns: Columns) -> bool:
    given = {*columns.named["text"], *(columns.learnt or {}).get("text", ())}
    return bool(_keys(row) & (_TEXT_NAMES | given))


class HeaderRank(IntEnum):
    """What a row has of the column names that a command needs."""

    UNKNOWN = 0
    LABEL = 1
    TEXT = 2
    TEXT_AND_LABEL = 3


def header_rank(row: Row, columns: Columns, expect: Expect) -> HeaderRank:
    if not has_text_name(row, columns):
        return HeaderRank.LABEL if has_known_name(row, columns) else HeaderRank.UNKNOWN
    has_label = bool(columns.possible_label_columns(_keys(row)))
    return HeaderRank.TEXT_AND_LABEL if has_label and expect in ("labels", "tags") else HeaderRank.TEXT


def _holds_objects(row: Row) -> bool:
    return len(row) > 1 and all(str(cell).startswith('{"') for cell in row)


def count_extra_header_rows(rows: list[Row]) -> int:
    """Return how many of the rows below a header look like more of it, as in the exports of surveys.

    Where all the other rows have a number or a date, such a row has words, or it is blank in two such columns.
    The last of them may instead have JSON in every cell.
    """

    def is_numeric(row: Row, column: int) -> bool:
        return column < len(row) and str(row[column]).strip().lstrip("+-")[:1].isdecimal()

    body = [row for row in rows[MOST_EXTRA_HEADERS:HEADER_WITHIN] if not all(map(is_blank, row))]
    if len(body) < _LEAST_ROWS_FOR_TYPES:
        return 0
    for number, row in enumerate(rows[:MOST_EXTRA_HEADERS], 1):
        if _holds_objects(row) and not any(map(_holds_objects, body)):
            return number
    numeric = [column for column in range(len(body[0])) if all(is_numeric(row, column) for row in body)]
    count = 0
    for row in rows[:MOST_EXTRA_HEADERS]:
        if all(map(is_blank, row)) or any(is_numeric(row, column) for column in numeric):
            break
        has_words = any(not is_blank(row[column]) for column in numeric if column < len(row))
        if not has_words and len(numeric) < 2:
            break
        count += 1
    return count


def _is_number(cell: object) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d+)?", str(cell).strip()) is not None


def _below(rows: list[Row], column: int) -> list[str]:
    """Without the repeats of the first row that joined files have."""
    cells = (row[column] for row in rows[1:] if row != rows[0] and column < len(row))
    return [str(cell).strip() for cell in cells if not is_blank(cell)]


def find_header(rows: list[Row], columns: Columns, expect: Expect, where: str) -> int | None:
    """Its index among a table's first `rows`, which start with one that is not blank."""
    if columns.header is False:
        return None
    widths, given = [sum(not is_blank(cell) for cell in row) for row in rows], _given_names(columns)
    by_number = any(columns.named.values()) and not given
    known = [index for index, row in enumerate(rows[:HEADER_WITHIN]) if has_known_name(row, columns)]
    for index in (index for index in known if widths[index] > 1):
        keys = _keys(rows[index])
        if keys & given or (keys & _TEXT_NAMES and keys & _LABEL_NAMES):
            return index
        # One usual name is enough below nothing but titles, unless it looks like the label of a text beside it.
        if (
            max(widths[:index], default=0) < widths[index]
            and not by_number
            and (columns.header or not _is_labelled_text(rows[index:]))
        ):
            return index
    for index in (index for index in known if max(widths[: index + 1]) == 1):
        is_alone = max(widths) == 1 or is_blank(rows[index][0])
        is_below_title = 0 < index < 5 and "text" in _keys(rows[index]) and word_count(rows[0][0]) > 1
        if is_alone and (index == 0 or widths[index - 1] == 0 or is_below_title or _keys(rows[index]) & given):
            return index

    first = next((index for index, width in enumerate(widths[:HEADER_WITHIN]) if width > 1), 0)
    if columns.header:
        return first
    if expect != "labels" and is_span_tag(str(rows[0][max(widths[0] - 1, 0)])) and widths[0] > 1:
        return None
    if max(widths) > 1 and not by_number:
        return None if first in known else first
    first = first if first and widths[first - 1] == 0 else 0
    if (verdict := _looks_like_header(rows[first:], columns)) is None:
        shown = ", ".join(repr(str(cell)[:30]) for cell in rows[first] if not is_blank(cell))
        raise InputError(f"{where}: the first row ({shown}) could be a header or data. Pass --header or --no-header.")
    return first if verdict else None


def _is_labelled_text(rows: list[Row]) -> bool:
    named = [column for column, cell in enumerate(rows[0]) if column_key(cell) in USUAL_NAMES["context"]]
    holds_words = bool(named) and all(word_count(cell) <= 1 for column in named for cell in _below(rows, column))
    return holds_words and "text" not in _keys(rows[0]) and max(map(word_count, rows[0])) > 1


def _looks_like_header(rows: list[Row], columns: Columns) -> bool | None:
    """For columns that are known only by their numbers. None if the cells do not tell."""
    first, text, label = rows[0], int(columns.chosen("text") or 1) - 1, int(columns.chosen("label") or 0) - 1
    if not 0 <= text < len(first):
        return False
    words, below = word_count(first[text]), [_below(rows, column) for column in range(len(first))]
    filled = [(str(cell).strip(), values) for cell, values in zip(first, below, strict=True) if not is_blank(cell)]
    if column_key(first[text]) in _TEXT_NAMES:
        return True
    if any(values and all(map(_is_number, values)) and not _is_number(cell) for cell, values in filled):
        return True if words <= 3 else None
    if len(filled) > 1 and [cell for cell, _ in filled] == list(map(str, range(len(filled)))):
        return None  # What pandas writes for columns without names.
    if any(cell in values or _is_number(cell) for cell, values in filled):
        return False
    is_name = words <= 2 and median(map(word_count, below[text] or [""])) >= 2 * max(words, 1)
    if is_name and (has_known_name(first, columns) or (words == 1 and len(filled) == 1)):
        return True
    labels = Counter(below[label]) if 0 <= label < len(first) else Counter[str]()
    return None if is_name or (labels.total() >= 20 and min(labels.values()) > 1) else False
