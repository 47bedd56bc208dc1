"""The error for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches

_SHOWN_CHARACTERS = 300


class InputError(ValueError):
    """Something that the caller can fix. The message names the cause and the fix; the command line exits 2."""


class FormError(InputError):
    """A line in a form that no reader knows. The message shows that line, and guesses at no cause."""

    def __init__(self, where: str, problem: str, line: str) -> None:
        super().__init__(where, problem, line)

    def __str__(self) -> str:
        where, problem, line = self.args
        line = line.strip()
        shown = line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."
        return f"{where}: {problem}. It reads:\n  {shown}"


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a name that may be misspelt."""
    names = sorted(known)
    if close := get_close_matches(given, names, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 20 else ""


def cause_of(error: BaseException) -> str:
    """One line of another library's error. The first line of the Hub's is only a request id, so it gives its answer."""
    link: BaseException | None = error
    while link is not None:
        if (response := getattr(link, "response", None)) is not None:
            message = getattr(link, "server_message", None) or getattr(response, "reason_phrase", "")
            return f"the Hub answered {response.status_code}: {' '.join(message.split()).rstrip('.')}"
        link = link.__cause__ or link.__context__
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
