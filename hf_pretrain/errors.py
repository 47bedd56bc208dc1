"""The error for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the caller can fix. The message names the cause and the fix; the command line exits 2."""


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a name that may be misspelt."""
    names = sorted(known)
    if close := get_close_matches(given, names, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 20 else ""
