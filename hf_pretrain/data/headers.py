"""Which row of a table is its header, if any. docs/data.md states these rules."""

import re
from collections import Counter
from enum import IntEnum
from itertools import chain
from statistics import median
from typing import Any

from ..errors import InputError
from .records import TABLE_LABEL_NAMES, USUAL_NAMES, Columns, Expect, column_key, is_blank, word_count
from .tag_schemes import is_span_tag

Row = list[Any]
HEADER_WITHIN = 20  # A header is among this many of the top rows.
MOST_EXTRA_HEADERS = 3
_MOST_TITLE_ROWS = 4  # Directly above the header of a single column.
_LEAST_ROWS_FOR_TYPES = 5
_LEAST_BLANK_NUMBERS = 2  # A row that lacks a single number is more likely data than a heading.
_MOST_WORDS_ABOVE_NUMBERS = 3
_MOST_WORDS_IN_NAME = 2
_LEAST_TEXT_TO_NAME_RATIO = 2  # In words.
_LEAST_LABELS_TO_JUDGE = 20
_LONGEST_CELL_SHOWN = 30  # In characters.
_TEXT_NAMES = {*USUAL_NAMES["context"], *USUAL_NAMES["tokens"]} - {"form"}
_LABEL_NAMES = {*TABLE_LABEL_NAMES, "tags", "tag", "ner_tags"}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def is_blank_row(cells: Row) -> bool:
    return all(map(is_blank, cells))


def _filled_cells(row: Row) -> Row:
    return [cell for cell in row if not is_blank(cell)]


def _keys(row: Row) -> set[str]:
    """Return the column keys that a row would give as a header."""
    return set(map(column_key, _filled_cells(row)))


def _given_names(columns: Columns) -> set[str]:
    """Return the column names, but not the numbers, that the user gave or that the model remembers."""
    learnt = columns.learnt or {}
    names = chain(*columns.named.values(), *learnt.values())
    return {name for name in names if not name.isdecimal()}


def has_known_name(row: Row, columns: Columns) -> bool:
    """Return whether a cell is a usual or a given name of a text's or a label's column."""
    known_names = _TEXT_NAMES | _LABEL_NAMES | _given_names(columns)
    return bool(_keys(row) & known_names)


def has_text_name(row: Row, columns: Columns) -> bool:
    """Return whether a cell is a usual or a given name of a text's column."""
    text_names = {*_TEXT_NAMES, *columns.named["text"], *columns.learnt_columns("text")}
    return bool(_keys(row) & text_names)


class HeaderRank(IntEnum):
    """A rank says what a row has of the column names that a command needs."""

    UNKNOWN = 0
    LABEL = 1
    TEXT = 2
    TEXT_AND_LABEL = 3


def header_rank(row: Row, columns: Columns, expect: Expect) -> HeaderRank:
    """Return how well a row would serve the command as a header."""
    if has_text_name(row, columns):
        needs_label = expect in ("labels", "tags")
        if needs_label and columns.possible_label_columns(_keys(row)):
            return HeaderRank.TEXT_AND_LABEL
        return HeaderRank.TEXT
    if has_known_name(row, columns):
        return HeaderRank.LABEL
    return HeaderRank.UNKNOWN


def find_header(rows: list[Row], columns: Columns, expect: Expect, where: str) -> int | None:
    """Return the index of the header among a table's first `rows`, or None. The first row must not be blank."""
    if columns.header is False:
        return None
    search = _HeaderSearch(rows, columns)
    index = search.row_of_names()
    if index is None:
        index = search.lone_name()
    if index is None:
        index = search.first_row_unless_data(expect, where)
    return index


class _HeaderSearch:
    """This class holds the three rules that find a header, each of which returns a row's index or None."""

    def __init__(self, rows: list[Row], columns: Columns) -> None:
        self._rows = rows
        self._columns = columns
        self._widths = [len(_filled_cells(row)) for row in rows]
        self._given_names = _given_names(columns)
        self._is_chosen_by_number = any(columns.named.values()) and not self._given_names
        self._rows_with_names = [
            index for index, row in enumerate(rows[:HEADER_WITHIN]) if has_known_name(row, columns)
        ]

    def row_of_names(self) -> int | None:
        """Find a row of several cells that has a given name, or the usual names."""
        for index in self._rows_with_names:
            if self._widths[index] <= 1:
                continue
            keys = _keys(self._rows[index])
            if keys & self._given_names:
                return index
            if keys & _TEXT_NAMES and keys & _LABEL_NAMES:
                return index
            # One usual name is enough below nothing but titles, unless it looks like the label of a text beside it.
            is_below_only_titles = max(self._widths[:index], default=0) < self._widths[index]
            if self._is_chosen_by_number or not is_below_only_titles:
                continue
            if self._columns.header or not _is_labelled_text(self._rows[index:]):
                return index
        return None

    def lone_name(self) -> int | None:
        """Find a known name that heads a single column, or that stands beside an unnamed first column."""
        for index in self._rows_with_names:
            row = self._rows[index]
            if max(self._widths[: index + 1]) > 1:
                continue
            is_single_column = max(self._widths) == 1
            if not (is_single_column or is_blank(row[0])):
                continue
            starts_block = index == 0 or self._widths[index - 1] == 0
            is_below_title = index <= _MOST_TITLE_ROWS and "text" in _keys(row) and word_count(self._rows[0][0]) > 1
            if starts_block or is_below_title or _keys(row) & self._given_names:
                return index
        return None

    def first_row_unless_data(self, expect: Expect, where: str) -> int | None:
        """Take the first row of several cells, or else the very first, unless it looks like data."""
        top_widths = self._widths[:HEADER_WITHIN]
        first = next((index for index, width in enumerate(top_widths) if width > 1), 0)
        if self._columns.header:
            return first
        if expect != "labels" and self._starts_with_tagged_token():
            return None
        if max(self._widths) > 1 and not self._is_chosen_by_number:
            # If it has a known name, the rules above have already taken it for data.
            return None if first in self._rows_with_names else first

        # Only a blank row shows that the rows above it are titles.
        if first > 0 and self._widths[first - 1] > 0:
            first = 0
        is_header = _looks_like_header(self._rows[first:], self._columns)
        if is_header is None:
            shown = ", ".join(repr(str(cell)[:_LONGEST_CELL_SHOWN]) for cell in _filled_cells(self._rows[first]))
            raise InputError(
                f"{where}: the first row ({shown}) could be a header or data. Pass --header or --no-header."
            )
        return first if is_header else None

    def _starts_with_tagged_token(self) -> bool:
        width = self._widths[0]
        return width > 1 and is_span_tag(str(self._rows[0][width - 1]))


def _cells_below(rows: list[Row], column: int) -> list[str]:
    """Return a column's filled cells below the first row, without the repeats of that row that joined files have."""
    cells = [row[column] for row in rows[1:] if row != rows[0] and column < len(row)]
    return [str(cell).strip() for cell in _filled_cells(cells)]


def _is_labelled_text(rows: list[Row]) -> bool:
    """Return whether the first row is a text whose label, such as `question`, happens to be a name for texts."""
    first_row = rows[0]
    named_columns = [column for column, cell in enumerate(first_row) if column_key(cell) in USUAL_NAMES["context"]]
    if not named_columns or "text" in _keys(first_row):
        return False
    for column in named_columns:
        if any(word_count(cell) > 1 for cell in _cells_below(rows, column)):
            return False
    return any(word_count(cell) > 1 for cell in first_row)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _chosen_index(columns: Columns, role: str) -> int | None:
    """Return the index of the column that the user chose by its number, or None if it has a name or is not chosen."""
    chosen = columns.chosen(role)
    if not chosen or not chosen.isdecimal():
        return None
    return int(chosen) - 1


def _looks_like_header(rows: list[Row], columns: Columns) -> bool | None:
    """Return whether the first row heads columns that are known only by number, or None if the cells do not tell."""
    first_row = rows[0]
    text_index = _chosen_index(columns, "text") or 0
    if not 0 <= text_index < len(first_row):
        return False
    if column_key(first_row[text_index]) in _TEXT_NAMES:
        return True

    n_words = word_count(first_row[text_index])
    tops = {column: str(cell).strip() for column, cell in enumerate(first_row) if not is_blank(cell)}
    below = [_cells_below(rows, column) for column in range(len(first_row))]
    if any(_is_word_above_numbers(top, below[column]) for column, top in tops.items()):
        return True if n_words <= _MOST_WORDS_ABOVE_NUMBERS else None
    if len(tops) > 1 and list(tops.values()) == [str(number) for number in range(len(tops))]:
        return None  # What pandas writes for columns without names.
    if any(top in below[column] or _is_number(top) for column, top in tops.items()):
        return False

    if _is_short_like_name(n_words, below[text_index]):
        is_single_word = n_words == 1 and len(tops) == 1
        if is_single_word or has_known_name(first_row, columns):
            return True
        return None
    if _all_labels_recur(below, columns):
        return None  # Only the first row would have a label of its own.
    return False


def _is_word_above_numbers(top: str, cells_below: list[str]) -> bool:
    return bool(cells_below) and all(map(_is_number, cells_below)) and not _is_number(top)


def _is_short_like_name(n_words: int, texts_below: list[str]) -> bool:
    """Return whether a cell of `n_words` is short, and much shorter than the texts below it."""
    if n_words > _MOST_WORDS_IN_NAME or not texts_below:
        return False
    return median(map(word_count, texts_below)) >= _LEAST_TEXT_TO_NAME_RATIO * max(n_words, 1)


def _all_labels_recur(cells_by_column: list[list[str]], columns: Columns) -> bool:
    """Return whether the chosen label column has many cells, none of which occurs only once."""
    label_index = _chosen_index(columns, "label")
    if label_index is None or not 0 <= label_index < len(cells_by_column):
        return False
    counts = Counter(cells_by_column[label_index])
    return counts.total() >= _LEAST_LABELS_TO_JUDGE and min(counts.values()) > 1


def count_extra_header_rows(rows: list[Row]) -> int:
    """Return how many of the rows below a header look like more of it, as in the exports of surveys.

    Where all the other rows have a number or a date, such a row has words, or it is blank in two such columns.
    The last of them may instead have JSON in every cell.
    """
    candidates = rows[:MOST_EXTRA_HEADERS]
    body = [row for row in rows[MOST_EXTRA_HEADERS:HEADER_WITHIN] if not is_blank_row(row)]
    if len(body) < _LEAST_ROWS_FOR_TYPES:
        return 0
    for number, row in enumerate(candidates, 1):
        if _holds_objects(row) and not any(map(_holds_objects, body)):
            return number

    numeric_columns = [column for column in range(len(body[0])) if all(_is_numeric(row, column) for row in body)]
    count = 0
    for row in candidates:
        if not _is_extra_header(row, numeric_columns):
            break
        count += 1
    return count


def _holds_objects(row: Row) -> bool:
    """Return whether each of a row's several cells is a JSON object."""
    return len(row) > 1 and all(str(cell).startswith('{"') for cell in row)


def _is_numeric(row: Row, column: int) -> bool:
    """Return whether a row's cell starts like a number or a date."""
    if column >= len(row):
        return False
    unsigned = str(row[column]).strip().lstrip("+-")
    return unsigned[:1].isdecimal()


def _is_extra_header(row: Row, numeric_columns: list[int]) -> bool:
    if is_blank_row(row) or any(_is_numeric(row, column) for column in numeric_columns):
        return False
    has_words = any(not is_blank(row[column]) for column in numeric_columns if column < len(row))
    return has_words or len(numeric_columns) >= _LEAST_BLANK_NUMBERS
