"""Labels such as `3-4`, which Excel has turned into dates in some rows."""

import calendar
import re
from datetime import date

from .records import Columns

MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00$")  # A workbook gives every date a time.
_DATE_PARTS = re.compile(r"(\d+|[a-z]+)[-/. ]?(\d+|[a-z]+)(?:[-/. ](\d+))?")
_NUMBER_OR_ISO_DATE = re.compile(r"\d+|\d{4}-\d\d-\d\d")
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
_MONTH_LETTERS = 3
_NO_MONTH = -1  # It is part of no date.
_CENTURY = 100


def date_spellings(cells: list[object], known: list[str], columns: Columns) -> dict[str, str]:
    """Return the label that each date among the cells was typed as, where another cell still has that as text."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    texts.discard("")
    texts.update(known)
    days = {cell for cell in cells if isinstance(cell, date)}

    spellings = {}
    for day in days:
        written = MIDNIGHT.sub("", str(day))
        typed = [text for text in texts if _spells_date(text, day)]
        if len(typed) == 1:
            spellings[written] = typed[0]
            columns.note(f"the date {written} as the label {typed[0]!r}")
        elif texts and written not in texts and str(day) not in texts:
            columns.doubt(
                f"The label {written} is stored as a date, which Excel makes of names such as 3-4. "
                "If it stands for another label, format the column as text and retype it."
            )
    return spellings


def _spells_date(label: str, day: date) -> bool:
    """Return whether Excel makes this date of the label, in some country and year: `3-4` or `Mar-4` for 4 March."""
    parts = _DATE_PARTS.fullmatch(label.lower())
    if parts is None or _NUMBER_OR_ISO_DATE.fullmatch(label):
        return False
    numbers = [_as_number(part) for part in parts.groups() if part]

    readings = [[day.month, day.day]]
    for year in (day.year, day.year % _CENTURY):
        readings.append([year, day.month, day.day])
        if day.day == 1:
            readings.append([year, day.month])
    # Countries differ in the order of the parts.
    return any(sorted(numbers) == sorted(reading) for reading in readings)


def _as_number(part: str) -> int:
    """Return the value of a date's digits, or the number of the month that its letters name."""
    if part.isdecimal():
        return int(part)
    return _MONTHS.get(part[:_MONTH_LETTERS], _NO_MONTH)
