"""The line in which a command says what it read."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from .records import Columns, Record
from .sources import Source, describe

logger = logging.getLogger(__name__)

_NOT = {
    "--sheet": "not a workbook",
    "--separator": "not a text file with that character on every line",
    "--skip-rows": "not a CSV file, a workbook or another table",
    "--documents": "not a text file or a folder of them",
}


def listed(names: Iterable[str], most: int = 10) -> str:
    names = list(names)
    return ", ".join(repr(name[:40]) for name in names[:most]) + (
        f" and {len(names) - most:,} more" if names[most:] else ""
    )


class Summary:
    def __init__(self, source: Source, columns: Columns) -> None:
        self._source, self._columns, self.rows = source, columns, 0
        self._headers: dict[str, str] = {}
        self._last_headers: Mapping[str, str] | None = None
        self._taken: dict[str, None] = {}
        self._left_out: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def add(self, record: Record) -> None:
        """Once its fields have been read."""
        self.rows += 1
        if record.headers is not self._last_headers:  # The rows of a table share theirs.
            self._headers.update(record.headers)
            self._last_headers = record.headers
        self._taken.update(record.fields.taken)

    def leave_out(self, record: Record, reason: str) -> None:
        self._left_out[reason] += 1
        self._first_places.setdefault(reason, record.where)

    def say(self, *facts: str) -> None:
        """As a warning if anything was left out."""
        taken = [self._headers[key] for key in self._taken if key in self._headers]
        unused = [name for key, name in self._headers.items() if key not in self._taken]
        parts = [
            f"{title} {listed(names)}" for title, names in (("columns taken:", taken), ("unused:", unused)) if names
        ]
        unit = "sentence" if any(note.startswith("a token on each") for note in self._columns.notes) else "row"
        parts += [*self._columns.notes, *filter(None, facts)]
        parts += [
            f"left out {count:,} {unit}(s) {why} (first: {self._first_places[why]})"
            for why, count in self._left_out.items()
        ]
        line = "; ".join([f"Read {self.rows:,} {unit}(s) of {describe(self._source)}", *parts]) + "."
        is_news = self._left_out or not getattr(self._source, "is_read", False)
        if is_news and line not in self._columns.said:
            logger.log(logging.WARNING if self._left_out else logging.INFO, line)
        self._columns.said.add(line)
        self._columns.notes.clear()
        self._warn_of_doubts()

    def _warn_of_doubts(self) -> None:
        columns = self._columns
        doubts = list(columns.doubts)
        if not getattr(self._source, "is_read", False):
            name = describe(self._source)
            doubts += [f"{option} has no effect on {name}, which is {_NOT[option]}." for option in columns.unapplied()]
        for doubt in doubts:
            if doubt not in columns.said:
                logger.warning(doubt)
                columns.said.add(doubt)
        columns.doubts.clear()
