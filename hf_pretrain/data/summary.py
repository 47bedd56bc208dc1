"""The line in which a command says what it read."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from .records import LONGEST_NAME_SHOWN, Columns, Record
from .sources import Source, describe

logger = logging.getLogger(__name__)

_WHY_NO_EFFECT = {
    "--sheet": "not a workbook",
    "--separator": "not a text file with that character on every line",
    "--skip-rows": "not a CSV file, a workbook or another table",
    "--documents": "not a text file or a folder of them",
}


def listed(names: Iterable[str], most: int = 10) -> str:
    """Return the first names in quotes, with a count of the rest."""
    names = list(names)
    shown = ", ".join(repr(name[:LONGEST_NAME_SHOWN]) for name in names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


class Summary:
    """A summary counts the rows of one source, and notes which columns were taken and which rows were left out."""

    def __init__(self, source: Source, columns: Columns) -> None:
        self.rows = 0
        self._source = source
        self._columns = columns
        self._headers: dict[str, str] = {}
        self._last_headers: Mapping[str, str] | None = None
        self._taken: dict[str, None] = {}
        self._left_out: Counter[str] = Counter()  # By reason.
        self._first_places: dict[str, str] = {}

    def add(self, record: Record) -> None:
        """Count a record. Call this once its fields have been read."""
        self.rows += 1
        if record.headers is not self._last_headers:  # The rows of a table share theirs.
            self._headers.update(record.headers)
            self._last_headers = record.headers
        self._taken.update(record.fields.taken)

    def leave_out(self, record: Record, reason: str) -> None:
        """Note that a record gave no example. `reason` completes "left out 3 row(s) ..."."""
        self._left_out[reason] += 1
        self._first_places.setdefault(reason, record.where)

    def say(self, *facts: str) -> None:
        """Log the summary, as a warning if anything was left out, and then the readers' doubts. Nothing comes twice."""
        line = self._line(facts)
        if line not in self._columns.said:
            if self._left_out:
                logger.warning(line)
            elif not self._was_read_before():
                logger.info(line)
        self._columns.said.add(line)
        self._columns.notes.clear()
        self._warn_of_doubts()

    def _was_read_before(self) -> bool:
        """Return whether the source holds rows that came from another, which has had its own summary."""
        return getattr(self._source, "is_read", False)

    def _line(self, facts: Iterable[str]) -> str:
        notes = self._columns.notes
        has_token_rows = any(note.startswith("a token on each") for note in notes)
        unit = "sentence" if has_token_rows else "row"
        parts = [f"Read {self.rows:,} {unit}(s) of {describe(self._source)}"]

        taken = [self._headers[key] for key in self._taken if key in self._headers]
        if taken:
            parts.append(f"columns taken: {listed(taken)}")
        unused = [name for key, name in self._headers.items() if key not in self._taken]
        if unused:
            parts.append(f"unused: {listed(unused)}")

        parts.extend(notes)
        parts.extend(fact for fact in facts if fact)
        for reason, count in self._left_out.items():
            parts.append(f"left out {count:,} {unit}(s) {reason} (first: {self._first_places[reason]})")
        return "; ".join(parts) + "."

    def _warn_of_doubts(self) -> None:
        columns = self._columns
        doubts = list(columns.doubts)
        if not self._was_read_before():
            name = describe(self._source)
            for option in columns.unapplied():
                doubts.append(f"{option} has no effect on {name}, which is {_WHY_NO_EFFECT[option]}.")
        for doubt in doubts:
            if doubt not in columns.said:
                logger.warning(doubt)
                columns.said.add(doubt)
        columns.doubts.clear()
