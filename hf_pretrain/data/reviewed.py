"""The files that `review` wrote and a person filled in, and how their labels join those of the user's own sheet."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from enum import StrEnum

from .._files import extension
from ..errors import InputError
from .copies import text_key
from .examples import Example
from .formats import read_file
from .records import Columns, Expect, Record, is_blank
from .sources import Source, source_files

logger = logging.getLogger(__name__)

TABLE_FILES = (".xlsx", ".csv", ".tsv", ".jsonl")
SPAN_FILES = (".jsonl", ".json")
# An example has `CHOSEN` if a model picked it for labelling, and `CHECKED` if a person has looked at its label again.
CHOSEN = "chosen"
CHECKED = "checked"

_ID_COLUMN = re.compile(r"(.*[ _])?id|file")
_LONGEST_KEY = 10_000  # A workbook has only the beginning of a long text.
_CHARACTERS_COMPARED = 200
_LEAST_SIMILARITY = 0.5


class Reason(StrEnum):
    """This is why a row deserves a person's time. Its `reason` cell starts with one of these."""

    TYPICAL = "typical of a group with no label"
    UNSURE = "unsure"
    OUT_OF_SCOPE = "like no class"
    MISLABELLED = "probably mislabelled"
    LEAST_SURE_LABEL = "among the least certain labels"
    RANDOM = "random, for the estimate"


def reason_of(record: Record) -> Reason | None:
    """Return why `review` wrote this row, or None if it did not."""
    cell = record.fields.get("reason")
    if not isinstance(cell, str) or "suggestion" not in record.fields:
        return None
    return next((reason for reason in Reason if cell.startswith(reason)), None)


def is_review_file(source: Source) -> bool:
    """Return whether `review` wrote this source, to which the options for reading the user's sheet do not apply."""
    path = next(source_files(source), None)
    if path is None or extension(path) not in (*TABLE_FILES, *SPAN_FILES):
        return False
    try:
        first = next(read_file(path, Columns(), "text"), None)
    except InputError:
        return False  # The user's own options may be needed, and any error will come again with them.
    return first is not None and reason_of(first) is not None


def review_columns(columns: Columns, expects: Expect) -> Columns:
    """Return the options for reading a review file. It has the sheet's column of texts, unless it is of other texts."""
    plain = replace(columns, header=None, encoding=None, sheet=None, separator=None, skip_rows=0, documents=False)
    plain = replace(plain, label="label", needs_group=False, unlabeled_value=None)
    if expects == "tags":  # Each annotation tool has its own name for the spans.
        return replace(plain, text=None, label=None, learnt=None)
    names = [*columns.named["text"], *columns.named["pair"]]
    if not names or any(name.isdecimal() for name in names):
        return plain
    return replace(plain, text=None, pair=None, learnt=columns.named | {"label": []})


@dataclass
class Row:
    """This is an example, with or without a label, and the record that it was first read from.

    Attributes:
        position: Among the records of all the sources.
    """

    example: Example
    record: Record
    position: int
    has_label: bool

    @property
    def key(self) -> str:
        # A table has a quote before a text that looks like a formula.
        return text_key(self.example).lstrip("'")[:_LONGEST_KEY]

    def cell(self, name: str) -> str:
        return str(self.record.fields.get(name)).strip().removesuffix(".0")


class _Index:
    """This finds the rows of the user's own sources that a reviewed row is about."""

    def __init__(self, own: list[Row], reviewed: list[Row]) -> None:
        self._by_text: dict[str, list[Row]] = defaultdict(list)
        for row in own:
            self.add(row)
        self._id_column = ""
        self._by_id: dict[str, Row] = {}
        if own and "text" in own[0].example:  # Tags belong to the very words that were reviewed.
            for name in filter(_ID_COLUMN.fullmatch, own[0].record.fields):
                self._try_id_column(name, own, reviewed)

    def _try_id_column(self, name: str, own: list[Row], reviewed: list[Row]) -> None:
        """Use a column if it tells the rows apart, and means the same in the review. Another sheet's ids do not."""
        with_id = [row for row in own if not is_blank(row.record.fields.get(name))]
        by_id = {row.cell(name): row for row in with_id}
        if self._id_column or len(by_id) < len(with_id):
            return
        pairs = [(row, by_id[row.cell(name)]) for row in reviewed if row.cell(name) in by_id]
        n_alike = sum(_are_alike(*pair) for pair in pairs)
        if 2 * n_alike >= len(pairs) > 0:
            self._id_column = name
            self._by_id = by_id

    def add(self, row: Row) -> None:
        self._by_text[row.key].append(row)

    def rows_like(self, reviewed: Row) -> list[Row]:
        """Return the row with the same id. Without one, return the labelled copies of the text, or else the first."""
        copies = self._by_text[reviewed.key]
        same_id = self._by_id.get(reviewed.cell(self._id_column))
        if same_id is not None and (not copies or same_id.key == reviewed.key):
            return [same_id]
        return [row for row in copies if row.has_label] or copies[:1]


def _are_alike(first: Row, second: Row) -> bool:
    matcher = SequenceMatcher(None, first.key[:_CHARACTERS_COMPARED], second.key[:_CHARACTERS_COMPARED])
    return matcher.ratio() >= _LEAST_SIMILARITY


def _answer(example: Example) -> Example:
    """Return what a person's review decides. Tags come with their words."""
    return {key: value for key, value in example.items() if key not in ("text", "text_pair", "group")}


def _origin(reviewed: Row) -> Example:
    """Return the mark of a row that gets its first label from this review."""
    if reason_of(reviewed.record) is Reason.RANDOM:
        return {}
    return {CHOSEN: True}


def _update(row: Row, reviewed: Row) -> str:
    """Give a row its reviewed label, unless its own is later, and return what that came to."""
    if not row.has_label:
        own_text = {} if "tokens" in reviewed.example else row.example
        row.example = reviewed.example | own_text | _origin(reviewed)
        row.has_label = True
        row.position = reviewed.position
        return "new"
    answer = _answer(reviewed.example)
    is_same = all(row.example.get(key) == value for key, value in answer.items())
    if reviewed.position > row.position:
        row.example |= answer
        row.position = reviewed.position
    if reason_of(reviewed.record) in (Reason.MISLABELLED, Reason.LEAST_SURE_LABEL):
        row.example[CHECKED] = True
    return "confirmed" if is_same else "changed"


def merged(own: list[Row], reviewed: list[Row]) -> list[Row]:
    """Return the user's own rows with the reviewed labels, and then any reviewed rows that are not among them."""
    rows = list(own)
    index = _Index(own, reviewed)
    counts: Counter[str] = Counter()
    for row in reviewed:
        matches = index.rows_like(row)
        if not matches:
            rows.append(row)
            index.add(row)
        if not row.has_label:
            counts["blank"] += 1
        elif matches:
            counts[min(_update(match, row) for match in matches)] += 1
        else:
            row.example |= _origin(row)
            counts["new"] += 1
    logger.info(
        f"Merged the reviewed rows: {counts['new']:,} new label(s), {counts['changed']:,} changed, "
        f"{counts['confirmed']:,} confirmed, and {counts['blank']:,} left blank. The later label wins."
    )
    return rows


def doubt_untouched_files(records: Iterable[Record], columns: Columns) -> None:
    """Warn of a review file that comes back with no label, or with nothing but a tagger's own spans."""
    by_file = defaultdict(list)
    for record in records:
        file, _, _ = record.where.rpartition(",")
        by_file[file or "the review"].append(record.fields)
    for file, rows in by_file.items():
        if all(is_blank(row.get("label")) and "spans" not in row for row in rows):
            columns.doubt(f"No row of {file} has a label. Fill in its column `label`, and save it.")
        elif all(isinstance(row.get("label"), list) and row.get("label") == row.get("suggestion") for row in rows):
            columns.doubt(
                f"Every row of {file} still has the spans that a model suggested. "
                "They are learnt as true, so correct them first, or leave the file out."
            )
